//! Files rows under leaves, and codes them there.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::tree::Model;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::kernel::{AlignedBytes, CodeSums, Nearest, Panels, QuantRows, prefetch};
use crate::quant::{Factors, code_against, quantile};

/// A model with its centroids packed for matrix products.
pub(crate) struct Filer {
    pub(crate) model: Arc<Model>,
    /// For each branch: its children, packed when a row first opens it.
    panels: Vec<OnceLock<Panels>>,
    /// The spread of a wide leaf.
    wide_spread: f32,
}

impl Filer {
    pub(crate) fn new(model: Arc<Model>) -> Result<Self> {
        model.check().map(|()| Self::unchecked(model))
    }

    /// Reads only the branches that rows open. Ask [`Model::require_sound`] before keeping its codes.
    pub(crate) fn unchecked(model: Arc<Model>) -> Self {
        let leaves = &model.arrays.factors[model.branches()..];
        let sample = leaves.iter().step_by(leaves.len().div_ceil(SAMPLED_SPREADS));
        let wide_spread = quantile(&mut sample.map(|leaf| leaf.spread).collect::<Vec<_>>(), NARROW_SHARE);
        Self { panels: (0..model.branches()).map(|_| OnceLock::new()).collect(), wide_spread, model }
    }

    /// Whether a row whose residual has this `square` lies far outside the leaf `node`, and would outside most others.
    ///
    /// Such a row is nearly as far from many leaves, so its neighbours are scattered over all of those.
    fn is_outside(&self, node: u32, square: f32) -> bool {
        let spread = self.wide_spread.max(self.model.arrays.factors[node as usize].spread);
        let factor = OUTSIDE + OUTSIDE_DEVIATIONS * (2.0 / self.model.space.dim as f32).sqrt();
        self.wide_spread > 0.0 && square > factor * spread * spread
    }

    fn panels(&self, branch: u32) -> &Panels {
        self.panels[branch as usize].get_or_init(|| {
            let (model, mut panels) = (&self.model, Panels::default());
            let children = model.children(branch).map(|child| model.centroid(child));
            panels.pack(model.space.width(), children.map(|centroid| (centroid.offset, centroid.step)));
            panels
        })
    }

    /// Rows to file together.
    pub(crate) fn rows_at_once(leaves: usize) -> usize {
        (leaves / LEAVES_PER_ROW).clamp(ROWS_AT_ONCE[0], ROWS_AT_ONCE[1])
    }

    /// The memory that an [`Encoder`] takes.
    pub(crate) fn encoder_bytes(leaves: usize, width: usize) -> usize {
        Self::rows_at_once(leaves) * (4 * width + ROW_STATE_BYTES) + (GROUP + 8) * width
    }

    /// The tree was not trained on the likes of the rows from `first_unseen` on, if that is set.
    pub(crate) fn encoder(&self, first_unseen: Option<u64>) -> Encoder<'_> {
        let width = self.model.space.width();
        Encoder {
            filer: self,
            first_unseen,
            positions: AlignedBytes::default(),
            lifts: Vec::new(),
            branches: Vec::new(),
            leaves: Vec::new(),
            visits: Vec::new(),
            group: QuantRows::default(),
            residual: AlignedBytes::zeroed(4 * width),
            code: vec![0; self.model.layout.code_bytes()],
        }
    }
}

/// A row is filed with one other for every so many leaves, so that a branch's centroids are loaded once for several rows.
const LEAVES_PER_ROW: usize = 16;
/// Fewer rows together would not fill the matrix kernel's calls, and more would take too much memory.
const ROWS_AT_ONCE: [usize; 2] = [256, 8192];
/// The allowance for a row's candidates, lift and visits.
const ROW_STATE_BYTES: usize = 256;
/// Rows quantised for one call of the matrix kernel, which stay in cache while it reads a branch's centroids.
const GROUP: usize = 32;
/// The most branches of each level under which a row's leaf is sought. Following only one misfiles many rows.
const BRANCHES_OPENED: usize = 8;
/// The nearest leaves among which a row's two are chosen. Farther ones seldom have a short enough residual.
const LEAVES_KEPT: usize = 5;
/// A second leaf's loss is its squared residual, plus the square of that residual's part along the first. Filing the row
/// twice in one leaf would lose twice the first's square; a second code must do better than this multiple of it.
const SECOND_CODE_LOSS: f32 = 1.95;
/// Over a branch's place, how much farther than the first it may be, in squared distance: the third 24%, and the eighth
/// 8%. That opens two to four, and files rows about as well as six.
const BRANCH_SLACK: f32 = 0.6;

