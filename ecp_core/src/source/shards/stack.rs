//! Stacks the matrices of one or more files, keeping only a few of them open.

use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::copies::refuse_copies;
use super::matrix::Matrix;
use super::named_metric::NamedMetric;
use super::named_model::agreed_model;
use super::one_row::one_row;
use super::shard::{Shard, refuse_repeats, stack};
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{self, BadRow, Choice, Chunking, Container, Format, ReadCost, guard};
use crate::metric::Metric;
use crate::source::choose::{Role, choose, label};
use crate::source::files::{FileFind, STATISTIC_WORDS, SourceFile, is_named, partitions, select};
use crate::source::stamp::{Stamp, fingerprint, state_of};
use crate::source::tables::{OpenTable, Tables};

/// Files kept open between reads. Each read in progress may hold one more.
const KEPT_OPEN: usize = 3;
/// A [`Shard`], with its small allocations but not its paths and pages.
const SHARD_BYTES: usize = 512;
/// The most memory for a read that comes before the cap is checked.
const PEEK_BYTES: usize = 16 * MIB;

/// What becomes of a row that lies wholly in absent or unwritten chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum Absent {
    /// It has the fill value.
    Filled,
    Invalid,
}

/// The rows of an input. A matrix that is not in a file is one shard, with no path, that stays open.
pub(in crate::source) struct Shards<'a> {
    shards: Vec<Shard>,
    /// The only shard, if there is just one.
    single: Option<Matrix<'a>>,
    /// The shards that are open, most recently opened last.
    recent: Mutex<VecDeque<(usize, Arc<Matrix<'static>>)>>,
    pub(in crate::source) name: String,
    pub(in crate::source) dataset: String,
    pub(in crate::source) dim: usize,
    pub(in crate::source) dtype: EmbeddingDtype,
    /// The paths and globs that it was opened by.
    pub(in crate::source) given: Vec<PathBuf>,
    pub(in crate::source) tables: Option<Tables>,
    pub(in crate::source) own_ids: Option<String>,
    /// Whether its rows are records, whose other fields belong with the vectors: text, Arrow, Hive or an index.
    pub(in crate::source) is_table: bool,
}

