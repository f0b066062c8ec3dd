//! The space and the tree, in the flat form that filing and searching use.
//!
//! Nodes are numbered breadth first, the root at 0 and all branches before all leaves, so that a branch's children
//! are a run of numbers. Every level has the same shape: children are coded against their parent just as rows are
//! against their leaf.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::bytes::TreeBytes;
use crate::cluster::Node;
use crate::error::Result;
use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout, Centroid};
use crate::metric::Metric;
use crate::quant::{Factors, Space, code_against, layout_of};

/// The usual weight of a node's squared spread in its rank, which is part of its stored code. At the same distance a
/// tight node holds nearer rows than a wide one. Its typical row would give a weight of 1, but neighbours are its nearest.
const SPREAD_WEIGHT: f32 = 0.35;
/// For the inner product a wide node reaches further along the query, so it comes a little earlier.
const IP_SPREAD_WEIGHT: f32 = -0.1;

/// The floats of a node.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct NodeFactors {
    /// The length of one unit of the node's offset.
    pub(super) step: f32,
    /// Makes `|q - node|^2` equal `|q - parent|^2 + anchor - 2 step q.offset`.
    pub(super) anchor: f32,
    /// What a row at the node's position adds to its key.
    pub(super) lift: f32,
    /// The root-mean-square distance of its training rows.
    pub(super) spread: f32,
}

/// The arrays of a tree, as they are stored.
pub(crate) struct TreeArrays {
    /// For each branch: its first child and its number of children.
    pub(crate) links: Vec<[u32; 2]>,
    pub(crate) factors: Vec<NodeFactors>,
    /// For each node: `width` signed bytes.
    pub(crate) offsets: TreeBytes,
    /// For each branch: the blocks of its children's codes.
    pub(crate) codes: TreeBytes,
}

pub(crate) struct Model {
    pub(crate) space: Space,
    pub(crate) arrays: TreeArrays,
    pub(crate) layout: BlockLayout,
    pub(super) parents: Vec<u32>,
    /// For each branch: the leaves below it, over [`Self::WIDENING`] for each branch between it and them.
    pub(super) weights: Vec<f32>,
    /// For each branch, and one more: its first block in `codes`.
    pub(super) first_blocks: Vec<usize>,
    /// For each branch: `width` floats.
    positions: AlignedBytes,
}

impl Model {
    /// A probe looks this much wider at each level above the last, since a branch missed there loses all below it.
    pub(super) const WIDENING: f32 = 8.0;

    /// Flattens the tree under `root`. Also returns each leaf's label.
    pub(crate) fn from_tree(space: Space, root: &Node) -> (Self, Vec<u32>) {
        let mut branches = vec![root];
        let mut next = 0;
        while let Some(branch) = branches.get(next).copied() {
            branches.extend(branch.children.iter().filter(|child| !child.children.is_empty()));
            next += 1;
        }
        let leaves = || branches.iter().flat_map(|branch| &branch.children).filter(|child| child.children.is_empty());
        let mut next = [1, branches.len() as u32];
        let link = |branch: &&Node| {
            let (next, count) =
                (&mut next[usize::from(branch.children[0].children.is_empty())], branch.children.len() as u32);
            *next += count;
            [*next - count, count]
        };
        let links: Vec<[u32; 2]> = branches.iter().map(link).collect();
        let width = space.width();
        let mut offsets = AlignedBytes::zeroed(next[1] as usize * width);
        let mut factors = Vec::with_capacity(next[1] as usize);
        for (node, out) in branches.iter().copied().chain(leaves()).zip(offsets.chunks_exact_mut(width)) {
            out[..node.offset.len()].copy_from_slice(&node.offset);
            factors.push(NodeFactors { step: node.step, spread: node.spread, ..NodeFactors::default() });
        }
        let arrays = TreeArrays {
            links,
            factors,
            offsets: TreeBytes::Held(offsets),
            codes: TreeBytes::Held(AlignedBytes::default()),
        };
        let mut model = Self::link(space, arrays);
        model.code_nodes();
        (model, leaves().map(|leaf| leaf.label).collect())
    }

