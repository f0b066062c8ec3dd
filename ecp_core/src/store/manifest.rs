//! The root `zarr.json`: everything that one commit consists of.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::array::{ArrayMeta, BLOCK_BYTES};
use super::calibration::Calibration;
use super::history::{Lineage, Upkeep};
use super::layout::{LOCK_FILE, METADATA};
use super::rows::RowFormat;
use super::unit::Unit;
use super::v1;
use crate::cluster::Leaders;
use crate::dtype::{EmbeddingDtype, MAX_DIM};
use crate::error::{EcpError, Result, invalid};
use crate::flags::ATTRS;
use crate::id::IdKind;
use crate::metric::Metric;
use crate::storage::{Root, not_an_index};
use crate::value::ValueKind;

/// The version of the on-disk format that this library writes. It reads this and every earlier one.
pub const FORMAT_VERSION: u32 = 2;

/// The additions to the format that this library understands. A manifest lists those that it uses, so that an addition
/// needs no new version.
const FEATURES: [&str; 0] = [];

/// The most rows that an index can store, counting deleted ones that no compaction has yet dropped.
pub const MAX_ROWS: u64 = u32::MAX as u64;

/// The options that shape the tree, kept so that retraining uses them again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexOptions {
    pub(crate) leaf_size: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) leaves: Option<usize>,
    pub(crate) levels: Option<usize>,
    pub(crate) leaders: Leaders,
    pub(crate) seed: u64,
}

/// A column stored beside the rows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attribute {
    /// The name that filters and fields use.
    pub name: String,
    /// `None` while every value has been null.
    #[serde(rename = "type")]
    pub kind: Option<ValueKind>,
    /// The narrowest type in which any of its floats arrived, unless that is f64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) precision: Option<EmbeddingDtype>,
    /// The column that it was first read from, if that had another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<String>,
    /// The type that the column was then asked to be read as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) read_as: Option<ValueKind>,
    /// Whether it is `text[]` only because no list has had an item. Such lists are stored alike under both list types.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_items: bool,
}

impl Attribute {
    /// One that has no values yet.
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), kind: None, precision: None, column: None, read_as: None, no_items: false }
    }

    /// Its type, as values of type `given` find it.
    pub(crate) fn kind_for(&self, given: Option<ValueKind>) -> Option<ValueKind> {
        given.filter(|given| self.no_items && given.item().is_some()).or(self.kind)
    }

    /// Gives it the type of the values about to be stored, which was `asked` for or else inferred.
    pub(crate) fn set_kind(&mut self, kind: ValueKind, asked: bool) {
        self.no_items = (self.no_items || self.kind.is_none()) && kind == ValueKind::TextList && !asked;
        self.kind = Some(kind);
    }

    pub(crate) fn note_precision(&mut self, precision: Option<EmbeddingDtype>) {
        self.precision = self.precision.into_iter().chain(precision).min_by_key(|dtype| dtype.size());
    }

    /// Without what only an add needs to know.
    pub(crate) fn as_shown(&self) -> Self {
        Self { column: None, read_as: None, no_items: false, ..self.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModelEntry {
    pub(crate) unit: Unit,
    /// The rows that a leaf was meant to get.
    pub(crate) leaf_size: usize,
    /// Live rows when it was trained.
    pub(crate) trained_rows: u64,
    /// The manifest's `rows_read` then.
    pub(crate) rows_read: u64,
    /// The skew of the leaves' sizes then.
    pub(crate) skew: f64,
}

/// A unit that covers a run of rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) rows: Range<u64>,
    pub(crate) unit: Unit,
}

/// The ids, attributes and origins of a run of rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableEntry {
    pub(crate) rows: Range<u64>,
    /// If the ids count up from this one, they are not stored.
    pub(crate) first_id: Option<u64>,
    pub(crate) unit: Option<Unit>,
    /// New values for some rows, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) updates: Vec<Unit>,
    /// The slots of the attributes that were dropped since the table was written, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) dropped: Vec<usize>,
}

impl TableEntry {
    pub(crate) fn units(&self) -> impl Iterator<Item = &Unit> {
        self.unit.iter().chain(&self.updates)
    }

