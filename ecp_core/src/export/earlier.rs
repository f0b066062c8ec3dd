//! Recognises an earlier file of hits in text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::output::would_lose;

/// The most of a file that is read for its header, as it may have no line break at all.
const HEADER_BYTES: u64 = 1 << 20;

/// The columns that every table of hits begins with.
pub(super) const COLUMNS: [&str; 4] = ["query", "rank", "id", "distance"];

/// Reads the names of the fields of a file of hits, as that file spells them. `None` if it is another kind of file.
pub(super) type ReadFields = fn(File) -> Option<Vec<String>>;

/// Why hits with `fields` may not replace the file at `path`.
pub(super) fn objection(path: &Path, read: ReadFields, fields: &[String]) -> Option<String> {
    let Some(found) = File::open(path).ok().and_then(read) else {
        return Some("exists, and is not an earlier file of hits in this format".to_owned());
    };
    found.iter().find(|name| !fields.contains(name)).map(|name| would_lose(&format!("the column {name:?}")))
}

pub(super) fn csv_fields(file: File) -> Option<Vec<String>> {
    after_columns(csv::Reader::from_reader(file.take(HEADER_BYTES)).headers().ok()?.iter())
}

pub(super) fn table_fields(file: File) -> Option<Vec<String>> {
    after_columns(BufReader::new(file.take(HEADER_BYTES)).lines().next()?.ok()?.split_whitespace())
}

pub(super) fn jsonl_fields(file: File) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct HitsLine {
        #[serde(rename = "query")]
        _query: IgnoredAny,
        #[serde(rename = "ids")]
        _ids: IgnoredAny,
        #[serde(rename = "distances")]
        _distances: IgnoredAny,
        #[serde(default)]
        fields: BTreeMap<String, IgnoredAny>,
    }
    let mut reader = BufReader::new(file);
    // serde would also take a list of three values for a line.
    reader.fill_buf().ok()?.first().filter(|byte| **byte == b'{')?;
    let line = HitsLine::deserialize(&mut serde_json::Deserializer::from_reader(reader)).ok()?;
    Some(line.fields.into_keys().collect())
}

fn after_columns<'h>(mut header: impl Iterator<Item = &'h str>) -> Option<Vec<String>> {
    header.by_ref().take(COLUMNS.len()).eq(COLUMNS).then(|| header.map(str::to_owned).collect())
}
