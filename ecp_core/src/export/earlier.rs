//! Recognises an earlier table in text, by the names of its columns.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::formats::{InputFile, InputStream};
use crate::output::would_lose;

/// The most of a file that is read for its header, as it may have no line break at all.
const HEADER_BYTES: u64 = 1 << 20;

/// Reads the names of a file's columns, as that file spells them. `None` if it is another kind of file.
pub(super) type ReadNames = fn(InputStream) -> Option<Vec<String>>;

/// Why a table of `rows`, with the columns `names`, may not replace the file at `path`. An earlier one begins with `first`.
pub(super) fn objection(path: &Path, read: ReadNames, rows: &str, first: &[&str], names: &[String]) -> Option<String> {
    let is_earlier = |found: &Vec<String>| found.iter().take(first.len()).eq(first);
    let Some(found) = InputFile::open(path).ok().and_then(|file| read(file.stream(0))).filter(is_earlier) else {
        return Some(format!("exists, and is not an earlier file of {rows} in this format"));
    };
    found.iter().find(|name| !names.contains(name)).map(|name| would_lose(&format!("the column {name:?}")))
}

pub(super) fn csv_names(file: InputStream) -> Option<Vec<String>> {
    Some(csv::Reader::from_reader(file.take(HEADER_BYTES)).headers().ok()?.iter().map(str::to_owned).collect())
}

pub(super) fn table_names(file: InputStream) -> Option<Vec<String>> {
    Some(BufReader::new(file.take(HEADER_BYTES)).lines().next()?.ok()?.split_whitespace().map(str::to_owned).collect())
}

/// For JSON lines that have an object a row.
pub(super) fn jsonl_names(file: InputStream) -> Option<Vec<String>> {
    first_object::<Keys>(file).map(|keys| keys.0)
}

/// The object that a file of JSON lines begins with.
pub(super) fn first_object<T: DeserializeOwned>(file: InputStream) -> Option<T> {
    let mut reader = BufReader::new(file);
    // serde would also take a list of values for a struct.
    reader.fill_buf().ok()?.first().filter(|byte| **byte == b'{')?;
    T::deserialize(&mut serde_json::Deserializer::from_reader(reader)).ok()
}

/// The keys of an object, in order. Its values are passed over, so they take no memory and may be `1e999`.
#[derive(Default)]
pub(super) struct Keys(pub(super) Vec<String>);

impl<'de> serde::de::Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, serde::de::IgnoredAny)) = map.next_entry()? {
            self.0.push(key);
        }
        Ok(self)
    }
}

impl<'de> serde::Deserialize<'de> for Keys {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}
