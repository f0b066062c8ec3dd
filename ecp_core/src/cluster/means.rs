//! The centroids of a k-means whose rows stream past, and how each round moves them.
//!
//! Lloyd's algorithm alone leaves two centroids in one group of rows while a third spans two. So each cluster also sums
//! its two sides, and a centroid moves to split another cluster whenever that gains more than its own cluster loses.

use super::tree::Sample;
use crate::error::Result;
use crate::kernel::{Centroid, Kernels};
use crate::quant::Space;

/// How a row lies in its cluster.
#[derive(Clone, Copy)]
pub(crate) struct Placed {
    pub(crate) cluster: u32,
    /// The next nearest cluster, and how much greater its squared distance is.
    pub(crate) next: (u32, f32),
    /// The squared distance from its centroid, and how far it lies along that cluster's axis.
    pub(crate) residual: (f32, f32),
}

/// What the rows of one round add up to in one cluster.
#[derive(Clone, Copy, Default)]
struct Tally {
    sides: [u64; 2],
    squares: f64,
    /// What the squares would rise by if each row went to its next nearest cluster, and one of those clusters.
    loss: f64,
    heir: u32,
}

pub(crate) struct Means {
    kernels: Kernels,
    width: usize,
    centres: Vec<f32>,
    /// The root-mean-square distance of each cluster's rows in the last round.
    spreads: Vec<f32>,
    /// For each cluster: the direction that tells its sides apart,
    axes: Vec<f32>,
    /// and for each side the sum of its rows' offsets from the centre.
    sums: Vec<f32>,
    tallies: Vec<Tally>,
    no_offset: Vec<u8>,
}

/// The centroids, to put in a tree.
impl Sample for Means {
    fn each_position(&self, _: &Space, slots: &[u32], visit: &mut dyn FnMut(&mut [f32])) -> Result<()> {
        slots.iter().for_each(|cluster| visit(&mut self.centre(*cluster).to_vec()));
        Ok(())
    }

    fn spread(&self, cluster: u32) -> f32 {
        self.spreads[cluster as usize]
    }
}

impl Means {
    /// For each value of a centroid: its centre, its axis and its two sums.
    pub(crate) const BYTES_PER_VALUE: usize = 16;
    /// The allowance for its tally, its spread and its places in the orders of a round.
    pub(crate) const BYTES_PER_CLUSTER: usize = 128;

