//! The stored record of how searches behave on an index. `calibrate` makes it, and `stopping` reads it.

use serde::{Deserialize, Serialize};

use super::unit::Unit;

/// How the leaf gap is spread over typical queries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeafGaps {
    pub(crate) mean: f32,
    /// Zero gives every query the same effort.
    pub(crate) deviation: f32,
}

/// The leaves that typical queries scan for their 10 nearest, on average, at a recall target.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsualEffort {
    pub(crate) recall: f64,
    pub(crate) effort: f32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// Live rows when it was measured.
    pub(crate) rows: u64,
    /// The caller's queries, if they were measured too.
    pub(crate) queries: Option<Unit>,
    /// How much more than usual a leaf's squared spread counts against it.
    pub(crate) spread_weight: f32,
    pub(crate) leaf_gap: LeafGaps,
    /// The share of the true neighbours that an exact search misses, since the stored rows are rounded.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) rounding_loss: f32,
    /// For a search that follows no links,
    #[serde(flatten)]
    pub(crate) plain: Correction,
    /// and for one that does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) linked: Option<Correction>,
}

/// How a built-in forecast errs on this index.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Correction {
    /// Added to the log odds that a neighbour is missed, in a usual search,
    pub(crate) bias: f32,
    /// and in one that goes far deeper.
    pub(crate) deep_bias: f32,
    /// In order of recall. It is empty if the bias was never measured.
    pub(crate) efforts: Vec<UsualEffort>,
}

fn is_zero(share: &f32) -> bool {
    *share == 0.0
}
