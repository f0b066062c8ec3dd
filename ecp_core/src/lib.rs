//! Build and search on-disk embedding indexes.
//!
//! [`IndexBuilder`] streams an [`EmbeddingsSource`] into a folder, within a memory cap. [`Index`] opens the folder and
//! searches it, as [`SearchOptions`] say. [`IndexWriter`] changes it in atomic commits.
//!
//! ```
//! use ecp_core::{EmbeddingsSource, Index, IndexBuilder, SearchOptions};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("emb.ecp");
//! let rows: Vec<f32> = (0..3000).map(|value| value as f32).collect();
//! let source = EmbeddingsSource::from_slice(&rows, 3)?; // or ::open("emb.h5", "vecs")?
//! IndexBuilder::new().memory(1 << 30).build(&source, &path)?;
//!
//! let hits = Index::open(&path)?.search(&[21.0, 22.0, 23.0], &SearchOptions::top(3).recall(0.99))?;
//! assert_eq!(hits.ids(), [7, 6, 8]);
//! # Ok::<(), ecp_core::EcpError>(())
//! ```
//!
//! The default features `arrow`, `hdf5`, `zarr`, `parquet` and `zip` (torch and npz) add those file formats. A program that
//! only searches needs none of them. With the feature `remote`, a path may be an `s3://` or an `https://` URL.
//!
//! These pages show the whole interface. Items that they hide serve the command and the Python package, and may change.

mod budget;
mod dtype;
mod error;
mod flags;
mod host;
mod id;
mod metric;
mod names;
mod parallel;
mod plural;
mod progress;
mod value;

mod kernel;

mod storage;

mod formats;

mod source;

mod output;

mod cluster;
mod quant;

mod model;

mod store;

mod filter;

mod stopping;

mod search;

mod calibrate;

mod index;

mod dedup;
mod evaluate;
mod verify;

mod build;

mod update;

mod export;

pub use budget::{format_size, parse_size};
pub use build::{BuildSummary, IndexBuilder, Input, OnDuplicate, Plan, Spool, TrainStep};
pub use cluster::Leaders;
pub use dedup::{DedupOptions, DedupSummary, DuplicateGroup, DuplicateRow, Duplicates};
pub use dtype::{EmbeddingDtype, MAX_DIM, Store};
pub use error::{EcpError, Result};
pub use evaluate::{EvalOptions, EvalPoint, Evaluation};
#[cfg(feature = "arrow")]
pub use export::ArrowStream;
pub use export::{DuplicatesWriter, Export, HitsFormat, HitsTable, HitsWriter, printable, printable_json};
pub use filter::{Filter, IdList};
pub use id::{Id, IdKind};
pub use index::{
    CalibrationInfo, CalibrationPoint, Cursor, Health, Index, IndexInfo, LeafSizes, OpenOptions, QueryIds, RowBatch,
    Scan, ScanOptions, SearchOptions, SizeBucket, TreeNode, Warm,
};
pub use metric::Metric;
pub use output::{WriteOptions, WriteSummary, convert, convert_all};
pub use progress::{Progress, Resources, Stage};
pub use search::{Hits, Row, SearchStats};
pub use source::{
    ArrayInfo, Column, Element, ElementType, EmbeddingsSource, FileInfo, OpenMatrix, SourceFile, StridedLayout,
    describe_file,
};
pub use storage::leave_locks_to_parent;
pub use store::{Attribute, FORMAT_VERSION, MAX_ROWS};
pub use update::{AddSummary, CopyOptions, CopySummary, IndexWriter, SyncOptions, SyncSummary, Update, copy, sync};
pub use value::{Time, Value, ValueKind};
pub use verify::{Verified, verify};

// The crates whose types appear in the interface.
#[cfg(feature = "zarr")]
pub use zarrs;
#[cfg(feature = "arrow")]
pub use {arrow_array, arrow_schema};
pub use {half, ndarray, serde_json};

// Not a stable interface: what only the command and the Python package use.
#[doc(hidden)]
pub use {
    flags::name_options_as_keywords,
    output::{OutputFile, RemoteFolder},
    plural::counted,
    storage::redacted,
    update::WriterCache,
};

/// Not a stable interface: what the benchmarks, fuzz targets and crash tests of this repository reach for.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::kernel::{
        AlignedBytes, BLOCK_ROWS, BlockLayout, Found, Kernels, Lut, Nearest, Panels, QuantRows, Rounding, ScanParams,
    };
    use crate::search::Searcher;
    pub use crate::search::{Look, Tracing};
    pub use crate::source::fuzz_file;
    pub use crate::stopping::{INPUTS, LINKED_INPUTS, MOST_LINKED_K};
    pub use crate::storage::{Location, Op};
    use crate::{BuildSummary, Index, IndexBuilder, IndexWriter, Input, OpenOptions, Result, SearchOptions};

    /// [`IndexBuilder::write`] at a location that a test watches.
    pub fn write_index(builder: &IndexBuilder, input: &Input<'_>, location: &Location) -> Result<BuildSummary> {
        builder.write_at(input, location)
    }

    /// Follows a search through every leaf, to fit the stopping rule's forecast.
    pub fn trace(index: &Index, query: &[f32], options: &SearchOptions, tracing: Tracing) -> Result<Vec<Look>> {
        let (request, mut searcher) = (index.request(options, 1)?, Searcher::default());
        let Some(model) = index.snapshot().model.as_deref() else { return Ok(Vec::new()) };
        searcher.start(index.snapshot(), query)?;
        searcher.trace(&request.goal(0..0), model, tracing)
    }

    /// [`Index::open`] at a location that a test watches.
    pub fn open_index(location: &Location) -> Result<Index> {
        Index::open_at(location.clone(), &location.open()?, &OpenOptions::new())
    }

    /// [`IndexWriter::create`] at a location that a test watches.
    pub fn create_index(location: &Location, dim: usize, builder: &IndexBuilder) -> Result<IndexWriter> {
        IndexWriter::create_empty(location.clone(), dim, builder, Vec::new())
    }

    /// [`IndexWriter::open`] at a location that a test watches.
    pub fn open_writer(location: &Location) -> Result<IndexWriter> {
        IndexWriter::open_at(location.clone(), crate::Resources::new(), None)
    }

    /// [`sync`](crate::sync()) at a location that a test watches.
    pub fn sync_index(
        input: &std::path::Path,
        index: &Location,
        options: &crate::SyncOptions,
    ) -> Result<crate::SyncSummary> {
        crate::update::sync_at(vec![input.to_owned()], index, options)
    }

    /// [`copy`](crate::copy) between locations that a test watches.
    pub fn copy_index(from: &Location, to: &Location, options: &crate::CopyOptions) -> Result<crate::CopySummary> {
        crate::update::copy_at(from, to, options)
    }
}
