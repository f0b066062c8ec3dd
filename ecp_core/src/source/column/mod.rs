//! Columns of ids and attributes, in memory or in files.

mod carried;
mod footprint;
mod ids;
mod in_tables;
mod last_file;
mod memory;
mod named;
mod part;
mod picked;
mod place;
mod spooled;
mod together;
mod truth;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(crate) use footprint::opened_bytes;
pub(crate) use last_file::LastFile;
pub(crate) use named::ColumnFiles;
pub(crate) use spooled::{ColumnSpill, SpooledColumn};
pub(crate) use truth::read_truth;
use xxhash_rust::xxh3::Xxh3;

use self::last_file::Stream;
use self::part::Part;
use super::choose::label;
use super::files::SourceFile;
use super::stamp::{Stamp, fingerprint, state_of};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::Survey;
use crate::storage::is_url;
use crate::value::{Cell, CellSink, ValueKind};

/// One value for each row: its id, or one of its attributes. A column in files is streamed, and cloning is cheap.
///
/// ```
/// use ecp_core::{Column, Id};
///
/// assert_eq!(Column::from(vec![7u64, 9]).read_ids()?, [Id::U64(7), Id::U64(9)]);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Clone)]
pub struct Column(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    name: String,
    len: usize,
    kind: Option<ValueKind>,
    /// The `TYPE` of `NAME:TYPE`.
    given: Option<ValueKind>,
    precision: Option<EmbeddingDtype>,
    values: Values,
}

#[derive(Clone)]
enum Values {
    Memory(Arc<Stream>),
    Files(Vec<Part>),
    /// Some runs of another column, in order.
    Picked(Column, Vec<Range<usize>>),
    /// In open tables. It has no `name` if it holds the numbers that an index gave its rows.
    Table {
        name: Option<String>,
        stream: Arc<Stream>,
        reading_bytes: usize,
    },
}

impl Column {
    fn stack(mut parts: Vec<Part>, given: Option<ValueKind>) -> Result<Self> {
        let name = label(&parts[0].path.to_string_lossy(), parts[0].own_name(), parts.len());
        parts.shrink_to_fit();
        let len = parts.iter().try_fold(0usize, |len, part| len.checked_add(part.len()));
        let len = len.ok_or_else(|| invalid!("{name}: more values than can be counted"))?;
        let kind = if given.is_some() { given } else { part::common_kind(&parts)? };
        let precision = parts.iter().filter_map(Part::precision).min_by_key(|dtype| dtype.size());
        Ok(Self(Arc::new(Inner { name, len, kind, given, precision, values: Values::Files(parts) })))
    }

