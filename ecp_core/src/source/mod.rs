//! Reads embeddings, ids and attributes from memory and from the files that people have.
//!
//! Each format presents a file as a [`Container`](crate::formats::Container) of named arrays. This module finds the
//! files, chooses an array, stacks shards and checks types, in the same way for every format. Inputs are read with
//! positioned reads and never mapped, so that they do not count towards resident memory.

mod choose;
mod column;
mod describe;
mod embeddings;
mod files;
mod footprint;
#[cfg(feature = "arrow")]
mod from_arrow;
#[cfg(feature = "internals")]
mod fuzzing;
mod memory;
mod own_columns;
mod shards;
mod stamp;
mod tables;
#[cfg(all(test, feature = "hdf5", feature = "zarr", feature = "parquet"))]
mod tests;

pub use column::Column;
pub(crate) use column::{ColumnFiles, ColumnSpill, LastFile, SpooledColumn, opened_bytes, read_truth};
pub(crate) use describe::one_file;
pub use describe::{ArrayInfo, FileInfo, describe_file};
pub use embeddings::{EmbeddingsSource, OpenMatrix};
pub use files::SourceFile;
pub(crate) use files::{FilesState, admitted, check_pairing, split_indexes};
#[cfg(feature = "internals")]
pub use fuzzing::fuzz_file;
pub use memory::{Element, ElementType, StridedLayout};
pub(crate) use shards::MODEL_KEY;
pub(crate) use stamp::Stamp;
pub(crate) use tables::{OpenTable, Tables};