impl<'a> Shards<'a> {
    /// A matrix that is in no file, but may be of a `container` that names its metric.
    pub(in crate::source) fn of_matrix(matrix: Matrix<'a>, container: Option<&dyn Container>) -> Self {
        Self {
            shards: vec![Shard::of(Path::new(""), &matrix, container)],
            recent: Mutex::default(),
            name: label(&matrix.file, &matrix.entry.name, 1),
            dataset: matrix.entry.name.clone(),
            dim: matrix.entry.width(),
            dtype: matrix.entry.scalar.embedding().unwrap_or(EmbeddingDtype::F32),
            single: Some(matrix),
            given: Vec::new(),
            tables: None,
            own_ids: None,
            is_table: false,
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
            Ok(Shard { kept: Some(Arc::new(matrix)), ..shard })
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
            is_table: true,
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
                let (matrix, is_one_row) = match choose(container.as_ref(), dataset, Role::Embeddings)? {
                    Choice::Found(entry) => (Matrix::open(container.as_ref(), entry)?, false),
                    Choice::Absent(error) => {
                        match row_dim(path).map_or(Ok(None), |dim| one_row(container.as_ref(), dataset, dim))? {
                            Some(row) => (row, true),
                            None => return Ok(Choice::Absent(error)),
                        }
                    }
                };
                *has_matrix |= !is_one_row;
                let data_paths = container.data_paths(&matrix.entry);
                let shard = Shard::of(path, &matrix, Some(container.as_ref()));
                let value = Shard { stamp: stamp.with(&data_paths), data_paths, is_one_row, ..shard };
                let find = FileFind { format, name: matrix.entry.name.clone(), value };
                if first.is_none() {
                    (first, own_ids) = (Some((path.to_owned(), format, matrix)), container.own_ids());
                }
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
        let is_table = first.as_ref().is_some_and(|(path, format, _)| match format {
            Format::Lines(_) | Format::Arrow => true,
            _ => *format == Format::Parquet && partitions(path).next().is_some(),
        });
        let (format, single) = match first {
            Some((path, format, matrix)) if shards.len() == 1 && path == shards[0].path => (Some(format), Some(matrix)),
            _ => (None, None),
        };
        let stacked = Self {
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
            is_table,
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

    pub(in crate::source) fn rows(&self) -> usize {
        self.shards.last().map_or(0, Shard::end)
    }

    /// The position of the shard that holds `row`.
    fn shard_of(&self, row: usize) -> usize {
        self.shards.partition_point(|shard| shard.end() <= row)
    }

    pub(in crate::source) fn read(
        &self,
        rows: Range<usize>,
        mut out: &mut [u8],
        absent: Absent,
        bad: &mut Vec<BadRow>,
    ) -> Result<()> {
        let mut start = rows.start;
        while start < rows.end {
            let position = self.shard_of(start);
            let shard = &self.shards[position];
            let local = start - shard.first_row..shard.end().min(rows.end) - shard.first_row;
            let (part, rest) = out.split_at_mut(local.len() * self.dim * self.dtype.size());
            (start, out) = (start + local.len(), rest);
            let known = bad.len();
            let outcome = self.with_matrix(position, |matrix| {
                matrix.read(local.clone(), self.dtype, part, bad)?;
                if absent == Absent::Invalid { matrix.find_absent(local, bad) } else { Ok(()) }
            });
            // A change is the likeliest cause of a failure. An array of many files is too costly to check at each read.
            if outcome.is_err() || start == shard.end() || shard.stamp.is_one_file() {
                shard.stamp.check()?;
            }
            outcome?;
            for bad in bad[known..].iter_mut().filter(|_| self.shards.len() > 1) {
                bad.reason = format!("(row {} of {}) {}", bad.row, shard.path.display(), bad.reason);
                bad.row += shard.first_row;
            }
        }
        Ok(())
    }

    /// Fails if a file that holds any of `rows` has changed since it was opened.
    pub(in crate::source) fn check_unchanged(&self, rows: Range<usize>) -> Result<()> {
        let shards = self.shards[self.shard_of(rows.start)..].iter();
        shards.take_while(|shard| shard.first_row < rows.end).try_for_each(|shard| shard.stamp.check())
    }

    /// Verifies the checksums that cover `rows`, but that a read of only those rows would not complete.
    pub(in crate::source) fn verify(&self, rows: Range<usize>) -> Result<()> {
        let ends = [rows.clone().next(), rows.clone().next_back()].into_iter().flatten();
        ends.map(|row| self.shard_of(row)).try_for_each(|position| self.with_matrix(position, |matrix| matrix.verify()))
    }

    fn with_matrix<T>(&self, position: usize, work: impl FnOnce(&Matrix<'_>) -> Result<T>) -> Result<T> {
        match (&self.single, &self.shards[position].kept) {
            (Some(matrix), _) => work(matrix),
            (_, Some(matrix)) => work(matrix),
            _ => work(&*self.reopen(position)?),
        }
    }

    fn reopen(&self, position: usize) -> Result<Arc<Matrix<'static>>> {
        if let Some((_, matrix)) = self.recent.lock().iter().find(|(open, _)| *open == position) {
            return Ok(matrix.clone());
        }
        let Shard { path, entry, is_one_row, .. } = &self.shards[position];
        let matrix = Arc::new(guard(&path.to_string_lossy(), || {
            let container = formats::open_for(path, formats::Purpose::Vectors(&entry.name))?.1;
            let container = container.as_ref();
            let found = match is_one_row {
                true => one_row(container, &entry.name, self.dim)?,
                false => Some(Matrix::open(container, choose(container, &entry.name, Role::Embeddings)?.required()?)?),
            };
            let same = found.filter(|found| (&found.entry.shape, &found.entry.scalar) == (&entry.shape, &entry.scalar));
            same.ok_or_else(|| invalid!("{}: changed while it was being read; run the command again", path.display()))
        })?);
        let mut recent = self.recent.lock();
        if recent.len() == KEPT_OPEN {
            recent.pop_front();
        }
        recent.push_back((position, matrix.clone()));
        Ok(matrix)
    }

    pub(in crate::source) fn chunk_rows(&self) -> Option<usize> {
        self.shards.iter().filter_map(|shard| shard.chunking.rows()).max()
    }

    pub(in crate::source) fn batch_end(&self, start: usize, rows: usize) -> usize {
        let wish = start.saturating_add(rows.max(1));
        let Some(shard) = self.shards.get(self.shard_of(wish)) else { return self.rows() };
        let (first, wish) = (shard.first_row, wish - shard.first_row);
        let end = if wish == 0 { 0 } else { shard.chunking.end(start.saturating_sub(first), wish) };
        // Rather than overrun into a later file's first chunk, stop where that file begins.
        if start < first && end > wish { first } else { first.saturating_add(end).min(shard.end()) }
    }

    pub(in crate::source) fn access(&self) -> ReadCost {
        let mut all = ReadCost::default();
        for shard in &self.shards {
            let widened = shard.entry.scalar.embedding() != Some(self.dtype);
            let conversion = if widened { shard.conversion_scratch } else { 0 };
            all.sequential |= shard.access.sequential;
            all.resident = all.resident.max(shard.access.resident);
            all.scratch = all.scratch.max(shard.access.scratch.saturating_add(conversion));
        }
        if self.tables.is_some() {
            all.resident = self.shards.iter().map(|shard| shard.access.resident).sum();
        } else if self.single.is_none() {
            let pages = |shard: &Shard| if let Chunking::Pages(ends) = &shard.chunking { 8 * ends.len() } else { 0 };
            let table = self
                .shards
                .iter()
                .map(|shard| SHARD_BYTES + 2 * shard.path.as_os_str().len() + shard.stamp.bytes() + pages(shard));
            let table = table.chain(self.shards.iter().filter_map(|shard| Some(shard.entry.held.as_ref()?.1)));
            all.scratch = all.scratch.saturating_add(all.resident);
            all.resident = all.resident.saturating_mul(KEPT_OPEN).saturating_add(table.sum());
        }
        all
    }

    fn in_files(&self) -> bool {
        !self.shards[0].path.as_os_str().is_empty()
    }

    pub(in crate::source) fn files(&self) -> Vec<SourceFile> {
        let shards = self.shards.iter().filter(|_| self.in_files());
        SourceFile::stack(shards.map(|shard| (shard.path.as_path(), shard.entry.rows())))
    }

    pub(in crate::source) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.shards.iter().filter(|_| self.in_files()).map(|shard| shard.path.as_path())
    }

    /// Every file and folder that holds rows.
    pub(in crate::source) fn data_paths(&self) -> impl Iterator<Item = &Path> {
        self.shards.iter().filter(|_| self.in_files()).flat_map(|shard| {
            let own = shard.data_paths.is_empty().then_some(&shard.path);
            own.into_iter().chain(&shard.data_paths).map(PathBuf::as_path)
        })
    }

    pub(in crate::source) fn named_metric(&self) -> Result<Option<Metric>> {
        NamedMetric::agreed(self.shards.iter().filter_map(|shard| Some((shard.path.as_path(), shard.metric?))))
    }

    pub(in crate::source) fn named_model(&self) -> Result<Option<(&str, String)>> {
        let name = |shard: &Shard| if self.in_files() { shard.path.display().to_string() } else { self.name.clone() };
        agreed_model(self.shards.iter().filter_map(|shard| Some((shard.model.as_deref()?, name(shard)))))
    }

    pub(in crate::source) fn states(&self) -> impl Iterator<Item = u64> {
        let shards = self.shards.iter().filter(|_| self.in_files());
        shards.map(|shard| shard.stamp.state().unwrap_or_else(|| state_of(&shard.path)))
    }

    pub(in crate::source) fn fingerprint(&self) -> Option<u64> {
        let description = format!("{}\0{}\0{}\0{}", self.dataset, self.rows(), self.dim, self.dtype);
        self.in_files().then(|| fingerprint(&description, self.data_paths())).flatten()
    }
}
