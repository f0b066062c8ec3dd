//! Measures how many leaves a row must probe for, besides its own, to find the wanted share of close pairs.
//!
//! Careful searches with a sample of the rows give the pairs. Where close pairs are rare, more are made up: a row is
//! moved towards its nearest neighbour, as far as the real pairs are apart. That is the direction in which it soonest
//! leaves its leaf, so those are at least as hard to find.

use foldhash::{HashMap, HashSet};
use roaring::RoaringBitmap;

use super::finder::Finder;
use super::options::DedupOptions;
use super::slots::RowSlots;
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::id::Id;
use crate::kernel::Kernels;
use crate::metric::Metric;
use crate::model::{Filer, Model};
use crate::parallel;
use crate::search::Request;
use crate::stopping::Depth;
use crate::store::Snapshot;

/// Enough pairs are sought that this many of them may be missed at the target,
const MISSES_MEASURED: f64 = 10.0;
/// within these bounds. If the sample has under half of them, the rest of that half are made up.
const PAIRS: [usize; 2] = [500, 10_000];
/// Fewer real pairs say too little of their distances, so the made-up ones then lie at the radius.
const LEAST_REAL_PAIRS: usize = 16;
/// The searches cost several times as much a row as the job does, so they take one row in this many,
const SAMPLED_SHARE: u64 = 48;
/// within these bounds.
const SAMPLED: [u64; 2] = [2048, 1 << 16];
/// Rows that are searched before the pairs are counted again.
const SAMPLED_AT_ONCE: usize = 1024;
/// A sampled row gives one pair, from among this many of its nearest rows.
const NEIGHBOURS: usize = 32;
/// The share of the allowed misses that the searches may make themselves,
const SEARCH_MISSES: f64 = 0.2;
/// and the share that the sample may show. The rest is for chance.
const SAMPLE_MISSES: f64 = 0.6;

#[derive(Clone, Copy)]
struct Pair {
    earlier: u32,
    /// The row that must find `earlier`.
    later: u32,
    distance: f32,
    /// For a made-up pair: the distance to which `later` is first drawn in.
    drawn_to: Option<f32>,
}

impl Pair {
    /// Equal rows are filed alike, unless their leaf was cut in between. So they say nothing of other pairs, and none
    /// of them should be missed.
    fn is_equal(&self) -> bool {
        self.distance == 0.0
    }
}

pub(super) struct Sample<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) model: &'a std::sync::Arc<Model>,
    pub(super) options: &'a DedupOptions,
    pub(super) threads: usize,
}

