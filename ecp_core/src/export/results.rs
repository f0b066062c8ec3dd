//! Streams hits as a table, JSON lines, CSV, Parquet or npz.
//!
//! CSV and the table are written here, for what no crate does. The csv crate cannot quote one field and not another,
//! which is how empty text is told from null. Crates for tables hold every row to find the widths.

use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::earlier::{self, COLUMNS};
use super::text::{csv_field, defused, json, json_float, printable, printable_json};
use crate::error::{EcpError, Result, invalid};
use crate::flags::FIELDS;
use crate::formats::extension;
use crate::id::{Id, IdKind};
use crate::index::{Index, SearchOptions};
use crate::names::named_enum;
use crate::output::{Claim, OutputFile, WriteOptions};
use crate::search::Hits;
use crate::value::{Cell, Value};

/// As much as a pipe holds on Linux.
const STREAM_BUFFER: usize = 1 << 16;
/// A `k` beyond both this and the size of the index means "all", so the rows of an npz are not padded to it.
#[cfg(feature = "zip")]
const WIDEST_PADDING: usize = 1 << 16;
/// A longer cell of a table pushes the rest of its own row aside, rather than widening every row.
const WIDEST_COLUMN: usize = 60;

/// A form of text for hits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum HitsFormat {
    /// Aligned columns for people, with control characters spelled out.
    Table,
    /// A line a query: `{"query":0,"ids":[4,9],"distances":[0.5,0.75]}`, with `"fields"` if any were asked for.
    Jsonl,
    /// A row a hit: `query,rank,id,distance` and any fields. Ranks count from 1.
    Csv,
}

named_enum!(HitsFormat, "format");

enum HitsSink {
    /// With whether it is a terminal.
    Stream(BufWriter<Box<dyn Write + Send>>, bool),
    File(OutputFile),
    #[cfg(feature = "parquet")]
    Parquet(Box<crate::formats::ParquetRows<OutputFile>>),
    #[cfg(feature = "zip")]
    Npz(Box<crate::output::HitsNpz>),
}

/// Writes the hits of one query after another, in bounded memory.
pub struct HitsWriter {
    sink: HitsSink,
    format: HitsFormat,
    fields: Vec<String>,
    /// Of a table's columns. They are set by the first hits, and only grow.
    widths: Vec<usize>,
    text: String,
}

impl HitsWriter {
    fn new(sink: HitsSink, format: HitsFormat, options: &SearchOptions) -> Result<Self> {
        let mut writer = Self { sink, format, fields: options.fields.clone(), widths: Vec::new(), text: String::new() };
        if format == HitsFormat::Csv {
            let header: Vec<String> = header(&writer.fields).iter().map(|name| writer.csv_text(name)).collect();
            writer.text = header.join(",") + "\n";
        }
        Ok(writer)
    }

    /// Writes text to `stream`, for searches made with `options`. If it is a `terminal`, CSV is made printable too.
    pub fn to_stream(
        stream: impl Write + Send + 'static,
        terminal: bool,
        format: HitsFormat,
        options: &SearchOptions,
    ) -> Result<Self> {
        Self::new(
            HitsSink::Stream(BufWriter::with_capacity(STREAM_BUFFER, Box::new(stream)), terminal),
            format,
            options,
        )
    }

    /// Writes a file that appears whole, on [`finish`](Self::finish), or not at all.
    ///
    /// `.npz`, `.parquet`, `.csv` and `.jsonl` name their formats; any other extension needs `format`. `queries` is the
    /// kind of the ids that the queries will be named by. It replaces only earlier hits that have no other fields.
    pub fn to_file(
        path: impl AsRef<Path>,
        format: Option<HitsFormat>,
        queries: IdKind,
        index: &Index,
        options: &SearchOptions,
    ) -> Result<Self> {
        Self::to_file_with(path, format, queries, index, options, &WriteOptions::new())
    }

