//! Streams hits as a table, JSON lines, CSV, Parquet or npz.

use std::fmt;
use std::io::Write;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::earlier::{Keys, first_object};
use super::table::{HitsFormat, TableKind, TableWriter};
use super::text::{json, json_float};
use super::types::scalar_of;
use crate::error::{Result, invalid};
use crate::flags::FIELDS;
use crate::formats::{Scalar, extension};
use crate::id::{Id, IdKind};
use crate::index::{ALL_FIELDS, Index, SearchOptions};
use crate::output::{OutputFile, WriteOptions};
use crate::search::Hits;
use crate::value::{Cell, Value};

/// A `k` beyond both this and the size of the index means "all", so the rows of an npz are not padded to it.
#[cfg(feature = "zip")]
const WIDEST_PADDING: usize = 1 << 16;

pub(super) const HITS: TableKind = TableKind {
    rows: "hits",
    extensions: ".npz, .parquet, .csv or .jsonl",
    columns: &["query", "rank", "id", "distance"],
    distances: Some(3),
    jsonl_names,
};

/// The cells of [`HITS`] for the hit at `place` of a query, before any fields.
pub(super) fn hit_cells<'h>(
    query: Cell<'h>,
    place: usize,
    id: &'h Id,
    distance: f32,
) -> impl Iterator<Item = Cell<'h>> {
    [query, Cell::Int(place as i128 + 1), id.cell(), Cell::Float(f64::from(distance))].into_iter()
}

enum HitsSink {
    Table(Box<TableWriter>),
    #[cfg(feature = "zip")]
    Npz(Box<crate::output::HitsNpz>),
}

/// Writes the hits of one query after another, in bounded memory.
pub struct HitsWriter {
    sink: HitsSink,
    fields: Vec<String>,
}

impl Index {
    /// The names of the attributes that hits come with under `options`, in the order of [`Hits::fields`].
    pub fn field_names(&self, options: &SearchOptions) -> Result<Vec<String>> {
        let (places, _) = options.resolve(&self.snapshot().manifest)?;
        Ok(places.into_iter().map(|place| self.attributes()[place].name.clone()).collect())
    }
}

impl HitsWriter {
    /// Writes text to `stream`, for searches made with `options`. If it is a `terminal`, CSV is made printable too.
    ///
    /// It knows no index, so in place of the field `*` give [`Index::field_names`].
    pub fn to_stream(
        stream: impl Write + Send + 'static,
        terminal: bool,
        format: HitsFormat,
        options: &SearchOptions,
    ) -> Result<Self> {
        let mut fields = options.fields.clone();
        if fields.iter().any(|name| name == ALL_FIELDS) {
            return Err(invalid!("a stream of hits cannot tell what the field \"*\" stands for; name each field"));
        }
        fields.extend(options.group_by.clone().filter(|name| !options.fields.contains(name)));
        let table = TableWriter::to_stream(Box::new(stream), terminal, format, &HITS, &fields)?;
        Ok(Self { sink: HitsSink::Table(Box::new(table)), fields })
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
        let (path, write) = (path.as_ref(), &write.clone().index(index)?.resources(options.resources.clone()));
        let (fields, snapshot) = (index.field_names(options)?, index.snapshot());
        if extension(path) == "npz" && !options.fields.is_empty() {
            return Err(invalid!("{}: npz has no place for {FIELDS}; write .parquet, .csv or .jsonl", path.display()));
        }
        #[cfg(feature = "zip")]
        if extension(path) == "npz" {
            let width = options.limit().filter(|k| *k <= index.len().max(WIDEST_PADDING)).unwrap_or(0);
            let npz = crate::output::HitsNpz::create(path, index.id_kind(), width, write)?;
            return Ok(Self { sink: HitsSink::Npz(Box::new(npz)), fields });
        }
        let field_type = |name: &String| {
            let place = snapshot.manifest.attribute(name)?;
            scalar_of(name, index.attributes()[place].kind, |range| {
                snapshot.for_each_live(Some(place), 0..snapshot.manifest.stored_rows(), &mut |cell| {
                    range.add(cell);
                    Ok(())
                })
            })
        };
        let own = [queries.into(), Scalar::Int(8), index.id_kind().into(), Scalar::F64];
        let types = || own.into_iter().map(Ok).chain(fields.iter().map(field_type)).collect();
        let table = TableWriter::to_file(path, format, &HITS, &fields, types, write)?;
        Ok(Self { sink: HitsSink::Table(Box::new(table)), fields })
    }

