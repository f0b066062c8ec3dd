//! NumPy's `.npy`: a Python dict that gives the type, order and shape, and then the values. An `.npz` is a zip of them.

#[cfg(feature = "zip")]
mod npz;
mod read;
mod write;

use self::read::{MAGIC, Npy};
pub(crate) use self::write::npy_header;
#[cfg(feature = "zip")]
pub(crate) use self::{npz::NpzWriter, write::pad_text};
use super::spec::{Archive, Spec, gated};

pub(super) const NPY: Spec = Spec {
    name: "npy",
    extensions: &["npy"],
    recognise: |file| file.head.starts_with(MAGIC),
    open: Ok(|file| Ok(Box::new(Npy::parse(file.input)?))),
    writer: Some((&["npy"], Ok(&write::WRITER))),
};

pub(super) const NPZ: Spec = Spec {
    name: "npz",
    extensions: &["npz"],
    recognise: |file| file.archive.as_ref().is_some_and(holds_arrays),
    open: gated!("zip", npz::open),
    writer: Some((&["npz"], gated!("zip", &npz::WRITER))),
};

/// `numpy.savez` with no arrays makes an empty archive.
fn holds_arrays(archive: &Archive) -> bool {
    archive.names().next().is_none() || archive.names().any(|name| name.ends_with(".npy"))
}
