//! An open Parquet file: its footer, and the parts of each column.

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::pandas::RangeIndex;
use super::source::PageSource;
use crate::budget::MIB;
use crate::error::{EcpError, Result};
use crate::formats::file::InputFile;

/// The footer is held whole, and takes several times its size once it is parsed.
const MAX_FOOTER: u64 = 64 * MIB as u64;
/// More than any file holds, and few enough that no count of values overflows.
const MAX_ROWS: u64 = 1 << 48;
/// Row groups that are fetched ahead, and the size of a column in one up to which they all fit the least read-ahead.
const CHUNKS_AHEAD: usize = 16;
pub(super) const SMALL_CHUNK: u64 = 128 << 10;

pub(super) struct Parquet {
    pub(super) source: PageSource,
    pub(super) footer: ParquetMetaData,
    pub(super) rows: u64,
    /// It is listed as one more column.
    pub(super) index: Option<RangeIndex>,
}

impl Parquet {
    pub(super) fn parse(input: InputFile) -> Result<Self> {
        let tail = input.array_at::<8>(input.len().saturating_sub(8))?;
        match &tail[4..] {
            b"PAR1" => {}
            b"PARE" => return Err(EcpError::Unsupported(format!("{}: is encrypted; save a plain copy", input.name()))),
            _ => return Err(input.cut_short("its Parquet footer is missing")),
        }
        let len = u64::from(u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]));
        input.require(12, len)?;
        input.limit("the Parquet footer", len, MAX_FOOTER)?;
        let (footer, source) = (input.vec_at(input.len() - 8 - len, len)?, PageSource { input });
        let footer = ParquetMetaDataReader::decode_metadata(&footer).map_err(|cause| source.failure(cause))?;
        let rows = footer
            .row_groups()
            .iter()
            .try_fold(0u64, |rows, group| rows.checked_add(group.num_rows().try_into().ok()?));
        let rows = rows
            .filter(|rows| *rows < MAX_ROWS)
            .ok_or_else(|| source.input.damaged("its row counts are impossible"))?;
        Ok(Self { index: RangeIndex::of(footer.file_metadata(), rows), source, footer, rows })
    }

    /// The part of `column` in each row group that has rows, and their number.
    pub(super) fn chunks(&self, column: usize) -> impl Iterator<Item = (&ColumnChunkMetaData, usize)> {
        let groups =
            self.footer.row_groups().iter().filter(move |group| group.num_rows() > 0 && column < group.num_columns());
        groups.map(move |group| (group.column(column), group.num_rows() as usize))
    }

    /// The same for a reader of each in turn, with the next few on their way if the file is at a URL. Of a chunk that has
    /// more than `bytes`, that is only the first headers.
    pub(super) fn chunks_ahead(
        &self,
        column: usize,
        bytes: u64,
    ) -> impl Iterator<Item = (&ColumnChunkMetaData, usize)> {
        let mut ahead = self.chunks(column);
        self.chunks(column).enumerate().map(move |(at, found)| {
            let next = ahead.by_ref().take(if at == 0 { CHUNKS_AHEAD } else { 1 });
            next.for_each(|(chunk, _)| self.source.expect(chunk, bytes));
            found
        })
    }
}
