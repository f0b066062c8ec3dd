//! Finds columns in files: by their names, all that are left, or the ids that go with the attributes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Column;
use super::last_file::LastFile;
use super::part::{self, Part};
use super::together::Lookahead;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{IDS, NO_IDS};
use crate::formats::{Choice, Container, Entry, ID_NAMES, Scalar, Survey, guard, listing, names_ids, scout_headers};
use crate::id::IdKind;
use crate::plural::counted;
use crate::source::choose::Role;
use crate::source::files::{Listing, SourceFile, expand, select};
use crate::source::tables::Tables;
use crate::value::ValueKind;

/// So many values without a repeat suggest that a column holds ids.
const DISTINCT_SAMPLE: usize = 10_000;

/// Files, folders and globs to take columns from.
pub(crate) struct ColumnFiles<'p> {
    paths: Vec<PathBuf>,
    survey: Survey,
    last: LastFile,
    ahead: Lookahead,
    listing: Option<Listing>,
    /// What the paths stand for, if it is open already.
    tables: Option<&'p Tables>,
}

/// What asking the files for a column found.
enum Finding {
    Named(Vec<Part>),
    /// Values with no name of their own, which can stand for the ids.
    Unnamed(Vec<Part>),
    Absent(EcpError),
}

fn borrowed(paths: &[PathBuf]) -> Vec<&Path> {
    paths.iter().map(PathBuf::as_path).collect()
}

/// The two halves of `NAME:TYPE`.
fn split_type(spec: &str) -> Option<(&str, ValueKind)> {
    spec.rsplit_once(':').and_then(|(name, kind)| Some((name, kind.parse().ok()?)))
}

impl<'p> ColumnFiles<'p> {
    pub(crate) fn new(paths: &'p [impl AsRef<Path>]) -> Self {
        let survey = Survey::current();
        Self {
            paths: paths.iter().map(|path| survey.admit(path.as_ref())).collect(),
            survey,
            last: LastFile::default(),
            ahead: Lookahead::default(),
            listing: None,
            tables: None,
        }
    }

    /// Takes the columns from `tables`, if the paths are theirs.
    pub(crate) fn within(self, tables: Option<&'p Tables>) -> Self {
        Self { tables: tables.filter(|tables| tables.are_at(&borrowed(&self.paths))), ..self }
    }

