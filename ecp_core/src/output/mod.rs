//! Writes matrices and columns to npy, npz, safetensors, GGUF, zarr, HDF5 and Parquet.
//!
//! A [`Table`] or a whole file becomes a list of [`Item`](item::Item)s, which the format's writer streams to a
//! temporary name. Invariant: an output appears whole or not at all, and only where a [`Claim`] allows it.

pub(crate) mod claim;
pub(crate) mod convert;
pub(crate) mod file;
#[cfg(feature = "zip")]
pub(crate) mod hits;
pub(crate) mod layout;
pub(crate) mod options;
pub(crate) mod table;
pub(crate) mod target;
#[cfg(all(test, feature = "hdf5", feature = "zarr", feature = "parquet"))]
mod tests;

#[cfg(feature = "parquet")]
pub(crate) use crate::formats::parquet::write::ParquetRows;
#[cfg(feature = "parquet")]
pub(crate) use crate::formats::times::TimeRange;
pub(crate) use claim::{Claim, same_file};
pub use convert::{convert, convert_all};
pub use file::OutputFile;
#[cfg(feature = "zip")]
pub(crate) use hits::HitsNpz;
pub(crate) use layout::would_lose;
pub use options::{WriteOptions, WriteSummary};
pub(crate) use table::{ColumnSpec, ColumnType, MatrixSpec, Table, write_table};
