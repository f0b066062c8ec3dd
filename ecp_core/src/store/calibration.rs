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
    /// Added to the log odds that a neighbour is missed, as the built-in forecast gives them, in a usual search,
    #[serde(default)]
    pub(crate) bias: f32,
    /// and in one that goes far deeper.
    #[serde(default)]
    pub(crate) deep_bias: f32,
    /// In order of recall. It is empty if the bias was never measured.
    #[serde(default)]
    pub(crate) efforts: Vec<UsualEffort>,
}
