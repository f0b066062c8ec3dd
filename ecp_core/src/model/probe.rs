//! Ranks the leaves nearest to a query, without looking at most of them.
//!
//! At each level the children of the opened branches are estimated from their codes, and the best estimates are
//! measured against the 8-bit centroids. Asking for more leaves carries on from the work already done.

use std::ops::Range;

use super::tree::Model;
use crate::kernel::{Found, ScanParams, Streams, prefetch, prefetch_value, sort_key};
use crate::metric::Metric;
use crate::quant::Query;

/// The most leaves that are measured to find a query's home. A tree with no more has all of them measured.
const MOST_DOUBTFUL: usize = 128;
/// An estimate that is within this many errors of the nearest leaf may hide a nearer one.
const DOUBTFUL_SIGMAS: f32 = 2.5;
/// Estimates misorder leaves that are close, so one more is measured for every three that are wanted,
const WANTED_PER_SPARE: usize = 3;
/// and a few more, which matter when few are wanted. The same goes for branches.
const SPARE_NODES: usize = 2;
/// Short codes rank branches poorly, but short centroids are cheap to measure: this many bytes more of them are.
const SPARE_BRANCH_BYTES: usize = 768;
/// Branches differ in size, so this many times the branches that should hold enough leaves are measured.
const BRANCH_MARGIN: f32 = 1.15;
/// Centroids are prefetched this many ahead, to hide the wait for memory.
const AHEAD: usize = 6;

/// The leaves to estimate in a tree of `leaves`, to be nearly sure of the `wanted` best.
///
/// The nearest leaves lie under many branches, so far more are estimated than measured. The formula is empirical.
fn breadth(leaves: usize, wanted: usize) -> usize {
    /// In a tree of this size it is `BASE + FACTOR * wanted^POWER`: the next leaves lie under the same branches ever more often.
    const USUAL_LEAVES: f32 = 4000.0;
    const BASE: f32 = 50.0;
    const FACTOR: f32 = 70.0;
    const POWER: f32 = 0.75;
    /// It follows the fan-out of two levels, the root of the size, between these multiples: larger trees get more levels.
    const SIZES: [f32; 2] = [0.5, 2.5];
    /// The power falls behind for very many leaves, which still need some to be chosen from.
    const LEAST_PER_WANTED: usize = 4;

    let size = (leaves as f32 / USUAL_LEAVES).sqrt().clamp(SIZES[0], SIZES[1]);
    ((size * (BASE + FACTOR * (wanted as f32).powf(POWER))) as usize).max(LEAST_PER_WANTED * wanted)
}

/// A node that a probe measured.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Probed {
    /// Lower is more promising.
    pub(crate) rank: f32,
    /// The squared distance from the query.
    pub(crate) square: f32,
    node: u32,
}

/// The nodes of one level, or the leaves of all levels.
#[derive(Clone, Default)]
struct Level {
    /// Not yet measured.
    estimates: Found,
    /// Those that are taken, then the rest in order of rank.
    measured: Vec<Probed>,
    taken: usize,
    /// The root-mean-square error of the estimates that were measured last.
    error: f32,
    /// The weight of the branches that are taken, and of all that were estimated.
    below_taken: f32,
    below_all: f32,
}

/// One query's progress down the tree, in buffers that serve one query after another.
#[derive(Clone, Default)]
pub(crate) struct Probe {
    /// The root first.
    branches: Vec<Level>,
    leaves: Level,
    scratch: Scratch,
}

#[derive(Clone, Default)]
struct Scratch {
    /// For each branch that was opened, its squared distance.
    squares: Vec<f32>,
    best: Found,
    order: Vec<u64>,
    /// The query's position in 16 bits, and the length of their unit.
    words: Vec<i16>,
    unit: f32,
    /// Added to the usual weight of a leaf's squared spread, which its code includes.
    spread_weight: f32,
    unsorted: Vec<Probed>,
}

impl Probe {
    /// The leaves that a glance ranks after the first: few enough that even an easy query needs most of that work.
    pub(crate) const GLANCE: usize = 6;

    /// Begins a new query. A `spread_weight` above 0 puts wide leaves later than usual, and one below puts them earlier.
    pub(crate) fn start(&mut self, model: &Model, query: &Query, spread_weight: f32) {
        self.scratch.spread_weight = spread_weight;
        self.branches.resize_with(model.levels(), Level::default);
        for level in self.branches.iter_mut().chain([&mut self.leaves]) {
            level.estimates.clear();
            level.measured.clear();
            (level.taken, level.below_taken, level.below_all) = (0, 0.0, 0.0);
        }
        self.scratch.squares.resize(model.branches(), 0.0);
        self.scratch.words.resize(model.space.width(), 0);
        self.scratch.unit = model.space.kernels.quantise_words(query.position.floats(), &mut self.scratch.words);
        self.branches[0].measured.push(Probed { rank: 0.0, square: query.reach, node: 0 });
    }

