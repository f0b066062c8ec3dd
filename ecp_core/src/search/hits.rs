//! What searches and lookups return.

use serde::Serialize;

use crate::id::Id;
use crate::value::Value;

/// The work that one search did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SearchStats {
    /// Leaves whose codes were scanned. An exact search scans none.
    pub leaves: u64,
    /// Codes, or in an exact search rows, that were compared with the query.
    pub rows_scanned: u64,
    /// Rows whose exact distance was computed.
    pub rows_reranked: u64,
    /// The share of the neighbours that is forecast to be missed, as its bits, so that the type can be `Eq`.
    #[serde(skip)]
    missed: u32,
}

impl SearchStats {
    pub(super) fn expect_missed(&mut self, share: f32) {
        self.missed = share.to_bits();
    }

    pub(super) fn missed(self) -> f32 {
        f32::from_bits(self.missed)
    }
}

/// The rows found for one query, nearest first. Ties are in the order of insertion.
///
/// Two are equal if they hold the same rows, however much work each took.
#[derive(Debug, Clone, Default)]
pub struct Hits {
    pub(crate) ids: Vec<Id>,
    pub(crate) distances: Vec<f32>,
    pub(crate) fields: Vec<Vec<Value>>,
    pub(crate) stats: SearchStats,
}

impl Hits {
    /// The rows' ids.
    pub fn ids(&self) -> &[Id] {
        &self.ids
    }

    /// The rows' distances from the query. They are exact for the rows as [`Index::get`](crate::Index::get) gives them.
    pub fn distances(&self) -> &[f32] {
        &self.distances
    }

    /// For each attribute that the options named, in that order: its value in each hit.
    pub fn fields(&self) -> &[Vec<Value>] {
        &self.fields
    }

    /// The work done.
    pub fn stats(&self) -> SearchStats {
        self.stats
    }

    /// The share of the true neighbours that these hits are estimated to hold. After an exact search it is 1, or the
    /// [ceiling](crate::Index::recall_ceiling) of rounded rows.
    ///
    /// One query's estimate is rough, but the mean over many is close to their recall.
    pub fn expected_recall(&self) -> f32 {
        1.0 - self.stats.missed()
    }

    /// The number of hits.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether nothing was found.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }
}

impl PartialEq for Hits {
    fn eq(&self, other: &Self) -> bool {
        (&self.ids, &self.distances, &self.fields) == (&other.ids, &other.distances, &other.fields)
    }
}

/// A stored row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// Its id.
    pub id: Id,
    /// Its values, widened from their stored type. Rounded rows are decoded, and so approximate. Bits stay packed.
    pub vector: Vec<f32>,
    /// Every attribute of the index, by name.
    pub attributes: Vec<(String, Value)>,
}
