//! Trains a tree of exactly as many leaves as the caller asks for, by k-means over all of them at once.
//!
//! Each round puts the centroids in a tree, files some of the sample through it, and moves them. Only the centroids
//! and a wave of rows are in memory.

use std::sync::Arc;

use foldhash::HashSet;
use roaring::RoaringBitmap;

use super::allowance::Allowance;
use super::recipe::Recipe;
use super::row_source::RowSource;
use super::sample::HeldSample;
use super::train::Training;
use crate::cluster::{Grower, Leaders, Means, Node, Placed, Sample, TreeShape};
use crate::error::Result;
use crate::metric::Metric;
use crate::model::{Filer, Model};
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::quant::Space;
use crate::storage::Root;

/// The rows for each centroid in each round. Early rounds move centroids far, which few rows are enough to show.
const ROUNDS: [usize; 16] = [32, 32, 32, 32, 32, 32, 32, 32, 64, 64, 64, 64, 128, 128, 256, Recipe::SAMPLE_PER_CLUSTER];
/// No round takes fewer rows, since they cost little.
const LEAST_ROUND: usize = 4096;
/// The last rounds let the centroids settle, and move none from one cluster to another.
const SETTLING_ROUNDS: usize = 3;
/// Further rounds fill any cluster that is empty. One is nearly always enough, unless rows differ only in their last bits.
const MOST_REFILLS: usize = 12;
/// Up to this many clusters, the final tree has one level, so that each row goes to the very nearest centroid.
const MOST_FLAT: usize = 1 << 14;

/// A tree, and for each of its leaves the cluster that it is.
type Labelled = (Arc<Model>, Vec<u32>);

/// Clusters the rows that are not `dead`. Returns the tree, the cluster that each leaf is, and the centroids end to end.
pub(super) fn cluster(
    (row_source, dead): (&dyn RowSource, &RoaringBitmap),
    metric: Metric,
    recipe: &Recipe,
    (allowance, resources): (&Allowance, &Resources),
    root: &Root,
) -> Result<(Arc<Model>, Vec<u32>, Vec<f32>)> {
    let memory = resources.pool().hold(allowance.training_bytes);
    let (sample, slots) = HeldSample::of(row_source, recipe, dead, (allowance, resources), root)?;
    let training = Training { recipe, sample: &sample, threads: allowance.train_threads, resources };
    let space = training.space(metric, row_source.dim(), &slots)?;
    let mut means = training.starts(&space, &slots)?;
    if means.count() < recipe.shape.leaves && recipe.slots < recipe.rows {
        // Nearly all rows are copies, and the sample may have missed some of the others.
        drop((sample, memory));
        let whole = Recipe { slots: recipe.rows, ..*recipe };
        let allowance = Allowance::new(resources, row_source, whole.shape.leaves, Some(&whole))?;
        return cluster((row_source, dead), metric, &whole, (&allowance, resources), root);
    }
    let (model, labels) = training.converge(&space, &slots, &mut means)?;
    let centroids = (0..means.count() as u32).flat_map(|cluster| space.restore(means.centre(cluster).to_vec()));
    Ok((model, labels, centroids.collect()))
}