    /// As [`to_file`](Self::to_file), with the [`force`](WriteOptions::force) and the inputs of `write`.
    pub fn to_file_with(
        path: impl AsRef<Path>,
        format: Option<HitsFormat>,
        queries: IdKind,
        index: &Index,
        options: &SearchOptions,
        write: &WriteOptions,
    ) -> Result<Self> {
        let (path, write) = (path.as_ref(), &write.clone().resources(options.resources.clone()));
        let _ = (queries, index);
        let format = match (extension(path).as_str(), format) {
            #[cfg(feature = "parquet")]
            ("parquet" | "pq", _) => return Self::to_parquet(path, queries, index, options, write),
            #[cfg(feature = "zip")]
            ("npz", _) if options.fields.is_empty() => {
                let width = options.limit().filter(|k| *k <= index.len().max(WIDEST_PADDING)).unwrap_or(0);
                let npz = crate::output::HitsNpz::create(path, index.id_kind(), width, write)?;
                return Self::new(HitsSink::Npz(Box::new(npz)), HitsFormat::Table, options);
            }
            ("npz", _) if !options.fields.is_empty() => {
                return Err(invalid!(
                    "{}: npz has no place for {FIELDS}; write .parquet, .csv or .jsonl",
                    path.display()
                ));
            }
            (_, Some(format)) => format,
            ("csv", None) => HitsFormat::Csv,
            ("jsonl" | "ndjson", None) => HitsFormat::Jsonl,
            _ => {
                return Err(invalid!(
                    "{}: cannot tell the format; end the name in .npz, .parquet, .csv or .jsonl",
                    path.display()
                ));
            }
        };
        Self::new(
            HitsSink::File(OutputFile::open(&claim_text(path, format, &options.fields, write)?)?),
            format,
            options,
        )
    }

    #[cfg(feature = "parquet")]
    fn to_parquet(
        path: &Path,
        queries: IdKind,
        index: &Index,
        options: &SearchOptions,
        write: &WriteOptions,
    ) -> Result<Self> {
        use crate::formats::{Entry, Scalar, TimeRange};
        let manifest = &index.snapshot().manifest;
        let mut kinds = vec![queries.into(), Scalar::Int(8), index.id_kind().into(), Scalar::F64];
        for name in &options.fields {
            let place = manifest.attribute(name)?;
            let mut kind = Scalar::from(manifest.attributes[place].kind);
            // The unit is fixed before the first hit, so it must suit every row.
            if let Scalar::Time(tick) = &mut kind {
                let mut range = TimeRange::default();
                index.snapshot().for_each_live(Some(place), 0..manifest.stored_rows(), &mut |cell| {
                    range.add(cell);
                    Ok(())
                })?;
                *tick = range.tick(name)?;
            }
            kinds.push(kind);
        }
        let columns =
            header(&options.fields).into_iter().zip(kinds).map(|(name, kind)| Entry::new(name, vec![0], kind, 0));
        let rows = crate::output::parquet_rows(path, columns.collect(), COLUMNS.len(), write)?;
        Self::new(HitsSink::Parquet(Box::new(rows)), HitsFormat::Table, options)
    }

    fn csv_text(&self, text: &str) -> String {
        csv_field(&if matches!(self.sink, HitsSink::Stream(_, true)) { printable(text) } else { text.into() })
            .into_owned()
    }

