//! Ranks the leaves nearest to a query, without looking at most of them.

use super::Model;
use crate::kernel::{Found, ScanParams, prefetch};
use crate::metric::Metric;
use crate::quant::Query;

/// A node that a probe reached.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Probed {
    /// Lower is more promising.
    pub(crate) rank: f32,
    /// The squared distance from the query.
    pub(crate) square: f32,
    /// The leaf's number, in a probe's result.
    pub(crate) number: u32,
}

/// One thread's buffers for probing.
#[derive(Default)]
pub(crate) struct Probe {
    /// The result, most promising first.
    pub(crate) leaves: Vec<Probed>,
    frontier: Vec<Probed>,
    next: Vec<Probed>,
    /// For each branch on the frontier, its squared distance.
    squares: Vec<f32>,
    estimates: Found,
    best: Found,
    order: Vec<u64>,
}

impl Probe {
    /// Finds the `wanted` most promising leaves, or all of them if the tree has no more.
    pub(crate) fn run(&mut self, model: &Model, query: &Query, wanted: usize) {
        let wanted = wanted.min(model.leaves());
        // The nearest leaves lie under many branches, so far more leaves are estimated than kept.
        let breadth = crate::tune(10, 500.0) + crate::tune(11, 100.0) * (wanted as f32).powf(crate::tune(12, 0.75));
        let breadth = (breadth as usize).max(4 * wanted);
        self.squares.resize(model.branches(), 0.0);
        self.leaves.clear();
        self.frontier.clear();
        self.frontier.push(Probed { rank: 0.0, square: query.reach, number: 0 });
        while !self.frontier.is_empty() {
            self.next.clear();
            let count = self.estimate(model, query, true);
            self.rescore(
                model,
                query,
                count.min((crate::tune(13, 2.0) * wanted as f32 + crate::tune(14, 8.0)) as usize),
                true,
            );
            let count = self.estimate(model, query, false);
            // Enough branches to hold `breadth` leaves, and at the upper levels a dozen at least.
            let (mut below, mut kept) = (0, 0);
            if count > 0 {
                let under: usize =
                    self.frontier.iter().map(|branch| model.leaves_below[branch.number as usize] as usize).sum();
                let typical = under.div_ceil(count);
                let all = wanted * 4 >= model.leaves();
                self.rescore(
                    model,
                    query,
                    if all { count } else { (3 * breadth / (2 * typical) + 6).max(18).min(count) },
                    false,
                );
                sort(&self.next, &mut self.order, &mut self.frontier);
                while kept < self.frontier.len() {
                    let branch = self.frontier[kept].number;
                    if below >= breadth && (kept >= 12 || model.holds_leaves(branch)) {
                        break;
                    }
                    (below, kept) = (below + model.leaves_below[branch as usize] as usize, kept + 1);
                }
            }
            self.frontier.truncate(kept);
        }
        std::mem::swap(&mut self.leaves, &mut self.next);
        sort(&self.next, &mut self.order, &mut self.leaves);
        self.leaves.truncate(wanted);
        self.leaves.iter_mut().for_each(|leaf| leaf.number -= model.branches() as u32);
    }

    /// Scans the codes of the frontier's children that are leaves, or of those that are not. Returns how many.
    fn estimate(&mut self, model: &Model, query: &Query, leaves: bool) -> usize {
        let blocks = |branch: &Probed| {
            let (branch, bytes) = (branch.number as usize, model.layout.bytes());
            &model.codes()[model.first_blocks[branch] * bytes..model.first_blocks[branch + 1] * bytes]
        };
        self.estimates.clear();
        for (place, branch) in
            self.frontier.iter().enumerate().filter(|(_, branch)| model.holds_leaves(branch.number) == leaves)
        {
            self.squares[branch.number as usize] = branch.square;
            let ahead = self.frontier.get(place + 1).map_or(&[][..], blocks);
            let margin = crate::tune(15, 1.0) * crate::quant::code_error(branch.square, &query.lut);
            let params = ScanParams { base: branch.square, margin, limit: f32::MAX, masks: &[], ahead };
            model.space.kernels.scan(&query.lut, blocks(branch), &params, &mut self.estimates);
        }
        self.estimates.count()
    }

    /// Measures about `count` of the best estimates against the 8-bit centroids.
    fn rescore(&mut self, model: &Model, query: &Query, count: usize, leaves: bool) {
        const AHEAD: usize = 6;
        if count == 0 {
            return;
        }
        let (kernels, width, offsets) = (model.space.kernels, model.space.width(), model.offsets());
        let cutoff = kernels.cutoff(&mut self.estimates, count);
        kernels.take_up_to(&mut self.estimates, cutoff, cutoff, &mut self.best);
        let (valid, out) = match leaves {
            true => (model.branches()..model.parents.len(), &mut self.leaves),
            // A child's number is above its parent's, so even with damaged codes the descent ends.
            false => (
                self.frontier.iter().map(|branch| branch.number as usize + 1).min().unwrap_or(0)..model.branches(),
                &mut self.next,
            ),
        };
        let offset_of = |node: u32| offsets.get(node as usize * width..(node as usize + 1) * width).unwrap_or_default();
        let nodes = self.best.rows();
        nodes.iter().take(AHEAD).for_each(|node| prefetch(offset_of(*node)));
        for (place, &node) in nodes.iter().enumerate().filter(|(_, node)| valid.contains(&(**node as usize))) {
            if let Some(ahead) = nodes.get(place + AHEAD) {
                prefetch(offset_of(*ahead));
            }
            let factors = &model.arrays.factors[node as usize];
            let along = factors.step * kernels.dot_i8(query.position.floats(), offset_of(node));
            let square = self.squares[model.parents[node as usize] as usize] + factors.anchor - 2.0 * along;
            out.push(Probed { rank: square + factors.promise(model.space.metric), square, number: node });
        }
    }
}

/// Writes `nodes` to `out` in order of rank. Sorting plain integers is several times faster than sorting the nodes.
fn sort(nodes: &[Probed], order: &mut Vec<u64>, out: &mut Vec<Probed>) {
    order.clear();
    order.extend(nodes.iter().zip(0..).map(|(node, place)| crate::kernel::sort_key(node.rank, place)));
    order.sort_unstable();
    out.clear();
    out.extend(order.iter().map(|key| nodes[*key as u32 as usize]));
}

impl Model {
    /// The key that a typical row of a probed leaf has.
    pub(crate) fn typical_key(&self, leaf: &Probed) -> f32 {
        let factors = &self.arrays.factors[self.branches() + leaf.number as usize];
        let spread = if self.space.metric == Metric::Ip { 0.0 } else { factors.spread };
        leaf.square + factors.lift + spread * spread
    }
}
