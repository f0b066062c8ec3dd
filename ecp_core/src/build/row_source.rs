//! Rows on their way into the pipeline, as the values that the tree and the codes see.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};

use super::live_rows::LiveRows;
use crate::budget::MIB;
use crate::dtype::{EmbeddingDtype, Store};
use crate::error::Result;
use crate::formats::{BadRow, ReadCost};
use crate::kernel::AlignedBytes;
use crate::parallel;
use crate::quant::SMALLEST_VALUE;
use crate::source::EmbeddingsSource;
use crate::store::{Rounding, RowFormat, Snapshot};

pub(crate) trait RowSource: Sync {
    /// For messages.
    fn name(&self) -> &str;
    fn rows(&self) -> usize;
    fn dim(&self) -> usize;
    fn dtype(&self) -> EmbeddingDtype;
    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()>;

    fn row_bytes(&self) -> usize {
        self.dim() * self.dtype().size()
    }

    /// How a new index of these rows stores them.
    fn format(&self) -> RowFormat {
        RowFormat::plain(self.dim(), self.dtype())
    }

    /// How the indexes that the rows come from store them, if they do come from indexes.
    fn formats(&self) -> Vec<&RowFormat> {
        Vec::new()
    }

    /// The rows' own store: that of the indexes that they come from, if those agree, or else their type.
    fn store(&self) -> Store {
        let formats = self.formats();
        let first = formats.first().map(|format| format.store());
        first.filter(|first| formats.iter().all(|format| format.store() == *first)).unwrap_or(self.dtype().into())
    }

    /// Amends `rows`, which `rounding` has just `stored`, where an index had rounded them before.
    fn keep_rounded(&self, _rows: Range<usize>, _rounding: &Rounding, _stored: &mut [u8]) -> Result<()> {
        Ok(())
    }

    /// What reading costs, if the longest batch has `rows` rows.
    fn access(&self, _rows: usize) -> ReadCost {
        ReadCost::default()
    }

    /// Offers `spare` bytes in which to fetch rows ahead, and returns how many are taken.
    fn read_ahead(&self, _spare: usize) -> usize {
        0
    }

    /// The end of a batch of about `rows` rows.
    fn batch_end(&self, start: usize, rows: usize) -> usize {
        (start + rows).min(self.rows())
    }

    /// Fails if what was read of `rows` may come from two versions of a file.
    fn check_unchanged(&self, _rows: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// Names a row for a message.
    fn locate(&self, row: usize) -> String {
        format!("{}: row {row}", self.name())
    }
}

/// Cuts `rows` into batches of about `size`.
pub(crate) fn batches(
    row_source: &dyn RowSource,
    rows: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| {
        (start < rows.end).then(|| start..row_source.batch_end(start, size).clamp(start + 1, rows.end))
    };
    std::iter::successors(from(rows.start), move |batch| from(batch.end))
}

/// The size of a batch: large enough to read and write in long runs, and small enough to stay in cache meanwhile.
pub(crate) const BATCH_BYTES: usize = 2 * MIB;
/// A part ends where a batch does, so with this many batches each, parts differ little in size.
const LEAST_BATCHES_PER_PART: usize = 16;

/// Parts of about this size, but at most [`MOST_PARTS`], unless the caller says otherwise. A part is what a resumed
/// build can keep.
const PART_BYTES: u64 = 1 << 30;
const MOST_PARTS: u64 = 16;

/// Cuts the rows into about `parts` runs that split no chunk.
pub(super) fn cut(row_source: &dyn RowSource, parts: usize) -> Vec<Range<usize>> {
    let (rows, mut cuts) = (row_source.rows(), vec![0]);
    let size = (BATCH_BYTES / row_source.row_bytes()).min(rows / parts / LEAST_BATCHES_PER_PART).max(1);
    for batch in batches(row_source, 0..rows, size) {
        if batch.end as u128 * parts as u128 >= cuts.len() as u128 * rows as u128 {
            cuts.push(batch.end);
        }
    }
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

pub(crate) fn default_parts(row_source: &dyn RowSource) -> Vec<Range<usize>> {
    cut(
        row_source,
        (row_source.rows() as u64 * row_source.row_bytes() as u64).div_ceil(PART_BYTES).clamp(1, MOST_PARTS) as usize,
    )
}

/// Reads each batch on one of `threads` threads, and passes it to `work` with its unreadable rows.
pub(super) fn each_batch<S, T: Send>(
    row_source: &dyn RowSource,
    batches: &[Range<usize>],
    threads: usize,
    init: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, Range<usize>, &[u8], Vec<BadRow>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    /// Passes the turn to read on, even if the read fails or panics.
    struct Turn<'a>(&'a (Mutex<usize>, Condvar));
    impl Drop for Turn<'_> {
        fn drop(&mut self) {
            *self.0.0.lock() += 1;
            self.0.1.notify_all();
        }
    }
    let (sequential, turn) = (row_source.access(0).sequential, (Mutex::new(0), Condvar::new()));
    let done = parallel::map_with(
        threads,
        batches.len(),
        || (init(), AlignedBytes::default()),
        |(state, buffer), batch| {
            let (rows, mut bad) = (batches[batch].clone(), Vec::new());
            buffer.resize(rows.len() * row_source.row_bytes());
            let held = sequential.then(|| {
                turn.1.wait_while(&mut turn.0.lock(), |turn| *turn != batch);
                Turn(&turn)
            });
            row_source.read(rows.clone(), buffer, &mut bad)?;
            drop(held);
            // A row with several faults is reported for the first that was found.
            bad.sort_by_key(|bad| bad.row);
            bad.dedup_by_key(|bad| bad.row);
            work(state, rows, buffer, bad)
        },
    );
    // A change comes first, since it may be why a row was invalid.
    if let Some((first, last)) = batches.first().zip(batches.last()) {
        row_source.check_unchanged(first.start..last.end)?;
    }
    done
}