/// A leaf is wide if this share of the others have less spread, in a sample of this many.
const NARROW_SHARE: f64 = 0.9;
const SAMPLED_SPREADS: usize = 1024;
/// A new row lies outside a leaf if its squared residual is this multiple of the squared spread, which is of the training rows,
const OUTSIDE: f32 = 1.3;
/// and this many of the standard deviations more that chance gives it.
const OUTSIDE_DEVIATIONS: f32 = 4.0;

/// A row's nearest branches, but for those so much farther than the first that they seldom hold its leaf.
fn worth_opening(nearest: &Nearest) -> &[(f32, u32)] {
    let found = nearest.found();
    let is_near =
        |place: &usize| *place < 2 || found[*place].0 <= found[0].0 * (1.0 + BRANCH_SLACK / (*place as f32 + 0.5));
    &found[..(0..found.len()).take_while(is_near).count()]
}

/// One thread's buffers for filing.
pub(crate) struct Encoder<'a> {
    filer: &'a Filer,
    first_unseen: Option<u64>,
    positions: AlignedBytes,
    /// `None` for a row that cannot be indexed.
    lifts: Vec<Option<f32>>,
    branches: Vec<Nearest>,
    leaves: Vec<Nearest>,
    /// The branches still to open, each with a row.
    visits: Vec<(u32, u32)>,
    group: QuantRows,
    residual: AlignedBytes,
    code: Vec<u8>,
}

