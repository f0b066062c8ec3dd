//! What a sync found out and had no reason to commit. Losing it only makes the next sync look again.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Result, invalid};
use crate::storage::{Root, staging_name};
use crate::store::{SYNC_FILE, StoredFile};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Notes {
    /// Where the index was.
    pub(super) home: PathBuf,
    /// By the [`key`] of its record, the place and the stamp of each file that has moved or been touched since.
    pub(super) seen: HashMap<u64, (String, u64)>,
    /// A hash of the files' states, the options and the records, with which there is nothing to add or replace.
    pub(super) settled: Option<u64>,
    /// The summary that goes with it.
    pub(super) unchanged_files: u64,
    pub(super) missing_files: Vec<String>,
}

/// Tells a record from any other, also of an index that has since taken this one's place.
pub(super) fn key(stored: &StoredFile) -> u64 {
    xxh3_64(format!("{:?} {:?} {:?}", stored.file, stored.stamp, stored.columns).as_bytes())
}

impl Notes {
    pub(super) fn read(root: &Root) -> Self {
        let text = root.read(SYNC_FILE).ok().flatten();
        text.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
    }

    /// The caller holds the lock. It is not synced, since a torn file reads as none.
    pub(super) fn write(&self, root: &Root) -> Result<()> {
        let (text, staged) = (serde_json::to_vec(self).map_err(|cause| invalid!("{cause}"))?, staging_name());
        root.write(&staged, &text)?;
        root.swap(&staged, SYNC_FILE, root.read(SYNC_FILE)?.as_deref())
    }
}
