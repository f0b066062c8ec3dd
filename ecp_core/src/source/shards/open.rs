//! Makes one input of the matrices that some files or tables hold.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::copies::refuse_copies;
use super::matrix::Matrix;
use super::one_row::{one_row, packs_into};
use super::shard::{Shard, refuse_repeats, stack};
use super::stack::{Absent, Carried, Shards};
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{self, Choice, Container, Format, Scalar, guard};
use crate::source::choose::{Role, choose, label};
use crate::source::files::{FileFind, STATISTIC_WORDS, is_named, partitions, select};
use crate::source::stamp::Stamp;
use crate::source::tables::{OpenTable, Tables};

/// The most memory for a read that comes before the cap is checked.
const PEEK_BYTES: usize = 16 * MIB;

impl<'a> Shards<'a> {
    /// A matrix that is in no file, but may be of a `container` that names its metric.
    pub(in crate::source) fn of_matrix(matrix: Matrix<'a>, container: Option<&dyn Container>) -> Self {
        Self {
            shards: vec![Shard::of(Path::new(""), &matrix, container)],
            recent: Mutex::default(),
            name: label(&matrix.file, &matrix.entry.name, 1),
            dataset: matrix.entry.name.clone(),
            dim: matrix.entry.width(),
            dtype: matrix.entry.scalar.as_rows().unwrap_or(EmbeddingDtype::F32),
            single: Some(Arc::new(matrix)),
            given: Vec::new(),
            tables: None,
            own_ids: None,
            carried: Carried::Never,
            remote: None,
        }
    }

    /// The matrices of tables that stay open.
    pub(in crate::source) fn of_tables(tables: Tables, dataset: &str) -> Result<Self> {
        let shard = |OpenTable { path, container }: &OpenTable| {
            let container = container.as_ref();
            // A table with no rows need not show which column holds vectors, or how long they are.
            let is_empty = container.entries()?.iter().all(|entry| entry.rows() == 0);
            let matrix = match choose(container, dataset, Role::Embeddings).and_then(Choice::required) {
                Ok(entry) if !is_empty || matches!(entry.shape[..], [_, dim] if dim > 0) => {
                    Matrix::open(container, entry)?
                }
                Err(error) if !is_empty => return Err(error),
                _ => return Err(invalid!("{}: has no rows", container.name())),
            };
            let shard = Shard::of(path, &matrix, Some(container));
            Ok(Shard { data_paths: container.data_paths(&shard.entry), kept: Some(Arc::new(matrix)), ..shard })
        };
        let mut shards = tables.all.iter().map(shard).collect::<Result<Vec<_>>>()?;
        let first = &tables.all[0].container;
        let (model, dtype) = stack(&mut shards)?;
        let (dataset, dim, own_ids) = (shards[model].entry.name.clone(), shards[model].entry.width(), first.own_ids());
        let (name, given, tables) = (label(first.name(), &dataset, shards.len()), tables.given.clone(), Some(tables));
        Ok(Self {
            shards,
            single: None,
            recent: Mutex::default(),
            name,
            dataset,
            dim,
            dtype,
            given,
            tables,
            own_ids,
            carried: Carried::Always,
            remote: None,
        })
    }

    /// Reads the header of every file. Returns the format too, if there is just one file.
    ///
    /// With a `dim`, a 1-D array of so many values is a row. Beside matrices it is more likely their mean, so there its
    /// file must be named by itself, and not for a statistic.
    pub(in crate::source) fn open(
        paths: &[&Path],
        dataset: &str,
        dim: Option<usize>,
    ) -> Result<(Self, Option<Format>)> {
        let (named, passed_over): (HashSet<&Path>, _) = (paths.iter().copied().collect(), Cell::new(false));
        let is_statistic = |path: &Path| is_named(path, |name| STATISTIC_WORDS.contains(&name));
        let if_named = |path: &Path| {
            passed_over.set(passed_over.get() || !named.contains(path));
            dim.filter(|_| named.contains(path) && (named.len() == 1 || !is_statistic(path)))
        };
        let mut has_matrix = false;
        let opened = match Self::open_with(paths, dataset, &if_named, &mut has_matrix) {
            Err(error) if dim.is_some() && passed_over.get() && !has_matrix => {
                let any = |path: &Path| dim.filter(|_| !is_statistic(path));
                Self::open_with(paths, dataset, &any, &mut has_matrix).map_err(|_| error)
            }
            opened => opened,
        };
        opened.map(|(shards, format)| (Self { given: paths.iter().map(PathBuf::from).collect(), ..shards }, format))
    }