    /// Says which columns are about to be asked for, each as `NAME` or `NAME:TYPE`, so that each file is read once for all.
    pub(crate) fn expect<'n>(&mut self, specs: impl Iterator<Item = &'n str> + Clone) {
        let bare = specs.clone().filter_map(split_type).map(|(name, _)| name);
        self.ahead = Lookahead::new(bare.chain(specs).map(str::to_owned).collect());
    }

    fn look_for(&mut self, name: &str) -> Result<Finding> {
        // Looking again gives the reasons that looking ahead left out.
        self.survey.clone().run(|| {
            self.look_once(name)
                .or_else(|error| if self.ahead.expects(name) { self.look_once(name) } else { Err(error) })
        })
    }

    fn look_once(&mut self, name: &str) -> Result<Finding> {
        let (mut all_read, mut named) = (false, false);
        let look = |path: &Path| {
            let choice = guard(&path.to_string_lossy(), || self.ahead.look(&mut self.last, path, name));
            all_read = choice.is_ok();
            named |= matches!(&choice, Ok(Choice::Found(found)) if found.value.answers_to(name));
            choice
        };
        match select((&borrowed(&self.paths), &mut self.listing), name, Role::Column, look, |_| false) {
            Ok((parts, _)) => Ok(if named { Finding::Named(parts) } else { Finding::Unnamed(parts) }),
            Err(error) if all_read && !named => Ok(Finding::Absent(error)),
            Err(error) => Err(error),
        }
    }

    /// As [`Column::open`].
    pub(crate) fn open(&mut self, spec: &str) -> Result<Column> {
        let (name, given) = match split_type(spec) {
            None => (spec, None),
            Some((bare, kind)) => match self.find(spec, None)? {
                Some(column) => return Ok(column),
                None => (bare, Some(kind)),
            },
        };
        if let Some(tables) = self.tables {
            return tables.column(name, given)?.required();
        }
        match self.look_for(name)? {
            Finding::Named(parts) | Finding::Unnamed(parts) => Column::stack(parts, given),
            Finding::Absent(_) if self.ahead.expects(name) => {
                self.ahead = Lookahead::default();
                self.open(spec)
            }
            Finding::Absent(error) => Err(error),
        }
    }

    /// The column with exactly this name, read as the type `given`, or `None` if the files are sound and have none.
    pub(crate) fn find(&mut self, name: &str, given: Option<ValueKind>) -> Result<Option<Column>> {
        if let Some(tables) = self.tables {
            return Ok(tables.column(name, given)?.required().ok().filter(|column| column.name_in_file() != Some("")));
        }
        match self.look_for(name)? {
            Finding::Named(parts) => Column::stack(parts, given).map(Some),
            Finding::Unnamed(_) | Finding::Absent(_) => Ok(None),
        }
    }

    /// Opens the attribute `NAME` or `NAME:TYPE`, and returns it with its name.
    pub(crate) fn attribute(&mut self, spec: &str) -> Result<(String, Column)> {
        let column = self.open(spec)?;
        let name = split_type(spec).filter(|_| column.given_kind().is_some()).map_or(spec, |(name, _)| name);
        if name.is_empty() {
            return Err(invalid!("an attribute has no name; write each as NAME or NAME:TYPE, such as year:int"));
        }
        Ok((name.to_owned(), column))
    }

    /// Every column but those that are `taken`. Arrays that do not have `rows` values are no part of a table.
    pub(crate) fn all_but(&mut self, taken: &[&Column], vectors: &str, rows: usize) -> Result<Vec<(String, Column)>> {
        let mut all = Vec::new();
        let is_other =
            |name: &String| name != vectors && taken.iter().all(|column| column.name_in_file() != Some(name));
        let mut names = self.names_but(taken, vectors)?;
        names.retain(is_other);
        let mut left = self.not_attributes()?;
        left.retain(|entry| is_other(&entry.name) && !names.contains(&entry.name));
        let mut left: Vec<String> = left.iter().map(Entry::to_string).collect();
        self.expect(names.iter().map(String::as_str));
        for name in names {
            all.extend(self.find(&name, None)?.map(|column| (name, column)));
        }
        let columns = || all.iter().map(|(_, column)| column).chain(taken.iter().copied());
        let any_fits = columns().any(|column| column.len() == rows);
        let marks: HashSet<String> = columns().flat_map(|column| part::null_marks(column.parts())).collect();
        let uneven = all.extract_if(.., |(_, column)| column.len() != rows && any_fits);
        left.extend(uneven.map(|(name, column)| format!("{name:?} ({})", counted(column.len(), "value"))));
        all.retain(|(name, _)| !marks.contains(name));
        if !left.is_empty() {
            log::warn!(
                "{}: these are left out, as no attribute can hold them: {}",
                self.paths[0].display(),
                listing(&left)
            );
        }
        Ok(all)
    }

    /// The names of the columns, less that of the `vectors`. Files are not searched for those that are `taken`.
    pub(super) fn names_but(&self, taken: &[&Column], vectors: &str) -> Result<Vec<String>> {
        match self.tables {
            Some(tables) => Ok(tables.names()?.into_iter().filter(|name| name != vectors).collect()),
            None => self.survey.run(|| other_names(&borrowed(&self.paths), taken, vectors)),
        }
    }

    /// The first array of each name that is not among "all the columns".
    fn not_attributes(&self) -> Result<Vec<Entry>> {
        let (mut found, mut seen) = (Vec::new(), HashSet::from([String::new()]));
        let mut note = |container: &dyn Container| {
            let others =
                container.entries()?.into_iter().filter(|entry| !entry.alias && !container.is_attribute(entry));
            let as_bytes = |entry: Entry| match container.holds_bytes(&entry) {
                true => Entry { scalar: Scalar::Other("bytes".into()), ..entry },
                false => entry,
            };
            found.extend(others.filter(|entry| seen.insert(entry.name.clone())).map(as_bytes));
            Ok(())
        };
        match self.tables {
            Some(tables) => tables.all.iter().try_for_each(|table| note(table.container.as_ref()))?,
            None => self.survey.run(|| {
                let (mut last, files) = (LastFile::default(), expand(&borrowed(&self.paths), true)?);
                files.iter().enumerate().try_for_each(|(at, path)| {
                    scout_headers(&files, at);
                    guard(&path.to_string_lossy(), || {
                        last.open(path)?.map_or(Ok(()), |file| note(file.container.as_ref()))
                    })
                })
            })?,
        }
        Ok(found)
    }

    /// The ids in files that also hold `attributes`, if they have any. With `all`, every other column is one too.
    ///
    /// A column that could be the ids is never passed over: it is taken if its name says so or it is a plain list, and
    /// is otherwise an error.
    pub(crate) fn ids_beside(&mut self, attributes: &[&Column], all: bool, rows: usize) -> Result<Option<Column>> {
        for name in ID_NAMES {
            if let Some(ids) = self.find(name, None)? {
                return Ok(Some(ids));
            }
        }
        let mut candidates = Vec::new();
        let names = self.survey.run(|| other_names(&borrowed(&self.paths), attributes, ""))?;
        for name in names.into_iter().filter(|name| !all || names_ids(name)) {
            let is_flat = |column: &Column| column.kind().and_then(ValueKind::item).is_none();
            let Some(column) = self.find(&name, None)?.filter(is_flat) else { continue };
            // A list with no header goes by the name of its file, and its first line may look like one.
            let distinct = column.len().abs_diff(rows) <= column.parts().len() && column.starts_distinct();
            if distinct || !all && names_ids(&name) {
                candidates.push((name, column, distinct));
            }
        }
        let is_given_list =
            |part: &Part| part.text().is_some() && part.own_name().is_empty() && self.paths.contains(&part.path);
        match &candidates[..] {
            [] => Ok(None),
            [(name, column, true)] if names_ids(name) || column.parts().iter().all(is_given_list) => {
                Ok(Some(column.clone()))
            }
            _ => Err(invalid!(
                "{}: has no column called id, but {} could be the ids; name them with {IDS}, or pass {NO_IDS} to number the rows",
                self.paths[0].display(),
                listing(&candidates.iter().map(|(name, ..)| format!("{name:?}")).collect::<Vec<_>>())
            )),
        }
    }
}

