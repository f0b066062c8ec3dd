//! Fits a job into its memory cap, or refuses it before it starts. Nothing decided here changes the index.

use super::merge::{Merge, record_bytes};
use super::recipe::Recipe;
use super::row_source::{BATCH_BYTES, RowSource, batches};
use crate::budget::{MIB, Reservation};
use crate::error::Result;
use crate::model::{Filer, Model};
use crate::progress::Resources;
use crate::quant::width_of;
use crate::store::ArrayWriter;

/// Stacks, small buffers, and what the allocator keeps back.
pub(crate) const SLACK: usize = 8 * MIB;
/// Of what training frees, the allocator may keep this much in pieces that are too small for encoding to reuse.
const MOST_KEPT_BACK: usize = 64 * MIB;
const SLACK_PER_THREAD: usize = MIB;
/// Rows for each byte that is set aside for the sets of dead and skipped rows, which are usually sparse.
const ROWS_PER_SET_BYTE: usize = 64;
/// The sort keys of a row's two codes.
const ORDER_BYTES_PER_ROW: usize = 16;
/// What training holds for each sampled row (its slot, its route and its place in a group), and for each leaf (its node).
const TRAINING_BYTES_PER_SLOT: usize = 24;
const TRAINING_BYTES_PER_LEAF: usize = 128;
/// Shorter rounds would spend more on the empty ends of lists than on codes.
const LEAST_ROUND_ROWS_PER_LEAF: usize = 4;
/// Files at URLs may be fetched ahead into one part in so many of the memory that the job can do without.
const READ_AHEAD_SHARE: usize = 4;

/// Its steps run one after another, so each reserves its share only while it runs.
#[derive(Debug)]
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
    /// The least that training and encoding each take.
    pub(super) training_bytes: usize,
    pub(super) encoding_bytes: usize,
    /// What the open input keeps for as long as the job lasts.
    _input: Reservation,
}

impl Allowance {
    /// For encoding `row_source` under a tree of `leaves` leaves, after training it by `recipe` if there is one.
    pub(crate) fn new(
        resources: &Resources,
        row_source: &dyn RowSource,
        leaves: usize,
        recipe: Option<&Recipe>,
    ) -> Result<Self> {
        let (width, row_bytes) = (width_of(row_source.dim()), row_source.row_bytes());
        let record = 2 * record_bytes(width);
        let batch_rows = (BATCH_BYTES / row_bytes.max(record)).max(Filer::rows_at_once(leaves));
        let longest = batches(row_source, 0..row_source.rows(), batch_rows).map(|batch| batch.len()).max().unwrap_or(0);
        let access = row_source.access(longest);
        let model = Model::bytes_for(leaves, recipe.map_or(2, |recipe| recipe.shape.levels), width);
        let base = SLACK + row_source.rows() / ROWS_PER_SET_BYTE;
        let reader = longest.saturating_mul(row_bytes).saturating_add(access.scratch).saturating_add(SLACK_PER_THREAD);

        let encoder = reader.saturating_add(
            ArrayWriter::BYTES_PER_THREAD
                + Filer::encoder_bytes(leaves, width)
                + batch_rows * (record + ORDER_BYTES_PER_ROW),
        );
        let encoder = encoder.max(Merge::BYTES_PER_THREAD);
        let least_round = (LEAST_ROUND_ROWS_PER_LEAF * leaves).max(longest).min(row_source.rows());

        let (slots, working) = recipe.map_or((0, 0), |recipe| (recipe.slots, recipe.working_bytes(width)));
        let kept = working.min(MOST_KEPT_BACK);
        let encoding = (base + kept + 2 * model + Merge::BYTES_PER_LEAF * leaves)
            .saturating_add(least_round.saturating_mul(record));

        let trainer = reader.saturating_add(longest.min(slots) * row_bytes).max(working + SLACK_PER_THREAD);
        let training = base
            + if recipe.is_some() {
                TRAINING_BYTES_PER_SLOT * slots + 2 * model + TRAINING_BYTES_PER_LEAF * leaves
            } else {
                0
            };

        let job = match longest > batch_rows {
            true => format!("index {}, whose chunks of {longest} rows are decoded whole", row_source.name()),
            false => format!("index {}", row_source.name()),
        };
        let (pool, training_bytes, encoding_bytes) =
            (resources.pool(), training.saturating_add(trainer), encoding.saturating_add(encoder));
        let (mut input, least) = (pool.hold(access.resident), encoding_bytes.max(training_bytes));
        let spare = pool.require(least, job)?;
        let ahead = row_source.read_ahead(spare / READ_AHEAD_SHARE);
        input.resize(access.resident + ahead);
        let free = least + spare - ahead;
        // Only half of what is left is handed out to threads, and a third to buffers: freed memory is not returned at once.
        let left = |fixed: usize, each: usize| free - fixed - each;
        let threads = |fixed: usize, each: usize| resources.thread_count().min(1 + left(fixed, each) / 2 / each);
        Ok(Self {
            batch_rows,
            threads: threads(encoding, encoder),
            train_threads: threads(training, trainer),
            sample_in_memory: slots * row_bytes <= left(training, trainer) / 3,
            round_rows: least_round + left(encoding, encoder) / 3 / record,
            spare: (free - base - model) / 2,
            training_bytes,
            encoding_bytes,
            _input: input,
        })
    }
}