    /// The same tree with some leaves, which ascend, each replaced by several under the same branch.
    pub(crate) fn with_leaves_split(&self, splits: &[(u32, Vec<Node>)]) -> Self {
        let (width, branches) = (self.space.width(), self.branches());
        let added: usize = splits.iter().map(|(_, parts)| parts.len() - 1).sum();
        let mut offsets = AlignedBytes::zeroed((self.parents.len() + added) * width);
        let (mut factors, mut splits) = (Vec::<NodeFactors>::new(), splits.iter().peekable());
        let mut renumbered = Vec::with_capacity(self.parents.len() + 1);
        for node in 0..self.parents.len() {
            renumbered.push(factors.len() as u32);
            let mut push = |offset: &[u8], step, spread| {
                offsets[factors.len() * width..][..width].copy_from_slice(offset);
                factors.push(NodeFactors { step, spread, ..NodeFactors::default() });
            };
            let NodeFactors { step, spread, .. } = self.arrays.factors[node];
            match splits.next_if(|(leaf, _)| branches + *leaf as usize == node) {
                Some((_, parts)) => parts.iter().for_each(|part| push(&part.offset, part.step, part.spread)),
                None => push(self.centroid(node as u32).offset, step, spread),
            }
        }
        renumbered.push(factors.len() as u32);
        let link = |&[first, count]: &[u32; 2]| {
            [renumbered[first as usize], renumbered[(first + count) as usize] - renumbered[first as usize]]
        };
        let (links, codes) = (self.arrays.links.iter().map(link).collect(), TreeBytes::Held(AlignedBytes::default()));
        let arrays = TreeArrays { links, factors, offsets: TreeBytes::Held(offsets), codes };
        let mut model = Self::link(self.space.clone(), arrays);
        model.code_nodes();
        model
    }

    /// Takes stored arrays, or returns `None` if they do not make a tree.
    pub(crate) fn from_arrays(space: Space, arrays: TreeArrays) -> Option<Self> {
        let (branches, nodes) = (arrays.links.len() as u64, arrays.factors.len() as u64);
        let mut next = [1, branches];
        for (branch, &[first, count]) in (0..).zip(&arrays.links) {
            let next = &mut next[usize::from(u64::from(first) >= branches)];
            (u64::from(first) == *next && first > branch && count > 0).then_some(())?;
            *next += u64::from(count);
        }
        let sized = arrays.offsets.len() as u64 == nodes * space.width() as u64;
        let model = (branches > 0 && next == [branches, nodes] && sized).then(|| Self::link(space, arrays))?;
        (model.arrays.codes.len() == model.first_blocks[model.branches()] * model.layout.bytes()).then_some(model)
    }

    fn link(space: Space, arrays: TreeArrays) -> Self {
        let (width, branches) = (space.width(), arrays.links.len());
        let mut parents = vec![0; arrays.factors.len()];
        let mut first_blocks = vec![0];
        for (branch, &[first, count]) in arrays.links.iter().enumerate() {
            parents[first as usize..][..count as usize].fill(branch as u32);
            first_blocks.push(first_blocks[branch] + (count as usize).div_ceil(BLOCK_ROWS));
        }
        let mut weights = vec![0.0; branches];
        for (branch, &[first, count]) in arrays.links.iter().enumerate().rev() {
            let children = first as usize..(first + count) as usize;
            weights[branch] =
                weights.get(children).map_or(count as f32, |below| below.iter().sum::<f32>() / Self::WIDENING);
        }
        let (layout, positions) = (layout_of(width), AlignedBytes::zeroed(4 * branches * width));
        let mut model = Self { space, arrays, layout, parents, weights, first_blocks, positions };
        let mut position = vec![0.0; width];
        for branch in 1..branches {
            model.write_position(branch as u32, &mut position);
            model.positions.floats_mut()[branch * width..][..width].copy_from_slice(&position);
        }
        model
    }

