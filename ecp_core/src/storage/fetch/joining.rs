//! Joins the ranges of a wave, so that it takes fewer requests at the price of the bytes between them.

use std::ops::Range;
use std::sync::Arc;

use super::extents::Extents;
use super::source::Source;

/// The more requests a search makes, the more it gives to save one: this many bytes for each.
const GAP_PER_REQUEST: u64 = 8 << 10;
/// Wide gaps are closed only while a search stays under this many thousandths of the index,
const LEEWAY_THOUSANDTHS: u64 = 20;
/// or this many bytes, which arrive in about a round trip.
const LEAST_LEEWAY: u64 = 1 << 20;

pub(super) type Want = (Arc<Source>, Range<u64>);

/// What the waves of one search have cost, and how far it may join ranges that are not close. The default is not at all.
#[derive(Default)]
pub(crate) struct Leeway {
    most_bytes: u64,
    bytes: u64,
    requests: u64,
}

impl Leeway {
    pub(crate) fn for_index(bytes: u64) -> Self {
        Self { most_bytes: (bytes / 1000 * LEEWAY_THOUSANDTHS).max(LEAST_LEEWAY), ..Self::default() }
    }

    /// Closes the narrowest gaps first, and `spare` bytes of them at most. `held` is what is here already.
    pub(super) fn join(&mut self, mut wanted: Vec<Want>, mut spare: u64, held: &Extents) -> Vec<Want> {
        wanted.sort_unstable_by_key(|(source, range)| (source.id, range.start));
        wanted.dedup_by(|(source, next), (same, range)| {
            let touches = source.id == same.id && next.start <= range.end;
            if touches {
                range.end = range.end.max(next.end);
            }
            touches
        });
        self.bytes += wanted.iter().map(|(_, range)| range.end - range.start).sum::<u64>();
        self.requests += wanted.len() as u64;
        // A request stops at bytes that are here, so closing a gap that has some would save none.
        let gap_before = |place: usize| {
            let ((same, before), (source, range)) = (&wanted[place - 1], &wanted[place]);
            let gap = before.end..range.start;
            (source.id == same.id && held.missing(source.id, &gap) == std::slice::from_ref(&gap))
                .then(|| (gap.end - gap.start, place))
        };
        let mut gaps: Vec<_> = (1..wanted.len()).filter_map(gap_before).collect();
        gaps.sort_unstable();
        let mut is_joined = vec![false; wanted.len()];
        for (gap, place) in gaps {
            let is_worth = gap <= GAP_PER_REQUEST * self.requests && self.bytes + gap <= self.most_bytes;
            if gap <= spare && (is_worth || gap <= wanted[place].0.gap()) {
                (is_joined[place], spare) = (true, spare - gap);
                (self.bytes, self.requests) = (self.bytes + gap, self.requests - 1);
            }
        }
        let mut joined = Vec::<Want>::new();
        for (want, is_joined) in wanted.into_iter().zip(is_joined) {
            match joined.last_mut().filter(|_| is_joined) {
                Some((_, range)) => range.end = want.1.end,
                None => joined.push(want),
            }
        }
        joined
    }
}
