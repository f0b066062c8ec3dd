//! The table of formats.

use std::path::Path;

use super::file::extension;
use super::spec::{Spec, disabled};
use super::write::WriteSpec;
use crate::error::{Result, invalid};

macro_rules! formats {
    ($($format:ident => $spec:path,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Format {
            $($format,)*
            /// One of the benchmark formats, by its name. They have no signature, so they are tried after the table.
            Raw(&'static str),
            /// JSON lines, or other text that is open for its vectors, by the name of its format.
            Lines(&'static str),
            /// CSV or a list, which holds columns but no arrays.
            Text,
        }

        pub(super) static FORMATS: &[(Format, Spec)] = &[$((Format::$format, $spec),)*];

        impl Format {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$format => $spec.name,)*
                    Self::Raw(name) | Self::Lines(name) => name,
                    Self::Text => "text",
                }
            }
        }
    };
}

// A file has the first format that recognises it.
formats! {
    Npy => super::npy::NPY,
    Torch => super::torch::TORCH,
    Zarr => super::zarr::ZARR,
    Npz => super::npy::NPZ,
    Gguf => super::gguf::GGUF,
    Parquet => super::parquet::PARQUET,
    Arrow => super::arrow::ARROW,
    Hdf5 => super::hdf5::HDF5,
    Safetensors => super::safetensors::SAFETENSORS,
}

impl Format {
    /// Whether it is text, which in a folder never counts as an array.
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Lines(_))
    }
}

/// A format that is written, with its writer.
#[derive(Clone, Copy)]
pub(crate) struct WrittenFormat {
    pub(crate) format: Format,
    pub(crate) spec: &'static WriteSpec,
    /// The usual extension.
    pub(crate) extension: &'static str,
}

impl WrittenFormat {
    /// The format that the extension of `output` names.
    pub(crate) fn of(output: &Path) -> Result<Self> {
        Self::named(&extension(output), output)
    }

    /// The format that `extension` names, whatever `output` ends in.
    pub(crate) fn named(extension: &str, output: &Path) -> Result<Self> {
        let name = crate::storage::redacted(output).to_string_lossy().into_owned();
        let mut writers = FORMATS.iter().filter_map(|(format, spec)| Some((*format, spec.writer?)));
        match writers.find(|(_, (extensions, _))| extensions.contains(&extension)) {
            Some((format, (extensions, Ok(spec)))) => Ok(Self { format, spec, extension: extensions[0] }),
            Some((_, (_, Err(feature)))) => Err(disabled(&name, feature)),
            None => Err(invalid!("{name}: the extension chooses the format; use {}", Self::extensions(|_| true))),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.format.name()
    }

    /// The extensions of the writers that `suit`, for a message.
    pub(crate) fn extensions(suit: fn(&WriteSpec) -> bool) -> String {
        let writers = FORMATS.iter().filter_map(|(_, spec)| spec.writer).filter(|(_, spec)| spec.is_ok_and(suit));
        let all: Vec<_> = writers.map(|(extensions, _)| format!(".{}", extensions[0])).collect();
        match &all[..] {
            [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
            _ => all.concat(),
        }
    }
}
