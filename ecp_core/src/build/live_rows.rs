//! Reads some of an index's rows, numbered afresh.

use std::borrow::Borrow;
use std::ops::Range;

use roaring::RoaringBitmap;

use crate::error::Result;
use crate::store::{Rounding, RowFormat, Snapshot};

/// Rounded rows are decoded from pieces of about this many bytes, so that reading any number takes little memory.
const PIECE_BYTES: usize = 128 << 10;

/// `S` is a snapshot, or borrows one.
pub(crate) struct LiveRows<S> {
    pub(crate) snapshot: S,
    /// `None` for all that are stored.
    pub(crate) live: Option<RoaringBitmap>,
}

impl<S: Borrow<Snapshot>> LiveRows<S> {
    /// Those that are not dead.
    pub(super) fn of(snapshot: S) -> Self {
        Self { live: (!snapshot.borrow().dead.is_empty()).then(|| snapshot.borrow().live()), snapshot }
    }

    pub(crate) fn len(&self) -> usize {
        self.live.as_ref().map_or(self.snapshot.borrow().manifest.stored_rows(), RoaringBitmap::len) as usize
    }

    pub(crate) fn format(&self) -> &RowFormat {
        self.snapshot.borrow().manifest.row_format()
    }

    /// Reads `rows` as users see them.
    pub(crate) fn read_shown(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let format = self.format();
        if format.rounding().is_none() {
            return self.read_stored(rows, out);
        }
        let (step, end) = (PIECE_BYTES.div_ceil(format.bytes()), rows.end);
        for (start, out) in rows.step_by(step).zip(out.chunks_mut(step * format.dim() * format.dtype().size())) {
            format.show(&self.stored(start..end.min(start + step))?, out);
        }
        Ok(())
    }

    /// Lets `rows`, which `rounding` has `stored` from their shown form, inherit from how they are stored here.
    pub(super) fn pass_on(&self, rows: Range<usize>, rounding: &Rounding, stored: &mut [u8]) -> Result<()> {
        let Some(own) = self.format().rounding() else { return Ok(()) };
        self.stored(rows).map(|earlier| rounding.inherit(own, &earlier, stored))
    }

    pub(super) fn stored(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; rows.len() * self.format().bytes()];
        self.read_stored(rows, &mut bytes).map(|()| bytes)
    }

    fn read_stored(&self, rows: Range<usize>, mut out: &mut [u8]) -> Result<()> {
        let snapshot = self.snapshot.borrow();
        let Some(live) = &self.live else { return snapshot.read_rows(rows.start as u64, out) };
        let stored = live.range(live.select(rows.start as u32).unwrap_or(0)..).take(rows.len());
        snapshot.expect_rows(stored.clone());
        let mut stored = stored.peekable();
        while let Some(first) = stored.next() {
            let mut count = 1;
            while stored.next_if_eq(&(first + count)).is_some() {
                count += 1;
            }
            let (run, rest) = out.split_at_mut(count as usize * self.format().bytes());
            snapshot.read_rows(u64::from(first), run)?;
            out = rest;
        }
        Ok(())
    }
}
