//! Writes matrices and columns to npy, npz, safetensors, GGUF, zarr, HDF5 and Parquet.
//!
//! A [`Table`] or a whole file becomes a list of [`Item`](item::Item)s, which the format's writer streams to a
//! temporary name. Invariant: an output appears whole or not at all, and only where a [`Claim`] allows it.

mod claim;
mod files;
mod gguf;
#[cfg(feature = "hdf5")]
mod hdf5;
#[cfg(feature = "zip")]
mod hits;
mod item;
mod layout;
mod npy;
mod options;
mod output;
#[cfg(feature = "parquet")]
mod parquet;
mod pump;
mod safetensors;
mod table;
mod target;
#[cfg(all(test, feature = "hdf5", feature = "zarr", feature = "parquet"))]
mod tests;
mod times;
mod zarr;

#[cfg(feature = "parquet")]
pub(crate) use self::parquet::ParquetRows;
pub(crate) use claim::{Claim, same_file};
pub use files::{convert, convert_all};
#[cfg(feature = "zip")]
pub(crate) use hits::HitsNpz;
pub(crate) use layout::would_lose;
pub use options::{WriteOptions, WriteSummary};
pub use output::OutputFile;
pub(crate) use table::{ColumnSpec, ColumnType, MatrixSpec, Table, write_table};
#[cfg(feature = "parquet")]
pub(crate) use times::TimeRange;