    /// Ranks the first few leaves, which comes before any is taken. Returns the first and the last, if there are enough.
    pub(crate) fn glance(&mut self, model: &Model, query: &Query) -> Option<[Probed; 2]> {
        self.measure_for(model, query, Self::GLANCE);
        let ends = self.leaves.measured.get(Self::GLANCE).map(|last| [self.leaves.measured[0], *last]);
        if model.space.metric != Metric::Ip {
            self.put_home_first(model, query);
        }
        ends
    }

    /// A row equal to the query is filed under the nearest centroid, so that leaf comes first however wide it is.
    fn put_home_first(&mut self, model: &Model, query: &Query) {
        // Any leaf whose estimate leaves it a chance of being the nearest is measured first; in a small tree, all.
        let Level { measured, estimates, error, .. } = &mut self.leaves;
        let nearest = measured.iter().map(|leaf| leaf.square).fold(f32::MAX, f32::min);
        let promise = measured.iter().map(|leaf| leaf.rank - leaf.square).fold(0.0, f32::max);
        let limit =
            if model.leaves() <= MOST_DOUBTFUL { f32::MAX } else { nearest + promise + DOUBTFUL_SIGMAS * *error };
        let doubtful = estimates.keys().iter().filter(|key| **key <= limit).count().min(MOST_DOUBTFUL);
        let total = measured.len() + doubtful;
        self.leaves.measure(model, query, total, model.branches()..model.parents.len(), &mut self.scratch);

        let leaves = &mut self.leaves.measured[self.leaves.taken..];
        if let Some(home) = (0..leaves.len()).min_by(|a, b| leaves[*a].square.total_cmp(&leaves[*b].square)) {
            leaves[..=home].rotate_right(1);
            self.leaves.taken = 1;
        }
    }

    /// The leaves taken so far, most promising first.
    pub(crate) fn taken(&self) -> &[Probed] {
        &self.leaves.measured[..self.leaves.taken]
    }

    /// The leaves that are measured and not yet taken, most promising first.
    pub(crate) fn upcoming(&self) -> &[Probed] {
        &self.leaves.measured[self.leaves.taken..]
    }

    /// The error of the estimates from which the last leaves were chosen.
    pub(crate) fn error(&self) -> f32 {
        self.leaves.error
    }

    /// Exchanges queries with `other`. Each keeps the buffers that hold nothing from one call to the next.
    pub(crate) fn swap_query(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        let (ours, theirs) = (&mut self.scratch, &mut other.scratch);
        std::mem::swap(&mut ours.best, &mut theirs.best);
        std::mem::swap(&mut ours.order, &mut theirs.order);
        std::mem::swap(&mut ours.unsorted, &mut theirs.unsorted);
    }

    /// Takes more leaves, until there are `wanted` or the tree has no more.
    pub(crate) fn take(&mut self, model: &Model, query: &Query, wanted: usize) {
        if wanted > self.leaves.taken {
            self.measure_for(model, query, wanted.min(model.leaves()));
            self.leaves.taken = wanted.min(self.leaves.measured.len());
        }
    }

    /// Measures enough leaves to be nearly sure of the `wanted` best.
    fn measure_for(&mut self, model: &Model, query: &Query, wanted: usize) {
        let enough = wanted + wanted / WANTED_PER_SPARE + SPARE_NODES;
        if self.leaves.measured.len() >= enough {
            return;
        }
        let breadth = breadth(model.leaves(), wanted) as f32;
        for depth in 0..self.branches.len() {
            let (above, below) = self.branches.split_at_mut(depth + 1);
            let level = &mut above[depth];
            let nodes = level.measured.len() + level.estimates.count();
            let needed = (BRANCH_MARGIN * breadth / level.below_all.max(1.0) * nodes as f32) as usize;
            let spare = SPARE_NODES + SPARE_BRANCH_BYTES / model.space.width();
            level.measure(model, query, needed.saturating_add(spare), 1..model.branches(), &mut self.scratch);
            let mut streams = Streams::default();
            while let Some(&Probed { square, node, .. }) =
                level.measured.get(level.taken).filter(|_| level.below_taken < breadth)
            {
                // The branch of a dense region must not stand for all that is near it.
                let weight = model.weights[node as usize];
                (level.taken, level.below_taken) = (level.taken + 1, level.below_taken + weight.min(breadth / 2.0));
                let Some(children) =
                    (if model.holds_leaves(node) { Some(&mut self.leaves) } else { below.first_mut() })
                else {
                    continue;
                };
                self.scratch.squares[node as usize] = square;
                children.below_all += Model::WIDENING * weight;
                if square < query.blur {
                    for child in model.children(node) {
                        let promise = model.promise(child, self.scratch.spread_weight);
                        children.estimates.push(model.exact_square(child, query.position.floats()) + promise, child);
                    }
                    continue;
                }
                // This branch's codes load beside those of the next few.
                streams.keep_ahead(level.taken - 1, |place| {
                    let codes = level.measured.get(place).map(|branch| model.code_range(branch.node));
                    (&model.arrays.codes.peek()[codes.unwrap_or_default()], place + 1)
                });
                let params = ScanParams { base: square, margin: 0.0, limit: f32::MAX, masks: &[] };
                let (before, spread_weight) = (children.estimates.count(), self.scratch.spread_weight);
                model.space.kernels.scan_and_load(
                    &query.lut,
                    model.child_codes(node),
                    &params,
                    &mut streams,
                    &mut children.estimates,
                );
                if spread_weight != 0.0 && model.holds_leaves(node) {
                    let spread = |leaf: u32| model.arrays.factors.get(leaf as usize).map_or(0.0, |leaf| leaf.spread);
                    children.estimates.raise_from(before, |leaf| spread_weight * spread(leaf).powi(2));
                }
            }
        }
        self.leaves.measure(model, query, enough, model.branches()..model.parents.len(), &mut self.scratch);
    }
}