    /// Fills in each node's anchor, lift and code.
    fn code_nodes(&mut self) {
        let (kernels, width, layout) = (self.space.kernels, self.space.width(), self.layout);
        let mut codes = AlignedBytes::zeroed(self.first_blocks[self.branches()] * layout.bytes());
        codes.chunks_exact_mut(layout.bytes()).for_each(|block| layout.clear(block));
        let (zero, no_offset) = (self.space.zero(), vec![0; width]);
        let (mut position, mut residual, mut code) = (vec![0.0; width], vec![0.0; width], vec![0; layout.code_bytes()]);
        for node in 1..self.parents.len() {
            let (parent, centroid) = (self.parents[node] as usize, self.centroid(node as u32));
            self.write_position(node as u32, &mut position);
            let above = Centroid { offset: &no_offset, ..centroid };
            let sums = code_against(kernels, &position, above, &mut residual, &mut code);
            let anchor = 2.0 * centroid.step * kernels.dot_i8(centroid.parent, centroid.offset) + sums.square;
            kernels.scale_and_shift(&mut position, 1.0, &zero);
            let lift = if self.space.metric == Metric::Ip { -kernels.square(&position) } else { 0.0 };
            let factors = &mut self.arrays.factors[node];
            (factors.anchor, factors.lift) = (anchor, lift);
            let promise = self.promise(node as u32, 0.0);
            let slot = node - self.arrays.links[parent][0] as usize;
            let block =
                &mut codes[(self.first_blocks[parent] + slot / BLOCK_ROWS) * layout.bytes()..][..layout.bytes()];
            let words = Factors::new(sums, promise).words(node as u32, false);
            layout.put(block, slot % BLOCK_ROWS, words, &code);
        }
        self.arrays.codes = TreeBytes::Held(codes);
    }

    /// What is added to the squared distance of a node to rank it. `spread_weight` is added to a leaf's usual weight.
    #[inline]
    pub(super) fn promise(&self, node: u32, spread_weight: f32) -> f32 {
        let weight = match (self.space.metric, node as usize >= self.branches()) {
            (Metric::Ip, true) => spread_weight + IP_SPREAD_WEIGHT,
            (Metric::Ip, false) => IP_SPREAD_WEIGHT,
            (_, true) => spread_weight + SPREAD_WEIGHT,
            (Metric::Cosine, false) => SPREAD_WEIGHT,
            // Where rows differ in length, tight branches of short rows would come before every other.
            (Metric::L2 | Metric::Hamming, false) => 0.0,
        };
        let NodeFactors { lift, spread, .. } = self.arrays.factors[node as usize];
        lift + weight * spread * spread
    }

    pub(crate) fn branches(&self) -> usize {
        self.arrays.links.len()
    }

    pub(crate) fn leaves(&self) -> usize {
        self.parents.len() - self.branches()
    }

    /// The number after the last leaf's, under which segments list the strays.
    #[inline]
    pub(crate) fn strays(&self) -> u32 {
        self.leaves() as u32
    }

    /// Levels below the root, on the longest path.
    pub(crate) fn levels(&self) -> usize {
        let last_leaf = self.parents.len() as u32 - 1;
        std::iter::successors(Some(last_leaf), |node| Some(self.parents[*node as usize]).filter(|parent| *parent > 0))
            .count()
    }

    /// The memory that the model takes when all of it is resident.
    pub(crate) fn bytes(&self) -> usize {
        self.arrays.offsets.len()
            + self.arrays.codes.len()
            + self.positions.len()
            + (size_of::<NodeFactors>() + size_of::<u32>()) * self.parents.len()
    }

