//! The rows to store, with their ids and attributes.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::picked::{Picked, PickedRows};
use super::row_source::{RowSource, SourceRows};
use super::spool::Spool;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::metric::Metric;
use crate::names::named_enum;
use crate::plural::counted;
use crate::progress::Resources;
use crate::source::{Column, EmbeddingsSource, SourceFile, check_pairing};

/// What to do when an id comes more than once in the same input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum OnDuplicate {
    /// Fail, naming the id, before any vector is copied.
    Error,
    /// Keep the first row with the id.
    First,
    /// Keep the last row with the id.
    Last,
}

named_enum!(OnDuplicate, "rule for repeated ids");

#[derive(Debug, Clone, Copy)]
pub(super) enum Vectors<'a> {
    Source(&'a EmbeddingsSource<'a>),
    Spool(&'a Spool),
}

/// Vectors, with any ids and attributes, for [`IndexBuilder::build`](crate::IndexBuilder::build) or
/// [`IndexWriter::add`](crate::IndexWriter::add). Both also take a bare `&EmbeddingsSource`.
///
/// ```
/// use ecp_core::{EmbeddingsSource, Input};
///
/// let vectors = EmbeddingsSource::from_slice(&[1.0f32, 0.0, 0.0, 1.0], 2)?;
/// let input = Input::from(&vectors).ids(vec!["east", "north"]).attribute("year", vec![2024i64, 2025]);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Input<'a> {
    pub(super) vectors: Vectors<'a>,
    pub(crate) ids: Option<Column>,
    pub(crate) attributes: Vec<(String, Column)>,
    pub(crate) skip_invalid: bool,
    pub(crate) on_duplicate: Option<OnDuplicate>,
    /// Whether the caller asked for the rows to be numbered.
    pub(crate) numbered: bool,
    /// Those of the job, if they are known before it begins.
    pub(super) resources: Option<Resources>,
    /// Each set of files that was named for its columns, the latest first.
    pub(super) column_paths: Vec<Vec<PathBuf>>,
    /// Set while the ids in those have yet to be found, to the attributes that are to be taken with them.
    pub(super) beside_unnamed_ids: Option<Vec<String>>,
    /// Set if only some of the files count. The columns then hold only their values.
    pub(super) picked: Option<Arc<Picked>>,
}

impl<'a> Input<'a> {
    fn of(vectors: Vectors<'a>) -> Self {
        Self {
            vectors,
            ids: None,
            attributes: Vec::new(),
            skip_invalid: false,
            on_duplicate: None,
            numbered: false,
            resources: None,
            column_paths: Vec::new(),
            beside_unnamed_ids: None,
            picked: None,
        }
    }

    /// Numbers the rows on from the highest id that the index has ever used, even if it holds ids of the caller's. In any
    /// other index, that is the default.
    #[must_use]
    pub fn numbered(mut self) -> Self {
        (self.ids, self.numbered) = (None, true);
        self
    }

    /// One id for each row.
    #[must_use]
    pub fn ids(mut self, ids: impl Into<Column>) -> Self {
        self.ids = Some(ids.into());
        self
    }

    /// Stores a column beside the rows, with one value for each.
    #[must_use]
    pub fn attribute(mut self, name: impl Into<String>, values: impl Into<Column>) -> Self {
        self.attributes.push((name.into(), values.into()));
        self
    }

    /// Skips invalid rows instead of failing: those that hold NaN or an infinity, are null or were never written, are
    /// too long or too short to compare, or do not survive the stored type. The other rows keep their ids.
    #[must_use]
    pub fn skip_invalid(mut self, skip: bool) -> Self {
        self.skip_invalid = skip;
        self
    }

    /// The default is [`OnDuplicate::Error`], but [`OnDuplicate::Last`] for an upsert.
    #[must_use]
    pub fn on_duplicate(mut self, rule: OnDuplicate) -> Self {
        self.on_duplicate = Some(rule);
        self
    }

