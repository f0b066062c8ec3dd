//! The file formats that vectors and columns are read from and written to.
//!
//! Each format is a folder with its reader, its writer and a [`Spec`](spec::Spec) that describes them, and one line in
//! `registry.rs`. A reader gives a [`Container`] of named arrays, and a writer streams [`Item`]s.

// What every format is built from, and the contract that it meets.
#[cfg(feature = "zip")]
mod archive;
mod array;
mod choice;
mod file;
mod guard;
mod json;
mod opening;
mod pickle;
mod place;
mod scalar;
mod spec;
mod strided;
mod votes;
mod write;

mod arrow;
mod gguf;
mod hdf5;
mod lines;
mod npy;
mod parquet;
mod raw;
mod safetensors;
mod text;
mod torch;
mod zarr;

mod detect;
mod registry;

#[cfg(feature = "arrow")]
pub(crate) use self::arrow::ArrowTable;
#[cfg(feature = "internals")]
pub(crate) use self::detect::open_input;
#[cfg(feature = "parquet")]
pub(crate) use self::parquet::ParquetRows;
#[cfg(feature = "arrow")]
pub(crate) use self::write::times::ticks;
#[cfg(feature = "zarr")]
pub(crate) use self::zarr::Zarr;
pub(crate) use self::{
    array::tiles::{BY_COLUMN, NO_TILE, Tiles, Tiling, not_in_place},
    array::{Array, BadRow, Chunking, Container, Details, Entry, Metadata, PIECE, ReadCost},
    array::{refuse_bad_rows, split},
    choice::{Choice, ID_NAMES, listing},
    detect::{has_array_extension, has_text_extension, open, open_for, scout, scout_headers, shows_text_vectors},
    file::{InputFile, InputStream, REMOTE_SCRATCH, damaged, extension, open_error, zeroed},
    gguf::ALIGNMENT_KEY,
    guard::guard,
    lines::{Purpose, inner_extension},
    npy::npy_header,
    opening::{hidden_file, is_stdin, opening_resources, scratch_folder},
    place::{Place, Run, SCOUTS, Stat, Survey, changed, in_bucket},
    registry::{Format, WrittenFormat},
    scalar::Scalar,
    strided::Grid,
    text::spelling::Seen,
    text::{TextColumn, column_names, names_ids},
    write::batches::{RowReader, WRITER_BYTES, WriteJob},
    write::item::{Item, ItemValues, VALID_SUFFIX},
    write::times::TimeRange,
    write::{CopiedBytes, Destination, Holds, WriteFile, Writes},
    zarr::is_zarr_folder,
};
#[cfg(feature = "zip")]
pub(crate) use self::{
    npy::{NpzWriter, pad_text},
    write::batches::ByteSink,
};
