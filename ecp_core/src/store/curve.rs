//! The stored record of recall as measured against effort. `calibrate` makes it, and `stopping` reads it.

use serde::{Deserialize, Serialize};

use super::unit::Unit;

/// One measured setting of a search.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CurvePoint {
    /// Leaves scanned, on average.
    pub(crate) effort: f32,
    /// How many standard errors below its estimate a row's distance is allowed to be. It sets the rerank depth.
    pub(crate) bound_sigmas: f32,
    pub(crate) recall: f32,
}

/// The points for one `k`, in order of effort. Recall does not fall along them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Curve {
    pub(crate) k: usize,
    pub(crate) points: Vec<CurvePoint>,
}

/// How the leaf gap is spread over typical queries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeafGaps {
    pub(crate) mean: f32,
    /// Zero gives every query the same effort.
    pub(crate) deviation: f32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// Live rows when it was measured.
    pub(crate) rows: u64,
    /// The caller's queries, if they were used in place of stored rows.
    pub(crate) queries: Option<Unit>,
    /// How much more than usual a leaf's squared spread counts against it.
    pub(crate) spread_weight: f32,
    /// What the curves' efforts are shared among queries by.
    pub(crate) leaf_gap: LeafGaps,
    /// In order of `k`.
    pub(crate) curves: Vec<Curve>,
}