    /// Writes the hits of the query called `query`: its number, or its id if it is a stored row.
    pub fn push(&mut self, query: &Id, hits: &Hits) -> Result<()> {
        let row = |place: usize| {
            let own = [
                query.cell(),
                Cell::Int(place as i128 + 1),
                hits.ids()[place].cell(),
                Cell::Float(f64::from(hits.distances()[place])),
            ];
            own.into_iter().chain(hits.fields().iter().map(move |values| match values[place].cell() {
                Cell::Float(value) if value.is_nan() => Cell::Null,
                cell => cell,
            }))
        };
        // A distance is an f32, and reads badly with the digits of an f64.
        let shown = |place: usize, column: usize, cell: Cell<'_>| match cell {
            Cell::Null => String::new(),
            _ if column == 3 => hits.distances()[place].to_string(),
            _ => cell.to_string(),
        };
        match (&mut self.sink, self.format) {
            #[cfg(feature = "parquet")]
            (HitsSink::Parquet(rows), _) => {
                return (0..hits.len()).try_for_each(|place| rows.push(&row(place).collect::<Vec<_>>()));
            }
            #[cfg(feature = "zip")]
            (HitsSink::Npz(npz), _) => return npz.push(hits.ids(), hits.distances()),
            (_, HitsFormat::Jsonl) => self.push_json(query, hits),
            (_, HitsFormat::Csv) => {
                for place in 0..hits.len() {
                    for (column, cell) in row(place).enumerate() {
                        let field = if let Some(text) = cell.text() {
                            self.csv_text(&text)
                        } else {
                            shown(place, column, cell)
                        };
                        self.text.extend([if column == 0 { "" } else { "," }, &field]);
                    }
                    self.text.push('\n');
                }
            }
            (_, HitsFormat::Table) => {
                let text = |place, (column, cell)| {
                    if let Some(text) = Cell::text(cell) {
                        printable(&text).into_owned()
                    } else {
                        shown(place, column, cell)
                    }
                };
                self.push_table(
                    (0..hits.len())
                        .map(|place| row(place).enumerate().map(|cell| text(place, cell)).collect())
                        .collect(),
                );
            }
        }
        self.flush_text()
    }

    fn push_json(&mut self, query: &Id, hits: &Hits) {
        fn joined(items: impl Iterator<Item = String>) -> String {
            items.collect::<Vec<_>>().join(",")
        }
        let distances = match hits.distances() {
            finite if finite.iter().all(|distance| distance.is_finite()) => json(&finite),
            any => format!("[{}]", joined(any.iter().copied().map(json_float))),
        };
        let mut line = format!(r#"{{"query":{},"ids":{},"distances":{distances}"#, json(query), json(&hits.ids()));
        if !self.fields.is_empty() {
            let field = |(name, values): (&String, &Vec<Value>)| {
                format!("{}:[{}]", json(name), joined(values.iter().map(Value::to_json)))
            };
            let _ = write!(line, r#","fields":{{{}}}"#, joined(self.fields.iter().zip(hits.fields()).map(field)));
        }
        self.text.extend([&*printable_json(&line), "}\n"]);
    }

    fn push_table(&mut self, mut rows: Vec<Vec<String>>) {
        if self.widths.is_empty() {
            rows.insert(0, header(&self.fields).iter().map(|name| printable(name).into_owned()).collect());
            self.widths = vec![0; rows[0].len()];
        }
        for row in &rows {
            self.widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = cell.chars().count().min(WIDEST_COLUMN).max(*width));
        }
        for row in rows {
            for (cell, width) in row.iter().zip(&self.widths) {
                let _ = write!(self.text, "{cell:width$}  ");
            }
            self.text.truncate(self.text.trim_end_matches(' ').len());
            self.text.push('\n');
        }
    }

    fn flush_text(&mut self) -> Result<()> {
        let text = std::mem::take(&mut self.text);
        match &mut self.sink {
            HitsSink::Stream(stream, _) => stream.write_all(text.as_bytes()).map_err(stream_error),
            HitsSink::File(output) => output.put(text.as_bytes()),
            #[cfg(any(feature = "parquet", feature = "zip"))]
            _ => Ok(()),
        }
    }

    /// Flushes the stream, or puts the file in place.
    pub fn finish(self) -> Result<()> {
        self.close()?.map(OutputFile::commit).transpose().map(drop)
    }

    /// Finishes and runs `last`, a second change. If that fails, the file that was replaced is put back.
    pub fn finish_then<T>(self, last: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.close()? {
            Some(file) => file.commit_then(last),
            None => last(),
        }
    }

    fn close(mut self) -> Result<Option<OutputFile>> {
        self.flush_text()?;
        match self.sink {
            HitsSink::Stream(mut stream, _) => stream.flush().map(|()| None).map_err(stream_error),
            HitsSink::File(output) => Ok(Some(output)),
            #[cfg(feature = "parquet")]
            HitsSink::Parquet(rows) => rows.finish().map(Some),
            #[cfg(feature = "zip")]
            HitsSink::Npz(npz) => npz.finish().map(Some),
        }
    }
}

fn header(fields: &[String]) -> Vec<String> {
    super::contents::distinct(COLUMNS.map(String::from).into_iter().chain(fields.iter().cloned()))
}

/// Claims a file of text, in which an earlier run may have written the same `fields` or fewer.
fn claim_text(path: &Path, format: HitsFormat, fields: &[String], write: &WriteOptions) -> Result<Claim> {
    let columns = header(fields).split_off(COLUMNS.len());
    let (read, spelled): (earlier::ReadFields, Vec<String>) = match format {
        HitsFormat::Jsonl => (earlier::jsonl_fields, fields.to_vec()),
        HitsFormat::Csv => (earlier::csv_fields, columns.iter().map(|name| defused(name).into()).collect()),
        HitsFormat::Table => {
            (earlier::table_fields, printable(&columns.join(" ")).split_whitespace().map(Into::into).collect())
        }
    };
    Claim::file(path, write, move |path| earlier::objection(path, read, &spelled))
}

fn stream_error(source: io::Error) -> EcpError {
    EcpError::Store { context: "cannot write the results".to_owned(), source: source.into() }
}

impl fmt::Debug for HitsWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HitsWriter").field("fields", &self.fields).finish_non_exhaustive()
    }
}