impl Encoder<'_> {
    /// Codes stored rows that are numbered from `first_row`, passing each code to `emit` with its leaf and its words.
    /// Rows that hold NaN or are too large go to `invalid`.
    pub(crate) fn encode(
        &mut self,
        dtype: EmbeddingDtype,
        rows: &[u8],
        first_row: u32,
        invalid: &mut Vec<u32>,
        mut emit: impl FnMut(u32, [u32; 3], &[u8]),
    ) {
        let model = &*self.filer.model;
        let (width, row_bytes) = (model.space.width(), model.space.dim * dtype.size());
        let at_once = Filer::rows_at_once(model.leaves());
        for (batch, rows) in rows.chunks(at_once * row_bytes).enumerate() {
            self.positions.resize(4 * width * (rows.len() / row_bytes));
            let positions = self.positions.floats_mut().chunks_exact_mut(width);
            self.lifts.clear();
            self.lifts.extend(
                rows.chunks_exact(row_bytes).zip(positions).map(|(row, out)| model.space.prepare(dtype, row, out)),
            );
            self.descend();
            for row in 0..self.lifts.len() {
                let number = first_row + (batch * at_once + row) as u32;
                match self.lifts[row] {
                    Some(lift) => self.code_row(row, number, lift, &mut emit),
                    None => invalid.push(number),
                }
            }
        }
    }

    /// Finds each row's nearest leaves, a level at a time, through the few nearest branches of each.
    fn descend(&mut self) {
        let rows = self.lifts.len();
        self.leaves.clear();
        self.leaves.resize(rows, Nearest::new(LEAVES_KEPT));
        self.visits.clear();
        self.visits.extend((0..rows as u32).filter(|row| self.lifts[*row as usize].is_some()).map(|row| (0, row)));
        while !self.visits.is_empty() {
            self.branches.clear();
            self.branches.resize(rows, Nearest::new(BRANCHES_OPENED));
            let mut start = 0;
            while let Some(&(branch, _)) = self.visits.get(start) {
                let same = self.visits[start..].iter().take(GROUP).take_while(|visit| visit.0 == branch).count();
                self.open(branch, start..start + same);
                start += same;
            }
            self.gather_visits();
        }
    }

    /// Lists the (branch, row) pairs of the next level, by branch.
    fn gather_visits(&mut self) {
        let mut starts = vec![0u32; self.filer.model.branches() + 1];
        for (_, branch) in self.branches.iter().flat_map(worth_opening) {
            starts[*branch as usize + 1] += 1;
        }
        for branch in 1..starts.len() {
            starts[branch] += starts[branch - 1];
        }
        self.visits.resize(starts[starts.len() - 1] as usize, (0, 0));
        for (row, nearest) in (0..).zip(&self.branches) {
            for &(_, branch) in worth_opening(nearest) {
                self.visits[starts[branch as usize] as usize] = (branch, row);
                starts[branch as usize] += 1;
            }
        }
    }

    fn open(&mut self, branch: u32, visits: Range<usize>) {
        let (model, visits) = (&*self.filer.model, &self.visits[visits]);
        let (kernels, width) = (model.space.kernels, model.space.width());
        self.group.reset(width, visits.len());
        let position = |visit: &(u32, u32)| &self.positions.floats()[visit.1 as usize * width..][..width];
        for (place, visit) in visits.iter().enumerate() {
            visits.get(place + 1).into_iter().for_each(|next| prefetch(bytemuck::cast_slice(position(next))));
            self.group.push(kernels, position(visit), model.branch_position(branch));
        }
        let nearest = if model.holds_leaves(branch) { &mut self.leaves } else { &mut self.branches };
        let panels = self.filer.panels(branch);
        kernels.nearest(&self.group, panels, model.children(branch).start, nearest, |i| visits[i].1 as usize);
    }

    /// Passes each of `positions` to `visit` with the leaf that it would be filed under; and the next nearest, with how
    /// much greater its squared distance is.
    pub(crate) fn file(&mut self, positions: &[f32], mut visit: impl FnMut(&[f32], u32, (u32, f32))) {
        let model = &*self.filer.model;
        let (width, first_leaf) = (model.space.width(), model.branches() as u32);
        self.positions.resize(size_of_val(positions));
        self.positions.floats_mut().copy_from_slice(positions);
        self.lifts.clear();
        self.lifts.resize(positions.len() / width, Some(0.0));
        self.descend();
        for (row, position) in positions.chunks_exact(width).enumerate() {
            let (home, sums, _) = self.choose(row);
            let next = self.leaves[row].found().iter().map(|(_, node)| *node).find(|node| *node != home);
            let loss = next.map_or(f32::MAX, |next| (model.exact_square(next, position) - sums.square).max(0.0));
            visit(position, home - first_leaf, (next.unwrap_or(home) - first_leaf, loss));
        }
    }

    /// A row's nearest leaf, whose residual and first bits it leaves in the buffers; and perhaps a second (SOAR): one whose
    /// residual is short and points across the first, so that the queries which miss the one leaf tend to reach the other.
    #[inline(always)]
    fn choose(&mut self, row: usize) -> (u32, CodeSums, Option<u32>) {
        let model = &*self.filer.model;
        let (kernels, width, first_leaf) = (model.space.kernels, model.space.width(), model.branches() as u32);
        let position = &self.positions.floats()[row * width..][..width];
        let candidates = self.leaves[row].found();
        // A row too far away to measure has no nearest leaf, and any will do.
        let mut home = candidates.first().map_or(first_leaf, |nearest| nearest.1);
        'choice: loop {
            let sums = kernels.code(position, model.centroid(home), self.residual.floats_mut(), &mut self.code);
            let (mut least, mut second) = (SECOND_CODE_LOSS * sums.square, None);
            for &(rough, node) in candidates.iter().filter(|(_, node)| *node != home) {
                if rough >= least {
                    break;
                }
                let (square, along) = kernels.residual_along(position, model.centroid(node), self.residual.floats());
                // The candidates were ranked by rounded distances, but a search for this row will rank them exactly.
                if square < sums.square {
                    home = node;
                    continue 'choice;
                }
                let loss = square + along * along / sums.square;
                if loss < least {
                    (least, second) = (loss, Some(node));
                }
            }
            return (home, sums, second);
        }
    }

    fn code_row(&mut self, row: usize, number: u32, lift: f32, emit: &mut impl FnMut(u32, [u32; 3], &[u8])) {
        let (model, (home, sums, second)) = (&*self.filer.model, self.choose(row));
        let (kernels, width, first_leaf) = (model.space.kernels, model.space.width(), model.branches() as u32);
        let position = &self.positions.floats()[row * width..][..width];
        let sums = kernels.refine(self.residual.floats(), model.centroid(home), sums, &mut self.code[width / 8..]);
        emit(home - first_leaf, Factors::new(sums, lift).words(number, false), &self.code);
        // A stray's second code is against the root, in the list that every query scans.
        let is_unseen = self.first_unseen.is_some_and(|first| u64::from(number) >= first);
        if model.space.is_stray(position) || is_unseen && self.filer.is_outside(home, sums.square) {
            let sums = code_against(kernels, position, model.centroid(0), self.residual.floats_mut(), &mut self.code);
            emit(model.strays(), Factors::of_stray(sums, lift).words(number, true), &self.code);
        } else if let Some(node) = second {
            let sums =
                code_against(kernels, position, model.centroid(node), self.residual.floats_mut(), &mut self.code);
            emit(node - first_leaf, Factors::new(sums, lift).words(number, true), &self.code);
        }
    }
}
