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

mod kernel;
mod source;

mod convert;

pub use budget::{format_size, parse_size};
pub use convert::*;
pub use dtype::{EmbeddingDtype, MAX_DIM};
pub use error::{EcpError, Result};
pub use id::{Id, IdKind};
pub use metric::Metric;
pub use progress::{Progress, Resources, Stage};
pub use source::*;
pub use value::{Value, ValueKind};
#[cfg(feature = "zarr")]
pub use zarrs;
pub use {half, ndarray};