    fn parts(&self) -> &[Part] {
        if let Values::Files(parts) = &self.0.values { parts } else { &[] }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    /// The path and the column, for messages.
    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// The name by which [`find`](Self::find) finds it in its files. It is `None` for values in memory, and empty for
    /// a list or an array that has no name.
    pub(crate) fn name_in_file(&self) -> Option<&str> {
        match &self.0.values {
            Values::Table { name, .. } => name.as_deref(),
            Values::Picked(whole, _) => whole.name_in_file(),
            _ => self.parts().first().map(|part| part.name.as_str()),
        }
    }

    pub(crate) fn is_in_table(&self) -> bool {
        matches!(self.0.values, Values::Table { .. })
    }

    /// Whether it holds the ids of an index that numbered its rows.
    pub(crate) fn is_numbering(&self) -> bool {
        matches!(self.0.values, Values::Table { name: None, .. })
    }

    /// The `TYPE` of the `NAME:TYPE` that it was opened with.
    pub(crate) fn given_kind(&self) -> Option<ValueKind> {
        self.0.given
    }

    /// `None` if nothing shows a type, as when every value is null.
    pub(crate) fn kind(&self) -> Option<ValueKind> {
        self.0.kind
    }

    /// The narrowest type that its floats were held in, unless that is f64.
    pub(crate) fn precision(&self) -> Option<EmbeddingDtype> {
        self.0.precision.filter(|_| self.kind() == Some(ValueKind::Float))
    }

    /// Streams the values as the column's own type.
    #[cfg(all(test, feature = "hdf5", feature = "zarr", feature = "parquet"))]
    pub(crate) fn for_each(&self, sink: CellSink<'_>) -> Result<()> {
        self.each_as(&mut LastFile::default(), self.kind().unwrap_or(ValueKind::Text), sink)
    }

    /// Streams exactly [`len`](Self::len) values as an attribute of type `kind`, or says which row cannot be one.
    pub(crate) fn each_as(&self, last: &mut LastFile, kind: ValueKind, sink: CellSink<'_>) -> Result<()> {
        let spec = |kind: ValueKind| format!("{}:{kind}", self.name_in_file().unwrap_or_default());
        let given = self.given_kind();
        if let (ValueKind::Text, None, Some(date)) = (kind, given, part::local_date(self.parts())) {
            return Err(invalid!(
                "{}: holds dates such as {date:?}, which would compare as text; save them like 2024-01-31, or ask for {}",
                self.name(),
                spec(kind)
            ));
        }
        let (mut row, mut text) = (0u64, String::new());
        self.stream_from(last, given.unwrap_or(kind), &mut |cell| {
            let asked = given.map_or(Some(cell), |given| given.as_asked(cell, self.0.precision, &mut text));
            let Some(stored) = asked.and_then(|cell| kind.losslessly(cell, self.0.precision)) else {
                let kind = given.filter(|_| asked.is_none()).unwrap_or(kind);
                let (fault, other) = kind.fault(cell);
                let fix = match (self.name_in_file(), other) {
                    (Some(_), Some(other)) => format!("correct it, or ask for {}", spec(other)),
                    (None, Some(other)) => format!("correct it, or give the values as {other}"),
                    (Some(_), None) if kind == ValueKind::Int && matches!(cell, Cell::Float(_)) => {
                        format!("convert the column, or build the index with {}", spec(ValueKind::Float))
                    }
                    (_, None) => "convert the column".to_owned(),
                };
                return Err(invalid!("{}: {} is {cell}, {fault}; {fix}", self.name(), self.place(row)));
            };
            row += 1;
            sink(stored)
        })
    }

    /// Streams the values as they are stored. Those of text files come as `wanted` where they spell one.
    fn stream(&self, wanted: ValueKind, sink: CellSink<'_>) -> Result<()> {
        self.stream_from(&mut LastFile::default(), wanted, sink)
    }

    /// Tells it from any other column that exists at the same time, but not from its clones.
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn stream_from(&self, last: &mut LastFile, wanted: ValueKind, sink: CellSink<'_>) -> Result<()> {
        if let Some(stream) = last.read_ahead.remove(&self.address()) {
            return stream(sink);
        }
        let ticks = self.given_kind() == Some(ValueKind::Int);
        match &self.0.values {
            Values::Memory(stream) | Values::Table { stream, .. } => stream(sink),
            Values::Files(parts) => {
                for (at, part) in parts.iter().enumerate() {
                    Part::scout(at, parts[at..].iter());
                    part.cells(last, wanted, ticks, sink)?;
                }
                self.check_remote()
            }
            Values::Picked(whole, runs) => {
                let (mut picked, mut rows) = (runs.iter().cloned().flatten().peekable(), 0..);
                let mut if_picked =
                    |cell: Cell<'_>| rows.next().and_then(|row| picked.next_if_eq(&row)).map_or(Ok(()), |_| sink(cell));
                whole.stream_from(last, wanted, &mut if_picked)
            }
        }
    }

    /// Fails if one of its files at URLs has changed. Local ones are checked as they are read.
    fn check_remote(&self) -> Result<()> {
        Stamp::check_all(self.parts().iter().map(|part| &part.stamp).filter(|stamp| stamp.survey().is_some()))
    }

    /// A hash of the state of its file `path`.
    pub(crate) fn state_of(&self, path: &Path) -> u64 {
        let whole = if let Values::Picked(whole, _) = &self.0.values { whole } else { self };
        let survey = is_url(path).then(|| whole.parts().iter().find_map(|part| part.stamp.survey())).flatten();
        Survey::within(survey, || Ok(state_of(path))).unwrap_or_default()
    }

    /// The memory that it holds for its files. Values in memory are the caller's.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.parts().iter().map(Part::resident_bytes).sum()
    }

    /// The memory that streaming it takes besides.
    pub(crate) fn reading_bytes(&self) -> usize {
        match self.0.values {
            Values::Table { reading_bytes, .. } => reading_bytes,
            _ => self.parts().iter().map(Part::reading_bytes).max().unwrap_or(0),
        }
    }

    pub(crate) fn files(&self) -> Vec<SourceFile> {
        SourceFile::stack(self.parts().iter().map(|part| (part.path.as_path(), part.len())))
    }

    /// A hash that changes when the values in memory do, or the files.
    pub(crate) fn fingerprint(&self) -> Option<u64> {
        if let Some(name) = self.name_in_file() {
            let description = format!("{name}\0{}\0{:?}", self.len(), self.given_kind());
            return fingerprint(&description, self.parts().iter().map(|part| (part.path.as_path(), &part.stamp)));
        }
        let (mut hasher, mut bytes) = (Xxh3::new(), Vec::new());
        let hashed = self.stream(ValueKind::Text, &mut |cell| {
            bytes.clear();
            if let Some(kind) = ValueKind::of(cell) {
                bytes.push(kind as u8);
                kind.rules().encode(cell, &mut bytes);
            }
            hasher.update(&bytes.len().to_le_bytes());
            hasher.update(&bytes);
            Ok(())
        });
        hashed.ok().map(|()| hasher.digest())
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Column").field("name", &self.name()).field("len", &self.len()).finish_non_exhaustive()
    }
}
