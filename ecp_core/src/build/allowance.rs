//! Fits a job into its memory cap, or refuses it before it starts. Nothing decided here changes the index.

use super::merge::{Merge, record_bytes};
use super::recipe::Recipe;
use super::row_source::{RowSource, batches};
use crate::budget::MIB;
use crate::error::Result;
use crate::model::{Filer, Model};
use crate::progress::Resources;
use crate::quant::width_of;
use crate::store::ArrayWriter;

/// Stacks, small buffers, and what the allocator keeps back.
const SLACK: usize = 8 * MIB;
const SLACK_PER_THREAD: usize = MIB;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Allowance {
    /// Rows in a batch, unless a chunk has more.
    pub(super) batch_rows: usize,
    /// Threads that read and encode.
    pub(crate) threads: usize,
    pub(super) train_threads: usize,
    pub(super) sample_in_memory: bool,
    /// Rows whose codes are sorted in memory together.
    pub(super) round_rows: usize,
    /// What a step that needs only the model may use besides.
    pub(crate) spare: usize,
}

impl Allowance {
    /// For encoding `feed` under a tree of `leaves` leaves, after training it by `recipe` if there is one.
    pub(crate) fn new(
        resources: &Resources,
        feed: &dyn RowSource,
        leaves: usize,
        recipe: Option<&Recipe>,
    ) -> Result<Self> {
        let (width, row_bytes) = (width_of(feed.dim()), feed.row_bytes());
        let record = 2 * record_bytes(width);
        let batch_rows = (2 * MIB / row_bytes.max(record)).max(Filer::rows_at_once(leaves));
        let longest = batches(feed, 0..feed.rows(), batch_rows).map(|batch| batch.len()).max().unwrap_or(0);
        let access = feed.access(longest);
        let model = Model::bytes_for(leaves, recipe.map_or(2, |recipe| recipe.shape.levels), width);
        let base = SLACK + access.resident + feed.rows() / 64;
        let reader = longest.saturating_mul(row_bytes).saturating_add(access.scratch).saturating_add(SLACK_PER_THREAD);

        let encoder = reader.saturating_add(
            ArrayWriter::BYTES_PER_THREAD + Filer::encoder_bytes(leaves, width) + batch_rows * (record + 16),
        );
        let encoder = encoder.max(Merge::BYTES_PER_THREAD);
        // Shorter rounds would spend more on the empty ends of lists than on codes.
        let least_round = (4 * leaves).max(longest).min(feed.rows());
        let encoding = (base + 2 * model + 40 * leaves).saturating_add(least_round.saturating_mul(record));

        let (slots, working) = recipe.map_or((0, 0), |recipe| {
            (recipe.slots, recipe.shape.working_bytes(recipe.slots.div_ceil(recipe.shape.leaves) + 1, width))
        });
        let trainer = reader.saturating_add(longest.min(slots) * row_bytes).max(working + SLACK_PER_THREAD);
        let training = base + if recipe.is_some() { 24 * slots + 2 * model + 128 * leaves } else { 0 };

        let job = match longest > batch_rows {
            true => format!("index {}, whose chunks of {longest} rows are decoded whole", feed.name()),
            false => format!("index {}", feed.name()),
        };
        let budget = resources.budget();
        budget.require(encoding.saturating_add(encoder).max(training.saturating_add(trainer)), &job)?;
        // Only half of what is left is handed out to threads, and a third to buffers: freed memory is not returned at once.
        let left = |fixed: usize, each: usize| budget.bytes() - fixed - each;
        let threads = |fixed: usize, each: usize| resources.thread_count().min(1 + left(fixed, each) / 2 / each);
        Ok(Self {
            batch_rows,
            threads: threads(encoding, encoder),
            train_threads: threads(training, trainer),
            sample_in_memory: slots * row_bytes <= left(training, trainer) / 3,
            round_rows: least_round + left(encoding, encoder) / 3 / record,
            spare: (budget.bytes() - base - model) / 2,
        })
    }
}