    /// Starts from `centres`, which are positions of `width` values end to end.
    pub(crate) fn new(kernels: Kernels, width: usize, centres: Vec<f32>) -> Self {
        let count = centres.len() / width;
        Self {
            kernels,
            width,
            spreads: vec![0.0; count],
            // The space is rotated at random, so this direction is as good as any.
            axes: vec![1.0; centres.len()],
            sums: vec![0.0; 2 * centres.len()],
            tallies: vec![Tally::default(); count],
            no_offset: vec![0; width],
            centres,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.spreads.len()
    }

    pub(crate) fn centre(&self, cluster: u32) -> &[f32] {
        &self.centres[cluster as usize * self.width..][..self.width]
    }

    /// A row's [`Placed::residual`].
    pub(crate) fn residual(&self, position: &[f32], cluster: u32) -> (f32, f32) {
        let centre = Centroid { parent: self.centre(cluster), offset: &self.no_offset, step: 0.0 };
        self.kernels.residual_along(position, centre, &self.axes[cluster as usize * self.width..][..self.width])
    }

    pub(crate) fn add(&mut self, position: &[f32], Placed { cluster, next, residual }: Placed) {
        let (cluster, side, width) = (cluster as usize, usize::from(residual.1 > 0.0), self.width);
        let tally = &mut self.tallies[cluster];
        tally.sides[side] += 1;
        tally.squares += f64::from(residual.0);
        (tally.loss, tally.heir) = (tally.loss + f64::from(next.1), next.0);
        let sums = self.sums[(2 * cluster + side) * width..][..width].iter_mut();
        for ((sum, value), centre) in sums.zip(position).zip(&self.centres[cluster * width..]) {
            *sum += value - centre;
        }
    }

    /// Whether every cluster has a row in this round.
    pub(crate) fn all_filled(&self) -> bool {
        self.tallies.iter().all(|tally| tally.sides != [0; 2])
    }

    /// Ends a round. Without `trade`, only the centroids that got no row go to split other clusters.
    pub(crate) fn advance(&mut self, trade: bool) {
        let gains: Vec<f64> = (0..self.count()).map(|cluster| self.recentre(cluster)).collect();
        let (mut to_split, mut to_move): (Vec<usize>, Vec<usize>) = (0..self.count()).map(|at| (at, at)).unzip();
        to_split.sort_by(|a, b| gains[*b].total_cmp(&gains[*a]));
        let is_empty = |cluster: usize| self.tallies[cluster].sides == [0; 2];
        let loss = |cluster: usize| if is_empty(cluster) { -1.0 } else { self.tallies[cluster].loss };
        to_move.sort_by(|a, b| loss(*a).total_cmp(&loss(*b)));
        // A loss holds only while the heir stays, so neighbours do not change in the same round.
        let (mut fixed, mut to_split, mut moves) = (vec![false; self.count()], to_split.into_iter(), Vec::new());
        for moved in to_move.into_iter().take_while(|cluster| trade || is_empty(*cluster)) {
            let heir = if is_empty(moved) { moved } else { self.tallies[moved].heir as usize };
            if fixed[moved] || fixed[heir] {
                continue;
            }
            (fixed[moved], fixed[heir]) = (true, true);
            match to_split.find(|split| !fixed[*split]).filter(|split| gains[*split] > loss(moved).max(0.0)) {
                Some(split) => {
                    fixed[split] = true;
                    moves.push((moved, split));
                }
                None => break,
            }
        }
        moves.into_iter().for_each(|(moved, split)| self.split(split, moved));
        self.sums.fill(0.0);
        self.tallies.fill(Tally::default());
    }

    /// Moves a centroid to the mean of its rows, and lays its axis between the means of its sides. Returns what a centroid
    /// for each side would take off the sum of squares.
    fn recentre(&mut self, cluster: usize) -> f64 {
        let (Tally { sides, squares, .. }, width) = (self.tallies[cluster], self.width);
        let ([low, high], rows) = (sides.map(|rows| rows as f32), (sides[0] + sides[1]).max(1) as f32);
        let (low_sums, high_sums) = self.sums[2 * cluster * width..][..2 * width].split_at(width);
        let (centre, axis) = (&mut self.centres[cluster * width..], &mut self.axes[cluster * width..][..width]);
        for (((centre, axis), low_sum), high_sum) in centre.iter_mut().zip(&mut *axis).zip(low_sums).zip(high_sums) {
            *centre += (low_sum + high_sum) / rows;
            *axis = if low * high > 0.0 { high_sum / high - low_sum / low } else { 1.0 };
        }
        self.spreads[cluster] = (squares / f64::from(rows)).sqrt() as f32;
        f64::from(low * high / rows) * f64::from(self.kernels.square(axis))
    }

    /// Puts the centroids of `cluster` and of `other` at the means of the two sides of `cluster`.
    fn split(&mut self, cluster: usize, other: usize) {
        let ([low, high], width) = (self.tallies[cluster].sides.map(|rows| rows as f32), self.width);
        for (from, to) in (cluster * width..).zip(other * width..).take(width) {
            let axis = std::mem::replace(&mut self.axes[from], 1.0);
            (self.centres[to], self.axes[to]) = (self.centres[from] + axis * low / (low + high), 1.0);
            self.centres[from] -= axis * high / (low + high);
        }
        self.spreads[other] = self.spreads[cluster];
    }
}
