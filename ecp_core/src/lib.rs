//! Build and search on-disk embedding indexes.

mod budget;
mod dtype;
mod error;
mod id;
mod metric;
mod names;
mod parallel;
mod progress;
mod value;

mod fs;
mod kernel;

mod convert;
mod source;

mod cluster;
mod quant;

mod model;

mod store;

mod search;

mod eval;
mod verify;

mod build;

mod export;
mod update;

pub use budget::{format_size, parse_size};
pub use build::{BuildSummary, IndexBuilder, Input, OnDuplicate, Plan, Spool, TrainStep};
pub use cluster::Leaders;
pub use convert::*;
pub use dtype::{EmbeddingDtype, MAX_DIM};
pub use error::{EcpError, Result};
pub use eval::{EvalOptions, EvalPoint, Evaluation};
pub use export::{Export, HitsFormat, HitsWriter, printable, printable_json};
pub use id::{Id, IdKind};
pub use metric::Metric;
pub use progress::{Progress, Resources, Stage};
pub use search::{
    CalibrationInfo, CalibrationPoint, Cursor, Filter, Health, Hits, Index, IndexInfo, LeafSizes, OpenOptions, Row,
    SearchOptions, SearchStats, SizeBucket, Warm,
};
pub use source::*;
pub use store::{Attribute, FORMAT_VERSION, MAX_ROWS};
pub use update::{AddSummary, IndexWriter};
pub use value::{Value, ValueKind};
pub use verify::{Verified, verify};
#[cfg(feature = "zarr")]
pub use zarrs;

/// Not a stable interface: what the benchmarks and crash tests of this repository reach for.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::fs::{Interception, Op, intercept};
    pub use crate::kernel::{
        AlignedBytes, BLOCK_ROWS, BlockLayout, Found, Kernels, Lut, Nearest, Panels, QuantRows, ScanParams,
    };
}
pub use {half, ndarray};
