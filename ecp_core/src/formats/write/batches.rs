//! Decodes batches of rows on several threads, within the memory cap, and hands them to a writer in order.

use std::ops::Range;

use parking_lot::Mutex;

use crate::budget::{MIB, Pool};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::flags::STORE;
use crate::formats::array::{ReadCost, split};
use crate::formats::scalar::Scalar;
use crate::parallel;
use crate::progress::{Meter, Resources};

/// Large enough that starting threads for a batch costs little, and small enough to give each one under a low cap.
const BATCH: usize = 2 * MIB;
/// The most that a format's writer holds, with a column on its way through.
pub(crate) const WRITER_BYTES: usize = 14 * MIB;

pub(crate) type ByteSink<'s> = &'s mut dyn FnMut(&[u8]) -> Result<()>;
type ReadRows<'a> = dyn Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync + 'a;

/// One call's limits and progress.
pub(crate) struct WriteJob<'a> {
    pub(crate) resources: &'a Resources,
    pub(crate) pool: Pool,
    pub(crate) meter: Meter<'a>,
}

/// An open array of fixed-size values.
pub(crate) struct RowReader<'a> {
    /// For messages.
    pub(crate) name: String,
    pub(crate) scalar: Scalar,
    pub(crate) width: usize,
    pub(crate) access: ReadCost,
    pub(crate) read: Box<ReadRows<'a>>,
    /// The end of a batch, from its start and the rows wanted.
    pub(crate) batch_end: Box<dyn Fn(usize, usize) -> usize + Sync + 'a>,
}

impl RowReader<'_> {
    fn batches(&self, rows: Range<usize>, scalar: &Scalar) -> impl Iterator<Item = Range<usize>> {
        let wish = (BATCH / (self.width * self.scalar.size().max(scalar.size())).max(1)).max(1);
        split(rows, move |start| (self.batch_end)(start, wish))
    }

    /// Its rows, and the memory of the thread that reads it.
    fn largest_batch(&self, rows: Range<usize>, scalar: &Scalar) -> (usize, usize) {
        let longest = self.batches(rows, scalar).map(|batch| batch.len()).max().unwrap_or(0);
        let converted = if *scalar == self.scalar { 0 } else { (longest * scalar.size() + 4) * self.width };
        (longest, (longest * self.width * self.scalar.size() + converted).saturating_add(self.access.scratch))
    }

    fn least_bytes(&self, each: usize) -> usize {
        each.saturating_add(WRITER_BYTES).saturating_add(self.access.resident)
    }

    /// The least memory in which `rows` can be written as `scalar`.
    pub(crate) fn bytes_to_write(&self, rows: Range<usize>, scalar: &Scalar) -> usize {
        self.least_bytes(if self.width == 0 { 0 } else { self.largest_batch(rows, scalar).1 })
    }

    /// Streams `rows` as `scalar`, which is the stored type or a float type.
    pub(crate) fn stream(
        &self,
        job: &WriteJob<'_>,
        rows: Range<usize>,
        scalar: &Scalar,
        sink: ByteSink<'_>,
    ) -> Result<()> {
        let stored_row = self.width * self.scalar.size();
        if stored_row == 0 || rows.is_empty() {
            return job.meter.advance(rows.len() as u64);
        }
        let (converts, batches) = (*scalar != self.scalar, || self.batches(rows.clone(), scalar));
        let (longest, each) = self.largest_batch(rows.clone(), scalar);
        let spare = job.pool.require(self.least_bytes(each), format!("read {}", self.name))?;
        let threads =
            if self.access.sequential { 1 } else { job.resources.thread_count().min(1 + spare / (each + MIB)) };
        let slots: Vec<Mutex<[Vec<u8>; 2]>> = (0..threads).map(|_| Mutex::default()).collect();
        let mut batches = batches().peekable();
        while batches.peek().is_some() {
            let wave: Vec<_> = batches.by_ref().take(threads).collect();
            parallel::map(threads, wave.len(), |slot| {
                let ([stored, converted], batch) = (&mut *slots[slot].lock(), wave[slot].clone());
                stored.reserve_exact((longest * stored_row).saturating_sub(stored.len()));
                stored.resize(batch.len() * stored_row, 0);
                (self.read)(batch.clone(), stored)?;
                match scalar.embedding().filter(|_| converts) {
                    Some(dtype) => self.convert(batch, stored, dtype, converted),
                    None => Ok(()),
                }
            })?;
            for (slot, batch) in slots.iter().zip(wave) {
                sink(&slot.lock()[usize::from(converts)])?;
                job.meter.advance(batch.len() as u64)?;
            }
        }
        Ok(())
    }

    fn convert(&self, rows: Range<usize>, stored: &[u8], dtype: EmbeddingDtype, out: &mut Vec<u8>) -> Result<()> {
        let (mut floats, mut kept) = (vec![0f32; self.width], vec![0f32; self.width]);
        out.resize(rows.len() * self.width * dtype.size(), 0);
        let pairs =
            stored.chunks_exact(self.width * self.scalar.size()).zip(out.chunks_exact_mut(self.width * dtype.size()));
        for (row, (stored, out)) in rows.zip(pairs) {
            self.scalar.widen(stored, &mut floats);
            dtype.narrow(&floats, out);
            dtype.widen(out, &mut kept);
            if let Some(value) = dtype.lost_value(&floats, &kept) {
                let size = if value.abs() > 1.0 { "large" } else { "small" };
                return Err(invalid!(
                    "{}: row {row} holds a value too {size} for {dtype}; use {}",
                    self.name,
                    STORE.with("f32")
                ));
            }
        }
        Ok(())
    }
}
