//! The share of a column that one file holds.

use std::path::{Path, PathBuf};

use roaring::RoaringTreemap;

use super::last_file::{ArrayFile, LastFile};
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result, invalid};
use crate::formats::{
    self, Choice, Entry, Format, InputFile, Place, REMOTE_SCRATCH, SCOUTS, Scalar, Seen, TextColumn, VALID_SUFFIX,
    column_names, guard,
};
use crate::source::Stamp;
use crate::source::choose::{Role, choose};
use crate::source::files::{FileFind, is_named, is_table, partitions};
use crate::value::{Cell, CellSink, ValueKind};

/// There is one for each column of each shard, so it is kept small.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) path: PathBuf,
    /// The name that it has in the file, or else takes from the file's own name. It is empty if it has neither.
    pub(super) name: String,
    len: usize,
    content: Content,
    pub(super) stamp: Stamp,
}

#[derive(Clone)]
enum Content {
    /// It is `named` unless it has no name in its file.
    Array {
        named: bool,
        scalar: Scalar,
        nulls: RoaringTreemap,
        /// The memory that reading it takes.
        reading: usize,
        /// What its values spell, if they are text that has no type of its own.
        seen: Option<Box<Seen>>,
        /// Keeps a text file from being parsed again.
        _held: Option<std::sync::Arc<dyn std::any::Any + Send + Sync>>,
    },
    Text(Box<TextColumn>),
    /// The one value of every row, from a folder such as `lang=en`.
    Partition {
        value: String,
        seen: Box<Seen>,
    },
}

impl Part {
    pub(super) fn look(last: &mut LastFile, path: &Path, name: &str) -> Result<Choice<FileFind<Self>>> {
        let named_for_it = || is_named(path, |stem| is_meant(stem, name));
        let found = |format, own: String, len, content, stamp| {
            let name = if own.is_empty() && !name.is_empty() && named_for_it() { name.into() } else { own.clone() };
            Choice::Found(FileFind {
                is_boolean: false,
                format,
                name: own,
                value: Self { path: path.to_owned(), name, len, content, stamp },
            })
        };
        let Some(file @ ArrayFile { format, container, stamp, .. }) = last.open(path)? else {
            let (stamp, input) = (Stamp::of(path), InputFile::open(path)?);
            return Ok(match TextColumn::scan(&input, name) {
                Ok(Choice::Found(text)) => {
                    found(Format::Text, text.name().into(), text.len(), Content::Text(text.into()), stamp)
                }
                Ok(Choice::Absent(error)) => Choice::Absent(error),
                // A note that lies beside the data need not be readable.
                Err(error @ EcpError::InvalidInput(_)) if !named_for_it() && lacks_header(&input, name)? => {
                    Choice::Absent(error)
                }
                Err(error) => return Err(error),
            });
        };
        Ok(match (file.column(name)?, partitions(path).rfind(|(key, _)| key == name)) {
            (Choice::Found(entry), _) => {
                entry.checked_bytes(container.name())?;
                let (stamp, rows) = (stamp.clone().with(&container.data_paths(&entry)), entry.rows());
                let nulls = marked_nulls(file, &entry)?;
                let reading = container.cells_bytes(&entry).saturating_add(container.header_bytes());
                let (seen, _held) = (container.spelling(&entry).map(Box::new), entry.held.map(|(held, _)| held));
                let content =
                    Content::Array { named: !entry.name.is_empty(), scalar: entry.scalar, nulls, reading, seen, _held };
                found(*format, entry.name, rows, content, stamp)
            }
            (Choice::Absent(EcpError::NotFound(_)), Some((key, value))) if is_table(*format) => {
                let (rows, mut seen) = (container.entries()?.first().map_or(0, Entry::rows), Box::<Seen>::default());
                seen.add(&value);
                found(*format, key, rows, Content::Partition { value, seen }, stamp.clone())
            }
            (Choice::Absent(error), _) => Choice::Absent(error),
        })
    }

    /// Another column of the same text file.
    pub(super) fn beside(&self, column: TextColumn) -> Self {
        Self { name: column.name().into(), len: column.len(), content: Content::Text(column.into()), ..self.clone() }
    }

