//! Stacks the matrices of one or more files, keeping only a few of them open.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::copies::refuse_copies;
use super::matrix::Matrix;
use super::named_metric::NamedMetric;
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{self, BadRow, Choice, Chunking, Container, Entry, Format, ReadCost, guard};
use crate::metric::Metric;
use crate::source::choose::{Role, choose, label};
use crate::source::files::{FileFind, SourceFile, select};
use crate::source::stamp::{Stamp, fingerprint};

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

/// What is remembered of a file while it is closed.
struct Shard {
    path: PathBuf,
    entry: Entry,
    first_row: usize,
    chunking: Chunking,
    access: ReadCost,
    conversion_scratch: usize,
    data_paths: Vec<PathBuf>,
    stamp: Stamp,
    metric: Option<NamedMetric>,
}

impl Shard {
    fn of(path: &Path, matrix: &Matrix<'_>, metric: Option<NamedMetric>) -> Self {
        Self {
            path: path.to_owned(),
            entry: matrix.entry.clone(),
            first_row: 0,
            chunking: matrix.chunking(),
            access: matrix.access(),
            conversion_scratch: matrix.conversion_scratch(),
            data_paths: Vec::new(),
            stamp: Stamp::default(),
            metric,
        }
    }

    fn end(&self) -> usize {
        self.first_row + self.entry.rows()
    }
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
}

impl<'a> Shards<'a> {
    /// A matrix that is in no file, but may be of a `container` that names its metric.
    pub(in crate::source) fn of_matrix(matrix: Matrix<'a>, container: Option<&dyn Container>) -> Self {
        let metric = container.and_then(|container| NamedMetric::of(container, &matrix.entry));
        Self {
            shards: vec![Shard::of(Path::new(""), &matrix, metric)],
            recent: Mutex::default(),
            name: label(&matrix.file, &matrix.entry.name, 1),
            dataset: matrix.entry.name.clone(),
            dim: matrix.entry.width(),
            dtype: matrix.entry.scalar.embedding().unwrap_or(EmbeddingDtype::F32),
            single: Some(matrix),
        }
    }

    /// Reads the header of every file. Returns the format too, if there is just one file.
    pub(in crate::source) fn open(paths: &[&Path], dataset: &str) -> Result<(Self, Option<Format>)> {
        let mut first = None;
        let look = |path: &Path| {
            guard(&path.to_string_lossy(), || {
                let stamp = Stamp::of(path);
                let (format, container) = formats::open_for(path, formats::Purpose::Vectors(dataset))?;
                let entry = match choose(container.as_ref(), dataset, Role::Embeddings)? {
                    Choice::Found(entry) => entry,
                    Choice::Absent(error) => return Ok(Choice::Absent(error)),
                };
                let matrix = Matrix::open(container.as_ref(), entry)?;
                let data_paths = container.data_paths(&matrix.entry);
                let shard = Shard::of(path, &matrix, NamedMetric::of(container.as_ref(), &matrix.entry));
                let value = Shard { stamp: stamp.with(&data_paths), data_paths, ..shard };
                let find = FileFind { format, name: matrix.entry.name.clone(), value };
                if first.is_none() {
                    first = Some((path.to_owned(), format, matrix));
                }
                Ok(Choice::Found(find))
            })
        };
        let (mut shards, strays) = select(paths, dataset, Role::Embeddings, look, |shard| shard.entry.rows() == 0)?;
        let (model, dtype) = stack(&mut shards)?;
        refuse_repeats(&shards)?;
        let sizes = shards.iter().map(|shard| (shard.path.as_path(), shard.entry.rows()));
        strays.refuse(sizes, &shards[model].entry, dataset)?;
        let Shard { path, entry, .. } = &shards[model];
        let name = label(&path.to_string_lossy(), &entry.name, shards.len());
        let (dataset, dim) = (entry.name.clone(), entry.width());
        let (format, single) = match first {
            Some((path, format, matrix)) if shards.len() == 1 && path == shards[0].path => (Some(format), Some(matrix)),
            _ => (None, None),
        };
        let stacked = Self { shards, single, recent: Mutex::default(), name, dataset, dim, dtype };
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
        match &self.single {
            Some(matrix) => work(matrix),
            None => work(&*self.reopen(position)?),
        }
    }

    fn reopen(&self, position: usize) -> Result<Arc<Matrix<'static>>> {
        if let Some((_, matrix)) = self.recent.lock().iter().find(|(open, _)| *open == position) {
            return Ok(matrix.clone());
        }
        let Shard { path, entry, .. } = &self.shards[position];
        let matrix = Arc::new(guard(&path.to_string_lossy(), || {
            let (_, container) = formats::open_for(path, formats::Purpose::Vectors(&entry.name))?;
            let found = choose(container.as_ref(), &entry.name, Role::Embeddings)?.required()?;
            if (&found.shape, &found.scalar) != (&entry.shape, &entry.scalar) {
                return Err(invalid!("{}: changed while it was being read; run the command again", path.display()));
            }
            Matrix::open(container.as_ref(), found)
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
        if self.single.is_none() {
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

    pub(in crate::source) fn fingerprint(&self) -> Option<u64> {
        let description = format!("{}\0{}\0{}\0{}", self.dataset, self.rows(), self.dim, self.dtype);
        self.in_files().then(|| fingerprint(&description, self.data_paths())).flatten()
    }
}

/// Numbers the rows of `shards` and checks that they fit together. Returns one that shows their width, and their dtype.
fn stack(shards: &mut [Shard]) -> Result<(usize, EmbeddingDtype)> {
    let model = shards.iter().position(|shard| shard.entry.rows() > 0);
    let model = model.or_else(|| shards.iter().position(|shard| matches!(shard.entry.shape[..], [_, dim] if dim > 0)));
    let model = model.ok_or_else(|| invalid!("{}: has no rows", shards[0].path.display()))?;
    let (model_path, model_entry) = (shards[model].path.clone(), shards[model].entry.clone());
    let (mut rows, mut dtype) = (0usize, model_entry.scalar.embedding());
    for Shard { path, entry, first_row, .. } in shards {
        *first_row = rows;
        rows = rows.saturating_add(entry.rows());
        if entry.rows() > 0 && entry.width() != model_entry.width() {
            let (path, dim, other, other_dim) =
                (path.display(), entry.width(), model_path.display(), model_entry.width());
            return Err(invalid!(
                "{path}: rows have {dim} dimensions, but those of {other} have {other_dim}; give only files from one model"
            ));
        }
        if entry.rows() > 0 && entry.scalar.embedding() != dtype {
            dtype = None;
        }
    }
    Entry { shape: vec![rows as u64, model_entry.width() as u64], ..model_entry }
        .checked_bytes(&model_path.to_string_lossy())?;
    Ok((model, dtype.unwrap_or(EmbeddingDtype::F32)))
}

/// Refuses a file that is there twice, by any path or link, or that another one reads its rows from.
fn refuse_repeats(shards: &[Shard]) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let filled = || shards.iter().enumerate().filter(|(_, shard)| shard.entry.rows() > 0);
    let owners: HashMap<_, _> = filled().filter_map(|(at, shard)| Some((identity(&shard.path)?, at))).collect();
    for (at, shard) in filled() {
        let mut files = [&shard.path].into_iter().chain(&shard.data_paths);
        if let Some(other) = files.find_map(|path| owners.get(&identity(path)?).filter(|other| **other != at)) {
            let (path, other) = (shard.path.display(), shards[*other].path.display());
            return Err(invalid!(
                "{path}: its rows would be read twice, the second time as {other}; give only one of them"
            ));
        }
    }
    Ok(())
}
