//! The size of the tree and of its sample, which follow from the rows and the options alone.

use serde::{Deserialize, Serialize};

use crate::cluster::{Leaders, Means, TreeShape};
use crate::error::{Result, invalid};
use crate::flags::{LEAF_SIZE, LEAVES};
use crate::model::{Filer, Model};
use crate::quant::width_of;
use crate::store::IndexOptions;

/// Leaves grow with the row count so that the model stays under this, unless the caller fixes their size.
const LARGEST_MODEL: usize = 256 << 20;
/// The most leaves that a tree may have.
const MOST_LEAVES: usize = 1 << 26;
/// Rows sampled for each leaf. Doubling them saves a search under a tenth of its leaves.
const SAMPLE_PER_LEAF: usize = 48;
/// A sample this small trains at once, so nothing would be gained by a smaller one.
const LEAST_SAMPLE: usize = 1 << 15;
/// Leaves grow as the square root of the rows, so that ranking them and scanning them stay in balance. They have
/// `USUAL_LEAF` rows over this range of row counts, and never fewer than `LEAST_LEAF`.
const USUAL_ROWS: [f64; 2] = [1e6, 2e6];
const USUAL_LEAF: f64 = 128.0;
const LEAST_LEAF: f64 = 80.0;
/// A tree of this many leaves shows what each costs, with its share of the branches.
const TRIAL_LEAVES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(crate) shape: TreeShape,
    pub(crate) leaf_size: usize,
    /// Whether the caller asked for exactly this many leaves.
    pub(super) exact: bool,
    /// The rows that the sample is drawn from, dead ones too.
    pub(super) rows: usize,
    /// Rows drawn.
    pub(super) slots: usize,
    pub(super) seed: u64,
}

impl Recipe {
    /// Rows sampled for each of an exact number of leaves. More lower the mean squared error by under half a percent.
    pub(super) const SAMPLE_PER_CLUSTER: usize = 256;
    /// Rows that each thread files at a time while it trains those.
    pub(super) const WAVE_ROWS: usize = 1024;

    /// For `live` rows among `rows`, or with `given` centroids of the caller's.
    pub(crate) fn new(
        options: IndexOptions,
        dim: usize,
        rows: usize,
        live: usize,
        given: Option<usize>,
    ) -> Result<Self> {
        let natural = {
            let [small, large] = USUAL_ROWS.map(|rows| USUAL_LEAF * (live as f64 / rows).sqrt());
            let balanced = small.clamp(LEAST_LEAF, USUAL_LEAF).max(large) as usize;
            balanced.max(
                live.div_ceil(LARGEST_MODEL / Model::bytes_for(TRIAL_LEAVES, 2, width_of(dim)).div_ceil(TRIAL_LEAVES)),
            )
        };
        let exact = options.leaves.map(|leaves| leaves.clamp(1, live.max(1)));
        let leaf_size = match (exact, given) {
            (Some(leaves), _) => live.div_ceil(leaves).max(1),
            (None, Some(leaves)) => options.leaf_size.unwrap_or(natural.max(live / leaves.max(1))),
            (None, None) => options.leaf_size.unwrap_or(natural),
        };
        let leaves = exact.or(given).unwrap_or((live + leaf_size / 2) / leaf_size).max(1);
        if leaves > MOST_LEAVES {
            return Err(invalid!(
                "{leaves} leaves are more than the {MOST_LEAVES} that a tree may have; raise {LEAF_SIZE} or lower {LEAVES}"
            ));
        }
        let leaders = if given.is_some() { Leaders::Given } else { options.leaders };
        let wanted = (leaves * exact.map_or(SAMPLE_PER_LEAF, |_| Self::SAMPLE_PER_CLUSTER)).max(LEAST_SAMPLE);
        let slots = given.unwrap_or((wanted as u128 * rows as u128 / live.max(1) as u128).min(rows as u128) as usize);
        Ok(Self {
            shape: TreeShape::new(leaves, options.levels, leaders),
            leaf_size,
            exact: exact.is_some(),
            rows: given.unwrap_or(rows),
            slots,
            seed: options.seed,
        })
    }

    /// The most memory that a thread takes to train, besides the sample and the tree.
    pub(super) fn working_bytes(&self, width: usize) -> usize {
        let TreeShape { leaves, .. } = self.shape;
        if !self.exact {
            return self.shape.working_bytes(self.slots.div_ceil(leaves) + 1, width);
        }
        // The centroids are a sample of one row a leaf, and are held once more to be stored.
        let centroids = leaves * (width * (Means::BYTES_PER_VALUE + size_of::<f32>()) + Means::BYTES_PER_CLUSTER);
        let wave = Self::WAVE_ROWS * width * size_of::<f32>() + Filer::encoder_bytes(0, width);
        self.shape.working_bytes(1, width) + centroids + wave
    }

    fn stretch_start(&self, slot: usize) -> usize {
        (slot as u128 * self.rows as u128 / self.slots as u128) as usize
    }

    /// The row in a slot: a random one from the slot's own stretch of the input, so that sorted rows are covered
    /// evenly and rows dealt in turn do not alias.
    pub(super) fn row_of(&self, slot: usize) -> usize {
        let (start, end) = (self.stretch_start(slot), self.stretch_start(slot + 1));
        start
            + (xxhash_rust::xxh3::xxh3_64_with_seed(&(slot as u64).to_le_bytes(), self.seed) % (end - start) as u64)
                as usize
    }

    /// The first slot whose row is `row` or later.
    pub(super) fn first_slot(&self, row: usize) -> usize {
        let near = (row as u128 * self.slots as u128 / self.rows as u128) as usize;
        (near.saturating_sub(1)..self.slots).find(|slot| self.row_of(*slot) >= row).unwrap_or(self.slots)
    }

    pub(crate) fn samples(&self, row: u32) -> bool {
        self.shape.leaders != Leaders::Given && self.first_slot(row as usize) != self.first_slot(row as usize + 1)
    }
}
