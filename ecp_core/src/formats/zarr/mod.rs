//! Zarr, v2 and v3, in a folder or a zip archive, through the zarrs crate.

#[cfg(feature = "zarr")]
mod chunks;
#[cfg(feature = "zarr")]
mod decoder;
#[cfg(feature = "zarr")]
mod decompress;
#[cfg(feature = "zarr")]
mod header;
mod layout;
#[cfg(feature = "zarr")]
mod numcodecs;
#[cfg(feature = "zarr")]
mod read;
#[cfg(feature = "zarr")]
mod store;
#[cfg(feature = "zarr")]
mod text;
#[cfg(feature = "zarr")]
mod write;

use std::path::Path;

use self::layout::METADATA_FILES;
pub(crate) use self::layout::is_zarr_folder;
#[cfg(feature = "zarr")]
pub(crate) use self::read::Zarr;
use super::array::Container;
use super::spec::{Gated, Spec, gated};

pub(super) const ZARR: Spec = Spec {
    name: "zarr",
    // A store is known by what its folder holds.
    extensions: &[],
    recognise: |file| file.zip_folder(&METADATA_FILES).is_some(),
    open: gated!("zarr", read::open_archive),
    writer: Some((&["zarr"], gated!("zarr", &write::WRITER))),
};

type OpenFolder = fn(&Path) -> Box<dyn Container>;

pub(super) const OPEN_FOLDER: Gated<OpenFolder> = gated!("zarr", read::open_folder);
