//! The state of one query's search, which each of its steps works on.

use foldhash::HashSet;

use super::beam::Beam;
use super::best::Best;
use super::hits::SearchStats;
use super::scouting::Scout;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::kernel::{AlignedBytes, Found, Kernels, Streams};
use crate::model::Probe;
use crate::quant::Query;
use crate::stopping::{Evidence, Frontier, Sightings, Stopping, Trail};
use crate::store::Snapshot;

/// The most room for settled rows that a new query inherits. One large search must not slow the clearing of every later one.
const SETTLED_ROOM: usize = 2048;

/// A list that a query is to scan.
#[derive(Debug, Clone, Copy)]
pub(super) struct ListVisit {
    pub(super) place: u32,
    pub(super) turn: u32,
    /// Its leaf's squared distance.
    pub(super) square: f32,
}

/// The buffers that the queries of a batch take turns with.
#[derive(Clone, Default)]
pub(crate) struct Tools {
    pub(crate) probe: Probe,
    pub(super) taken: Found,
    /// Bounds and rows to rerank, as sort keys.
    pub(super) due: Vec<u64>,
    pub(super) buffer: AlignedBytes,
    pub(super) evidence: Evidence,
}

/// The state of a search, in buffers that serve one query after another.
#[derive(Clone, Default)]
pub(crate) struct Searcher {
    pub(crate) query: Query,
    pub(crate) tools: Box<Tools>,
    /// Whether to ask for all the bytes of a step from the device before reading any.
    pub(crate) cold: bool,
    /// Set while it only learns what a search will read from a server. It is then `cold` too.
    pub(super) scout: Option<Box<Scout>>,
    pub(crate) stats: SearchStats,
    /// The leaves probed so far.
    pub(super) frontier: Frontier,
    /// The lists of those probed last, and how many of them are in stages that have begun.
    pub(super) visits: Vec<ListVisit>,
    pub(super) staged: usize,
    /// The lists that are being loaded.
    pub(super) streams: Streams,
    /// Bounds of rows not yet reranked.
    pub(super) pool: Found,
    /// The codes that entered the pool, and may still be those of hits.
    pub(super) sightings: Sightings,
    /// How far above the limit a bound may be, and its row still be reranked.
    pub(super) slack: f32,
    /// No bound in the pool is below this.
    pub(super) floor: f32,
    /// Rows that are reranked or ruled out. A row may have two codes.
    pub(super) settled: HashSet<u32>,
    pub(super) best: Best,
    /// If it follows links: from which rows, and what the links gave.
    pub(super) beam: Beam,
    pub(super) trail: Trail,
    /// Whether every eligible row has been compared.
    pub(super) exhausted: bool,
    pub(crate) stopping: Stopping,
}

impl Searcher {
    /// Begins a new query.
    pub(crate) fn start(&mut self, snapshot: &Snapshot, query: &[f32]) -> Result<()> {
        self.start_weighted(snapshot, query, snapshot.manifest.calibration.spread_weight)
    }

    /// For calibration: begins a query under a spread weight that is not yet the index's.
    pub(crate) fn start_weighted(&mut self, snapshot: &Snapshot, query: &[f32], spread_weight: f32) -> Result<()> {
        let (dim, format) = (snapshot.manifest.dim, snapshot.manifest.row_format());
        if !format.takes(query.len()) {
            let (root, found) = (&snapshot.root, query.len());
            return Err(invalid!(
                "the query has {found} dimensions but {root} has {dim}; embed it with the index's model"
            ));
        }
        let query = format.query_values(query.into(), (query.len(), EmbeddingDtype::F32), |_| "the query".into())?;
        if !self.query.set(Kernels::best(), &query) {
            return Err(invalid!("the query holds NaN, an infinity or a value too large to square"));
        }
        if let Some(model) = &snapshot.model {
            model.space.aim(&mut self.query);
            format.aim(Kernels::best(), &mut self.query);
            self.tools.probe.start(model, &self.query, spread_weight);
        }
        self.forget();
        Ok(())
    }

    /// Drops all that was found for the query. Only an exact search can follow, since the probe stays where it is.
    pub(super) fn forget(&mut self) {
        self.settled.clear();
        self.settled.shrink_to(SETTLED_ROOM);
        self.pool.clear();
        self.sightings.clear();
        self.beam.clear();
        self.trail.clear();
        (self.stats, self.exhausted, self.stopping, self.frontier, self.slack) = Default::default();
    }

    /// The highest bound worth keeping.
    #[inline]
    pub(super) fn pool_limit(&self) -> f32 {
        (self.query.key_of(self.best.horizon()) + self.slack).min(f32::MAX)
    }
}
