//! A node of a tree that is being grown, and what rounding can resolve around it.

use crate::kernel::Kernels;

/// A node whose squared spread is under this share of its own square is tight: its parts may not be resolved.
const TIGHT: f32 = 0.1;

/// A node and all below it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    /// From the parent, in signed bytes of length `step`.
    pub(crate) offset: Vec<u8>,
    pub(crate) step: f32,
    /// The root-mean-square distance of its rows.
    pub(crate) spread: f32,
    /// For a leaf that the caller gave: its slot in the sample.
    pub(crate) label: u32,
    /// All leaves or all branches. None, if this is a leaf.
    pub(crate) children: Vec<Node>,
}

impl Node {
    /// The matrix kernel errs in a squared distance by about a 200th of the node's own square. It tells two nodes apart if
    /// their squared distance is this share of that.
    pub(super) const RESOLVED: f32 = 0.02;
    /// Their stored offsets, whose rounding is under a hundredth of their length, do so at this share.
    pub(super) const STORED_APART: f32 = 1e-3;

    /// A leaf as near to `position` as its offset from `parent` can be rounded.
    pub(super) fn at(kernels: Kernels, position: &[f32], parent: &[f32]) -> Self {
        let (mut values, mut offset) = (position.to_vec(), vec![0; parent.len()]);
        kernels.scale_and_shift(&mut values, 1.0, parent);
        Self { step: kernels.quantise_signed(&values, &mut offset), offset, ..Self::default() }
    }

    pub(crate) fn position(&self, parent: &[f32]) -> Vec<f32> {
        parent.iter().zip(&self.offset).map(|(parent, unit)| f32::from(*unit as i8) * self.step + parent).collect()
    }

    /// Its squared distance from its parent.
    fn square(&self) -> f32 {
        self.offset.iter().map(|unit| i32::from(*unit as i8).pow(2)).sum::<i32>() as f32 * self.step * self.step
    }

    pub(super) fn is_tight(&self) -> bool {
        self.spread * self.spread < TIGHT * self.square()
    }

    /// `siblings`, without each tight one whose squared distance from an earlier one is under a `share` of its square.
    pub(super) fn distinct<'a>(kernels: Kernels, siblings: &[&'a Self], share: f32) -> Vec<&'a Self> {
        let mut tight: Vec<(&Self, f32)> = Vec::new();
        let mut is_distinct = |node: &'a Self| {
            let (offset, square) = (node.position(&vec![0.0; node.offset.len()]), node.square());
            let apart = |(other, its_square): &(&Self, f32)| {
                square + its_square - 2.0 * other.step * kernels.dot_i8(&offset, &other.offset) >= share * square
            };
            let distinct = tight.iter().all(apart);
            tight.extend(distinct.then_some((node, square)));
            distinct
        };
        siblings.iter().copied().filter(|node| !node.is_tight() || is_distinct(node)).collect()
    }
}

/// The mean and the spread of positions. They are summed as offsets from a point near them, which keeps their precision.
pub(crate) struct Moments {
    about: Vec<f32>,
    sums: Vec<f64>,
    squares: f64,
    count: u64,
}

impl Moments {
    pub(crate) fn about(about: Vec<f32>) -> Self {
        Self { sums: vec![0.0; about.len()], about, squares: 0.0, count: 0 }
    }

    pub(crate) fn add(&mut self, position: &[f32]) {
        for ((sum, value), about) in self.sums.iter_mut().zip(position).zip(&self.about) {
            let offset = f64::from(value - about);
            (*sum, self.squares) = (*sum + offset, self.squares + offset * offset);
        }
        self.count += 1;
    }

    pub(crate) fn mean(&self) -> Vec<f32> {
        let count = self.count.max(1) as f64;
        self.sums.iter().zip(&self.about).map(|(sum, about)| (sum / count) as f32 + about).collect()
    }

    /// A leaf at the mean, under a node at `parent`.
    pub(crate) fn node(&self, kernels: Kernels, parent: &[f32]) -> Node {
        let count = self.count.max(1) as f64;
        let variance = self.squares / count - self.sums.iter().map(|sum| (sum / count).powi(2)).sum::<f64>();
        Node { spread: variance.max(0.0).sqrt() as f32, ..Node::at(kernels, &self.mean(), parent) }
    }
}
