//! Streams rows of cells as an aligned table, JSON lines, CSV or Parquet.
//!
//! CSV and the table are written here, for what no crate does. The csv crate cannot quote one field and not another,
//! which is how empty text is told from null. Crates for tables hold every row to find the widths.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::earlier::{self, ReadNames};
use super::text::{csv_field, defused, json, json_float, printable, printable_json};
use crate::error::{EcpError, Result, invalid};
use crate::formats::{Scalar, extension};
use crate::names::named_enum;
use crate::output::{Claim, OutputFile, WriteOptions};
use crate::value::Cell;

/// As much as a pipe holds on Linux. Text is written once there is about this much.
const STREAM_BUFFER: usize = 1 << 16;
/// A longer cell of a table pushes the rest of its own row aside, rather than widening every row.
const WIDEST_COLUMN: usize = 60;

/// A form of text for hits, and for other tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum HitsFormat {
    /// Aligned columns for people, with control characters spelled out.
    Table,
    /// An object a row. Hits have a line a query: `{"query":0,"ids":[4,9],"distances":[0.5,0.75],"expected_recall":0.96}`,
    /// with `"fields"` if any were asked for.
    Jsonl,
    /// A header, and then the rows. Hits have `query,rank,id,distance` and any fields. Ranks count from 1.
    Csv,
}

named_enum!(HitsFormat, "format");

/// What all the tables of one kind share.
pub(super) struct TableKind {
    /// What its rows are, for messages.
    pub(super) rows: &'static str,
    /// The extensions that name its formats, for messages.
    pub(super) extensions: &'static str,
    /// The columns that each begins with. Any fields follow.
    pub(super) columns: &'static [&'static str],
    /// The column of distances, which are f32 and read badly with the digits of an f64.
    pub(super) distances: Option<usize>,
    /// Reads the columns of an earlier file of JSON lines.
    pub(super) jsonl_names: ReadNames,
}

impl TableKind {
    /// The names of the columns of a table with these `fields`.
    pub(super) fn header(&self, fields: &[String]) -> Vec<String> {
        distinct(self.columns.iter().map(|name| (*name).to_owned()).chain(fields.iter().cloned()))
    }
}

/// Makes names distinct, by appending underscores to the later of two that are the same.
pub(super) fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut taken = Vec::new();
    for mut name in names {
        while taken.contains(&name) {
            name.push('_');
        }
        taken.push(name);
    }
    taken
}

enum Sink {
    /// With whether it is a terminal.
    Stream(BufWriter<Box<dyn Write + Send>>, bool),
    File(OutputFile),
    #[cfg(feature = "parquet")]
    Parquet(Box<crate::formats::ParquetRows<OutputFile>>),
}

pub(super) struct TableWriter {
    sink: Sink,
    /// `None` for Parquet.
    pub(super) format: Option<HitsFormat>,
    names: Vec<String>,
    distances: Option<usize>,
    /// The rows of a table that wait to be aligned.
    waiting: Vec<Vec<String>>,
    /// Of a table's columns. They only grow.
    widths: Vec<usize>,
    text: String,
    /// About the memory that `waiting` takes.
    waiting_bytes: usize,
}

impl TableWriter {
    fn new(sink: Sink, format: Option<HitsFormat>, kind: &TableKind, names: Vec<String>) -> Result<Self> {
        let (distances, widths) = (kind.distances, vec![0; names.len()]);
        let (waiting, text, waiting_bytes) = Default::default();
        let mut writer = Self { sink, format, names: names.clone(), distances, waiting, widths, text, waiting_bytes };
        if matches!(format, Some(HitsFormat::Csv | HitsFormat::Table)) {
            writer.push(names.iter().map(|name| Cell::Text(name)))?;
        }
        Ok(writer)
    }

    /// If the stream is a `terminal`, CSV is made printable too.
    pub(super) fn to_stream(
        stream: Box<dyn Write + Send>,
        terminal: bool,
        format: HitsFormat,
        kind: &TableKind,
        fields: &[String],
    ) -> Result<Self> {
        let sink = Sink::Stream(BufWriter::with_capacity(STREAM_BUFFER, stream), terminal);
        Self::new(sink, Some(format), kind, kind.header(fields))
    }

