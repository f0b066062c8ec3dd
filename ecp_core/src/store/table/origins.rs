//! The record of the files that a table's rows were read from, and of what each held.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::{Result, invalid};
use crate::source::SourceFile;
use crate::store::array::ZarrType;
use crate::store::layout::arrays;
use crate::store::unit::UnitWriter;
use crate::value::{Cell, ValueKind};

/// Format version 1 recorded only `file`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    #[serde(flatten)]
    pub(crate) file: SourceFile,
    /// The id that its first row got, if its rows came with none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_id: Option<u64>,
    /// Its rows that no compaction has dropped, as the index numbers them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stored: Option<Range<u64>>,
    /// Where it was, if its path does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) absolute: Option<String>,
    /// While this stays the same, so do its rows, ids and attributes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stamp: Option<u64>,
    /// The hashes of its first vector and of them all, once some are no longer stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) vectors: Option<[u64; 2]>,
    /// The [`column_key`] and the [digest](ColumnDigests) of each column that came with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<Vec<[u64; 2]>>,
}

impl StoredFile {
    /// Its rows in the index, if all are still there, dead or alive.
    pub(crate) fn whole(&self) -> Option<Range<u64>> {
        self.stored.clone().filter(|stored| stored.end - stored.start == self.file.rows && !stored.is_empty())
    }
}

/// Stands for an attribute, or else for the ids.
pub(crate) fn column_key(attribute: Option<&str>) -> u64 {
    attribute.map_or(0, |name| xxh3_64(name.as_bytes()))
}

/// Hashes each file's share of a column. A share of nulls has the digest 0, as if there were no such column.
pub(crate) struct ColumnDigests<'a> {
    files: &'a mut [StoredFile],
    key: u64,
    kind: ValueKind,
    /// The file that the next value is of, and its place there.
    next: (usize, u64),
    sum: u64,
    bytes: Vec<u8>,
}

impl<'a> ColumnDigests<'a> {
    /// Each digest joins its file's `columns` as that file's last value is pushed.
    pub(crate) fn new(files: &'a mut [StoredFile], attribute: Option<&str>, kind: ValueKind) -> Self {
        Self { files, key: column_key(attribute), kind, next: (0, 0), sum: 0, bytes: Vec::new() }
    }

    pub(crate) fn push(&mut self, cell: Cell<'_>) {
        let (at, row) = &mut self.next;
        while self.files.get(*at).is_some_and(|stored| stored.file.rows == 0) {
            *at += 1;
        }
        let Some(stored) = self.files.get_mut(*at) else { return };
        if !matches!(cell, Cell::Null) {
            self.bytes.clear();
            self.kind.rules().encode(cell, &mut self.bytes);
            self.sum = self.sum.wrapping_add(xxh3_64_with_seed(&self.bytes, *row));
        }
        *row += 1;
        if *row == stored.file.rows {
            stored.columns.get_or_insert_default().push([self.key, std::mem::take(&mut self.sum)]);
            self.next = (*at + 1, 0);
        }
    }
}

pub(crate) fn write_files(unit: &mut UnitWriter, files: &[StoredFile]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    // Straight to text, since a tree of values for 10,000 files would take megabytes.
    let text = serde_json::to_vec(files).map_err(|cause| invalid!("the input files cannot be recorded: {cause}"))?;
    unit.put(arrays::FILES, ZarrType::Uint8, None, &text)
}