    /// An upper bound on [`Self::bytes`] for a tree of `leaves` leaves and `levels` levels.
    pub(crate) fn bytes_for(leaves: usize, levels: usize, width: usize) -> usize {
        let branches = 2 * (leaves as f64).powf(1.0 - 1.0 / levels as f64) as usize + levels;
        // A branch's position is in floats, and its last block is padded, so it counts as several leaves.
        (leaves + 8 * branches) * (width + layout_of(width).code_bytes() + 32)
    }

    /// Fails if anything that has been read of the tree was damaged. Ask before a result of the tree's is used.
    #[inline]
    pub(crate) fn require_sound(&self) -> Result<()> {
        self.arrays.offsets.require_sound().and_then(|()| self.arrays.codes.require_sound())
    }

    /// Checks every byte of the tree now.
    pub(crate) fn check(&self) -> Result<()> {
        [&self.arrays.offsets, &self.arrays.codes].iter().for_each(|bytes| _ = bytes.get(0..bytes.len()));
        self.require_sound()
    }

    /// Where a node's offset is in its array.
    #[inline]
    pub(super) fn offset_range(&self, node: u32) -> Range<usize> {
        node as usize * self.space.width()..(node as usize + 1) * self.space.width()
    }

    pub(super) fn children(&self, branch: u32) -> Range<u32> {
        let [first, count] = self.arrays.links[branch as usize];
        first..first + count
    }

    pub(super) fn holds_leaves(&self, branch: u32) -> bool {
        self.children(branch).start as usize >= self.branches()
    }

    pub(super) fn branch_position(&self, branch: u32) -> &[f32] {
        &self.positions.floats()[branch as usize * self.space.width()..][..self.space.width()]
    }

    #[inline]
    pub(super) fn centroid(&self, node: u32) -> Centroid<'_> {
        let (parent, step) =
            (self.branch_position(self.parents[node as usize]), self.arrays.factors[node as usize].step);
        Centroid { parent, offset: self.arrays.offsets.get(self.offset_range(node)), step }
    }

    pub(crate) fn leaf(&self, leaf: u32) -> Centroid<'_> {
        self.centroid(self.branches() as u32 + leaf)
    }

    /// A leaf's spread, and its squared distance from its parent.
    pub(crate) fn leaf_extent(&self, leaf: u32) -> (f32, f32) {
        let node = self.branches() as u32 + leaf;
        (self.arrays.factors[node as usize].spread, self.exact_square(node, self.centroid(node).parent))
    }

    /// The squared distance of a node, right at any scale. A probe's usual sums are right only at that of the root.
    #[inline(never)]
    pub(crate) fn exact_square(&self, node: u32, position: &[f32]) -> f32 {
        self.space.kernels.residual_along(position, self.centroid(node), position).0
    }

    fn write_position(&self, node: u32, out: &mut [f32]) {
        let Centroid { parent, offset, step } = self.centroid(node);
        for ((out, parent), unit) in out.iter_mut().zip(parent).zip(offset) {
            *out = f32::from(*unit as i8) * step + parent;
        }
    }

    /// `None` for the root.
    pub(crate) fn parent(&self, node: u32) -> Option<u32> {
        (node > 0).then(|| self.parents[node as usize])
    }

    /// The leaves below a node, or the leaf that it is.
    pub(crate) fn leaves_under(&self, node: u32) -> impl Iterator<Item = u32> {
        let mut waiting = vec![node];
        std::iter::from_fn(move || {
            loop {
                let node = waiting.pop()?;
                match node.checked_sub(self.branches() as u32) {
                    Some(leaf) => return Some(leaf),
                    None => waiting.extend(self.children(node).rev()),
                }
            }
        })
    }

    /// A node's centroid, as a row.
    pub(crate) fn centre(&self, node: u32) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.space.width()];
        self.write_position(node, &mut values);
        self.require_sound().map(|()| self.space.restore(values))
    }
}