    /// Claims `path`, where an earlier run may have written the same `fields` or fewer. Only Parquet asks for `types`.
    pub(super) fn to_file(
        path: &Path,
        format: Option<HitsFormat>,
        kind: &'static TableKind,
        fields: &[String],
        types: impl FnOnce() -> Result<Vec<Scalar>>,
        write: &WriteOptions,
    ) -> Result<Self> {
        let (names, _) = (kind.header(fields), &types);
        let format = match (extension(path).as_str(), format) {
            #[cfg(feature = "parquet")]
            ("parquet" | "pq", _) => {
                let entry = |(name, scalar)| crate::formats::Entry::new(name, vec![0], scalar, 0);
                let columns = names.iter().zip(types()?).map(entry).collect();
                let rows = crate::output::parquet_rows(path, columns, kind.columns.len(), write)?;
                return Self::new(Sink::Parquet(Box::new(rows)), None, kind, names);
            }
            (_, Some(format)) => format,
            ("csv", None) => HitsFormat::Csv,
            ("jsonl" | "ndjson", None) => HitsFormat::Jsonl,
            _ => {
                return Err(invalid!(
                    "{}: cannot tell the format; end the name in {}",
                    crate::storage::redacted(path).display(),
                    kind.extensions
                ));
            }
        };
        let (read, spelled): (ReadNames, Vec<String>) = match format {
            HitsFormat::Jsonl => (kind.jsonl_names, names.iter().chain(fields).cloned().collect()),
            HitsFormat::Csv => (earlier::csv_names, names.iter().map(|name| defused(name).into()).collect()),
            HitsFormat::Table => {
                (earlier::table_names, printable(&names.join(" ")).split_whitespace().map(Into::into).collect())
            }
        };
        let objection = move |path: &Path| earlier::objection(path, read, kind.rows, kind.columns, &spelled);
        Self::new(Sink::File(OutputFile::open(&Claim::file(path, write, objection)?)?), Some(format), kind, names)
    }

    /// Adds a row: one cell for each column. Some text is held until [`flush`](Self::flush).
    pub(super) fn push<'c>(&mut self, row: impl Iterator<Item = Cell<'c>>) -> Result<()> {
        let distances = self.distances;
        let plain = |column: usize, cell: Cell<'_>| match cell {
            Cell::Null => String::new(),
            Cell::Float(distance) if Some(column) == distances => (distance as f32).to_string(),
            _ => cell.to_string(),
        };
        let row = row.map(|cell| if cell.is_null() { Cell::Null } else { cell });
        match (&mut self.sink, self.format) {
            #[cfg(feature = "parquet")]
            (Sink::Parquet(rows), _) => return rows.push(&row.collect::<Vec<_>>()),
            (sink, Some(HitsFormat::Csv)) => {
                let terminal = matches!(sink, Sink::Stream(_, true));
                for (column, cell) in row.enumerate() {
                    self.text.push_str(if column == 0 { "" } else { "," });
                    match cell.text() {
                        Some(text) if terminal => self.text.push_str(&csv_field(&printable(&text))),
                        Some(text) => self.text.push_str(&csv_field(&text)),
                        None => self.text.push_str(&plain(column, cell)),
                    }
                }
                self.text.push('\n');
            }
            (_, Some(HitsFormat::Jsonl)) => {
                let member = |(column, (name, cell)): (usize, (&String, Cell<'_>))| match cell {
                    Cell::Int(number) => format!("{}:{number}", json(name)),
                    Cell::Float(distance) if Some(column) == distances => {
                        format!("{}:{}", json(name), json_float(distance as f32))
                    }
                    _ => format!("{}:{}", json(name), cell.to_value().to_json()),
                };
                let members: Vec<String> = self.names.iter().zip(row).enumerate().map(member).collect();
                self.push_json(&format!("{{{}}}\n", members.join(",")))?;
            }
            _ => {
                let shown = |(column, cell): (usize, Cell<'_>)| {
                    cell.text().map_or_else(|| plain(column, cell), |text| printable(&text).into())
                };
                let row: Vec<String> = row.enumerate().map(shown).collect();
                self.waiting_bytes += row.iter().map(|cell| size_of::<String>() + cell.len()).sum::<usize>();
                self.waiting.push(row);
            }
        }
        self.flush_if_full()
    }

    /// Adds a piece of JSON.
    pub(super) fn push_json(&mut self, piece: &str) -> Result<()> {
        self.text.push_str(&printable_json(piece));
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.text.len() + self.waiting_bytes < STREAM_BUFFER { Ok(()) } else { self.flush() }
    }

    /// Writes the rows so far. Those of a table are aligned with each other, and at least as wide as earlier ones.
    pub(super) fn flush(&mut self) -> Result<()> {
        for row in &self.waiting {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().min(WIDEST_COLUMN).max(*width);
            }
        }
        for row in self.waiting.drain(..) {
            for (cell, width) in row.iter().zip(&self.widths) {
                let _ = write!(self.text, "{cell:width$}  ");
            }
            self.text.truncate(self.text.trim_end_matches(' ').len());
            self.text.push('\n');
        }
        self.waiting_bytes = 0;
        let text = std::mem::take(&mut self.text);
        match &mut self.sink {
            Sink::Stream(stream, _) => stream.write_all(text.as_bytes()).map_err(stream_error),
            Sink::File(output) => output.put(text.as_bytes()),
            #[cfg(feature = "parquet")]
            Sink::Parquet(_) => Ok(()),
        }
    }

    /// Ends the stream, or returns the file, which is then ready to commit.
    pub(super) fn close(mut self) -> Result<Option<OutputFile>> {
        self.flush()?;
        match self.sink {
            Sink::Stream(mut stream, _) => stream.flush().map(|()| None).map_err(stream_error),
            Sink::File(output) => Ok(Some(output)),
            #[cfg(feature = "parquet")]
            Sink::Parquet(rows) => rows.finish().map(Some),
        }
    }
}

fn stream_error(source: io::Error) -> EcpError {
    EcpError::Store { context: "cannot write the results".to_owned(), source: source.into() }
}
