//! Turns a range of rows into a part and a segment, in one pass.

use std::mem::take;
use std::ops::Range;

use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::allowance::Allowance;
use super::merge::{Merge, Run, record_bytes};
use super::row_source::{RowSource, batches, each_batch};
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result, invalid};
use crate::flags::SKIP_INVALID;
use crate::formats::BadRow;
use crate::kernel::AlignedBytes;
use crate::model::{Encoder, Filer};
use crate::progress::{Meter, Resources};
use crate::storage::{Arena, Root};
use crate::store::{ArrayWriter, RowFormat, UnitWriter};

/// Rows to give codes.
pub(crate) struct Coding<'a> {
    pub(crate) row_source: &'a dyn RowSource,
    /// How they are stored.
    pub(crate) format: RowFormat,
    pub(crate) filer: &'a Filer,
    pub(crate) leaf_size: usize,
    /// The number that the source's first row has in the index.
    pub(crate) first_row: u64,
    /// That of the first row that came after the tree was trained, if any did.
    pub(crate) first_unseen: Option<u64>,
    /// Rows of the index that need no code.
    pub(crate) dead: &'a RoaringBitmap,
    pub(crate) skip_invalid: bool,
    pub(crate) allowance: &'a Allowance,
}

struct Worker<'a> {
    encoder: Encoder<'a>,
    records: Vec<u8>,
    order: Vec<u64>,
    /// A batch of rows that were rounded.
    decoded: AlignedBytes,
}