    fn open_with(
        paths: &[&Path],
        dataset: &str,
        row_dim: &dyn Fn(&Path) -> Option<usize>,
        has_matrix: &mut bool,
    ) -> Result<(Self, Option<Format>)> {
        let (mut first, mut own_ids) = (None, None);
        let look = |path: &Path| {
            guard(&path.to_string_lossy(), || {
                let stamp = Stamp::of(path);
                let (format, container) = formats::open_for(path, formats::Purpose::Vectors(dataset))?;
                let is_mask = |entry: &formats::Entry| {
                    entry.scalar == Scalar::Bool
                        && row_dim(path).is_some_and(|dim| !packs_into(entry, entry.width() as u64, dim))
                };
                let (matrix, is_one_row) = match choose(container.as_ref(), dataset, Role::Embeddings)? {
                    Choice::Found(entry) if !is_mask(&entry) => (Matrix::open(container.as_ref(), entry)?, false),
                    // One vector outranks the mask beside it.
                    other => match row_dim(path).map_or(Ok(None), |dim| one_row(container.as_ref(), dataset, dim))? {
                        Some(row) => (row, true),
                        None => match other {
                            Choice::Found(entry) => (Matrix::open(container.as_ref(), entry)?, false),
                            Choice::Absent(error) => return Ok(Choice::Absent(error)),
                        },
                    },
                };
                let is_boolean = matrix.entry.scalar == Scalar::Bool;
                *has_matrix |= !is_one_row && !is_boolean;
                let data_paths = container.data_paths(&matrix.entry);
                let shard = Shard::of(path, &matrix, Some(container.as_ref()));
                let value = Shard { stamp: stamp.with(&data_paths), data_paths, is_one_row, ..shard };
                let (matrix, name) = (Arc::new(matrix), value.entry.name.clone());
                let mut find = FileFind { format, name, is_boolean, value };
                if first.is_none() {
                    (first, own_ids) = (Some((path.to_owned(), format, matrix.clone())), container.own_ids());
                }
                // Text and HDF5 are read from local copies, and a stream of compressed bytes keeps a decoder.
                let is_ranged = !format.is_text() && format != Format::Hdf5 && !matrix.access().sequential;
                find.value.kept = (is_ranged && find.value.stamp.survey().is_some()).then_some(matrix);
                Ok(Choice::Found(find))
            })
        };
        let (mut shards, strays) =
            select((paths, &mut None), dataset, Role::Embeddings, look, |shard| shard.entry.rows() == 0)?;
        let (model, dtype) = stack(&mut shards)?;
        refuse_repeats(&shards)?;
        let sizes = shards.iter().map(|shard| (shard.path.as_path(), shard.entry.rows()));
        strays.refuse(sizes, &shards[model].entry, dataset)?;
        let Shard { path, entry, .. } = &shards[model];
        let name = label(&path.to_string_lossy(), &entry.name, shards.len());
        let (dataset, dim) = (entry.name.clone(), entry.width());
        let carried = first.as_ref().map_or(Carried::Never, |(path, format, _)| match format {
            Format::Parquet if partitions(path).next().is_none() => Carried::ToTables,
            Format::Parquet | Format::Lines(_) | Format::Arrow => Carried::Always,
            _ => Carried::Never,
        });
        let (format, single) = match first {
            Some((path, format, matrix)) if shards.len() == 1 && path == shards[0].path => (Some(format), Some(matrix)),
            _ => (None, None),
        };
        let remote = shards.iter().find_map(|shard| Some((shard.stamp.survey()?.clone(), Mutex::default())));
        remote.iter().for_each(|(survey, _)| survey.count_with_rows());
        let stacked = Self {
            remote,
            shards,
            single,
            recent: Mutex::default(),
            name,
            dataset,
            dim,
            dtype,
            given: Vec::new(),
            tables: None,
            own_ids,
            carried,
        };
        let filled = stacked.shards.iter().filter(|shard| shard.entry.rows() > 0);
        let spans: Vec<_> = filled.map(|shard| (shard.path.as_path(), shard.first_row..shard.end())).collect();
        refuse_copies(&spans, |row| stacked.peek(row))?;
        Ok((stacked, format))
    }

    /// The bytes of `row`, unless it is bad or takes much memory to read. The job's own read reports any error.
    fn peek(&self, row: usize) -> Option<Vec<u8>> {
        if self.shards[self.shard_of(row)].access.scratch > PEEK_BYTES {
            return None;
        }
        let (mut bytes, mut bad) = (vec![0; self.dim * self.dtype.size()], Vec::new());
        self.read(row..row + 1, &mut bytes, Absent::Filled, &mut bad).ok()?;
        bad.is_empty().then_some(bytes)
    }
}
