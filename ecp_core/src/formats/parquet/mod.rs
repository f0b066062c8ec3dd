//! Parquet: a matrix is a column of lists, and every other column is a column.

#[cfg(feature = "parquet")]
mod claims;
#[cfg(feature = "parquet")]
mod file;
#[cfg(feature = "parquet")]
mod footprint;
#[cfg(feature = "parquet")]
mod header;
#[cfg(feature = "parquet")]
mod inflate;
#[cfg(feature = "parquet")]
mod list_cells;
#[cfg(feature = "parquet")]
mod lists;
#[cfg(feature = "parquet")]
mod page;
#[cfg(feature = "parquet")]
mod pandas;
#[cfg(feature = "parquet")]
mod read;
#[cfg(feature = "parquet")]
mod rle;
#[cfg(feature = "parquet")]
mod source;
#[cfg(feature = "parquet")]
mod write;

#[cfg(feature = "parquet")]
pub(crate) use self::write::ParquetRows;
use super::spec::{Spec, gated};

pub(super) const PARQUET: Spec = Spec {
    name: "parquet",
    extensions: &["parquet", "pq"],
    recognise: |file| matches!(file.head[..], [b'P', b'A', b'R', b'1' | b'E', ..]) && !file.is_text,
    open: gated!("parquet", read::open),
    writer: Some((&["parquet"], gated!("parquet", &write::WRITER))),
};
