//! One file's share of the rows, and what makes several of them one matrix.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::matrix::Matrix;
use super::named_metric::NamedMetric;
use super::named_model::named_model;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{Chunking, Container, Entry, Place, ReadCost, Scalar};
use crate::source::stamp::Stamp;

/// What is remembered of a file while it is closed.
pub(super) struct Shard {
    pub(super) path: PathBuf,
    pub(super) entry: Entry,
    pub(super) first_row: usize,
    pub(super) chunking: Chunking,
    pub(super) access: ReadCost,
    pub(super) conversion_scratch: usize,
    pub(super) data_paths: Vec<PathBuf>,
    pub(super) stamp: Stamp,
    pub(super) metric: Option<NamedMetric>,
    pub(super) model: Option<Box<str>>,
    /// Whether the file has a 1-D array, which is read as one row.
    pub(super) is_one_row: bool,
    /// That of an open table, which is never closed, or of a file at a URL, which takes requests to open.
    pub(super) kept: Option<Arc<Matrix<'static>>>,
}

impl Shard {
    pub(super) fn of(path: &Path, matrix: &Matrix<'_>, container: Option<&dyn Container>) -> Self {
        Self {
            path: path.to_owned(),
            entry: matrix.entry.clone(),
            first_row: 0,
            chunking: matrix.chunking(),
            access: matrix.access(),
            conversion_scratch: matrix.conversion_scratch(),
            data_paths: Vec::new(),
            stamp: Stamp::default(),
            metric: container.and_then(|container| NamedMetric::of(container, &matrix.entry)),
            model: container.and_then(|container| named_model(container, &matrix.entry)),
            is_one_row: false,
            kept: None,
        }
    }

    pub(super) fn end(&self) -> usize {
        self.first_row + self.entry.rows()
    }
}

/// Numbers the rows of `shards` and checks that they fit together. Returns one that shows their width, and their dtype.
pub(super) fn stack(shards: &mut [Shard]) -> Result<(usize, EmbeddingDtype)> {
    let model = shards.iter().position(|shard| shard.entry.rows() > 0);
    let model = model.or_else(|| shards.iter().position(|shard| matches!(shard.entry.shape[..], [_, dim] if dim > 0)));
    let model = model.ok_or_else(|| invalid!("{}: has no rows", shards[0].path.display()))?;
    let (model_path, model_entry) = (shards[model].path.clone(), shards[model].entry.clone());
    let (mut rows, mut dtype) = (0usize, model_entry.scalar.as_rows());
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
        if entry.rows() > 0 && (entry.scalar == Scalar::Bool) != (model_entry.scalar == Scalar::Bool) {
            let (path, own, other, theirs) = (path.display(), &entry.scalar, model_path.display(), &model_entry.scalar);
            return Err(invalid!(
                "{path}: rows are {own}, but those of {other} are {theirs}; give only the files of one kind"
            ));
        }
        if entry.rows() > 0 && entry.scalar.as_rows() != dtype {
            dtype = None;
        }
    }
    Entry { shape: vec![rows as u64, model_entry.width() as u64], ..model_entry }
        .checked_bytes(&model_path.to_string_lossy())?;
    Ok((model, dtype.unwrap_or(EmbeddingDtype::F32)))
}

/// Refuses a file that is there twice, by any path or link, or that another one reads its rows from.
pub(super) fn refuse_repeats(shards: &[Shard]) -> Result<()> {
    let identity = |path: &Path| Place(path).stat().ok().map(|file| file.identity);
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