    /// The rows, converted to `store` if that is given.
    pub(crate) fn row_source(&self, store: Option<EmbeddingDtype>) -> Result<Box<dyn RowSource + 'a>> {
        let rows = match self.vectors {
            Vectors::Source(source) => Box::new(SourceRows::new(source, store)?),
            Vectors::Spool(spool) => spool.row_source(store)?,
        };
        Ok(match &self.picked {
            Some(picked) => Box::new(PickedRows(rows, picked.clone())),
            None => rows,
        })
    }

    pub(crate) fn files(&self) -> Vec<SourceFile> {
        match (self.vectors, &self.picked) {
            (_, Some(picked)) => picked.files.iter().map(|stored| stored.file.clone()).collect(),
            (Vectors::Source(source), _) => source.files(),
            (Vectors::Spool(_), _) => Vec::new(),
        }
    }

    pub(super) fn holds_booleans(&self) -> bool {
        match self.vectors {
            Vectors::Source(source) => source.holds_booleans(),
            Vectors::Spool(spool) => spool.holds_booleans,
        }
    }

    /// The metric that the files name. It is an error if they disagree, or name one that ecp does not have.
    pub(crate) fn named_metric(&self) -> Result<Option<Metric>> {
        match self.vectors {
            Vectors::Source(source) => source.named_metric(),
            Vectors::Spool(_) => Ok(None),
        }
    }

    /// Checks that each column has a value for each row, file by file where the files pair up.
    pub(crate) fn check_columns(&self, row_source: &dyn RowSource) -> Result<()> {
        let shards = self.files();
        for column in self.ids.iter().chain(self.attributes.iter().map(|(_, column)| column)) {
            let files = column.files();
            let pairs = pairs(&shards, &files);
            let (ours, theirs): (Vec<_>, Vec<_>) =
                pairs.iter().map(|(a, b)| (a.path.as_str(), b.path.as_str())).unzip();
            check_pairing(&ours, &theirs)?;
            let uneven = pairs.into_iter().find(|(shard, file)| shard.rows != file.rows);
            let (name, values, beside, rows) = match uneven {
                Some((shard, file)) => (file.path.as_str(), file.rows, shard.path.as_str(), shard.rows),
                None => (column.name(), column.len() as u64, row_source.name(), row_source.rows() as u64),
            };
            if values != rows {
                let (values, rows) = (counted(values, "value"), counted(rows, "row"));
                return Err(invalid!("{name}: has {values}, but {beside} has {rows}; give one value for each row"));
            }
        }
        let mut seen = HashSet::new();
        match self.attributes.iter().find(|(name, _)| !seen.insert(name)) {
            Some((name, _)) => Err(invalid!("the attribute {name:?} is given twice")),
            None => Ok(()),
        }
    }

    /// A hash that changes when the input does, if that can be told without reading the vectors.
    pub(super) fn fingerprint(&self) -> Option<u64> {
        let Vectors::Source(source) = self.vectors else { return None };
        let mut text = format!("{} {} {:?}", source.fingerprint()?, self.skip_invalid, self.on_duplicate);
        for (name, column) in self
            .ids
            .iter()
            .map(|ids| (None, ids))
            .chain(self.attributes.iter().map(|(name, column)| (Some(name), column)))
        {
            text += &format!(" {name:?} {}", column.fingerprint()?);
        }
        Some(xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
    }
}

/// Says that [`Input::skip_invalid`] left `rows` out, if it did.
pub(crate) fn warn_of_skipped(rows: u64) {
    if rows > 0 {
        log::warn!("skipped {}", counted(rows, "invalid row"));
    }
}

/// Each shard with its file of a column, if there are as many of both, with or without the empty ones.
fn pairs<'f>(shards: &'f [SourceFile], files: &'f [SourceFile]) -> Vec<(&'f SourceFile, &'f SourceFile)> {
    let counts = |file: &&SourceFile| shards.len() == files.len() || file.rows > 0;
    let [shards, files] = [shards, files].map(|all| all.iter().filter(counts).collect::<Vec<_>>());
    if shards.len() == files.len() { shards.into_iter().zip(files).collect() } else { Vec::new() }
}

impl<'a> From<&'a EmbeddingsSource<'a>> for Input<'a> {
    fn from(source: &'a EmbeddingsSource<'a>) -> Self {
        Self::of(Vectors::Source(source))
    }
}

impl<'a> From<&'a Spool> for Input<'a> {
    fn from(spool: &'a Spool) -> Self {
        let (ids, attributes) = spool.columns();
        Self { ids, attributes, ..Self::of(Vectors::Spool(spool)) }
    }
}

impl<'a> From<&Input<'a>> for Input<'a> {
    fn from(input: &Self) -> Self {
        input.clone()
    }
}
