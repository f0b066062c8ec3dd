//! Reads embeddings, ids and attributes from memory and from the files that people have.
//!
//! Each format presents a file as a [`Container`](array::Container) of named arrays. The modules above it choose an
//! array, stack files and check types, in the same way for every format. Inputs are read with positioned reads and
//! never mapped, so that they do not count towards resident memory.

pub(crate) mod choose;
mod column;
mod content;
mod describe;
mod embeddings;
mod file_names;
mod fingerprint;
#[cfg(feature = "internals")]
mod fuzzing;
mod matrix;
mod memory;
mod named_metric;
mod paths;
mod select;
mod series;
mod shards;
pub(crate) mod stamp;
mod strays;
mod table_logs;
#[cfg(all(test, feature = "hdf5", feature = "zarr", feature = "parquet"))]
mod tests;

pub use column::Column;
pub(crate) use column::read_truth;
pub(crate) use content::FileContent;
pub(crate) use describe::one_file;
pub use describe::{ArrayInfo, FileInfo, describe_file};
pub use embeddings::{EmbeddingsSource, OpenMatrix};
#[cfg(feature = "internals")]
pub use fuzzing::fuzz_file;
pub use memory::{Element, ElementType, StridedLayout};
pub use select::SourceFile;
pub(crate) use series::check_pairing;
pub(crate) use stamp::Stamp;
