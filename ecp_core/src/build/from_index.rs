//! Opens the paths of an input, which may be those of other indexes.

use std::any::Any;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::live_rows::LiveRows;
use crate::error::{Result, invalid};
use crate::formats::{Array, BadRow, Container, Entry, ID_NAMES, Metadata, PIECE, ReadCost, Scalar, Survey};
use crate::source::{EmbeddingsSource, OpenTable, Tables, admitted, split_indexes};
use crate::storage::{Access, Location};
use crate::store::{Accesses, Snapshot};
use crate::value::{CellSink, ValueKind};

impl EmbeddingsSource<'_> {
    /// Opens the array `dataset` of a file, folder or glob, and checks its rank and dtype.
    ///
    /// The format is found from the content. An empty `dataset` means the only matrix.
    pub fn open(path: impl AsRef<Path>, dataset: &str) -> Result<Self> {
        Self::open_many(&[path], dataset)
    }

    /// Opens files, folders and globs as one matrix. The files of a folder or a glob are stacked in natural order, in
    /// which `e_2` comes before `e_10`. So are `paths` if they are sorted as text; any other order is kept.
    ///
    /// Only a few files are open at a time. If their dtypes differ, all are read as f32.
    ///
    /// The paths may instead be those of indexes. Each gives the live rows of its newest commit, and a build or an add
    /// also takes their ids and attributes.
    pub fn open_many(paths: &[impl AsRef<Path>], dataset: &str) -> Result<Self> {
        Self::open_for(paths, dataset, None)
    }

    /// As [`open_many`](Self::open_many), for queries or new rows of an index that has `dim` dimensions, if that is given.
    /// A 1-D array of so many values is then one row.
    pub fn open_for(paths: &[impl AsRef<Path>], dataset: &str, dim: Option<usize>) -> Result<Self> {
        Survey::current().run(|| Self::open_admitted(&admitted(paths), dataset, dim))
    }

    fn open_admitted(paths: &[PathBuf], dataset: &str, dim: Option<usize>) -> Result<Self> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let (indexes, others) = split_indexes(&paths);
        if indexes.is_empty() || !others.is_empty() {
            let source = Self::open_files(if indexes.is_empty() { &paths } else { &others }, dataset, dim)?;
            return indexes.iter().try_for_each(|index| refuse_unless_made_of(index, &source)).map(|()| source);
        }
        let (mut all, mut numbered, mut seen) = (Vec::new(), true, HashSet::new());
        for path in indexes {
            let index = StoredTable::open(&path)?;
            if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                return Err(invalid!("{}: its rows would be read twice; give it once", path.display()));
            }
            numbered &= !index.0.snapshot.manifest.given_ids;
            all.push(OpenTable { path, container: Arc::new(index) });
        }
        let given = paths.into_iter().map(PathBuf::from).collect();
        Self::of_tables(Tables { all, given, whole: true, numbered }, dataset)
    }
}

/// A shell's `*` brings along an index that lies beside its own shards. Any other has rows that would be lost.
fn refuse_unless_made_of(index: &Path, source: &EmbeddingsSource<'_>) -> Result<()> {
    // One that does not open is a build that was cut short, or is about to be replaced.
    let Ok(StoredTable(rows, _)) = StoredTable::open(index) else { return Ok(()) };
    let names: HashSet<&OsStr> = source.paths().filter_map(Path::file_name).collect();
    let files = rows.snapshot.stored_files(0..rows.snapshot.tables.len())?;
    let read_again =
        files.iter().filter(|held| Path::new(&held.file.path).file_name().is_some_and(|name| names.contains(name)));
    if read_again.map(|held| held.file.rows).sum::<u64>() >= rows.snapshot.live_rows {
        return Ok(());
    }
    Err(invalid!(
        "{}: is an index, which cannot be stacked with files; give it alone and add the files afterwards, or leave it out",
        index.display()
    ))
}