    /// Writes the hits of the query called `query`: its number, or its id if it has one.
    pub fn push(&mut self, query: &Id, hits: &Hits) -> Result<()> {
        match &mut self.sink {
            #[cfg(feature = "zip")]
            HitsSink::Npz(npz) => npz.push(hits.ids(), hits.distances()),
            HitsSink::Table(table) if table.format == Some(HitsFormat::Jsonl) => {
                push_line(table, query, hits, &self.fields)?;
                table.flush()
            }
            HitsSink::Table(table) => {
                for (place, (id, distance)) in hits.ids().iter().zip(hits.distances()).enumerate() {
                    let fields = hits.fields().iter().map(|values| values[place].cell());
                    table.push(hit_cells(query.cell(), place, id, *distance).chain(fields))?;
                }
                table.flush()
            }
        }
    }

    /// Flushes the stream, or puts the file in place.
    pub fn finish(self) -> Result<()> {
        self.close()?.map(OutputFile::commit).transpose().map(drop)
    }

    /// Finishes and runs `last`, a second change. If that fails, the file that was replaced is put back.
    #[doc(hidden)]
    pub fn finish_then<T>(self, last: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.close()? {
            Some(file) => file.commit_then(last),
            None => last(),
        }
    }

    fn close(self) -> Result<Option<OutputFile>> {
        match self.sink {
            HitsSink::Table(table) => table.close(),
            #[cfg(feature = "zip")]
            HitsSink::Npz(npz) => npz.finish().map(Some),
        }
    }
}

/// Adds the line of one query, a piece at a time, as it may be long.
fn push_line(table: &mut TableWriter, query: &Id, hits: &Hits, fields: &[String]) -> Result<()> {
    /// Items are spelled this many at a time, which spreads the cost of a piece.
    const PIECE: usize = 64;
    fn push_list<T>(table: &mut TableWriter, items: &[T], spell: impl Fn(&T) -> String) -> Result<()> {
        for (number, piece) in items.chunks(PIECE).enumerate() {
            table.push_json(if number == 0 { "" } else { "," })?;
            table.push_json(&piece.iter().map(&spell).collect::<Vec<_>>().join(","))?;
        }
        Ok(())
    }
    table.push_json(&format!(r#"{{"query":{},"ids":["#, json(query)))?;
    push_list(table, hits.ids(), json)?;
    table.push_json(r#"],"distances":["#)?;
    push_list(table, hits.distances(), |distance| json_float(*distance))?;
    table.push_json(&format!(r#"],"expected_recall":{}"#, json(&hits.expected_recall())))?;
    for (number, (name, values)) in fields.iter().zip(hits.fields()).enumerate() {
        table.push_json(&format!("{}{}:[", if number == 0 { r#","fields":{"# } else { "]," }, json(name)))?;
        push_list(table, values, Value::to_json)?;
    }
    table.push_json(if fields.is_empty() { "}\n" } else { "]}}\n" })
}

fn jsonl_names(file: crate::formats::InputStream) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct HitsLine {
        #[serde(rename = "query")]
        _query: IgnoredAny,
        #[serde(rename = "ids")]
        _ids: IgnoredAny,
        #[serde(rename = "distances")]
        _distances: IgnoredAny,
        #[serde(rename = "expected_recall", default)]
        _expected_recall: IgnoredAny,
        #[serde(default)]
        fields: Keys,
    }
    first_object::<HitsLine>(file).map(|line| HITS.header(&[]).into_iter().chain(line.fields.0).collect())
}

impl fmt::Debug for HitsWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HitsWriter").field("fields", &self.fields).finish_non_exhaustive()
    }
}
