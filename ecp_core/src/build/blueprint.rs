//! What a build is to do, written down so that it can be resumed or shared out.

use std::ffi::OsString;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use crate::store::Manifest;

/// The contents of the plan file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Blueprint {
    /// Of the input and the options. It is 0 if the input is not in files, and then nothing is resumed.
    pub(super) fingerprint: u64,
    /// Whether it runs as tasks. Its work is then discarded only for a build or a plan that is forced, and succeeds.
    pub(super) staged: bool,
    /// The manifest to commit, so far: everything but the model, the parts and the codes.
    pub(super) manifest: Manifest,
    pub(super) recipe: Recipe,
    pub(super) parts: Vec<Range<usize>>,
    pub(super) skip_invalid: bool,
    /// They are stored as bytes, since a path need not be UTF-8.
    pub(super) files: Vec<OsString>,
    /// Where the index was, on the machine that gave those paths.
    pub(super) folder: OsString,
    pub(super) dataset: String,
    pub(super) files_fingerprint: Option<u64>,
}

impl Blueprint {
    /// A JSON object whose first member is the checksum of the text that follows it.
    pub(super) fn to_json(&self) -> serde_json::Result<String> {
        let text = serde_json::to_string(self)?;
        let members = text.strip_prefix('{').unwrap_or(&text);
        Ok(Self::seal(members.as_bytes()) + members)
    }

    fn seal(members: &[u8]) -> String {
        format!("{{\"crc32\":{},", crc32fast::hash(members))
    }

    /// The commit gives the manifest a fresh checksum, so damage to the plan has to be found here.
    pub(super) fn from_json(text: &[u8]) -> serde_json::Result<Self> {
        let (seal, members) = text.split_at(text.iter().position(|byte| *byte == b',').map_or(0, |comma| comma + 1));
        if seal != Self::seal(members).as_bytes() {
            return Err(serde::de::Error::custom("its checksum does not match"));
        }
        serde_json::from_slice(text)
    }
}
