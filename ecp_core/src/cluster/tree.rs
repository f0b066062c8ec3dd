//! Grows the tree from the top: split a node's sample, share its leaves among the children, and repeat.
//!
//! Each node clusters its rows' offsets from its own centre, so that a tight cluster far from the mean is resolved as
//! finely as any other, and a dense region gets branches of its own, as deep as it needs. A subtree depends only on its own rows, centre and seed, so subtrees can grow anywhere.

use serde::{Deserialize, Serialize};

use super::kmeans::{Cluster, KMeans, PIECE, Points, nearest_of};
use super::node::{Moments, Node};
use crate::error::Result;
use crate::kernel::{Nearest, Panels, QuantRows};
use crate::names::named_enum;
use crate::parallel;
use crate::progress::Resources;
use crate::quant::Space;

/// Rounds of k-means at each node. Twice as many save a search only a few percent.
const ITERATIONS: usize = 7;
/// Up to this many leaves, comparing a row with all of them costs little more than a level of branches would.
const MOST_FLAT_LEAVES: usize = 256;
/// A level is added when the fan-out would pass this. More levels file rows faster, and misfile more.
const MOST_FAN_OUT: usize = 128;
/// A crowded node may have this many times the usual children, which bounds the memory for splitting it,
const CROWDED_FAN_OUT: usize = 4;
/// or this many, which take little in any tree.
const AFFORDABLE_CHILDREN: usize = 512;
/// A cluster with this many times the usual rows is a dense region. Ordinary rows stay under half of it.
const DENSE: f32 = 6.0;
/// A tight cluster is one sooner, since it may be large only because rounding hid its parts.
const DENSE_IF_TIGHT: f32 = 2.5;
/// The allowance for a point's slot, factors and assignment, beside its bytes.
const POINT_BYTES: usize = 40;
/// For each value of a child: its sum as a float, and its copies in bytes.
const CHILD_VALUE_BYTES: usize = 8;

/// How the centres of the tree's nodes are chosen.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Default, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum Leaders {
    /// By k-means on a sample of the rows.
    #[default]
    Kmeans,
    /// Rows picked at random, as in classic eCP. Training is quicker and searches are several times slower.
    Random,
    /// The leaves were supplied by the caller. An index reports this; to ask for it, give the builder centroids.
    Given,
}

named_enum!(Leaders, "kind of leaders");

/// Rows to train on, each in a numbered slot.
pub(crate) trait Sample: Sync {
    /// Passes the position of the row in each of `slots`, which ascend, to `visit`.
    fn each_position(&self, space: &Space, slots: &[u32], visit: &mut dyn FnMut(&mut [f32])) -> Result<()>;

    /// If the rows are centroids: the spread of the cluster of one, where that is known.
    fn spread(&self, _slot: u32) -> f32 {
        0.0
    }
}

/// The size of the tree to grow.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct TreeShape {
    pub(crate) leaves: usize,
    pub(crate) levels: usize,
    /// Whether a branch may add levels, to keep its fan-out low or to resolve a dense region.
    pub(crate) deepen: bool,
    pub(crate) leaders: Leaders,
}

impl TreeShape {
    /// The most levels that can be asked for: more than the largest index needs.
    pub(crate) const MOST_LEVELS: usize = 8;
    /// Ends the deepening of a branch whose rows cannot be split. Regions within regions reach the precision of an f32 sooner.
    pub(crate) const DEEPEST: usize = 24;
    /// The sample rows that each child of a node is trained on, at most. More hardly move a mean.
    const POINTS_PER_CHILD: usize = 128;

    /// `levels` if given, or else as few as keep the fan-out near a hundred.
    pub(crate) fn new(leaves: usize, levels: Option<usize>, leaders: Leaders) -> Self {
        let natural = if leaves <= MOST_FLAT_LEAVES { 1 } else { (leaves - 1).ilog(MOST_FAN_OUT) as usize + 1 };
        Self { leaves, levels: levels.unwrap_or(natural), deepen: levels.is_none(), leaders }
    }

    /// Whether dense regions get branches of their own.
    fn adapts(self) -> bool {
        self.deepen && self.leaders != Leaders::Random
    }

    fn fan_out(leaves: usize, levels: usize) -> usize {
        ((leaves as f64).powf(1.0 / levels as f64).round() as usize).max(1)
    }

    pub(crate) fn top_fan_out(self) -> usize {
        Self::fan_out(self.leaves, self.levels)
    }

    /// The most children that a node gets, however skewed the rows.
    fn widest(self) -> usize {
        if self.levels == 1 {
            self.leaves
        } else {
            (CROWDED_FAN_OUT * self.top_fan_out()).max(AFFORDABLE_CHILDREN).min(self.leaves)
        }
    }

    /// The most memory that splitting one node takes, if the sample has `per_leaf` rows a leaf.
    pub(crate) fn working_bytes(self, per_leaf: usize, width: usize) -> usize {
        let inner = if self.levels == 1 { 0 } else { self.top_fan_out() * Self::POINTS_PER_CHILD };
        inner.max(self.widest() * per_leaf) * (width + POINT_BYTES)
            + (CHILD_VALUE_BYTES * self.widest() + PIECE) * width
    }
}