    /// Stands for a column that the file at `path` lacks.
    pub(super) fn nulls(path: &Path, name: &str, len: usize) -> Self {
        let content = Content::Partition { value: String::new(), seen: Box::default() };
        Self { path: path.to_owned(), name: name.into(), len, content, stamp: Stamp::default() }
    }

    /// Whether it was found by `name`, and not just for being all that its file holds.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        !self.name.is_empty() && (self.text().is_none() || name.is_empty() || is_meant(&self.name, name))
    }

    /// The name that the file gives it.
    pub(super) fn own_name(&self) -> &str {
        match &self.content {
            Content::Array { named: false, .. } => "",
            Content::Text(column) => column.name(),
            _ => &self.name,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn resident_bytes(&self) -> usize {
        /// What the allocator adds to the path and to the name.
        const OVERHEAD: usize = 64;
        let content = match &self.content {
            Content::Array { nulls, .. } => nulls.serialized_size(),
            Content::Text(_) | Content::Partition { .. } => size_of::<TextColumn>() + OVERHEAD,
        };
        size_of::<Self>() + OVERHEAD + self.path.capacity() + self.name.capacity() + self.stamp.bytes() + content
    }

    pub(super) fn reading_bytes(&self) -> usize {
        let fetching = self.stamp.survey().map_or(0, |survey| survey.uncounted_bytes() + REMOTE_SCRATCH);
        if let Content::Array { reading, .. } = self.content { reading.saturating_add(fetching) } else { fetching }
    }

    pub(super) fn text(&self) -> Option<&TextColumn> {
        if let Content::Text(column) = &self.content { Some(column) } else { None }
    }

    /// Whether it is a column of a file that gives its values no types.
    pub(super) fn is_untyped(&self) -> bool {
        matches!(self.content, Content::Text(_) | Content::Array { seen: Some(_), .. })
    }

    /// What its values spell, if they are text that has no type of its own.
    fn seen(&self) -> Option<&Seen> {
        match &self.content {
            Content::Array { seen, .. } => seen.as_deref(),
            Content::Text(column) => Some(column.seen()),
            Content::Partition { seen, .. } => Some(seen),
        }
    }

    fn kind(&self) -> Option<ValueKind> {
        match &self.content {
            Content::Array { seen: Some(seen), .. } => seen.kind(),
            Content::Array { scalar, nulls, .. } => scalar.kind().filter(|_| self.len as u64 > nulls.len()),
            Content::Text(column) => column.kind(),
            Content::Partition { seen, .. } => seen.kind(),
        }
    }

    pub(super) fn precision(&self) -> Option<EmbeddingDtype> {
        let Content::Array { scalar, .. } = &self.content else { return None };
        let is_narrow = matches!(scalar, Scalar::F16 | Scalar::Bf16 | Scalar::F32);
        scalar.embedding().filter(|_| is_narrow && self.len > 0)
    }

    /// The part, with any lines that may be a header as values.
    pub(super) fn without_header(&self) -> Result<Self> {
        let Some(column) = self.text().filter(|column| column.doubtful_lines() > 0) else { return Ok(self.clone()) };
        let column = self.stamp.reopening(|| column.without_header(&InputFile::open(&self.path)?))?;
        Ok(Self { name: String::new(), len: column.len(), content: Content::Text(column.into()), ..self.clone() })
    }

    /// Streams exactly [`len`](Self::len) values. Untyped text comes as `wanted` where it spells that, and with `ticks`
    /// times come as the integers that the file stores.
    pub(super) fn cells(&self, last: &mut LastFile, wanted: ValueKind, ticks: bool, sink: CellSink<'_>) -> Result<()> {
        self.stamp.reopening(|| self.stream(last, wanted, ticks, sink))
    }

    /// For a loop that has come to the first of `rest`, which is its part number `at`. Every so often it fetches the start
    /// of the next few, if they are at URLs.
    pub(super) fn scout<'p>(at: usize, rest: impl Iterator<Item = &'p Self>) {
        if at.is_multiple_of(SCOUTS) {
            let remote = Vec::from_iter(rest.take(SCOUTS).filter(|part| part.stamp.survey().is_some()));
            let first = |part: &&Self| {
                part.cells(&mut LastFile::default(), ValueKind::Text, false, &mut |_| Err(EcpError::Cancelled))
            };
            remote
                .get(1)
                .and_then(|part| part.stamp.survey())
                .into_iter()
                .for_each(|survey| survey.scout(&remote, first));
        }
    }

    fn stream(&self, last: &mut LastFile, wanted: ValueKind, ticks: bool, sink: CellSink<'_>) -> Result<()> {
        let (file, mut left) = (self.path.to_string_lossy(), self.len());
        let miscount = || invalid!("{file}: does not hold the {} values it had when it was opened", self.len());
        let mut counted = |cell: Cell<'_>| {
            left = left.checked_sub(1).ok_or_else(miscount)?;
            sink(cell)
        };
        let streamed = guard(&file, || match &self.content {
            _ if self.len() == 0 => Ok(()),
            Content::Text(column) => column.cells(&InputFile::open(&self.path)?, Some(wanted), &mut counted),
            Content::Partition { value, .. } => {
                let cell = if value.is_empty() { Cell::Null } else { wanted.spelled(value) };
                (0..self.len).try_for_each(|_| counted(cell))
            }
            Content::Array { scalar, nulls, .. } => {
                let file @ ArrayFile { format, container, .. } = last.open(&self.path)?.ok_or_else(miscount)?;
                let mut entry = file.column(self.own_name())?.required()?;
                if (entry.rows(), &entry.scalar) != (self.len, scalar) {
                    return Err(miscount());
                }
                if self.is_untyped() {
                    return container.cells(&Entry { scalar: Scalar::Text, ..entry }, &mut |cell| {
                        counted(if let Cell::Text(text) = cell { wanted.spelled(text) } else { cell })
                    });
                }
                let tick = if let (Scalar::Time(tick), true) = (&entry.scalar, ticks) { Some(*tick) } else { None };
                // These formats give the counts that they store, which need not be since 1970, or in range.
                if tick.is_some() && matches!(format, Format::Parquet | Format::Arrow | Format::Hdf5 | Format::Zarr) {
                    entry.scalar = Scalar::Int(8);
                }
                let (mut nulls, mut rows) = (nulls.iter().peekable(), 0u64..);
                container.cells(&entry, &mut |cell| match (cell, tick) {
                    _ if rows.next().is_some_and(|row| nulls.next_if_eq(&row).is_some()) => counted(Cell::Null),
                    (Cell::Time(time), Some(tick)) => counted(Cell::Int(time.unix_nanos() / i128::from(tick))),
                    _ => counted(cell),
                })
            }
        });
        self.stamp.check_reads().and(streamed)?;
        if left == 0 { Ok(()) } else { Err(miscount()) }
    }
}