impl Sample<'_> {
    /// The memory that measuring takes: for the sample, and to file made-up rows.
    pub(super) fn bytes(model: &Model) -> usize {
        3 * MIB + model.bytes()
    }

    /// The effort that `rows` need. The hits of `request` must be numbers of rows.
    pub(super) fn effort(&self, request: &mut Request<'_>, rows: &RoaringBitmap) -> Result<usize> {
        let (mut pairs, mut slots) = (self.pairs(request, rows)?, HashMap::default());
        slots.extend(pairs.iter().flat_map(|pair| [pair.earlier, pair.later]).map(|row| (row, RowSlots::NONE)));
        RowSlots::gather(self.snapshot, |row, record| slots.get_mut(&row).into_iter().for_each(record))?;
        let unequal = pairs.iter().filter(|pair| !pair.is_equal()).count();
        let allowed = (unequal as f64 * (1.0 - self.options.recall) * SAMPLE_MISSES) as usize;
        let (filer, mut effort) = (Filer::unchecked(self.model.clone()), 0);
        while effort < self.model.leaves() {
            let (mut finder, mut missed) = (Finder::new(self.snapshot, self.model, 0.0, Some(effort)), Vec::new());
            let mut encoder = filer.encoder(None);
            for pair in pairs {
                self.options.resources.check_cancelled()?;
                let (mut values, mut own) = (self.snapshot.vector(pair.later)?, Vec::new());
                if let Some(distance) = pair.drawn_to {
                    self.draw_in(&mut values, pair, distance)?;
                    let bytes = bytemuck::cast_slice(&values);
                    encoder.encode(EmbeddingDtype::F32, bytes, 0, &mut Vec::new(), |leaf, _, _| own.push(leaf));
                } else {
                    own.extend(slots[&pair.later].leaves(self.snapshot));
                }
                let scanned = finder.leaves_for(&values, own.into_iter());
                if !slots[&pair.earlier].leaves(self.snapshot).any(|leaf| scanned.contains(&leaf)) {
                    missed.push(pair);
                }
            }
            if missed.len() <= allowed && !missed.iter().any(Pair::is_equal) {
                break;
            }
            (pairs, effort) = (missed, (effort + effort / 2).max(effort + 2));
        }
        Ok(effort)
    }

    /// Moves the `values` of a pair's later row towards the earlier, until they are at `distance` from it.
    fn draw_in(&self, values: &mut [f32], pair: Pair, distance: f32) -> Result<()> {
        let factor = |row: &[f32]| match self.snapshot.manifest.metric {
            Metric::Cosine => Kernels::best().square(row).max(f32::MIN_POSITIVE).sqrt().recip(),
            _ => 1.0,
        };
        // Both metrics are squares of a length.
        let (centre, share) = (self.snapshot.vector(pair.earlier)?, (distance / pair.distance).sqrt());
        let weights = [share * factor(values), (1.0 - share) * factor(&centre)];
        values.iter_mut().zip(centre).for_each(|(value, centre)| *value = weights[0] * *value + weights[1] * centre);
        Ok(())
    }

    fn pairs(&self, request: &mut Request<'_>, rows: &RoaringBitmap) -> Result<Vec<Pair>> {
        let DedupOptions { radius, recall, .. } = *self.options;
        let wanted = ((MISSES_MEASURED / (1.0 - recall)) as usize).clamp(PAIRS[0], PAIRS[1]);
        let (mut random, mut seen, count) = (fastrand::Rng::with_seed(0), HashSet::default(), rows.len());
        // A crowd of identical rows is drawn once, so that it neither slows the sample nor hides the other pairs.
        let mut draw = |draws: usize| -> Result<Vec<u32>> {
            let mut drawn = Vec::new();
            for row in (0..draws).filter_map(|_| rows.select(random.u32(..count as u32))) {
                let hash = xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&self.snapshot.vector(row)?));
                drawn.extend(seen.insert(hash).then_some(row));
            }
            Ok(drawn)
        };
        let (mut pairs, mut equal, mut lonely) = (Vec::new(), Vec::new(), Vec::new());
        let depth = Depth::Recall((1.0 - (1.0 - recall) * SEARCH_MISSES) as f32);
        (request.base.k, request.base.radius, request.base.depth) = (NEIGHBOURS, radius, depth);
        for _ in (0..(count / SAMPLED_SHARE).clamp(SAMPLED[0], SAMPLED[1])).step_by(SAMPLED_AT_ONCE) {
            let drawn = draw(SAMPLED_AT_ONCE)?;
            for (row, found) in drawn.iter().zip(self.partners(request, &drawn)?) {
                match found {
                    Some((other, distance)) => {
                        let pair = Pair { earlier: other.min(*row), later: other.max(*row), distance, drawn_to: None };
                        (if pair.is_equal() { &mut equal } else { &mut pairs }).push(pair);
                    }
                    None => lonely.push(*row),
                }
            }
            if pairs.len() >= wanted {
                break;
            }
        }
        lonely.truncate((wanted / 2).saturating_sub(pairs.len()));
        // Any near row gives a likely direction.
        (request.base.k, request.base.radius, request.base.depth) = (1, f32::INFINITY, Depth::Recall(0.5));
        let real: Vec<f32> = pairs.iter().map(|pair| pair.distance).collect();
        let targets = if real.len() < LEAST_REAL_PAIRS { vec![radius] } else { real }.into_iter().cycle();
        for ((earlier, found), target) in lonely.iter().copied().zip(self.partners(request, &lonely)?).zip(targets) {
            let Some((later, distance)) = found else { continue };
            // An inner product is no length to shorten.
            let drawn_to = (distance > radius && self.snapshot.manifest.metric != Metric::Ip).then_some(target);
            pairs.push(Pair { earlier, later, distance, drawn_to });
        }
        pairs.extend(equal.into_iter().take(PAIRS[1]));
        Ok(pairs)
    }

    /// For each of `rows`, one of its hits and that hit's distance: any, or the farthest if more lie beyond them.
    fn partners(&self, request: &Request<'_>, rows: &[u32]) -> Result<Vec<Option<(u32, f32)>>> {
        parallel::map(self.threads, rows.len(), |task| {
            self.options.resources.check_cancelled()?;
            let row = rows[task];
            let hits = request.answer(&self.snapshot.vector(row)?, row..row + 1)?;
            let pick = if hits.len() == NEIGHBOURS { NEIGHBOURS - 1 } else { task % hits.len().max(1) };
            Ok(hits.ids.get(pick).and_then(Id::as_u64).map(|other| (other as u32, hits.distances[pick])))
        })
    }
}
