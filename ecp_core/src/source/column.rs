//! Columns of ids and attributes, in memory or in files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::array::{CellSink, Entry};
use super::choose::{Choice, Role, choose};
use super::fingerprint::fingerprint;
use super::format::text::TextColumn;
use super::format::{self, Format};
use super::guard::guard;
use super::input::Input;
use super::scalar::Scalar;
use super::select::{Holding, SourceFile, select};
use super::shards::{label, reopen_entry};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::id::{Id, plain_u64};
use crate::value::{Cell, Value, ValueKind};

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

struct Inner {
    name: String,
    len: usize,
    kind: Option<ValueKind>,
    precision: Option<EmbeddingDtype>,
    values: Values,
}

enum Values {
    Memory(Box<dyn Fn(CellSink<'_>) -> Result<()> + Send + Sync>),
    Files(Vec<(PathBuf, Part)>),
}

/// The share of a column that one file holds.
enum Part {
    Array(Entry),
    Text(TextColumn),
}

impl Part {
    fn look(path: &Path, name: &str) -> Result<Choice<Holding<(PathBuf, Self)>>> {
        let format = Format::of(path)?;
        let part = if format == Format::Text {
            match TextColumn::scan(&Input::open(path)?, name)? {
                Choice::Found(column) => Self::Text(column),
                Choice::Absent(error) => return Ok(Choice::Absent(error)),
            }
        } else {
            match choose(format::open(path)?.1.as_ref(), name, Role::Column)? {
                Choice::Found(entry) => entry.checked_bytes(&path.to_string_lossy()).map(|_| Self::Array(entry))?,
                Choice::Absent(error) => return Ok(Choice::Absent(error)),
            }
        };
        Ok(Choice::Found(Holding { format, name: part.name().to_owned(), value: (path.to_owned(), part) }))
    }

    fn name(&self) -> &str {
        match self {
            Self::Array(entry) => &entry.name,
            Self::Text(column) => column.name(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Array(entry) => entry.rows(),
            Self::Text(column) => column.len(),
        }
    }

    fn kind(&self) -> Option<ValueKind> {
        match self {
            Self::Array(entry) => entry.scalar.kind().filter(|_| entry.rows() > 0),
            Self::Text(column) => column.kind(),
        }
    }

    fn precision(&self) -> Option<EmbeddingDtype> {
        match self {
            Self::Array(Entry { scalar: scalar @ (Scalar::F16 | Scalar::Bf16 | Scalar::F32), .. }) => {
                scalar.embedding()
            }
            _ => None,
        }
    }
}

impl Column {
    /// Opens the column `name` of files, folders and globs, stacked in natural order.
    ///
    /// It may be a 1-D array of any format that holds embeddings, a column of a Parquet or CSV file, or text with one
    /// value a line. An empty `name` means the one called `id`, or else the only one. Files that hold something else,
    /// such as the vectors beside their metadata, are passed over.
    pub fn open(paths: &[impl AsRef<Path>], name: &str) -> Result<Self> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let look = |path: &Path| guard(&path.to_string_lossy(), || Part::look(path, name));
        let parts = select(&paths, name, Role::Column, look)?;
        let mut name = label(&parts[0].0.to_string_lossy(), parts[0].1.name());
        if parts.len() > 1 {
            name = format!("{name} and {} more files", parts.len() - 1);
        }
        let len = parts.iter().try_fold(0usize, |len, (_, part)| len.checked_add(part.len()));
        let len = len.ok_or_else(|| invalid!("{name}: more values than can be counted"))?;
        let precision = parts.iter().filter_map(|(_, part)| part.precision()).min_by_key(|dtype| dtype.size());
        Ok(Self(Arc::new(Inner { name, len, kind: common_kind(&parts)?, precision, values: Values::Files(parts) })))
    }

    fn of<T: Send + Sync + 'static>(
        values: Vec<T>,
        precision: Option<EmbeddingDtype>,
        cell: fn(&T) -> Cell<'_>,
    ) -> Self {
        let kinds = values.iter().filter_map(|value| kind_of(cell(value)));
        // Where kinds clash, the first stands, and whoever stores the column reports the value that differs.
        let kind =
            kinds.reduce(|kind, next| if (kind, next) == (ValueKind::Int, ValueKind::Float) { next } else { kind });
        let len = values.len();
        let values = Values::Memory(Box::new(move |sink| values.iter().try_for_each(|value| sink(cell(value)))));
        Self(Arc::new(Inner { name: "the column in memory".into(), len, kind, precision, values }))
    }

    /// Reads the whole column as ids. Those of a text or CSV file are numbers only if each is written as a plain u64.
    pub fn read_ids(&self) -> Result<Vec<Id>> {
        let mut ids = Vec::new();
        self.for_each_id(&mut |cell| {
            let id = match cell {
                Cell::Text(text) => Some(plain_u64(text).map_or_else(|| text.into(), Id::U64)),
                Cell::Int(number) => u64::try_from(number).ok().map(Id::U64),
                _ => None,
            };
            let (name, row) = (self.name(), ids.len());
            let wrong = || invalid!("{name}: row {row} is {}; an id is text or an integer from 0", describe(cell));
            id.map(|id| ids.push(id)).ok_or_else(wrong)
        })?;
        if ids.iter().any(|id| id.as_u64().is_none()) {
            ids.iter_mut().filter(|id| id.as_u64().is_some()).for_each(|id| *id = Id::Text(id.to_string()));
        }
        Ok(ids)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    /// The path and the column, for messages.
    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// `None` if nothing shows a type, as when every value is null.
    pub(crate) fn kind(&self) -> Option<ValueKind> {
        self.0.kind
    }

    /// The narrowest type that its floats were held in, unless that is f64.
    pub(crate) fn precision(&self) -> Option<EmbeddingDtype> {
        self.0.precision
    }

    /// Streams exactly [`len`](Self::len) values. In a column of floats, integers come as floats.
    pub(crate) fn for_each(&self, f: CellSink<'_>) -> Result<()> {
        self.stream(self.kind(), &mut |cell| match cell {
            Cell::Int(number) if self.kind() == Some(ValueKind::Float) => f(Cell::Float(number as f64)),
            cell => f(cell),
        })
    }

    /// Streams the values, but those of text and CSV files as they are written.
    pub(crate) fn for_each_id(&self, f: CellSink<'_>) -> Result<()> {
        self.stream(Some(ValueKind::Text), f)
    }

    fn stream(&self, text_as: Option<ValueKind>, f: CellSink<'_>) -> Result<()> {
        let parts = match &self.0.values {
            Values::Memory(stream) => return stream(f),
            Values::Files(parts) => parts,
        };
        for (path, part) in parts.iter().filter(|(_, part)| part.len() > 0) {
            let (file, mut left) = (path.to_string_lossy(), part.len());
            let miscount = || invalid!("{file}: does not hold the {} values it had when it was opened", part.len());
            let mut counted = |cell: Cell<'_>| {
                left = left.checked_sub(1).ok_or_else(miscount)?;
                f(cell)
            };
            guard(&file, || match part {
                Part::Text(column) => column.cells(&Input::open(path)?, text_as, &mut counted),
                Part::Array(entry) => {
                    let (container, entry) = reopen_entry(path, entry, Role::Column)?;
                    container.cells(&entry, &mut counted)
                }
            })?;
            if left > 0 {
                return Err(miscount());
            }
        }
        Ok(())
    }

    pub(crate) fn files(&self) -> Vec<SourceFile> {
        match &self.0.values {
            Values::Memory(_) => Vec::new(),
            Values::Files(parts) => SourceFile::stack(parts.iter().map(|(path, part)| (path.as_path(), part.len()))),
        }
    }

    /// A hash that changes when the values in memory do, or the files.
    pub(crate) fn fingerprint(&self) -> Option<u64> {
        if let Values::Files(parts) = &self.0.values {
            let description = format!("{}\0{}", parts[0].1.name(), self.len());
            return fingerprint(&description, parts.iter().map(|(path, _)| path.as_path()));
        }
        let mut hasher = Xxh3::new();
        let mut add = |tag: u8, number: i128, text: &str| {
            [&[tag], &number.to_le_bytes()[..], text.as_bytes()].iter().for_each(|bytes| hasher.update(bytes));
            Ok(())
        };
        let hashed = self.for_each_id(&mut |cell| match cell {
            Cell::Null => add(0, 0, ""),
            Cell::Bool(value) => add(1, value.into(), ""),
            Cell::Int(value) => add(2, value, ""),
            Cell::Float(value) => add(3, value.to_bits().into(), ""),
            Cell::Text(text) => add(4, text.len() as i128, text),
            Cell::Time(time) => add(5, time.unix_nanos(), ""),
        });
        hashed.ok().map(|()| hasher.digest())
    }
}

/// The kind that holds the values of every part. Text files can always be read as text.
fn common_kind(parts: &[(PathBuf, Part)]) -> Result<Option<ValueKind>> {
    use ValueKind::{Float, Int, Text};
    let typed = || parts.iter().filter_map(|(path, part)| Some((path.display(), part, part.kind()?)));
    let Some((first, _, mut common)) = typed().next() else { return Ok(None) };
    for (path, _, kind) in typed() {
        common = match (common, kind) {
            _ if common == kind => kind,
            (Int, Float) | (Float, Int) => Float,
            _ if typed().all(|(_, part, kind)| kind == Text || matches!(part, Part::Text(_))) => return Ok(Some(Text)),
            _ => return Err(invalid!("{path}: the column is {kind}, but in {first} it is {common}; save them alike")),
        };
    }
    Ok(Some(common))
}

fn kind_of(cell: Cell<'_>) -> Option<ValueKind> {
    match cell {
        Cell::Null => None,
        Cell::Bool(_) => Some(ValueKind::Bool),
        Cell::Int(_) => Some(ValueKind::Int),
        Cell::Float(_) => Some(ValueKind::Float),
        Cell::Text(_) => Some(ValueKind::Text),
        Cell::Time(_) => Some(ValueKind::Time),
    }
}

fn describe(cell: Cell<'_>) -> String {
    match cell {
        Cell::Null => "empty".into(),
        Cell::Bool(value) => value.to_string(),
        Cell::Int(value) => value.to_string(),
        Cell::Float(value) => format!("the float {value:?}"),
        Cell::Text(text) => format!("{text:?}"),
        Cell::Time(time) => time.to_string(),
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Column").field("name", &self.name()).field("len", &self.len()).finish_non_exhaustive()
    }
}

macro_rules! column_from {
    ($($type:ty => $cell:expr),+ $(,)?) => {$(
        impl From<Vec<$type>> for Column {
            fn from(values: Vec<$type>) -> Self {
                Self::of(values, None, $cell)
            }
        }
    )+};
}
column_from!(
    u64 => |value| Cell::Int((*value).into()),
    i64 => |value| Cell::Int((*value).into()),
    f64 => |value| Cell::Float(*value),
    bool => |value| Cell::Bool(*value),
    String => |value| Cell::Text(value),
    Value => Value::cell,
    Id => Id::cell,
);

impl From<Vec<f32>> for Column {
    fn from(values: Vec<f32>) -> Self {
        Self::of(values, Some(EmbeddingDtype::F32), |value| Cell::Float((*value).into()))
    }
}

impl From<Vec<half::f16>> for Column {
    fn from(values: Vec<half::f16>) -> Self {
        Self::of(values, Some(EmbeddingDtype::F16), |value| Cell::Float(value.to_f64()))
    }
}

impl From<Vec<&str>> for Column {
    fn from(values: Vec<&str>) -> Self {
        values.into_iter().map(str::to_owned).collect::<Vec<_>>().into()
    }
}

/// Reads a whole 2-D array of integers, such as ann-benchmarks' `neighbors`, and returns it with its width.
pub(crate) fn read_truth(path: impl AsRef<Path>, name: &str) -> Result<(Vec<i64>, usize)> {
    let file = path.as_ref().to_string_lossy();
    guard(&file, || {
        let (_, container) = format::open(path.as_ref())?;
        let entry = choose(container.as_ref(), name, Role::Truth)?.required()?;
        if entry.checked_bytes(&file)? == 0 {
            return Err(invalid!("{file}: {entry} is empty"));
        }
        let mut values = Vec::new();
        values
            .try_reserve_exact(entry.rows() * entry.width())
            .map_err(|_| invalid!("{file}: {entry} does not fit in memory"))?;
        container.cells(&entry, &mut |cell| match cell {
            // An id above i64::MAX keeps its bits.
            Cell::Int(number) => {
                values.push(number as i64);
                Ok(())
            }
            _ => Err(invalid!("{file}: {entry} holds a value that is {}", describe(cell))),
        })?;
        Ok((values, entry.width()))
    })
}