/// Whether a text file surely has no header `name`. One that is not ASCII may only have failed to decode.
fn lacks_header(input: &InputFile, name: &str) -> Result<bool> {
    Ok(!name.is_empty() && name.is_ascii() && !column_names(input, &[name])?.iter().any(|own| is_meant(own, name)))
}

/// Whether a header or a file called `given` is what `name` asks for.
fn is_meant(given: &str, name: &str) -> bool {
    given.eq_ignore_ascii_case(name) || Role::Column.is_default(given) && Role::Column.is_default(name)
}

/// The rows of `entry` that its `x_valid` marks as null.
///
/// An export writes a blank in each. If any holds a value, the booleans are the user's own, such as `email_valid`.
fn marked_nulls(file: &ArrayFile, entry: &Entry) -> Result<RoaringTreemap> {
    let (path, format, container) = (&file.path, file.format, file.container.as_ref());
    let mut nulls = RoaringTreemap::new();
    let mut beside = path.with_extension("").into_os_string();
    beside.push(format!("{VALID_SUFFIX}.npy"));
    let other = (format == Format::Npy && Place(beside.as_ref()).is_file()).then(|| formats::open(beside.as_ref()));
    let other = other.transpose()?;
    let (holder, name) = match &other {
        Some((_, other)) => (other.as_ref(), String::new()),
        None if is_table(format) || format.is_text() || entry.name.is_empty() => return Ok(nulls),
        None => (container, format!("{}{VALID_SUFFIX}", entry.name)),
    };
    let Choice::Found(flags) = choose(holder, &name, Role::Column)? else { return Ok(nulls) };
    if flags.scalar != Scalar::Bool || flags.rows() != entry.rows() {
        return Ok(nulls);
    }
    let mut rows = 0u64..;
    holder.cells(&flags, &mut |flag| {
        nulls.extend(rows.next().filter(|_| flag == Cell::Bool(false)));
        Ok(())
    })?;
    let (mut rows, mut all_blank) = (0u64.., true);
    container.cells(entry, &mut |cell| {
        let is_blank = match cell {
            Cell::Float(value) => value.is_nan() || value == 0.0,
            Cell::Int(value) => value == 0 || value == i64::MIN.into(),
            Cell::Time(time) => time.unix_nanos() == 0,
            _ => matches!(cell, Cell::Null | Cell::Bool(false) | Cell::Text("")),
        };
        all_blank &= rows.next().is_some_and(|row| is_blank || !nulls.contains(row));
        Ok(())
    })?;
    Ok(if all_blank { nulls } else { RoaringTreemap::new() })
}

