//! All that is particular to format version 1, turned into today's types.

use serde_json::Value;

use crate::error::Result;
use crate::storage::{BlockSums, Checksums, Root};

const BLOCK_BYTES: u64 = 2 << 20;

/// The checksums of an array's whole file. They are listed in its metadata, at `key`, whose own checksum is `crc32`.
pub(super) fn checksums(root: &Root, key: &str, crc32: u32, file_bytes: u64) -> Result<Checksums> {
    let text = root.read_known(key, crc32)?.ok_or_else(|| root.corrupt(key, "the file is missing"))?;
    let listed =
        || serde_json::from_value(serde_json::from_slice::<Value>(&text).ok()?["attributes"]["crc32"].take()).ok();
    let sums = (crc32fast::hash(&text) == crc32)
        .then(listed)
        .flatten()
        .filter(|sums: &Vec<u32>| sums.len() as u64 == file_bytes.div_ceil(BLOCK_BYTES))
        .ok_or_else(|| root.corrupt(key, "the checksum does not match"))?;
    Ok(Checksums::new(BLOCK_BYTES, file_bytes, BlockSums::Listed(sums.into())))
}

/// Adds to a manifest's JSON what version 2 records, and gives its keys their names in version 2.
pub(super) fn upgrade(manifest: &mut Value) {
    // Version 1 did not say where ids came from. Any that it stored count as the user's.
    let stored =
        manifest["tables"].as_array().is_some_and(|tables| tables.iter().any(|table| table["first_id"].is_null()));
    manifest["given_ids"] = (stored || manifest["id_kind"] == "text").into();
    manifest["id_columns"] = if manifest["given_ids"] == true { &["id", "ids"][..] } else { &[] }.into();
    manifest["reader_features"] = Value::Array(Vec::new());
    manifest["writer_features"] = Value::Array(Vec::new());

    let calibration = &mut manifest["calibration"];
    rename(calibration, "tilt", "spread_weight");
    rename(calibration, "ease", "leaf_gap");
}

/// A missing key is left for deserializing to report.
fn rename(object: &mut Value, old: &str, new: &str) {
    if let Some(value) = object.as_object_mut().and_then(|object| object.remove(old)) {
        object[new] = value;
    }
}