    /// For each attribute in turn, the number that its arrays have here.
    pub(crate) fn slots(&self) -> impl Iterator<Item = usize> {
        (0..).filter(|slot| self.dropped.binary_search(slot).is_err())
    }

    /// Whether rewriting it would fold in updates, or leave dropped attributes behind.
    pub(crate) fn is_amended(&self) -> bool {
        !self.updates.is_empty() || !self.dropped.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The version in which it was stored.
    pub(crate) format_version: u32,
    /// What a program must understand to read the index, and besides to change it.
    pub(crate) reader_features: Vec<String>,
    pub(crate) writer_features: Vec<String>,
    pub(crate) generation: u64,
    pub(crate) tag: Option<String>,
    /// The caller's own keys and values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) meta: BTreeMap<String, String>,
    /// Whether the index was built in stages, whose commit a scheduler may run again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) staged: bool,
    pub(crate) metric: Metric,
    pub(crate) dim: usize,
    dtype: EmbeddingDtype,
    pub(crate) options: IndexOptions,
    /// `None` until the first rows arrive.
    pub(crate) id_kind: Option<IdKind>,
    /// Whether the first rows came with ids. Later rows then need theirs.
    pub(crate) given_ids: bool,
    /// The columns in which to look for those, in turn.
    pub(crate) id_columns: Vec<String>,
    /// The highest numeric id ever used.
    pub(crate) highest_id: Option<u64>,
    /// Input rows ever read, which is where the next file's rows are numbered from.
    pub(crate) rows_read: u64,
    /// In order, the `first_row` of each file in a table's list that a sync has replaced or removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) retired_files: Vec<u64>,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) model: Option<ModelEntry>,
    pub(crate) parts: Vec<Span>,
    pub(crate) tables: Vec<TableEntry>,
    /// Segments that cover the same rows hold different leaves.
    pub(crate) segments: Vec<Span>,
    /// Disjoint sets of dead rows.
    pub(crate) deleted: Vec<Unit>,
    pub(crate) calibration: Calibration,
    #[serde(default)]
    pub(crate) upkeep: Upkeep,
    #[serde(default)]
    pub(crate) lineage: Lineage,
}

impl Manifest {
    /// An index with no rows.
    pub(crate) fn empty(metric: Metric, dim: usize, dtype: EmbeddingDtype, options: IndexOptions) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            reader_features: Vec::new(),
            writer_features: Vec::new(),
            generation: 0,
            tag: None,
            meta: BTreeMap::new(),
            staged: false,
            metric,
            dim,
            dtype,
            options,
            id_kind: None,
            given_ids: false,
            id_columns: Vec::new(),
            highest_id: None,
            rows_read: 0,
            retired_files: Vec::new(),
            attributes: Vec::new(),
            model: None,
            parts: Vec::new(),
            tables: Vec::new(),
            segments: Vec::new(),
            deleted: Vec::new(),
            calibration: Calibration::default(),
            upkeep: Upkeep::default(),
            lineage: Lineage::default(),
        }
    }

    #[inline]
    pub(crate) fn row_format(&self) -> RowFormat {
        RowFormat::new(self.dim, self.dtype)
    }

    /// The rows that a leaf was meant to get.
    pub(crate) fn leaf_size(&self) -> usize {
        self.model.as_ref().map_or(0, |model| model.leaf_size)
    }

    /// Rows stored, dead or alive. They are numbered from 0 in the order of insertion.
    pub(crate) fn stored_rows(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    pub(crate) fn dead_rows(&self) -> u64 {
        self.deleted.iter().map(|unit| unit.rows(super::arrays::ROWS)).sum()
    }

    pub(crate) fn live_rows(&self) -> u64 {
        self.stored_rows().saturating_sub(self.dead_rows())
    }

    pub(crate) fn units(&self) -> impl Iterator<Item = &Unit> {
        let spans = self.parts.iter().chain(&self.segments).map(|span| &span.unit);
        let tables = self.tables.iter().flat_map(TableEntry::units);
        self.model
            .iter()
            .map(|model| &model.unit)
            .chain(spans)
            .chain(tables)
            .chain(&self.deleted)
            .chain(&self.calibration.queries)
    }

    /// The same commit, with each unit replaced by the one that `units` has for its name.
    pub(crate) fn with_units(&self, units: &HashMap<String, Unit>) -> serde_json::Result<Self> {
        fn replace(value: &mut Value, units: &HashMap<String, Unit>) {
            match value.get("arrays").and_then(|_| units.get(value["name"].as_str()?)) {
                Some(unit) => *value = json!(unit),
                None => match value {
                    Value::Object(members) => members.values_mut().for_each(|member| replace(member, units)),
                    Value::Array(items) => items.iter_mut().for_each(|item| replace(item, units)),
                    _ => {}
                },
            }
        }
        let mut body = json!(self);
        replace(&mut body, units);
        serde_json::from_value(body)
    }

    /// The position of the attribute called `name`.
    pub(crate) fn attribute(&self, name: &str) -> Result<usize> {
        let unknown = || invalid!("the index has no attribute {name:?}; {}", self.list_attributes());
        self.attributes.iter().position(|attribute| attribute.name == name).ok_or_else(unknown)
    }

    /// Forgets the attribute at `place`. Its arrays stay until their table is next rewritten.
    pub(crate) fn drop_attribute(&mut self, place: usize) {
        self.attributes.remove(place);
        for table in self.tables.iter_mut().filter(|table| table.units().next().is_some()) {
            let slot = table.slots().nth(place);
            table.dropped.extend(slot);
            table.dropped.sort_unstable();
        }
    }

    pub(crate) fn list_attributes(&self) -> String {
        if self.attributes.is_empty() {
            return format!("it has no attributes (build it with {ATTRS})");
        }
        let describe = |attribute: &Attribute| {
            format!("{:?} ({})", attribute.name, attribute.kind.map_or("null", ValueKind::name))
        };
        format!("its attributes are {}", self.attributes.iter().map(describe).collect::<Vec<_>>().join(", "))
    }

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
            false => not_an_index(root.name()),
        })
    }

    pub(crate) fn parse(root: &Root, text: &[u8]) -> Result<Self> {
        let mut group = serde_json::from_slice::<Value>(text).unwrap_or_default();
        let Some(mut body) = group.pointer_mut("/attributes/ecp").map(Value::take) else {
            return Err(if root.has(LOCK_FILE) {
                root.corrupt(METADATA, "the manifest is damaged")
            } else {
                not_an_index(root.name())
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
        let plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let sound_array = |(name, meta): (&String, &ArrayMeta)| {
            plain(name) && meta.block_bytes.is_none_or(|block| block.is_power_of_two() && block >= BLOCK_BYTES)
        };
        (1..=MAX_DIM).contains(&self.dim)
            && stored.is_some()
            && tiled(self.parts.iter().map(|part| &part.rows)) == stored
            && tiled(self.tables.iter().map(|table| &table.rows)) == stored
            && (self.model.is_some() || self.parts.is_empty())
            && self.units().all(|unit| plain(&unit.name) && unit.arrays.iter().all(sound_array))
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

    #[test]
    fn a_manifest_opens_however_its_numbers_were_spelled_or_its_text_indented() {
        let manifest = Manifest::empty(Metric::L2, 3, EmbeddingDtype::F32, IndexOptions::default());
        let indented = format!("{:#}", serde_json::from_str::<Value>(&manifest.to_json()).unwrap());
        let body = json!(manifest).to_string().replace(r#""mean":0.0"#, r#""mean":0e0"#);
        let (start, checksum) =
            (r#"{"zarr_format":3,"node_type":"group","attributes":"#, crc32fast::hash(body.as_bytes()));
        let respelled = format!(r#"{start}{{"ecp_crc32":{checksum},"ecp":{body}}}}}"#);
        assert!(respelled.contains("0e0"));
        let root = crate::storage::Location::new(".").and_then(|here| here.open()).unwrap();
        for text in [indented, respelled] {
            assert_eq!(Manifest::parse(&root, text.as_bytes()).unwrap(), manifest);
            assert!(Manifest::parse(&root, text.replace("l2", "ip").as_bytes()).is_err());
        }
    }
}