/// The names of the columns of the file at `path`, some of which may be `known`.
pub(super) fn names(path: &Path, known: &[&str]) -> Result<Vec<String>> {
    let after_file = || {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit() || "_-.".contains(c));
        let names = [unnumbered.rsplit('.').next().unwrap_or_default(), unnumbered, &stem];
        let is_known = |name: &str| known.contains(&name) && is_named(path, |stem| stem == name);
        let name = known.iter().copied().find(|name| is_known(name));
        name.or_else(|| names.into_iter().find(|name| !name.is_empty() && is_named(path, |stem| stem == *name)))
            .map(str::to_owned)
    };
    let format = Format::of(path)?;
    let mut names = Vec::new();
    if format == Format::Text {
        names = column_names(&InputFile::open(path)?, known)?;
        names.extend(after_file().filter(|_| names.is_empty()));
    } else {
        let container = formats::open(path)?.1;
        let columns = container.entries()?.into_iter().filter(|entry| container.is_attribute(entry));
        names.extend(columns.filter_map(|entry| if entry.name.is_empty() { after_file() } else { Some(entry.name) }));
        names.extend(partitions(path).filter(|_| is_table(format)).map(|(key, _)| key));
    }
    names.retain(|name| !name.is_empty());
    Ok(names)
}

/// The names of the booleans that mark the nulls of `parts`.
pub(super) fn null_marks(parts: &[Part]) -> impl Iterator<Item = String> {
    let marked = parts.iter().filter(|part| matches!(&part.content, Content::Array { nulls, .. } if !nulls.is_empty()));
    marked.map(|part| format!("{}{VALID_SUFFIX}", part.name))
}

/// One of the values, if all are dates in text files and some are not in ISO 8601.
pub(super) fn local_date(parts: &[Part]) -> Option<&str> {
    let mut texts = parts.iter().filter(|part| part.kind() == Some(ValueKind::Text));
    let date = texts.next()?.seen()?.local_date()?;
    texts.all(|part| part.seen().is_some_and(|seen| seen.local_date().is_some())).then_some(date)
}

/// The kind that holds the values of every part. Text files can always be read as text.
pub(super) fn common_kind(parts: &[Part]) -> Result<Option<ValueKind>> {
    use ValueKind::Text;
    let typed = || parts.iter().filter_map(|part| Some((part, part.kind()?)));
    let Some((first, mut common)) = typed().next() else {
        // Lists that are all empty have no type of item.
        if parts.iter().any(|part| matches!(&part.content, Content::Array { scalar, .. } if scalar.is_list())) {
            return Ok(Some(ValueKind::TextList));
        }
        // With no number beside it, `NA` is as likely to be Namibia.
        return Ok(parts.iter().filter_map(Part::seen).any(Seen::has_missing_words).then_some(Text));
    };
    for (part, kind) in typed() {
        common = match common.common(kind) {
            Some(both) => both,
            _ if typed().all(|(part, kind)| kind == Text || part.seen().is_some()) => return Ok(Some(Text)),
            _ => {
                let (path, first, name) = (part.path.display(), first.path.display(), &part.name);
                return Err(invalid!(
                    "{path}: the column is {kind}, but in {first} it is {common}; save them alike, or ask for {name}:TYPE"
                ));
            }
        };
    }
    Ok(Some(common))
}
