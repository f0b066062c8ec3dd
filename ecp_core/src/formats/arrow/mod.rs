//! Arrow: a matrix is a column of lists, and every other column is a column.
//!
//! The crates parse schemas and messages, but their readers load a record batch whole, and one batch may be the whole
//! file. So values are read from a column's buffers a few rows at a time, alike in a file and in memory.

#[cfg(feature = "arrow")]
mod cells;
#[cfg(feature = "arrow")]
mod compressed;
#[cfg(feature = "arrow")]
mod ipc;
#[cfg(feature = "arrow")]
mod node;
#[cfg(feature = "arrow")]
mod record_batches;
#[cfg(feature = "arrow")]
mod schema;
#[cfg(feature = "arrow")]
mod table;
#[cfg(feature = "arrow")]
mod vectors;

#[cfg(feature = "arrow")]
pub(crate) use self::table::ArrowTable;
use super::spec::{Candidate, Spec, gated};

pub(super) const ARROW: Spec = Spec {
    name: "arrow",
    extensions: &["arrow", "arrows", "feather"],
    recognise,
    open: gated!("arrow", |file| Ok(Box::new(ArrowTable::of_file(file.input)?))),
    writer: None,
};

/// A file, a stream, or the first version of Feather, which the reader refuses by name.
fn recognise(file: &Candidate<'_>) -> bool {
    [&b"ARROW1\0\0"[..], b"\xff\xff\xff\xff", b"FEA1\0\0\0\0"].iter().any(|start| file.head.starts_with(start))
}
