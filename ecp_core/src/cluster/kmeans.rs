//! Lloyd's algorithm on 7-bit rows and 8-bit centroids.

use super::node::Node;
use crate::error::Result;
use crate::kernel::{Kernels, Nearest, Panels, QuantRows};
use crate::parallel;
use crate::progress::Resources;

/// Rows in each piece of a [`Points`], and so in one task of an assignment.
pub(super) const PIECE: usize = 256;
/// A cluster with no more than this share of the mean size is starved, and little is lost by dissolving it.
const STARVED: f32 = 0.25;
/// One with this multiple is crowded: each of its halves is still near the mean.
const CROWDED: f32 = 1.5;

/// Rows less the centre of the node being split, in pieces of [`PIECE`].
pub(super) struct Points(pub(super) Vec<QuantRows>);

impl Points {
    fn count(&self) -> usize {
        self.0.iter().map(QuantRows::count).sum()
    }

    fn add_to(&self, kernels: Kernels, point: usize, sums: &mut [f32]) {
        let (bytes, unit) = self.0[point / PIECE].row(point % PIECE);
        kernels.add_quantised(sums, bytes, unit);
    }
}

/// A childless node, and the number of points nearest to it.
pub(super) struct Cluster {
    pub(super) node: Node,
    pub(super) size: usize,
}

pub(super) struct KMeans<'a> {
    pub(super) kernels: Kernels,
    pub(super) width: usize,
    pub(super) threads: usize,
    pub(super) resources: &'a Resources,
}

impl KMeans<'_> {
    /// At most `k` clusters, none of them empty. With no `iterations`, they sit on points picked at random.
    pub(super) fn run(
        &self,
        points: &Points,
        k: usize,
        iterations: usize,
        rng: &mut fastrand::Rng,
    ) -> Result<Vec<Cluster>> {
        let (count, width) = (points.count(), self.width);
        let k = k.min(count);
        let mut centres = vec![0.0; k * width];
        // One start from each stretch of the input, so that sorted rows are covered as well as shuffled ones.
        for (cluster, centre) in centres.chunks_exact_mut(width).enumerate() {
            let stretch = (cluster * count / k) as u64..((cluster + 1) * count / k) as u64;
            points.add_to(self.kernels, rng.u64(stretch) as usize, centre);
        }
        self.iterate(points, centres, iterations, rng)
    }

    /// Joins the clusters that rounding cannot tell apart, so that a dense region is one cluster and not several at random.
    pub(super) fn separate(
        &self,
        points: &Points,
        clusters: Vec<Cluster>,
        rng: &mut fastrand::Rng,
    ) -> Result<Vec<Cluster>> {
        let nodes: Vec<&Node> = clusters.iter().map(|cluster| &cluster.node).collect();
        let distinct = Node::distinct(self.kernels, &nodes, Node::RESOLVED);
        if distinct.len() == clusters.len() {
            return Ok(clusters);
        }
        let zero = vec![0.0; self.width];
        self.iterate(points, distinct.iter().flat_map(|node| node.position(&zero)).collect(), 1, rng)
    }

    fn iterate(
        &self,
        points: &Points,
        mut centres: Vec<f32>,
        iterations: usize,
        rng: &mut fastrand::Rng,
    ) -> Result<Vec<Cluster>> {
        let (width, k) = (self.width, centres.len() / self.width);
        let (mut offsets, mut steps, mut panels) = (vec![0; k * width], vec![0.0; k], Panels::default());
        let (mut sizes, mut squares) = (vec![0; k], vec![0.0; k]);
        for iteration in 0..=iterations {
            for ((centre, offset), step) in
                centres.chunks_exact(width).zip(offsets.chunks_exact_mut(width)).zip(&mut steps)
            {
                *step = self.kernels.quantise_signed(centre, offset);
            }
            panels.pack(width, offsets.chunks_exact(width).zip(steps.iter().copied()));
            let assigned = self.assign(points, &panels)?;
            sizes.fill(0);
            squares.fill(0.0);
            for &(square, cluster) in &assigned {
                sizes[cluster as usize] += 1;
                squares[cluster as usize] += square.max(0.0);
            }
            if iteration < iterations {
                let mut owners: Vec<u32> = assigned.iter().map(|(_, cluster)| *cluster).collect();
                if iteration + 1 < iterations {
                    rebalance(&mut owners, &mut sizes, rng);
                }
                self.recentre(points, &owners, &sizes, &mut centres);
            }
        }
        let clusters = (0..k).filter(|cluster| sizes[*cluster] > 0).map(|cluster| Cluster {
            node: Node {
                offset: offsets[cluster * width..][..width].to_vec(),
                step: steps[cluster],
                spread: (squares[cluster] / sizes[cluster] as f32).sqrt(),
                ..Node::default()
            },
            size: sizes[cluster],
        });
        Ok(clusters.collect())
    }

    fn assign(&self, points: &Points, panels: &Panels) -> Result<Vec<(f32, u32)>> {
        let pieces = parallel::map(self.threads, points.0.len(), |piece| {
            self.resources.check_cancelled()?;
            Ok(nearest_of(self.kernels, &points.0[piece], panels))
        })?;
        Ok(pieces.concat())
    }

    fn recentre(&self, points: &Points, owners: &[u32], sizes: &[usize], centres: &mut [f32]) {
        centres.fill(0.0);
        for (point, owner) in owners.iter().enumerate().filter(|(_, owner)| **owner != NO_CLUSTER) {
            points.add_to(self.kernels, point, &mut centres[*owner as usize * self.width..][..self.width]);
        }
        for (centre, size) in centres.chunks_exact_mut(self.width).zip(sizes) {
            let share = 1.0 / (*size).max(1) as f32;
            centre.iter_mut().for_each(|value| *value *= share);
        }
    }
}

const NO_CLUSTER: u32 = u32::MAX;

/// Each row's nearest column, with its squared distance. A row too far away to measure goes to the first.
pub(super) fn nearest_of(kernels: Kernels, rows: &QuantRows, panels: &Panels) -> Vec<(f32, u32)> {
    let mut nearest = vec![Nearest::new(1); rows.count()];
    kernels.nearest(rows, panels, 0, &mut nearest, |row| row);
    nearest.iter().map(|nearest| nearest.found().first().copied().unwrap_or_default()).collect()
}

/// Gives each starved cluster half the points of a crowded one. In many dimensions Lloyd's algorithm otherwise leaves
/// some centroids stuck on a single point, while a few hubs take the rest.
fn rebalance(owners: &mut [u32], sizes: &mut [usize], rng: &mut fastrand::Rng) {
    let mean = owners.len() as f32 / sizes.len() as f32;
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|cluster| sizes[*cluster]);
    let mut heir: Vec<u32> = (0..sizes.len() as u32).collect();
    for (&small, &large) in order.iter().zip(order.iter().rev()) {
        if sizes[small] as f32 > STARVED * mean || (sizes[large] as f32) < CROWDED * mean {
            break;
        }
        (heir[small], heir[large]) = (NO_CLUSTER, small as u32);
    }
    sizes.fill(0);
    for owner in owners {
        let heir = heir[*owner as usize];
        if heir == NO_CLUSTER || (heir != *owner && rng.bool()) {
            *owner = heir;
        }
        if *owner != NO_CLUSTER {
            sizes[*owner as usize] += 1;
        }
    }
}
