//! The rows of a scan as a table: a column `id`, and then the fields.

use std::io::Write;
use std::path::Path;

use super::earlier::jsonl_names;
use super::table::{HitsFormat, TableKind, TableWriter};
use super::types::stored_scalar;
use crate::error::Result;
use crate::formats::Scalar;
use crate::index::{RowBatch, Scan};
use crate::output::{OutputFile, WriteOptions};
use crate::progress::Resources;
use crate::value::Cell;

const ROWS: TableKind =
    TableKind { rows: "rows", extensions: ".parquet, .csv or .jsonl", columns: &["id"], distances: None, jsonl_names };

fn rows_of(batch: &RowBatch) -> impl Iterator<Item = impl Iterator<Item = Cell<'_>>> {
    batch
        .ids()
        .iter()
        .enumerate()
        .map(|(place, id)| [id.cell()].into_iter().chain(batch.fields().iter().map(move |values| values[place].cell())))
}

impl Scan {
    /// Writes the remaining rows to `stream` as text, and returns their number. If it is a `terminal`, CSV is made
    /// printable too.
    pub fn write_stream(
        self,
        stream: impl Write + Send + 'static,
        terminal: bool,
        format: HitsFormat,
        resources: &Resources,
    ) -> Result<u64> {
        let table = TableWriter::to_stream(Box::new(stream), terminal, format, &ROWS, &self.names())?;
        self.write(table, resources)
    }

    /// Writes the remaining rows to a file that appears whole or not at all, and returns their number.
    ///
    /// `.parquet`, `.csv` and `.jsonl` name their formats; any other extension needs `format`. Unless it is
    /// [forced](WriteOptions::force), it replaces only an earlier listing that has no other fields.
    pub fn write_file(self, path: impl AsRef<Path>, format: Option<HitsFormat>, options: &WriteOptions) -> Result<u64> {
        let options = &options.clone().index(&self.index)?;
        let table = TableWriter::to_file(path.as_ref(), format, &ROWS, &self.names(), || self.types(), options)?;
        self.write(table, &options.resources)
    }

    /// The remaining rows as Arrow's record batches, which are read as they are asked for.
    #[cfg(feature = "arrow")]
    pub fn into_arrow(mut self) -> Result<super::arrow::ArrowStream> {
        super::arrow::ArrowStream::new(ROWS.header(&self.names()), self.types()?, move |out| {
            let Some(batch) = self.next().transpose()? else { return Ok(false) };
            rows_of(&batch).try_for_each(|row| out.push(row)).map(|()| true)
        })
    }

    fn names(&self) -> Vec<String> {
        self.fields().map(|attribute| attribute.name.clone()).collect()
    }

    fn types(&self) -> Result<Vec<Scalar>> {
        let fields = self.places.iter().map(|place| stored_scalar(&self.index, *place, self.remaining()));
        [Ok(self.index.id_kind().into())].into_iter().chain(fields).collect()
    }

    fn write(self, mut table: TableWriter, resources: &Resources) -> Result<u64> {
        let (mut rows, _memory) = (0, self.index.reserve(0, "list these rows")?);
        for batch in self {
            let batch = resources.check_cancelled().and(batch)?;
            rows_of(&batch).try_for_each(|row| table.push(row))?;
            table.flush()?;
            rows += batch.ids().len() as u64;
        }
        table.close()?.map(OutputFile::commit).transpose().map(|_| rows)
    }
}