impl Column {
    /// Opens the column `name` of files, folders and globs, which are stacked as files of vectors are.
    ///
    /// It may be a 1-D array of any format that holds embeddings, a column of a Parquet or CSV file, or text with one
    /// value a line. An empty `name` means the one called `id`, or else the only one. Files that hold something else,
    /// such as the vectors beside their metadata, are passed over.
    ///
    /// `NAME:TYPE`, such as `zip:text`, reads the column as that [`ValueKind`], unless a column has that whole name.
    pub fn open(paths: &[impl AsRef<Path>], name: &str) -> Result<Self> {
        ColumnFiles::new(paths).open(name)
    }

    /// As [`ColumnFiles::find`].
    pub(crate) fn find(paths: &[impl AsRef<Path>], name: &str, given: Option<ValueKind>) -> Result<Option<Self>> {
        ColumnFiles::new(paths).find(name, given)
    }

    /// The column `name` if some of `shards` have it and some do not, with the first that does not. It is null in those.
    pub(crate) fn find_in_some(
        shards: &[SourceFile],
        name: &str,
        given: Option<ValueKind>,
    ) -> Result<Option<(Self, String)>> {
        let (mut parts, mut lacking, mut found) = (Vec::new(), None, false);
        for shard in shards {
            if let Finding::Named(own) = ColumnFiles::new(&[&shard.path]).look_for(name)? {
                parts.extend(own);
                found = true;
            } else {
                parts.push(Part::nulls(Path::new(&shard.path), name, shard.rows as usize));
                lacking.get_or_insert_with(|| shard.path.clone());
            }
        }
        lacking.filter(|_| found).map(|lacking| Ok((Self::stack(parts, given)?, lacking))).transpose()
    }

    /// Whether the first values are ids, with no repeat among them.
    fn starts_distinct(&self) -> bool {
        let kind = match self.kind() {
            Some(ValueKind::Int | ValueKind::Text) => IdKind::Text,
            Some(ValueKind::Float) => IdKind::U64,
            _ => return false,
        };
        let mut hashes = HashSet::new();
        let scanned = self.each_id(kind, &mut |id| {
            let is_new = hashes.insert(xxhash_rust::xxh3::xxh3_64(id.to_string().as_bytes()));
            if is_new && hashes.len() < DISTINCT_SAMPLE { Ok(()) } else { Err(EcpError::Cancelled) }
        });
        scanned.is_ok() || hashes.len() == DISTINCT_SAMPLE
    }
}

/// The names of the columns of `paths`, in their order, less those that are `taken` and that of the `vectors`.
fn other_names(paths: &[&Path], taken: &[&Column], vectors: &str) -> Result<Vec<String>> {
    let known: Vec<&str> = taken.iter().filter_map(|column| column.name_in_file()).filter(|n| !n.is_empty()).collect();
    let mut seen: HashSet<String> = known.iter().chain(&[vectors]).map(|name| (*name).to_owned()).collect();
    // A list, or an array with no name, is all that its file holds.
    let parts = taken.iter().flat_map(|column| column.parts());
    let used: HashSet<&Path> = parts.filter(|part| part.own_name().is_empty()).map(|part| &*part.path).collect();
    let mut names = Vec::new();
    let files = Vec::from_iter(expand(paths, true)?.into_iter().filter(|file| !used.contains(file.as_path())));
    for (at, file) in files.iter().enumerate() {
        scout_headers(&files, at);
        let found = guard(&file.to_string_lossy(), || part::names(file, &known))?;
        names.extend(found.into_iter().filter(|name| seen.insert(name.clone())));
    }
    Ok(names)
}
