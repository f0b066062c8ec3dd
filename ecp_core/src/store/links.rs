//! The links of an optimized index: for each row, one block with the codes of its neighbours, coded against that row.

use std::ops::Range;
use std::sync::Arc;

use super::manifest::Span;
use crate::error::Result;
use crate::kernel::BlockLayout;
use crate::storage::ReadFile;

#[derive(Default)]
pub(crate) struct Links {
    /// Each unit's rows and blocks. They run on from row 0, and rows that were added later have none.
    units: Vec<(Range<u64>, Arc<ReadFile>)>,
    block_bytes: usize,
}

impl Links {
    pub(super) fn open(
        spans: &[Span],
        layout: BlockLayout,
        mut open: impl FnMut(&Span) -> Result<Arc<ReadFile>>,
    ) -> Result<Self> {
        let open = |span: &Span| {
            let file = open(span)?;
            if file.len() != (span.rows.end - span.rows.start) * layout.bytes() as u64 {
                return Err(file.corrupt("the array does not hold the rows that the manifest gives it"));
            }
            Ok((span.rows.clone(), file))
        };
        Ok(Self { units: spans.iter().map(open).collect::<Result<_>>()?, block_bytes: layout.bytes() })
    }

    /// The rows that have a block, dead ones too.
    #[inline]
    pub(crate) fn rows(&self) -> u64 {
        self.units.last().map_or(0, |(rows, _)| rows.end)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<ReadFile>> {
        self.units.iter().map(|(_, file)| file)
    }

    /// The file, offset and length of a row's block, if it has one.
    #[inline]
    pub(crate) fn locate(&self, row: u32) -> Option<(&ReadFile, u64, usize)> {
        let row = u64::from(row);
        let (rows, file) = self.units.get(self.units.partition_point(|(rows, _)| rows.end <= row))?;
        Some((file, (row - rows.start) * self.block_bytes as u64, self.block_bytes))
    }
}