/// Shares `leaves` in proportion to `sizes`, giving one at least to each that is not zero.
pub(crate) fn apportion(leaves: usize, sizes: &[usize]) -> Vec<usize> {
    let total = sizes.iter().sum::<usize>().max(1);
    let mut before = 0;
    let share = |size: &usize| {
        let [start, end] = [before, before + size].map(|rows| (rows * leaves + total / 2) / total);
        before += size;
        (end - start).max(usize::from(*size > 0))
    };
    sizes.iter().map(share).collect()
}

/// Sorts `slots` by the child that each was routed to.
pub(crate) fn group_by_child(routed: impl Iterator<Item = (u32, u32)>, children: usize) -> Vec<Vec<u32>> {
    let mut groups = vec![Vec::new(); children];
    for (slot, child) in routed {
        if let Some(group) = groups.get_mut(child as usize) {
            group.push(slot);
        }
    }
    groups
}

pub(crate) struct Grower<'a> {
    pub(crate) space: &'a Space,
    pub(crate) sample: &'a dyn Sample,
    pub(crate) shape: TreeShape,
    pub(crate) threads: usize,
    pub(crate) resources: &'a Resources,
}

impl Grower<'_> {
    /// At most `most` of `slots`, one from each equal stretch.
    pub(crate) fn thin(slots: &[u32], most: usize, rng: &mut fastrand::Rng) -> Vec<u32> {
        let (count, kept) = (slots.len() as u64, slots.len().min(most) as u64);
        (0..kept).map(|i| slots[rng.u64(i * count / kept..(i + 1) * count / kept) as usize]).collect()
    }

    /// The children, as yet childless, of a node that is to have `leaves` leaves `levels` below it.
    pub(crate) fn split(
        &self,
        slots: &[u32],
        centre: &[f32],
        leaves: usize,
        levels: usize,
        seed: u64,
    ) -> Result<Vec<Node>> {
        Ok(self.cluster(slots, centre, leaves, levels, seed)?.into_iter().map(|cluster| cluster.node).collect())
    }

    fn cluster(&self, slots: &[u32], centre: &[f32], leaves: usize, levels: usize, seed: u64) -> Result<Vec<Cluster>> {
        if levels == 1 && self.shape.leaders == Leaders::Given {
            return self.adopt(slots, centre);
        }
        let mut rng = fastrand::Rng::with_seed(seed);
        let k = TreeShape::fan_out(leaves, levels).min(self.shape.widest());
        let per_child = if levels == 1 { slots.len().div_ceil(leaves) } else { TreeShape::POINTS_PER_CHILD };
        let slots = Self::thin(slots, k * per_child, &mut rng);
        let pieces: Vec<&[u32]> = slots.chunks(PIECE).collect();
        let points = Points(parallel::map(self.threads, pieces.len(), |piece| self.load(pieces[piece], centre))?);
        let iterations = if self.shape.leaders == Leaders::Random { 0 } else { ITERATIONS };
        let kmeans = KMeans {
            kernels: self.space.kernels,
            width: centre.len(),
            threads: self.threads,
            resources: self.resources,
        };
        let mut clusters = kmeans.run(&points, k, iterations, &mut rng)?;
        if self.shape.adapts() {
            clusters = kmeans.separate(&points, clusters, &mut rng)?;
        }
        if clusters.is_empty() {
            clusters.push(Cluster { node: Node { offset: vec![0; centre.len()], ..Node::default() }, size: 0 });
        }
        Ok(clusters)
    }

    /// The nearest of `children` to each of `slots`.
    pub(crate) fn route(&self, slots: &[u32], centre: &[f32], children: &[Node]) -> Result<Vec<u32>> {
        let mut panels = Panels::default();
        panels.pack(centre.len(), children.iter().map(|child| (&child.offset[..], child.step)));
        let pieces: Vec<&[u32]> = slots.chunks(PIECE).collect();
        let routes = parallel::map(self.threads, pieces.len(), |piece| {
            let nearest = nearest_of(self.space.kernels, &self.load(pieces[piece], centre)?, &panels);
            Ok(nearest.into_iter().map(|(_, child)| child).collect::<Vec<_>>())
        })?;
        Ok(routes.concat())
    }

    /// Everything below a node at `depth`, where the root is at 0.
    pub(crate) fn grow(
        &self,
        slots: &[u32],
        centre: &[f32],
        leaves: usize,
        depth: usize,
        seed: u64,
    ) -> Result<Vec<Node>> {
        let may_deepen = self.shape.deepen && depth + 2 <= TreeShape::DEEPEST;
        let crowded = may_deepen && leaves > self.shape.widest();
        let levels = self.shape.levels.saturating_sub(depth).max(1 + usize::from(crowded));
        if levels == 1 {
            let clusters = self.cluster(slots, centre, leaves, 1, seed)?;
            if !(may_deepen && self.shape.adapts() && self.hides_detail(&clusters, leaves)) {
                return Ok(clusters.into_iter().map(|cluster| cluster.node).collect());
            }
            // No depth would split copies of one row, so they count for no more than one leaf.
            let most = if self.shape.leaders == Leaders::Given { usize::MAX } else { slots.len().div_ceil(leaves) };
            let fewer = self.without_copies(slots, most)?;
            if fewer.len() < slots.len() {
                let leaves = (leaves * fewer.len()).div_ceil(slots.len());
                return self.grow(&fewer, centre, leaves, depth, seed);
            }
        }
        let children = self.split(slots, centre, leaves, levels.max(2), seed)?;
        let routes = self.route(slots, centre, &children)?;
        let groups = group_by_child(slots.iter().copied().zip(routes), children.len());
        let shares = apportion(leaves, &groups.iter().map(Vec::len).collect::<Vec<_>>());
        let mut rng = fastrand::Rng::with_seed(!seed);
        let branches = children.into_iter().zip(groups).zip(shares).filter(|(_, share)| *share > 0);
        branches
            .map(|((child, group), share)| self.branch(child, &group, centre, share, depth + 1, rng.u64(..)))
            .collect()
    }

    /// Gives `node`, which is at `depth` and under a node at `parent`, everything below it.
    pub(crate) fn branch(
        &self,
        mut node: Node,
        slots: &[u32],
        parent: &[f32],
        leaves: usize,
        depth: usize,
        seed: u64,
    ) -> Result<Node> {
        if self.shape.adapts() && node.is_tight() {
            // It is the mean of rounded rows, which in so small a region are all rounded the same way.
            let mut moments = Moments::about(node.position(parent));
            let few = Self::thin(slots, TreeShape::POINTS_PER_CHILD, &mut fastrand::Rng::with_seed(seed));
            self.each_position(&few, |position| moments.add(position))?;
            node = moments.node(self.space.kernels, parent);
        }
        Ok(Node { children: self.grow(slots, &node.position(parent), leaves, depth, seed)?, ..node })
    }

    /// Whether there is a dense region that `clusters`, of which `leaves` were wanted, do not resolve. A branch of its
    /// own will, since its rows are then rounded as offsets from their own centre.
    fn hides_detail(&self, clusters: &[Cluster], leaves: usize) -> bool {
        let kernels = self.space.kernels;
        if self.shape.leaders == Leaders::Given {
            let nodes: Vec<&Node> = clusters.iter().map(|cluster| &cluster.node).collect();
            // Filing measures a row's few nearest leaves exactly, which tells a few close ones apart if their offsets do.
            let blurred = |share| nodes.len() - Node::distinct(kernels, &nodes, share).len();
            return match blurred(Node::RESOLVED) {
                0 => false,
                few if few < Nearest::MOST => blurred(Node::STORED_APART) > 0,
                _ => true,
            };
        }
        let usual = clusters.iter().map(|cluster| cluster.size).sum::<usize>() as f32 / leaves as f32;
        clusters
            .iter()
            .any(|Cluster { node, size }| *size as f32 > usual * if node.is_tight() { DENSE_IF_TIGHT } else { DENSE })
    }

    /// `slots`, with at most `most` copies of any one row.
    fn without_copies(&self, slots: &[u32], most: usize) -> Result<Vec<u32>> {
        let mut hashed = Vec::with_capacity(slots.len());
        self.each_position(slots, |position| {
            hashed.push((xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(position)), slots[hashed.len()]));
        })?;
        hashed.sort_unstable();
        let copies = hashed.chunk_by(|a, b| a.0 == b.0);
        let mut kept: Vec<u32> = copies.flat_map(|copies| copies.iter().take(most)).map(|(_, slot)| *slot).collect();
        kept.sort_unstable();
        Ok(kept)
    }

    fn each_position(&self, slots: &[u32], mut visit: impl FnMut(&mut [f32])) -> Result<()> {
        self.resources.check_cancelled()?;
        self.sample.each_position(self.space, slots, &mut |position| {
            if self.shape.leaders != Leaders::Given {
                self.space.draw_in(position);
            }
            visit(position);
        })
    }

    fn load(&self, slots: &[u32], centre: &[f32]) -> Result<QuantRows> {
        let mut rows = QuantRows::default();
        rows.reset(centre.len(), slots.len());
        self.each_position(slots, |position| rows.push(self.space.kernels, position, centre))?;
        Ok(rows)
    }

    /// Makes each row a leaf.
    fn adopt(&self, slots: &[u32], centre: &[f32]) -> Result<Vec<Cluster>> {
        let mut leaves = Vec::with_capacity(slots.len());
        self.each_position(slots, |position| {
            let label = slots[leaves.len()];
            let node =
                Node { label, spread: self.sample.spread(label), ..Node::at(self.space.kernels, position, centre) };
            leaves.push(Cluster { node, size: 1 });
        })?;
        Ok(leaves)
    }
}