/// Converts rows that `read` supplies, and reports those that the new type cannot hold.
pub(super) fn read_converted(
    (from, to, dim): (EmbeddingDtype, EmbeddingDtype, usize),
    first_row: usize,
    out: &mut [u8],
    bad: &mut Vec<BadRow>,
    read: impl FnOnce(&mut [u8], &mut Vec<BadRow>) -> Result<()>,
) -> Result<()> {
    if from == to {
        return read(out, bad);
    }
    let mut native = vec![0; out.len() / to.size() * from.size()];
    read(&mut native, bad)?;
    let (mut values, mut stored) = (vec![0.0; dim], vec![0.0; dim]);
    for (row, (native, out)) in
        (first_row..).zip(native.chunks_exact(dim * from.size()).zip(out.chunks_exact_mut(dim * to.size())))
    {
        from.widen(native, &mut values);
        to.narrow(&values, out);
        to.widen(out, &mut stored);
        if let Some(value) = to.lost_value(&values, &stored) {
            bad.push(BadRow { row, reason: format!("holds {value:?}, which the stored type {to} cannot (f32 can)") });
        }
    }
    Ok(())
}

/// The rows of a caller's source.
pub(super) struct SourceRows<'a> {
    pub(super) source: &'a EmbeddingsSource<'a>,
    pub(super) store: EmbeddingDtype,
}

impl<'a> SourceRows<'a> {
    pub(super) fn new(source: &'a EmbeddingsSource<'a>, store: Option<EmbeddingDtype>) -> Result<Self> {
        source.shape()?;
        Ok(Self { source, store: store.unwrap_or(source.dtype()) })
    }

    /// The indexes that the source consists of, if it does.
    fn indexes(&self) -> impl Iterator<Item = &LiveRows<Snapshot>> {
        let tables = self.source.tables().into_iter().flat_map(|tables| &tables.all);
        tables.filter_map(|table| table.container.as_any()?.downcast_ref())
    }
}

