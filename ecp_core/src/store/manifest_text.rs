//! The manifest as the root `zarr.json`: how it is spelled, and all that is checked when it is read.

use std::ops::Range;

use serde_json::{Value, json};

use super::in_place::IN_PLACE_FEATURE;
use super::layout::{LOCK_FILE, METADATA};
use super::manifest::{FORMAT_VERSION, MAX_ROWS, Manifest};
use super::rows::{BITS_FEATURE, ROUNDED_FEATURE};
use super::unit::Unit;
use super::v1;
use crate::dtype::MAX_DIM;
use crate::error::{EcpError, Result};
use crate::storage::Root;

/// The additions to the format that this library understands. A manifest lists those that it uses, so that an addition
/// needs no new version.
const FEATURES: [&str; 3] = [ROUNDED_FEATURE, BITS_FEATURE, IN_PLACE_FEATURE];

impl Manifest {
    pub(crate) fn to_json(&self) -> String {
        let mut body = json!(self);
        body["format_version"] = FORMAT_VERSION.into();
        let attributes = json!({"ecp_crc32": crc32fast::hash(body.to_string().as_bytes()), "ecp": body});
        json!({"zarr_format": 3, "node_type": "group", "attributes": attributes}).to_string()
    }

    /// The text of the newest manifest of the index at `root`.
    pub(crate) fn read_text(root: &Root) -> Result<Vec<u8>> {
        root.read(METADATA)?.ok_or_else(|| match root.has(LOCK_FILE) {
            true => EcpError::NotFound(format!(
                "{root}: the build of this index has not finished; run the same build again"
            )),
            false => root.no_index(),
        })
    }

    pub(crate) fn parse(root: &Root, text: &[u8]) -> Result<Self> {
        let mut group = serde_json::from_slice::<Value>(text).unwrap_or_default();
        let Some(mut body) = group.pointer_mut("/attributes/ecp").map(Value::take) else {
            return Err(if root.has(LOCK_FILE) {
                root.corrupt(METADATA, "the manifest is damaged")
            } else {
                root.no_index()
            });
        };
        if let Some(version) = body["format_version"].as_u64().filter(|version| *version > u64::from(FORMAT_VERSION)) {
            return Err(EcpError::Unsupported(format!(
                "{root}: the index has format version {version}, newer than the {FORMAT_VERSION} that this ecp reads; upgrade ecp"
            )));
        }
        let matches = |json: &[u8]| group["attributes"]["ecp_crc32"] == crc32fast::hash(json);
        // A zarr library may have indented the file, so the text is also tried as it would be written now.
        if !(stored_body(text).is_some_and(matches) || matches(body.to_string().as_bytes()))
            || group["zarr_format"] != 3
            || group["node_type"] != "group"
        {
            return Err(root.corrupt(METADATA, "the checksum of the manifest does not match"));
        }
        if body["format_version"] == 1 {
            v1::upgrade(&mut body);
        }
        require_features(
            root,
            "read",
            body["reader_features"].as_array().into_iter().flatten().filter_map(Value::as_str),
        )?;
        let manifest: Self = serde_json::from_value(body).map_err(|cause| root.corrupt(METADATA, cause))?;
        manifest
            .is_consistent()
            .then_some(manifest)
            .ok_or_else(|| root.corrupt(METADATA, "the manifest contradicts itself"))
    }

    pub(crate) fn read(root: &Root) -> Result<Self> {
        Self::parse(root, &Self::read_text(root)?)
    }

    /// Refuses an index that holds something which this library would drop or spoil by committing.
    pub(crate) fn require_writable(&self, root: &Root) -> Result<()> {
        require_features(root, "change", self.writer_features.iter().map(String::as_str))
    }

    fn is_consistent(&self) -> bool {
        fn tiled<'a>(mut spans: impl Iterator<Item = &'a Range<u64>>) -> Option<u64> {
            spans.try_fold(0, |end, rows| (rows.start == end && rows.end > end).then_some(rows.end))
        }
        let stored = Some(self.stored_rows()).filter(|rows| *rows <= MAX_ROWS);
        (1..=MAX_DIM).contains(&self.dim)
            && stored.is_some()
            && tiled(self.parts.iter().map(|part| &part.rows)) == stored
            && tiled(self.tables.iter().map(|table| &table.rows)) == stored
            && tiled(self.links.iter().map(|span| &span.rows)).is_some_and(|linked| Some(linked) <= stored)
            && (self.model.is_some() || self.parts.is_empty())
            && self.units().all(Unit::is_well_formed)
    }
}

/// The text of the manifest within that of its group, where it comes last.
fn stored_body(text: &[u8]) -> Option<&[u8]> {
    Some(str::from_utf8(text).ok()?.split_once(r#""ecp":"#)?.1.strip_suffix("}}")?.as_bytes())
}

fn require_features<'a>(root: &Root, verb: &str, needed: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let lacking: Vec<String> =
        needed.into_iter().filter(|name| !FEATURES.contains(name)).map(|name| format!("{name:?}")).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(EcpError::Unsupported(format!(
        "{root}: the index uses {}, which this ecp cannot {verb}; upgrade ecp",
        lacking.join(" and ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::EmbeddingDtype;
    use crate::metric::Metric;
    use crate::store::{IndexOptions, RowFormat};

    #[test]
    fn a_manifest_opens_however_its_numbers_were_spelled_or_its_text_indented() {
        let manifest = Manifest::empty(Metric::L2, RowFormat::plain(3, EmbeddingDtype::F32), IndexOptions::default());
        let indented = format!("{:#}", serde_json::from_str::<Value>(&manifest.to_json()).unwrap());
        let body = json!(manifest).to_string().replace(r#""mean":0.0"#, r#""mean":0e0"#);
        let (start, checksum) =
            (r#"{"zarr_format":3,"node_type":"group","attributes":"#, crc32fast::hash(body.as_bytes()));
        let respelled = format!(r#"{start}{{"ecp_crc32":{checksum},"ecp":{body}}}}}"#);
        assert!(respelled.contains("0e0"));
        let root = crate::storage::Location::new(".", &crate::Resources::new()).and_then(|here| here.open()).unwrap();
        for text in [indented, respelled] {
            assert_eq!(Manifest::parse(&root, text.as_bytes()).unwrap(), manifest);
            assert!(Manifest::parse(&root, text.replace("l2", "ip").as_bytes()).is_err());
        }
    }
}