/// The keys of the entries. Those of the attributes follow.
const VECTORS: usize = 0;
const IDS: usize = 1;

/// One commit of an index, as a table of its live rows, and its name.
struct StoredTable(Arc<LiveRows<Snapshot>>, String);

impl StoredTable {
    fn open(path: &Path) -> Result<Self> {
        // Rows are read in order, so mapping or caching them would only use up the memory cap. Files that are held open
        // outlive a later commit.
        let (snapshot, _) = Snapshot::open_newest(
            &Location::new(path, &crate::formats::opening_resources())?.open()?,
            &Accesses::all(Access::Direct),
            None,
        )?;
        Ok(Self(Arc::new(LiveRows::of(snapshot)), path.display().to_string()))
    }

    /// `name`, with underscores added for as long as an attribute has it.
    fn unused(&self, name: &str) -> String {
        let is_taken = self.0.snapshot.manifest.attributes.iter().any(|attribute| attribute.name == name);
        if is_taken { self.unused(&format!("{name}_")) } else { name.to_owned() }
    }
}

impl Container for StoredTable {
    fn name(&self) -> &str {
        &self.1
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(&*self.0)
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let (manifest, rows) = (&self.0.snapshot.manifest, self.0.snapshot.live_rows);
        let (shape, dtype) = (vec![rows, manifest.row_format().shown_len() as u64], manifest.row_format().dtype());
        let mut entries = vec![
            Entry::new(self.unused("vectors"), shape, dtype.into(), VECTORS),
            Entry::new(
                self.own_ids().unwrap_or_default(),
                vec![rows],
                manifest.id_kind.unwrap_or_default().into(),
                IDS,
            ),
        ];
        for attribute in &manifest.attributes {
            let scalar = match (attribute.kind, attribute.precision) {
                (None, _) => Scalar::Null,
                (Some(ValueKind::Float), Some(dtype)) => dtype.into(),
                (kind, _) => kind.into(),
            };
            entries.push(Entry::new(&attribute.name, vec![rows], scalar, entries.len()));
        }
        Ok(entries)
    }

    fn open(&self, _: &Entry) -> Result<Box<dyn Array>> {
        Ok(Box::new(Self(self.0.clone(), self.1.clone())))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let snapshot = &self.0.snapshot;
        match entry.key {
            VECTORS => Err(invalid!("{}: {entry} holds the vectors; name another column", self.name())),
            key => snapshot.for_each_live(key.checked_sub(IDS + 1), 0..snapshot.manifest.stored_rows(), sink),
        }
    }

    fn cells_bytes(&self, _: &Entry) -> usize {
        2 * PIECE
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        entry.key != VECTORS
    }

    /// The index's folder, and any files that it reads in place.
    fn data_paths(&self, _: &Entry) -> Vec<PathBuf> {
        let in_place = self.0.snapshot.in_place.iter().flat_map(|in_place| in_place.paths().unwrap_or_default());
        [self.0.snapshot.root.name().to_owned()].into_iter().chain(in_place).collect()
    }

    /// They keep the name of the column that they came from, so that an add to the new index finds it too.
    fn own_ids(&self) -> Option<String> {
        Some(self.unused(self.0.snapshot.manifest.id_columns.first().map_or(ID_NAMES[0], String::as_str)))
    }

    fn metadata(&self) -> Metadata {
        let manifest = &self.0.snapshot.manifest;
        let pairs = manifest.meta.clone().into_iter().chain([("metric".to_owned(), manifest.metric.to_string())]);
        pairs.map(|(key, value)| (key, value.into())).collect()
    }
}

impl Array for StoredTable {
    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        self.0.read_shown(rows, out)
    }

    fn access(&self) -> ReadCost {
        let live = self.0.live.as_ref().map_or(0, RoaringBitmap::serialized_size);
        ReadCost { resident: self.0.snapshot.resident_bytes() + live, ..ReadCost::default() }
    }
}