impl Level {
    /// Measures the best estimates until about `total` are measured. Numbers outside `valid` come from damaged codes.
    fn measure(&mut self, model: &Model, query: &Query, total: usize, valid: Range<usize>, scratch: &mut Scratch) {
        if total <= self.measured.len() || self.estimates.count() == 0 {
            return;
        }
        let (kernels, offsets) = (model.space.kernels, &model.arrays.offsets);
        let count = (total - self.measured.len()).min(self.estimates.count());
        let cutoff = kernels.cutoff(&mut self.estimates, count);
        kernels.take_up_to(&mut self.estimates, cutoff, f32::MAX, &mut scratch.best);
        scratch.best.retain_from(0, |node| valid.contains(&(node as usize)));
        let (nodes, unchecked) = (scratch.best.rows(), offsets.peek());
        let load = |node: &u32| {
            prefetch_value(&model.arrays.factors[*node as usize]);
            prefetch_value(&model.parents[*node as usize]);
            prefetch(&unchecked[model.offset_range(*node)]);
        };
        nodes.iter().take(AHEAD).for_each(load);
        scratch.unsorted.clear();
        scratch.unsorted.extend(self.measured.drain(self.taken..));
        for (place, &node) in nodes.iter().enumerate() {
            nodes.get(place + AHEAD).into_iter().for_each(load);
            let factors = &model.arrays.factors[node as usize];
            let along = factors.step
                * scratch.unit
                * kernels.dot_words(&scratch.words, offsets.get(model.offset_range(node))) as f32;
            let square = scratch.squares[model.parents[node as usize] as usize] + factors.anchor - 2.0 * along;
            let square = if square < query.blur { model.exact_square(node, query.position.floats()) } else { square };
            scratch.unsorted.push(Probed { rank: square + model.promise(node, scratch.spread_weight), square, node });
        }
        let fresh = &scratch.unsorted[scratch.unsorted.len() - nodes.len()..];
        let errors = fresh.iter().zip(scratch.best.keys()).map(|(node, estimate)| (node.rank - estimate).powi(2));
        self.error = (errors.sum::<f32>() / nodes.len().max(1) as f32).sqrt();
        // Sorting plain integers is several times faster than sorting the nodes.
        scratch.order.clear();
        scratch.order.extend(scratch.unsorted.iter().zip(0..).map(|(node, place)| sort_key(node.rank, place)));
        scratch.order.sort_unstable();
        self.measured.extend(scratch.order.iter().map(|key| scratch.unsorted[*key as u32 as usize]));
    }
}

impl Model {
    /// The child of the root that looks nearest. Queries that share one scan many of the same leaves.
    pub(crate) fn region_of(&self, query: &Query, scratch: &mut Found) -> u32 {
        let params = ScanParams { base: 0.0, margin: 0.0, limit: f32::MAX, masks: &[] };
        scratch.clear();
        self.space.kernels.scan(&query.lut, self.child_codes(0), &params, scratch);
        let nearest = scratch.keys().iter().zip(scratch.rows()).min_by(|a, b| a.0.total_cmp(b.0));
        nearest.map_or(0, |(_, node)| *node)
    }

    fn child_codes(&self, branch: u32) -> &[u8] {
        self.arrays.codes.get(self.code_range(branch))
    }

    /// Where the codes of a branch's children are in their array.
    fn code_range(&self, branch: u32) -> Range<usize> {
        let (branch, bytes) = (branch as usize, self.layout.bytes());
        self.first_blocks[branch] * bytes..self.first_blocks[branch + 1] * bytes
    }

    /// The number of a probed leaf.
    #[inline]
    pub(crate) fn leaf_of(&self, leaf: &Probed) -> u32 {
        leaf.node - self.branches() as u32
    }

    /// The root-mean-square distance of a probed leaf's rows from its centroid.
    #[inline]
    pub(crate) fn spread_of(&self, leaf: &Probed) -> f32 {
        self.arrays.factors[leaf.node as usize].spread
    }

    /// The key that a typical row of a probed leaf has.
    pub(crate) fn typical_key(&self, leaf: &Probed) -> f32 {
        let factors = &self.arrays.factors[leaf.node as usize];
        let spread = if self.space.metric == Metric::Ip { 0.0 } else { factors.spread };
        leaf.square + factors.lift + spread * spread
    }
}