impl RowSource for SourceRows<'_> {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn rows(&self) -> usize {
        self.source.rows()
    }

    fn dim(&self) -> usize {
        self.source.dim()
    }

    fn dtype(&self) -> EmbeddingDtype {
        self.store
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let types = (self.source.dtype(), self.store, self.dim());
        read_converted(types, rows.start, out, bad, |out, bad| {
            self.source.read_written(rows.clone(), out, bad)?;
            let dtype = self.source.dtype();
            let short = rows.zip(out.chunks_exact(self.dim() * dtype.size()));
            let short = short.filter(|(_, values)| dtype.is_all_below(values, SMALLEST_VALUE));
            let reason = || format!("has no value as large as {SMALLEST_VALUE:e}, so its distances would underflow");
            bad.extend(short.map(|(row, _)| BadRow { row, reason: reason() }));
            Ok(())
        })
    }

    fn formats(&self) -> Vec<&RowFormat> {
        self.indexes().map(LiveRows::format).collect()
    }

    fn keep_rounded(&self, rows: Range<usize>, rounding: &Rounding, stored: &mut [u8]) -> Result<()> {
        let (bytes, mut first) = (stored.len() / rows.len(), 0);
        for index in self.indexes() {
            let shared = rows.start.max(first)..rows.end.min(first + index.len());
            if !shared.is_empty() {
                let stored = &mut stored[(shared.start - rows.start) * bytes..][..shared.len() * bytes];
                index.pass_on(shared.start - first..shared.end - first, rounding, stored)?;
            }
            first += index.len();
        }
        Ok(())
    }

    fn access(&self, rows: usize) -> ReadCost {
        let (access, native) = (self.source.access(), self.source.dtype());
        let conversion = if native == self.store { 0 } else { rows.saturating_mul(self.dim() * native.size()) };
        ReadCost { scratch: access.scratch.saturating_add(conversion), ..access }
    }

    fn read_ahead(&self, spare: usize) -> usize {
        self.source.survey().map_or(0, |survey| survey.widen(spare))
    }

    fn batch_end(&self, start: usize, rows: usize) -> usize {
        self.source.batch_end(start, rows)
    }

    fn check_unchanged(&self, rows: Range<usize>) -> Result<()> {
        self.source.check_unchanged(rows)
    }

    fn locate(&self, row: usize) -> String {
        let files = self.source.files();
        match files.iter().find(|file| row as u64 - file.first_row < file.rows).filter(|_| files.len() > 1) {
            Some(file) => format!("{}: row {} (row {row} of the whole input)", file.path, row as u64 - file.first_row),
            None => format!("{}: row {row}", self.name()),
        }
    }
}

/// The rows of an index: all that are stored, or only the live ones, numbered afresh.
pub(crate) struct StoredRows<'a>(LiveRows<&'a Snapshot>);

impl<'a> StoredRows<'a> {
    pub(crate) fn all(snapshot: &'a Snapshot) -> Self {
        Self(LiveRows { snapshot, live: None })
    }

    pub(crate) fn live(snapshot: &'a Snapshot) -> Self {
        Self(LiveRows::of(snapshot))
    }
}

impl RowSource for StoredRows<'_> {
    fn name(&self) -> &str {
        self.0.snapshot.root.name().to_str().unwrap_or("the index")
    }

    fn rows(&self) -> usize {
        self.0.len()
    }

    fn dim(&self) -> usize {
        self.0.format().dim()
    }

    fn dtype(&self) -> EmbeddingDtype {
        self.0.format().bits().map_or(self.0.format().dtype(), |_| EmbeddingDtype::UInt8)
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        let Some(bits) = self.0.format().bits() else { return self.0.read_shown(rows, out) };
        let stored = self.0.stored(rows)?;
        stored
            .chunks_exact(bits.bytes())
            .zip(out.chunks_exact_mut(bits.dim))
            .for_each(|(row, out)| bits.unpack(row, out));
        Ok(())
    }

    fn keep_rounded(&self, rows: Range<usize>, rounding: &Rounding, stored: &mut [u8]) -> Result<()> {
        self.0.pass_on(rows, rounding, stored)
    }

    /// Unless the rows are plain, a batch is also held as it was stored, as it will be, and decoded.
    fn access(&self, rows: usize) -> ReadCost {
        let each = if self.0.format().is_plain() { 0 } else { 2 * self.0.format().bytes() + self.row_bytes() };
        ReadCost { resident: self.0.snapshot.resident_bytes(), scratch: rows * each, ..ReadCost::default() }
    }
}
