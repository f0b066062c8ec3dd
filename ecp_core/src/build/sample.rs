//! Draws the training sample, in one pass, and keeps it in memory or on disk.

use std::ops::Range;

use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::allowance::Allowance;
use super::recipe::Recipe;
use super::row_source::{RowSource, batches, each_batch};
use crate::cluster::Sample;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::kernel::{Kernels, prefetch};
use crate::progress::{Resources, Stage};
use crate::quant::{LARGEST_SQUARE, Space, width_of};
use crate::storage::{Arena, ReadFile, Root, Spill};

/// Reads `rows`, and passes each batch's sample rows to `keep` with the slot of the first. Returns the slots whose
/// rows can be trained on; encoding is what reports the others, in order.
pub(super) fn draw(
    row_source: &dyn RowSource,
    rows: Range<usize>,
    recipe: &Recipe,
    dead: &RoaringBitmap,
    (allowance, resources): (&Allowance, &Resources),
    keep: impl Fn(usize, &mut dyn Iterator<Item = &[u8]>) -> Result<()> + Sync,
) -> Result<Vec<u32>> {
    let (kernels, row_bytes, meter) =
        (Kernels::best(), row_source.row_bytes(), resources.begin(Stage::Sample, rows.len() as u64));
    let batches: Vec<_> = batches(row_source, rows, allowance.batch_rows).collect();
    let scratch = || vec![0.0; width_of(row_source.dim())];
    let usable = each_batch(row_source, &batches, allowance.train_threads, scratch, |values, batch, bytes, bad| {
        let (slots, mut usable) = (recipe.first_slot(batch.start)..recipe.first_slot(batch.end), Vec::new());
        let bad: RoaringBitmap = bad.iter().map(|bad| bad.row as u32).collect();
        let mut picked = slots.clone().map(|slot| {
            let row = recipe.row_of(slot);
            let bytes = &bytes[(row - batch.start) * row_bytes..][..row_bytes];
            if !dead.contains(row as u32)
                && !bad.contains(row as u32)
                && kernels.widen(row_source.dtype(), bytes, values) <= LARGEST_SQUARE
            {
                usable.push(slot as u32);
            }
            bytes
        });
        keep(slots.start, &mut picked)?;
        meter.advance(batch.len() as u64)?;
        Ok(usable)
    })?;
    Ok(usable.concat())
}

/// Where the rows of a sample are.
pub(super) enum Holding {
    Memory(Arena),
    Spilled(Spill),
    /// The files of tasks, each with its first slot.
    Parts(Vec<(u32, ReadFile)>),
}

pub(super) struct HeldSample {
    pub(super) holding: Holding,
    pub(super) dtype: EmbeddingDtype,
    pub(super) row_bytes: usize,
}

impl HeldSample {
    /// Samples all of `row_source`. Returns the usable slots too.
    pub(super) fn of(
        row_source: &dyn RowSource,
        recipe: &Recipe,
        dead: &RoaringBitmap,
        (allowance, resources): (&Allowance, &Resources),
        root: &Root,
    ) -> Result<(Self, Vec<u32>)> {
        let (rows, row_bytes) = (0..row_source.rows(), row_source.row_bytes());
        let (holding, usable) = if allowance.sample_in_memory {
            let mut arena = Arena::new(recipe.slots * row_bytes)?;
            // Each batch fills a stretch of its own, so the threads need not take turns.
            let mut rest = &mut arena[..];
            let stretch = |batch: Range<usize>| {
                let slots = recipe.first_slot(batch.start)..recipe.first_slot(batch.end);
                rest.split_off_mut(..slots.len() * row_bytes)
                    .filter(|_| !slots.is_empty())
                    .map(|bytes| (slots.start, Mutex::new(bytes)))
            };
            let stretches: Vec<_> =
                batches(row_source, rows.clone(), allowance.batch_rows).filter_map(stretch).collect();
            let usable = draw(row_source, rows, recipe, dead, (allowance, resources), |slot, picked| {
                let mut picked = picked.peekable();
                if let (Some(_), Ok(place)) =
                    (picked.peek(), stretches.binary_search_by_key(&slot, |(first, _)| *first))
                {
                    picked
                        .zip(stretches[place].1.lock().chunks_exact_mut(row_bytes))
                        .for_each(|(row, out)| out.copy_from_slice(row));
                }
                Ok(())
            })?;
            drop(stretches);
            (Holding::Memory(arena), usable)
        } else {
            let spill = Spill::create(root, resources)?;
            let keep = |slot: usize, picked: &mut dyn Iterator<Item = &[u8]>| {
                spill.write_at((slot * row_bytes) as u64, &picked.collect::<Vec<_>>().concat())
            };
            let usable = draw(row_source, rows, recipe, dead, (allowance, resources), keep)?;
            (Holding::Spilled(spill), usable)
        };
        Ok((Self { holding, dtype: row_source.dtype(), row_bytes }, usable))
    }
}

impl Sample for HeldSample {
    fn each_position(&self, space: &Space, slots: &[u32], visit: &mut dyn FnMut(&mut [f32])) -> Result<()> {
        let mut position = vec![0.0; space.width()];
        self.gather(slots, &mut |row| {
            space.prepare(self.dtype, row, &mut position);
            visit(&mut position);
        })
    }
}

impl HeldSample {
    /// Passes the row in each of `slots`, which ascend, to `visit`.
    pub(super) fn gather(&self, slots: &[u32], visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        /// Skipping this many bytes within one read costs less than a second read.
        const GAP: usize = 4096;
        const LONGEST_READ: usize = 256 << 10;
        let row_bytes = self.row_bytes;
        let (mut buffer, mut rest) = (Vec::new(), slots);
        while let Some(&first) = rest.first() {
            let part = |parts: &[(u32, ReadFile)]| parts.partition_point(|(start, _)| *start <= first) - 1;
            let end = match &self.holding {
                Holding::Memory(arena) => {
                    let row = |slot: u32| &arena[slot as usize * row_bytes..][..row_bytes];
                    rest.get(2).into_iter().for_each(|ahead| prefetch(row(*ahead)));
                    visit(row(first));
                    rest = &rest[1..];
                    continue;
                }
                Holding::Spilled(_) => u32::MAX,
                Holding::Parts(parts) => parts.get(part(parts) + 1).map_or(u32::MAX, |(start, _)| *start),
            };
            let bytes_between = |from: u32, to: u32| (to - from) as usize * row_bytes;
            let near = |pair: &&[u32]| {
                pair[1] < end
                    && bytes_between(pair[0] + 1, pair[1]) <= GAP
                    && bytes_between(first, pair[1]) < LONGEST_READ
            };
            let run;
            (run, rest) = rest.split_at(1 + rest.windows(2).take_while(near).count());
            buffer.resize(bytes_between(first, run[run.len() - 1] + 1), 0);
            match &self.holding {
                Holding::Parts(parts) => {
                    parts[part(parts)].1.read_into(bytes_between(parts[part(parts)].0, first) as u64, &mut buffer)?
                }
                Holding::Spilled(spill) => spill.read_at(bytes_between(0, first) as u64, &mut buffer)?,
                Holding::Memory(_) => {}
            }
            run.iter().for_each(|slot| visit(&buffer[bytes_between(first, *slot)..][..row_bytes]));
        }
        Ok(())
    }
}
