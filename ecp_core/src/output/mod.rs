//! Writes the caller's files: a matrix and its columns, or every array of a file, in any format that has a writer.
//!
//! The arrays are a list of [`Item`](crate::formats::Item)s, which the format's writer streams to a temporary name.
//! Invariant: an output appears whole or not at all, and only where a [`Claim`] allows it.

mod arrays;
mod beside;
mod claim;
mod convert;
mod convert_all;
mod draft;
mod file;
mod folder;
#[cfg(feature = "zip")]
mod hits;
mod layout;
mod options;
mod remote;
#[cfg(all(test, feature = "hdf5", feature = "zarr", feature = "parquet"))]
mod tests;
mod undo;

#[cfg(feature = "parquet")]
pub(crate) use arrays::parquet_rows;
pub(crate) use arrays::write_table;
pub(crate) use claim::{Claim, same_file};
pub use convert::convert;
pub use convert_all::convert_all;
pub use file::OutputFile;
#[cfg(feature = "zip")]
pub(crate) use hits::HitsNpz;
pub(crate) use layout::would_lose;
pub use options::{WriteOptions, WriteSummary};
pub use remote::RemoteFolder;
