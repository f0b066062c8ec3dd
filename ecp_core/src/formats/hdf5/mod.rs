//! HDF5, through the rust-hdf5 crate, and the formats that stand on it: netCDF-4, MATLAB 7.3, PyTables and pandas.

#[cfg(feature = "hdf5")]
mod chunk_index;
#[cfg(feature = "hdf5")]
mod file;
#[cfg(feature = "hdf5")]
mod lists;
#[cfg(feature = "hdf5")]
mod mappings;
#[cfg(feature = "hdf5")]
mod objects;
#[cfg(feature = "hdf5")]
mod pandas;
#[cfg(feature = "hdf5")]
mod read;
#[cfg(feature = "hdf5")]
mod rows;
#[cfg(feature = "hdf5")]
mod sources;
#[cfg(feature = "hdf5")]
mod stored;
#[cfg(feature = "hdf5")]
mod text;
#[cfg(feature = "hdf5")]
mod tiles;
#[cfg(feature = "hdf5")]
mod types;
#[cfg(feature = "hdf5")]
mod unwritten;
#[cfg(feature = "hdf5")]
mod view;
#[cfg(feature = "hdf5")]
mod write;

use super::spec::{Candidate, Spec, gated};

pub(super) const HDF5: Spec = Spec {
    name: "hdf5",
    extensions: &["h5", "hdf5", "hdf", "he5"],
    recognise,
    open: gated!("hdf5", read::open),
    writer: Some((&["h5", "hdf5"], gated!("hdf5", &write::WRITER))),
};

fn recognise(file: &Candidate<'_>) -> bool {
    const MAGIC: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
    // A user block of 512 bytes, or a power of two above that, may come first.
    let after_block = || {
        let mut starts = (9..40).map(|power| 1 << power).take_while(|at| at + 8 <= file.input.len());
        starts.any(|at| file.input.array_at(at).is_ok_and(|found| found == MAGIC))
    };
    file.head.starts_with(&MAGIC) || file.archive.is_none() && after_block()
}
