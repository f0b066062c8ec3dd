//! The manifest: everything that one commit consists of.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::attribute::Attribute;
use super::calibration::Calibration;
use super::history::{Lineage, Upkeep};
use super::rows::RowFormat;
use super::unit::Unit;
use crate::cluster::Leaders;
use crate::error::{Result, invalid};
use crate::flags::ATTRS;
use crate::id::IdKind;
use crate::metric::Metric;
use crate::value::ValueKind;

/// The version of the on-disk format that this library writes. It reads this and every earlier one.
pub const FORMAT_VERSION: u32 = 2;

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
#[serde(remote = "Self")]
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
    /// Whether it was built in place, whatever has since become of those rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) built_in_place: bool,
    pub(crate) metric: Metric,
    pub(crate) dim: usize,
    #[serde(flatten)]
    pub(crate) format: RowFormat,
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
    /// Where the rows of the first parts lie, if they are read in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<Unit>,
    pub(crate) parts: Vec<Span>,
    pub(crate) tables: Vec<TableEntry>,
    /// Segments that cover the same rows hold different leaves.
    pub(crate) segments: Vec<Span>,
    /// The links of the rows that there were when the index was last optimized.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) links: Vec<Span>,
    /// Disjoint sets of dead rows.
    pub(crate) deleted: Vec<Unit>,
    pub(crate) calibration: Calibration,
    #[serde(default)]
    pub(crate) upkeep: Upkeep,
    #[serde(default)]
    pub(crate) lineage: Lineage,
}

impl Serialize for Manifest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let manifest = Self::deserialize(deserializer)?;
        let format = manifest.format.complete(manifest.dim, manifest.metric);
        Ok(Self {
            format: format.ok_or_else(|| serde::de::Error::custom("the manifest contradicts itself"))?,
            ..manifest
        })
    }
}

impl Manifest {
    /// An index with no rows.
    pub(crate) fn empty(metric: Metric, format: RowFormat, options: IndexOptions) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            reader_features: format.feature().into_iter().map(String::from).collect(),
            writer_features: Vec::new(),
            generation: 0,
            tag: None,
            meta: BTreeMap::new(),
            staged: false,
            built_in_place: false,
            metric,
            dim: format.dim(),
            format,
            options,
            id_kind: None,
            given_ids: false,
            id_columns: Vec::new(),
            highest_id: None,
            rows_read: 0,
            retired_files: Vec::new(),
            attributes: Vec::new(),
            model: None,
            source: None,
            parts: Vec::new(),
            tables: Vec::new(),
            segments: Vec::new(),
            links: Vec::new(),
            deleted: Vec::new(),
            calibration: Calibration::default(),
            upkeep: Upkeep::default(),
            lineage: Lineage::default(),
        }
    }

    #[inline]
    pub(crate) fn row_format(&self) -> &RowFormat {
        &self.format
    }

    /// The rows that a leaf was meant to get.
    pub(crate) fn leaf_size(&self) -> usize {
        self.model.as_ref().map_or(0, |model| model.leaf_size)
    }

    /// Rows stored, dead or alive. They are numbered from 0 in the order of insertion.
    pub(crate) fn stored_rows(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    /// How many rows have come since the tree was trained. Those that are still stored are the last.
    #[inline]
    pub(crate) fn unseen_rows(&self) -> u64 {
        self.model.as_ref().map_or(0, |model| self.rows_read.saturating_sub(model.rows_read))
    }

    /// The stored rows that have links. They are the first.
    pub(crate) fn linked_rows(&self) -> u64 {
        self.links.last().map_or(0, |span| span.rows.end)
    }

    /// Links hold only while the rows keep their numbers and the model its space.
    pub(crate) fn drop_links(&mut self) {
        (self.links, self.calibration.linked) = Default::default();
    }

    pub(crate) fn dead_rows(&self) -> u64 {
        self.deleted.iter().map(|unit| unit.rows(super::arrays::ROWS)).sum()
    }

    pub(crate) fn live_rows(&self) -> u64 {
        self.stored_rows().saturating_sub(self.dead_rows())
    }

    pub(crate) fn units(&self) -> impl Iterator<Item = &Unit> {
        let spans = self.parts.iter().chain(&self.segments).chain(&self.links).map(|span| &span.unit);
        let tables = self.tables.iter().flat_map(TableEntry::units);
        self.model
            .iter()
            .map(|model| &model.unit)
            .chain(&self.source)
            .chain(spans)
            .chain(tables)
            .chain(&self.deleted)
            .chain(&self.calibration.queries)
    }

    /// The same commit, with each unit replaced by the one that `units` has for its name.
    pub(crate) fn with_units(&self, units: &HashMap<String, Unit>) -> serde_json::Result<Self> {
        fn replace(value: &mut Value, units: &HashMap<String, Unit>) {
            match value.get("arrays").and_then(Value::as_object).and_then(|_| units.get(value["name"].as_str()?)) {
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
}
