//! The codes that a scan let through, and what they show of where in the scan near rows turn up.

use foldhash::HashMap;

use crate::kernel::{BlockLayout, Found, Kernels, LANES, split_key};

/// The most room for hits that a new query inherits. One large search must not slow the clearing of every later one.
const HIT_ROOM: usize = 256;

/// The bounds and rows of the codes that a scan let through, each with its *turn*: its leaf's place in the probe.
#[derive(Clone, Default)]
pub(crate) struct Sightings {
    codes: Found,
    turns: Vec<u32>,
}

impl Sightings {
    pub(crate) fn clear(&mut self) {
        self.codes.clear();
        self.turns.clear();
    }

    /// Adds the entries of `pool` from place `from` on.
    #[inline]
    pub(crate) fn add(&mut self, pool: &Found, from: usize, turn: u32) {
        if from < pool.count() {
            self.codes.extend_from(pool, from);
            self.turns.resize(self.codes.count(), turn);
        }
    }

    /// Drops those whose bound is above `highest`.
    #[inline]
    pub(crate) fn keep_up_to(&mut self, highest: f32) {
        Kernels::best().keep_up_to(&mut self.codes, &mut self.turns, highest);
    }

    /// The bound, row and turn of each.
    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (f32, u32, u32)> {
        let codes = self.codes.keys().iter().zip(self.codes.rows());
        codes.zip(&self.turns).map(|((bound, row), turn)| (*bound, *row, *turn))
    }
}

/// Counts of the sightings that could be of hits. A *late* one is from the second half of the leaves.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Candidates {
    pub(super) all: u32,
    pub(super) late: u32,
    /// The sum of their turns.
    pub(super) turns: u64,
}

impl Candidates {
    /// Those whose bound is at most `highest` and whose row is `wanted`, in a scan of this many `leaves`.
    #[inline(always)]
    pub(super) fn among(sightings: &Sightings, highest: f32, leaves: u32, wanted: impl Fn(u32) -> bool) -> Self {
        sightings.iter().fold(Self::default(), |sums, (bound, row, turn)| {
            let counts = u32::from(bound <= highest && wanted(row));
            Self {
                all: sums.all + counts,
                late: sums.late + (counts & u32::from(turn >= leaves / 2)),
                turns: sums.turns + u64::from(counts * turn),
            }
        })
    }
}

/// Finds the hits among the sightings, in buffers that serve one query after another.
#[derive(Clone, Default)]
pub(super) struct Finder {
    /// The place of each hit's row in `found`.
    places: HashMap<u32, u32>,
    found: Vec<(u32, u32)>,
}

impl Finder {
    /// For each hit: the first turn in which it was sighted with a bound of at most `highest`, and how often it was.
    #[inline(always)]
    pub(super) fn find(&mut self, hits: &[u64], sightings: &Sightings, highest: f32) -> &[(u32, u32)] {
        self.found.clear();
        if hits.len() > LANES {
            self.find_many(hits, sightings, highest);
            return &self.found;
        }
        // Comparing a vector of hits with every sighting is quicker than hashing them.
        let (mut rows, mut turns, mut times) = ([0; LANES], [u32::MAX; LANES], [0; LANES]);
        rows.iter_mut().zip(hits).for_each(|(row, hit)| *row = split_key(*hit).1);
        for (bound, row, turn) in sightings.iter() {
            let row = if bound <= highest { row } else { BlockLayout::NO_ROW };
            for lane in 0..LANES {
                let is_it = u32::from(rows[lane] == row).wrapping_neg();
                turns[lane] = turns[lane].min(turn | !is_it);
                times[lane] += is_it & 1;
            }
        }
        self.found.extend(turns.into_iter().zip(times).take(hits.len()));
        &self.found
    }

    /// What [`Self::find`] last returned.
    pub(super) fn found(&self) -> &[(u32, u32)] {
        &self.found
    }

    fn find_many(&mut self, hits: &[u64], sightings: &Sightings, highest: f32) {
        self.places.clear();
        self.places.shrink_to(HIT_ROOM.max(hits.len()));
        self.places.extend(hits.iter().map(|hit| split_key(*hit).1).zip(0..));
        self.found.resize(hits.len(), (u32::MAX, 0));
        for (_, row, turn) in sightings.iter().filter(|(bound, ..)| *bound <= highest) {
            if let Some(place) = self.places.get(&row) {
                let (first, times) = &mut self.found[*place as usize];
                (*first, *times) = (turn.min(*first), *times + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_hits_are_found_among_the_sightings_as_many_are() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut sightings, mut pool) = (Sightings::default(), Found::default());
        for place in 0..400 {
            pool.push(rng.f32(), rng.u32(..50));
            sightings.add(&pool, place, rng.u32(..30));
        }
        let kept: Vec<_> = sightings.iter().filter(|(bound, ..)| *bound <= 0.7).collect();
        sightings.keep_up_to(0.7);
        assert_eq!(Vec::from_iter(sightings.iter()), kept);
        let (hits, mut few, mut many): (Vec<u64>, _, _) = ((0..40).collect(), Finder::default(), Finder::default());
        let found = few.find(&hits[..LANES], &sightings, 0.5);
        assert_eq!(found, &many.find(&hits, &sightings, 0.5)[..LANES]);
        assert!(found.iter().any(|(_, times)| *times > 1));
    }
}
