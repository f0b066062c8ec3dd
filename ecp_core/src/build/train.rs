//! Trains a model in steps that can run anywhere: the top, routing the sample, and each branch.

use roaring::RoaringBitmap;

use super::allowance::Allowance;
use super::recipe::Recipe;
use super::row_source::RowSource;
use super::sample::HeldSample;
use crate::cluster::{Grower, Leaders, Node, apportion, group_by_child};
use crate::error::Result;
use crate::metric::Metric;
use crate::model::Model;
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::quant::Space;
use crate::storage::Root;

/// The rows from which the mean and the scale are taken.
const SPACE_ROWS: usize = 2048;
/// The bound on ordinary rows is taken from enough rows that about this many lie beyond it.
const STRAYS_SAMPLED: usize = 8;

pub(super) struct Training<'a> {
    pub(super) recipe: &'a Recipe,
    pub(super) sample: &'a HeldSample,
    pub(super) threads: usize,
    pub(super) resources: &'a Resources,
}

impl Training<'_> {
    fn grower<'a>(&'a self, space: &'a Space, threads: usize) -> Grower<'a> {
        Grower { space, sample: self.sample, shape: self.recipe.shape, threads, resources: self.resources }
    }

    /// The space, and the children of the root: whole, if the tree is small enough for one level.
    pub(super) fn top(&self, metric: Metric, dim: usize, slots: &[u32]) -> Result<(Space, Vec<Node>)> {
        let Recipe { shape, seed, .. } = *self.recipe;
        let space = self.space(metric, dim, slots)?;
        let (grower, origin) = (self.grower(&space, self.threads), vec![0.0; space.width()]);
        let top = match shape.levels {
            1 => grower.grow(slots, &origin, shape.leaves, 0, seed),
            levels => grower.split(slots, &origin, shape.leaves, levels, seed),
        }?;
        Ok((space, top))
    }

    pub(super) fn space(&self, metric: Metric, dim: usize, slots: &[u32]) -> Result<Space> {
        let (Recipe { rows, seed, shape, .. }, dtype) = (*self.recipe, self.sample.dtype);
        let thin = |most| Grower::thin(slots, most, &mut fastrand::Rng::with_seed(seed));
        let few = thin(SPACE_ROWS);
        let mut space = Space::fit(metric, dim, dtype, seed, |visit| self.sample.gather(&few, visit))?;
        if metric == Metric::Ip && shape.leaders != Leaders::Given {
            let many = thin(bounding_rows(rows));
            space.bound(dtype, rows, |visit| self.sample.gather(&many, visit))?;
        }
        Ok(space)
    }

    /// The child of the root that each slot belongs to; or nothing, if those children are whole.
    pub(super) fn route(&self, space: &Space, top: &[Node], slots: &[u32]) -> Result<Vec<u32>> {
        if self.recipe.shape.levels == 1 {
            return Ok(Vec::new());
        }
        self.grower(space, self.threads).route(slots, &vec![0.0; space.width()], top)
    }

    /// Grows the children of the root that `mine` picks. One that no slot reached stays childless.
    pub(super) fn branches(
        &self,
        space: &Space,
        top: &[Node],
        routed: impl Iterator<Item = (u32, u32)>,
        mine: impl Fn(usize) -> bool,
    ) -> Result<Vec<Node>> {
        let groups = group_by_child(routed, top.len());
        let shares = apportion(self.recipe.shape.leaves, &groups.iter().map(Vec::len).collect::<Vec<_>>());
        let mut order: Vec<usize> = (0..top.len()).filter(|branch| mine(*branch)).collect();
        // The largest go first, so that the threads end together.
        order.sort_by_key(|branch| std::cmp::Reverse(shares[*branch]));
        let meter = self.resources.begin(Stage::Train, order.iter().map(|branch| shares[*branch] as u64).sum());
        let origin = vec![0.0; space.width()];
        let mut grown = parallel::map(self.threads, order.len(), |turn| {
            let (branch, mut node) = (order[turn], top[order[turn]].clone());
            if shares[branch] > 0 {
                let seed = xxhash_rust::xxh3::xxh3_64_with_seed(&(branch as u64).to_le_bytes(), !self.recipe.seed);
                node = self.grower(space, 1).branch(node, &groups[branch], &origin, shares[branch], 1, seed)?;
            }
            meter.advance(shares[branch] as u64)?;
            Ok((branch, node))
        })?;
        grown.sort_by_key(|(branch, _)| *branch);
        Ok(grown.into_iter().map(|(_, node)| node).collect())
    }
}

/// How many of `rows` rows show which are strays.
fn bounding_rows(rows: usize) -> usize {
    SPACE_ROWS.max(rows / Space::USUAL_STRAYS * STRAYS_SAMPLED).min(rows)
}

/// Decides which rows are strays in a space that was fitted to the caller's centroids, which do not show that.
pub(super) fn bound_by_rows(
    space: &mut Space,
    row_source: &dyn RowSource,
    recipe: &Recipe,
    resources: &Resources,
    root: &Root,
) -> Result<()> {
    if space.metric != Metric::Ip {
        return Ok(());
    }
    let rows = row_source.rows();
    let recipe = &Recipe { rows, slots: bounding_rows(rows), ..*recipe };
    let allowance = Allowance::new(resources, row_source, recipe.shape.leaves, Some(recipe))?;
    let (sample, slots) = HeldSample::of(row_source, recipe, &RoaringBitmap::new(), (&allowance, resources), root)?;
    space.bound(sample.dtype, rows, |visit| sample.gather(&slots, visit))
}

/// The model whose root has `children`. Also returns each leaf's label.
pub(super) fn assemble(space: Space, mut children: Vec<Node>) -> (Model, Vec<u32>) {
    if children.iter().any(|child| !child.children.is_empty()) {
        children.retain(|child| !child.children.is_empty());
    }
    Model::from_tree(space, &Node { children, ..Node::default() })
}

/// Runs every step here, on the rows of `row_source` that are not `dead`.
pub(crate) fn train(
    row_source: &dyn RowSource,
    dead: &RoaringBitmap,
    metric: Metric,
    recipe: &Recipe,
    (allowance, resources): (&Allowance, &Resources),
    root: &Root,
) -> Result<(Model, Vec<u32>)> {
    let (sample, slots) = HeldSample::of(row_source, recipe, dead, (allowance, resources), root)?;
    let training = Training { recipe, sample: &sample, threads: allowance.train_threads, resources };
    let (space, top) = training.top(metric, row_source.dim(), &slots)?;
    let routes = training.route(&space, &top, &slots)?;
    let children = training.branches(&space, &top, slots.into_iter().zip(routes), |_| true)?;
    drop((sample, top));
    Ok(assemble(space, children))
}