impl Training<'_> {
    /// As many centroids as there are to be leaves, on distinct rows of the sample; or on all, if there are fewer.
    fn starts(&self, space: &Space, slots: &[u32]) -> Result<Means> {
        let (wanted, mut seen, mut centres) = (self.recipe.shape.leaves, HashSet::default(), Vec::new());
        let random = Grower::thin(slots, wanted, &mut fastrand::Rng::with_seed(self.recipe.seed));
        for piece in random.chunks(Recipe::WAVE_ROWS).chain(slots.chunks(Recipe::WAVE_ROWS)) {
            if seen.len() == wanted {
                break;
            }
            self.resources.check_cancelled()?;
            self.sample.each_position(space, piece, &mut |position| {
                if seen.len() < wanted && seen.insert(xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(position))) {
                    centres.extend_from_slice(position);
                }
            })?;
        }
        // If no row can be trained on, encoding will say why.
        centres.resize(centres.len().max(space.width()), 0.0);
        Ok(Means::new(space.kernels, space.width(), centres))
    }

    /// Moves `means` until they fit the sample, and puts them in a tree.
    fn converge(&self, space: &Space, slots: &[u32], means: &mut Means) -> Result<Labelled> {
        let (count, mut rng) = (means.count(), fastrand::Rng::with_seed(!self.recipe.seed));
        let quick = TreeShape::new(count, None, Leaders::Given);
        let meter = self.resources.begin(Stage::Train, count as u64);
        let mut some = |each: usize| Grower::thin(slots, (each * count).max(LEAST_ROUND), &mut rng);
        for (round, each) in ROUNDS.into_iter().enumerate() {
            self.round(self.tree(space, means, quick)?, &some(each), means, false)?;
            means.advance(round + SETTLING_ROUNDS < ROUNDS.len());
            meter.advance(((round + 1) * count / ROUNDS.len() - round * count / ROUNDS.len()) as u64)?;
        }
        let last = match self.recipe.shape {
            TreeShape { deepen: false, levels, .. } => TreeShape { levels, deepen: false, ..quick },
            _ if count <= MOST_FLAT => TreeShape { levels: 1, ..quick },
            _ => quick,
        };
        // Encoding files these rows just as this does, so a cluster that gets one here is not empty in the index.
        for _ in 0..MOST_REFILLS {
            let tree = self.round(self.tree(space, means, last)?, &some(ROUNDS[0]), means, true)?;
            let tree = self.round(tree, slots, means, true)?;
            if means.all_filled() {
                return Ok(tree);
            }
            means.advance(false);
        }
        self.tree(space, means, last)
    }

    fn tree(&self, space: &Space, means: &Means, shape: TreeShape) -> Result<Labelled> {
        let grower = Grower { space, sample: means, shape, threads: self.threads, resources: self.resources };
        let clusters: Vec<u32> = (0..means.count() as u32).collect();
        let children = grower.grow(&clusters, &vec![0.0; space.width()], clusters.len(), 0, self.recipe.seed)?;
        let (model, labels) = Model::from_tree(space.clone(), &Node { children, ..Node::default() });
        Ok((Arc::new(model), labels))
    }

    /// Files the rows in `slots`, and adds them to `means` in order. With `until_filled`, it stops once no cluster is empty.
    fn round(
        &self,
        (model, labels): Labelled,
        slots: &[u32],
        means: &mut Means,
        until_filled: bool,
    ) -> Result<Labelled> {
        let filer = Filer::new(model)?;
        let space = &filer.model.space;
        for wave in slots.chunks(self.threads * Recipe::WAVE_ROWS) {
            if until_filled && means.all_filled() {
                break;
            }
            let pieces: Vec<&[u32]> = wave.chunks(Filer::rows_at_once(0)).collect();
            let filed = parallel::map_with(
                self.threads,
                pieces.len(),
                || filer.encoder(None),
                |encoder, piece| {
                    self.resources.check_cancelled()?;
                    let (mut positions, mut placed) =
                        (Vec::with_capacity(pieces[piece].len() * space.width()), Vec::new());
                    self.sample
                        .each_position(space, pieces[piece], &mut |position| positions.extend_from_slice(position))?;
                    encoder.file(&positions, |position, leaf, (next, loss)| {
                        let [cluster, next] = [leaf, next].map(|leaf| labels[leaf as usize]);
                        placed.push(Placed {
                            cluster,
                            next: (next, loss),
                            residual: means.residual(position, cluster),
                        });
                    });
                    Ok((positions, placed))
                },
            )?;
            for (positions, placed) in filed {
                positions.chunks_exact(space.width()).zip(placed).for_each(|(position, row)| means.add(position, row));
            }
        }
        Ok((filer.model, labels))
    }
}
