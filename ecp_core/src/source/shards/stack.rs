//! Reads the stacked matrices of one or more files, keeping only a few of them open.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::matrix::Matrix;
use super::named_metric::NamedMetric;
use super::named_model::agreed_model;
use super::one_row::one_row;
use super::shard::Shard;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{self, BadRow, Chunking, REMOTE_SCRATCH, ReadCost, Run, Scalar, Survey, Tiles, guard};
use crate::metric::Metric;
use crate::source::choose::{Role, choose};
use crate::source::files::SourceFile;
use crate::source::stamp::{Stamp, fingerprint, state_of};
use crate::source::tables::Tables;

/// Files kept open between reads. Each read in progress may hold one more.
const KEPT_OPEN: usize = 3;
/// A [`Shard`], with its small allocations but not its paths and pages.
const SHARD_BYTES: usize = 512;
/// Past this many files at URLs, more requests at once gain nothing.
const FILES_AHEAD: usize = 64;

/// What becomes of a row that lies wholly in absent or unwritten chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum Absent {
    /// It has the fill value.
    Filled,
    Invalid,
}

/// When a conversion carries the other columns of an input along with its vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum Carried {
    /// Its arrays need have nothing to do with one another.
    Never,
    /// It is plain Parquet, which often has whole documents beside the vectors. Formats for arrays hold those badly.
    ToTables,
    /// It is text, Arrow, a Hive folder or an index.
    Always,
}

/// The rows of an input. A matrix that is not in a file is one shard, with no path, that stays open.
pub(in crate::source) struct Shards<'a> {
    pub(super) shards: Vec<Shard>,
    /// The only shard, if there is just one.
    pub(super) single: Option<Arc<Matrix<'a>>>,
    /// The shards that are open, most recently opened last.
    pub(super) recent: Mutex<VecDeque<(usize, Arc<Matrix<'static>>)>>,
    pub(in crate::source) name: String,
    pub(in crate::source) dataset: String,
    pub(in crate::source) dim: usize,
    pub(in crate::source) dtype: EmbeddingDtype,
    /// The paths and globs that it was opened by.
    pub(in crate::source) given: Vec<PathBuf>,
    pub(in crate::source) tables: Option<Tables>,
    pub(in crate::source) own_ids: Option<String>,
    pub(in crate::source) carried: Carried,
    /// Where its files were found, if any is at a URL, and how far their rows have been read and fetched.
    pub(super) remote: Option<(Survey, Mutex<Run>)>,
}

impl<'a> Shards<'a> {
    pub(in crate::source) fn rows(&self) -> usize {
        self.shards.last().map_or(0, Shard::end)
    }

    pub(in crate::source) fn holds_booleans(&self) -> bool {
        self.shards.iter().find(|shard| shard.entry.rows() > 0).is_some_and(|shard| shard.entry.scalar == Scalar::Bool)
    }

    /// The position of the shard that holds `row`.
    pub(super) fn shard_of(&self, row: usize) -> usize {
        self.shards.partition_point(|shard| shard.end() <= row)
    }

    pub(in crate::source) fn survey(&self) -> Option<&Survey> {
        self.remote.as_ref().map(|(survey, _)| survey)
    }

    pub(in crate::source) fn read(
        &self,
        rows: Range<usize>,
        out: &mut [u8],
        absent: Absent,
        bad: &mut Vec<BadRow>,
    ) -> Result<()> {
        let Some((survey, run)) = &self.remote else { return self.read_shards(rows, out, absent, bad) };
        survey.run(|| {
            let stored = self.shards.get(self.shard_of(rows.start)).map_or(0, |shard| shard.entry.row_bytes());
            let lead = survey.lead() / stored.max(1) as u64;
            // A read may be of any length, and the window must still hold what is fetched after it.
            let own = rows.start as u64..(rows.end as u64).min(rows.start as u64 + lead / 2);
            let ahead = run.lock().follow(rows.start as u64..rows.end as u64, lead, self.rows() as u64, lead);
            self.expect(own.clone());
            self.expect(if own.end == rows.end as u64 { ahead } else { 0..0 });
            self.read_shards(rows, out, absent, bad)
        })
    }

    /// Starts to fetch those of `rows` that are in files at URLs.
    fn expect(&self, rows: Range<u64>) {
        let (start, end) = (rows.start as usize, rows.end as usize);
        let shards = self.shards[self.shard_of(start)..].iter().take_while(|shard| shard.first_row < end);
        for shard in shards.take(FILES_AHEAD).filter(|shard| start < end && shard.entry.rows() > 0) {
            let rows = start.saturating_sub(shard.first_row)..end.min(shard.end()) - shard.first_row;
            shard.kept.iter().for_each(|matrix| matrix.expect(rows.clone()));
        }
    }

    fn read_shards(&self, rows: Range<usize>, mut out: &mut [u8], absent: Absent, bad: &mut Vec<BadRow>) -> Result<()> {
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
                shard.stamp.check_reads()?;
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
        Stamp::check_all(shards.take_while(|shard| shard.first_row < rows.end).map(|shard| &shard.stamp))
    }

    /// Makes the checks on `rows` that a read of only those rows leaves undone. Files between the ends were read whole.
    pub(in crate::source) fn verify(&self, rows: Range<usize>) -> Result<()> {
        let ends = [rows.clone().next(), rows.clone().next_back()].into_iter().flatten();
        let verify = |row: usize| {
            let position = self.shard_of(row);
            self.with_matrix(position, |matrix| matrix.verify(row - self.shards[position].first_row))
        };
        Survey::within(self.survey(), || ends.into_iter().try_for_each(verify))
    }

    /// For each file that has rows: its path, the type of its values, and where they lie.
    pub(in crate::source) fn tiles(&self) -> impl Iterator<Item = (&Path, &Scalar, Result<Vec<Tiles>>)> {
        let filled = self.shards.iter().enumerate().filter(|(_, shard)| shard.entry.rows() > 0);
        filled.map(|(at, shard)| {
            (shard.path.as_path(), &shard.entry.scalar, self.with_matrix(at, |matrix| matrix.tiles()))
        })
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
        let (mut all, mut fetching) = (ReadCost::default(), 0);
        for shard in &self.shards {
            let widened = shard.entry.scalar.as_rows() != Some(self.dtype);
            let conversion = if widened { shard.conversion_scratch } else { 0 };
            all.sequential |= shard.access.sequential;
            all.resident = all.resident.max(shard.access.resident);
            all.scratch = all.scratch.max(shard.access.scratch.saturating_add(conversion));
        }
        if let Some(survey) = self.survey() {
            let kept = self.shards.iter().filter_map(|shard| Some(SHARD_BYTES + shard.kept.as_ref()?.kept_bytes()));
            fetching = survey.resident_bytes() + kept.sum::<usize>();
            all.scratch = all.scratch.saturating_add(REMOTE_SCRATCH);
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
        ReadCost { resident: all.resident.saturating_add(fetching), ..all }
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
        self.stamped_paths().map(|(path, _)| path)
    }

    fn stamped_paths(&self) -> impl Iterator<Item = (&Path, &Stamp)> {
        self.shards.iter().filter(|_| self.in_files()).flat_map(|shard| {
            let own = shard.data_paths.is_empty().then_some(&shard.path);
            own.into_iter().chain(&shard.data_paths).map(|path| (path.as_path(), &shard.stamp))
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
        self.in_files().then(|| fingerprint(&description, self.stamped_paths())).flatten()
    }
}
