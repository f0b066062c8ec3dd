//! What a format tells of itself: its names, how its files are recognised, and how they are opened and written.

use std::path::Path;

#[cfg(feature = "zip")]
pub(super) use super::archive::Archive;
use super::array::Container;
use super::file::InputFile;
use super::write::WriteSpec;
use crate::error::{EcpError, Result};

pub(super) struct Spec {
    pub(super) name: &'static str,
    /// A file with one of these extensions is meant to hold arrays, so it is an error if it does not.
    pub(super) extensions: &'static [&'static str],
    /// Whether a file has the format's signature. It needs no cargo feature, so that an error can name the one to add.
    pub(super) recognise: fn(&Candidate<'_>) -> bool,
    pub(super) open: Gated<Open>,
    /// The extensions that choose the format for an output, the usual one first, and its writer.
    pub(super) writer: Option<(&'static [&'static str], Gated<&'static WriteSpec>)>,
}

type Open = fn(Candidate<'_>) -> Result<Box<dyn Container>>;

/// Some code, or the name of the cargo feature that it needs if that is off.
pub(super) type Gated<T> = Result<T, &'static str>;

/// Makes a [`Gated`] of an expression that compiles only with a feature.
macro_rules! gated {
    ($feature:literal, $code:expr) => {{
        #[cfg(feature = $feature)]
        {
            Ok($code)
        }
        #[cfg(not(feature = $feature))]
        {
            Err($feature)
        }
    }};
}
pub(super) use gated;

pub(super) fn disabled(name: &str, feature: &str) -> EcpError {
    EcpError::Unsupported(format!("{name}: this format needs ecp_core's cargo feature `{feature}`, which is off"))
}

/// A file whose format is to be found.
pub(super) struct Candidate<'p> {
    pub(super) path: &'p Path,
    pub(super) input: InputFile,
    /// Its first bytes.
    pub(super) head: Vec<u8>,
    /// Whether those are text. A list of ids may begin with any letters, even those of a signature.
    pub(super) is_text: bool,
    /// Its directory, if it is a zip archive.
    pub(super) archive: Option<Archive>,
}

impl Candidate<'_> {
    /// The outermost folder of a zip archive that holds a file with one of these names.
    pub(super) fn zip_folder(&self, names: &[&str]) -> Option<String> {
        let folders = self.archive.as_ref()?.names().filter_map(|member| folder_holding(member, names));
        folders.min_by_key(|folder| folder.len()).map(str::to_owned)
    }

    /// The start of the file in lower case, if it is text.
    pub(super) fn opening_text(&self) -> String {
        let text = String::from_utf8_lossy(if self.is_text { &self.head } else { &[] });
        text.trim_start_matches('\u{feff}').trim_start().to_ascii_lowercase()
    }
}

/// The folder of the archive member `path`, with its closing slash, if the member has one of these names.
pub(super) fn folder_holding<'p>(path: &'p str, names: &[&str]) -> Option<&'p str> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    names.contains(&name).then_some(folder)
}

/// Without the feature, no archive is ever opened.
#[cfg(not(feature = "zip"))]
pub(super) enum Archive {}

#[cfg(not(feature = "zip"))]
impl Archive {
    pub(super) fn parse(input: InputFile) -> Result<Self> {
        Err(disabled(input.name(), "zip"))
    }

    pub(super) fn names(&self) -> std::iter::Empty<&str> {
        match *self {}
    }
}
