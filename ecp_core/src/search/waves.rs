//! Fetches what some queries will read from a server, in waves that they share, before they are searched as usual.

use std::ops::Range;

use super::scouting::Scout;
use super::searcher::Searcher;
use crate::error::Result;
use crate::stopping::Goal;
use crate::storage::{Fetcher, Leeway};

/// A query that has not settled after this many waves is left to fetch the rest step by step.
const MOST_WAVES: usize = 16;
/// Scouting ends once it has fetched this many full waves, since more would push out the first before it is read.
const MOST_FULL_WAVES: u64 = 2;
/// Beyond this many queries, the requests of a wave take far longer than its round trip.
const MOST_TOGETHER: usize = 256;
/// A query fetches about this multiple of the lists that it scans,
const LISTS_PER_SCANNED: u64 = 3;
/// and this many rows for each hit, each in whole pages.
const ROWS_PER_HIT: u64 = 8;
const PAGE_BYTES: u64 = 6 << 10;

impl Goal<'_> {
    /// The queries whose fetches fit in one wave.
    pub(super) fn queries_per_wave(&self, fetcher: &Fetcher) -> usize {
        let snapshot = self.snapshot;
        let codes: u64 = snapshot.segments.iter().map(|codes| codes.len()).sum();
        let leaf = codes / snapshot.leaves().max(1) as u64 + PAGE_BYTES;
        let lists = LISTS_PER_SCANNED * self.usual_effort() as u64 * leaf;
        let row = snapshot.manifest.row_format().bytes() as u64 + PAGE_BYTES;
        let hits = self.most_hits().min(if self.radius.is_finite() { MOST_TOGETHER } else { usize::MAX });
        let rows = ROWS_PER_HIT * (hits as u64).min(snapshot.live_rows) * row;
        ((fetcher.wave_bytes() / (lists + rows).max(1)) as usize).clamp(1, MOST_TOGETHER)
    }

    /// Fetches for `queries`, each with the rows that it leaves out: the lists, the rows, and the ids and `fields` of the
    /// hits. It does nothing for a local index, and makes no request for what is here already.
    pub(super) fn fetch_ahead(&self, fields: &[usize], queries: Vec<(&[f32], Range<u32>)>) -> Result<()> {
        self.fetch_for(fields, queries, &mut None, |searcher, query| {
            searcher.start(self.snapshot, query)?;
            searcher.scout.get_or_insert_default().errors.clear();
            searcher.best.begin(self);
            Ok(())
        })
    }

    /// The same for the answer that `begun` is about to fill. `scout` keeps what is learnt, for the same query's next.
    pub(super) fn fetch_to_fill(
        &self,
        fields: &[usize],
        begun: &Searcher,
        scout: &mut Option<Box<Scout>>,
    ) -> Result<()> {
        if begun.exhausted || self.snapshot.distant().is_none() {
            return Ok(());
        }
        self.fetch_for(fields, vec![(begun, self.skip.clone())], scout, |searcher, begun| {
            *searcher = Searcher { cold: true, scout: searcher.scout.take(), ..Searcher::clone(begun) };
            Ok(())
        })
    }

    /// `begin` puts a searcher where the search for one of the `queries` sets out.
    fn fetch_for<Q>(
        &self,
        fields: &[usize],
        mut queries: Vec<(Q, Range<u32>)>,
        scout: &mut Option<Box<Scout>>,
        begin: impl Fn(&mut Searcher, &Q) -> Result<()>,
    ) -> Result<()> {
        let snapshot = self.snapshot;
        let Some((fetcher, model)) = snapshot.distant().zip(snapshot.model.as_deref()).filter(|_| self.k > 0) else {
            return Ok(());
        };
        let (mut searcher, mut fetched) = (Searcher { cold: true, scout: scout.take(), ..Searcher::default() }, 0);
        let files = snapshot.segments.iter().chain(snapshot.parts.iter().map(|(_, file)| file));
        let files = files.chain(snapshot.links.files());
        let mut leeway = Leeway::for_index(files.map(|file| file.len()).sum());
        for _ in 0..MOST_WAVES {
            let mut unsettled = Vec::new();
            for (query, skip) in queries {
                self.resources.check_cancelled()?;
                let before = searcher.scout.get_or_insert_default().wave.len();
                begin(&mut searcher, &query)?;
                let has_ended = searcher.scout(&Goal { skip: skip.clone(), ..self.clone() }, model)?;
                let wave = &mut searcher.scout.get_or_insert_default().wave;
                if has_ended {
                    snapshot.want_cells(fields, searcher.best.sorted().iter().map(|(_, row)| *row), wave)?;
                }
                unsettled.extend((wave.len() > before).then_some((query, skip)));
            }
            let wave = std::mem::take(&mut searcher.scout.get_or_insert_default().wave);
            fetched += fetcher.send_within(wave, &mut leeway);
            queries = unsettled;
            if queries.is_empty() || fetched >= MOST_FULL_WAVES * fetcher.wave_bytes() {
                break;
            }
        }
        *scout = searcher.scout;
        Ok(())
    }
}
