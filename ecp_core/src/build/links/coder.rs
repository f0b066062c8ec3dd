//! Codes the rows that a row links to, against that row.

use super::chosen::Chosen;
use crate::error::Result;
use crate::kernel::{AlignedBytes, Centroid, prefetch};
use crate::quant::{Factors, Space, code_against};
use crate::store::Snapshot;

/// Rows are prefetched this many ahead, to hide the wait for memory.
const AHEAD: usize = 3;

/// One thread's buffers.
pub(super) struct Coder<'a> {
    snapshot: &'a Snapshot,
    space: &'a Space,
    /// Two positions, and the residual between them.
    floats: AlignedBytes,
    stored: AlignedBytes,
    no_offset: Vec<u8>,
    code: Vec<u8>,
}

impl<'a> Coder<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, space: &'a Space) -> Self {
        Self {
            snapshot,
            space,
            floats: AlignedBytes::zeroed(3 * size_of::<f32>() * space.width()),
            stored: AlignedBytes::default(),
            no_offset: vec![0; space.width()],
            code: vec![0; snapshot.layout.code_bytes()],
        }
    }

    /// Writes the links of `row` into `block`.
    pub(super) fn write(&mut self, row: u32, chosen: &Chosen, block: &mut [u8]) -> Result<()> {
        let Self { snapshot, space, .. } = *self;
        snapshot.layout.clear(block);
        // A dead row has no links, and may no longer be readable.
        if chosen.rows().next().is_none() {
            return Ok(());
        }
        let mut coming = chosen.rows().map(|row| snapshot.locate_row(row));
        let mut load =
            |count| coming.by_ref().take(count).for_each(|(file, offset, len)| prefetch(file.peek(offset, len)));
        let mut place = |row: u32, position: &mut [f32]| {
            let (file, offset, len) = snapshot.locate_row(row);
            let lift = snapshot.manifest.row_format().place(space, file.read(offset, len, &mut self.stored)?, position);
            lift.ok_or_else(|| file.corrupt("a live row holds NaN or an infinity"))
        };
        let (own, rest) = self.floats.floats_mut().split_at_mut(space.width());
        let (position, residual) = rest.split_at_mut(space.width());
        load(AHEAD);
        let own_lift = place(row, own)?;
        let own = Centroid { parent: own, offset: &self.no_offset, step: 0.0 };
        for (slot, link) in chosen.rows().enumerate() {
            load(1);
            let lift = place(link, position)?;
            let sums = code_against(space.kernels, position, own, residual, &mut self.code);
            // A scan starts from the row's key, which has its lift in it.
            snapshot.layout.put(block, slot, Factors::new(sums, lift - own_lift).words(link, false), &self.code);
        }
        Ok(())
    }
}