impl Coding<'_> {
    /// Codes `rows` of the source into `segment`, and copies them into `part` if there is one. Returns the rows that
    /// were skipped, as the index numbers them.
    pub(super) fn run(
        &self,
        (root, resources): (&Root, &Resources),
        rows: Range<usize>,
        part: Option<&mut UnitWriter>,
        segment: &mut UnitWriter,
        meter: &Meter<'_>,
    ) -> Result<Vec<u32>> {
        let (row_source, model) = (self.row_source, &self.filer.model);
        let vectors = part.as_ref().map(|part| self.format.array(part)).transpose()?;
        let batches: Vec<_> = batches(row_source, rows.clone(), self.allowance.batch_rows).collect();
        let merge = Merge {
            layout: model.layout,
            leaves: 0..model.strays() + 1,
            leaf_size: self.leaf_size,
            dead: &RoaringBitmap::new(),
            threads: self.allowance.threads,
            resources,
            reports: false,
        };
        let (scratch, mut opened) = (|| root.scratch(resources), None);
        let (mut skipped, mut rounds, mut rest) = (Vec::new(), Vec::new(), &batches[..]);
        while let Some(first) = rest.first() {
            let round;
            (round, rest) = rest
                .split_at(rest.partition_point(|batch| batch.end - first.start <= self.allowance.round_rows).max(1));
            let mut arena =
                Arena::new((round[round.len() - 1].end - first.start) * 2 * record_bytes(model.space.width()))?;
            let runs = self.round(
                round,
                vectors.as_ref().map(|writer| (writer, rows.start)),
                &mut arena,
                &mut skipped,
                meter,
            )?;
            if round.len() == batches.len() {
                merge.write(&runs, segment)?;
                continue;
            }
            let folder = opened.take().map_or_else(scratch, Ok)?;
            let mut unit = UnitWriter::scratch(opened.insert(folder))?;
            merge.write(&runs, &mut unit)?;
            rounds.push(unit);
        }
        if !rounds.is_empty() {
            let runs = rounds.iter().map(UnitWriter::so_far).map(|(unit, root)| Run::stored(root, &unit));
            merge.write(&runs.collect::<Result<Vec<_>>>()?, segment)?;
        }
        if let Some((part, vectors)) = part.zip(vectors) {
            part.close(vectors, rows.len() as u64)?;
        }
        Ok(skipped)
    }

    /// Codes batches into runs that are each sorted by leaf, and that together are in the order of the rows.
    fn round<'m>(
        &self,
        batches: &[Range<usize>],
        vectors: Option<(&ArrayWriter, usize)>,
        arena: &'m mut [u8],
        skipped: &mut Vec<u32>,
        meter: &Meter<'_>,
    ) -> Result<Vec<Run<'m>>> {
        let free = Mutex::new(arena);
        let worker = || Worker {
            encoder: self.filer.encoder(self.first_unseen),
            records: Vec::new(),
            order: Vec::new(),
            decoded: AlignedBytes::default(),
        };
        let done =
            each_batch(self.row_source, batches, self.allowance.threads, worker, |worker, batch, bytes, mut bad| {
                let (mut dtype, mut bytes, mut decoded) = (self.row_source.dtype(), bytes, take(&mut worker.decoded));
                if let Some((writer, first)) = vectors {
                    let mut stored = self.format.encode(self.filer.model.space.metric, dtype, bytes);
                    // The codes are those of the rows as they are stored, since they bound those rows' distances.
                    if let Some(rounding) = self.format.rounding() {
                        self.row_source.keep_rounded(batch.clone(), rounding, stored.to_mut())?;
                        decoded.resize(batch.len() * self.format.dim() * size_of::<f32>());
                        self.format.reread(&stored, (dtype, bytes), decoded.floats_mut());
                        (dtype, bytes) = (EmbeddingDtype::F32, &decoded);
                    }
                    writer.write_at(((batch.start - first) * self.format.bytes()) as u64, &stored)?;
                }
                let row_bytes = self.format.dim() * dtype.size();
                bad.sort_by_key(|bad| bad.row);
                let (mut runs, mut skipped, step) = (Vec::new(), Vec::new(), self.allowance.batch_rows);
                for (start, bytes) in batch.step_by(step).zip(bytes.chunks(step * row_bytes)) {
                    skipped.extend(self.encode(worker, start, (dtype, bytes), &bad)?);
                    let (size, claimed) = (
                        record_bytes(self.filer.model.space.width()),
                        free.lock().split_off_mut(..worker.records.len()),
                    );
                    let run = claimed.expect("the arena has room for two codes a row");
                    worker.order.sort_unstable();
                    for (out, key) in run.chunks_exact_mut(size).zip(&worker.order) {
                        out.copy_from_slice(&worker.records[*key as u32 as usize * size..][..size]);
                    }
                    runs.push(Run::Records(run));
                    meter.advance((bytes.len() / row_bytes) as u64)?;
                }
                worker.decoded = decoded;
                Ok((runs, skipped))
            })?;
        skipped.extend(done.iter().flat_map(|(_, skipped)| skipped));
        Ok(done.into_iter().flat_map(|(runs, _)| runs).collect())
    }

    /// Fills the worker's records with the codes of the source's rows from `start`. Returns the rows skipped.
    fn encode(
        &self,
        worker: &mut Worker<'_>,
        start: usize,
        (dtype, bytes): (EmbeddingDtype, &[u8]),
        bad: &[BadRow],
    ) -> Result<Vec<u32>> {
        let (Worker { encoder, records, order, .. }, row_bytes) = (worker, self.format.dim() * dtype.size());
        let (count, number_of) = (bytes.len() / row_bytes, |row: usize| (self.first_row + row as u64) as u32);
        let bad = &bad[bad.partition_point(|bad| bad.row < start)..bad.partition_point(|bad| bad.row < start + count)];
        let unreadable =
            |number: u32| bad.binary_search_by_key(&number, |bad| number_of(bad.row)).ok().map(|place| &bad[place]);
        let mut invalid: Vec<u32> = bad.iter().map(|bad| number_of(bad.row)).collect();
        records.clear();
        order.clear();
        encoder.encode(dtype, bytes, number_of(start), &mut invalid, |leaf, [bias, scale, row], code| {
            if unreadable(row).is_none() && !self.dead.contains(row) {
                order.push(u64::from(leaf) << 32 | order.len() as u64);
                records.extend_from_slice(bytemuck::cast_slice(&[leaf, bias, scale, row]));
                records.extend_from_slice(code);
            }
        });
        invalid.retain(|row| !self.dead.contains(*row));
        invalid.sort_unstable();
        invalid.dedup();
        match invalid.first().filter(|_| !self.skip_invalid) {
            None => Ok(invalid),
            Some(&number) => {
                let row = (number - number_of(start)) as usize;
                Err(self.refusal(start + row, (dtype, &bytes[row * row_bytes..][..row_bytes]), unreadable(number)))
            }
        }
    }

    fn refusal(&self, row: usize, (dtype, bytes): (EmbeddingDtype, &[u8]), unreadable: Option<&BadRow>) -> EcpError {
        let mut values = vec![0.0; self.row_source.dim()];
        dtype.widen(bytes, &mut values);
        let reason = match (unreadable, values.iter().position(|value| !value.is_finite())) {
            (Some(bad), _) => bad.reason.clone(),
            (None, Some(column)) if values[column].is_nan() => format!("holds NaN in column {column}"),
            (None, Some(column)) => format!("holds an infinite value in column {column}"),
            (None, None) => "is longer than 1e18, so its distances would overflow".to_owned(),
        };
        invalid!("{} {reason}; correct it, or pass {SKIP_INVALID} to leave such rows out", self.row_source.locate(row))
    }
}
