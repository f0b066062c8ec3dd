//! Times searches at each setting, and counts the true neighbours that they find.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::truth::{self, truth_bytes};
use crate::budget::Reservation;
use crate::error::{Result, invalid};
use crate::flags::QUERIES;
use crate::id::Id;
use crate::index::{DEFAULT_K, Index, SearchOptions};
use crate::kernel::Kernels;
use crate::plural::counted;
use crate::progress::Resources;
use crate::search::{Hits, Room};
use crate::source::EmbeddingsSource;
use crate::stopping::{Depth, Goal};

/// Stored rows that play the queries. They measure recall to well within a hundredth.
const OWN_QUERIES: usize = 1000;
/// Efforts rise until recall reaches this. Beyond it, the last few neighbours cost more than all before.
const ENOUGH_RECALL: f64 = 0.99;
/// The fastest pass is the one least disturbed, so this many are made, unless they take longer than [`PATIENCE`].
const USUAL_PASSES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(2);
/// Short passes are the most easily disturbed, so more are made for as long as nobody would notice.
const MOST_PASSES: usize = 20;
const UNNOTICED: Duration = Duration::from_millis(200);
/// Distances within this share of each other tie, since they differ only in the rounding of an f32.
const TIE: f32 = 1e-6;

/// What is kept for each query besides its values: its id, its answer and two of its times.
const BYTES_PER_QUERY: usize = 128;

/// What [`Index::evaluate`] measures.
#[derive(Debug, Clone)]
pub struct EvalOptions {
    k: usize,
    efforts: Vec<usize>,
    recalls: Vec<f64>,
    truth: Option<(PathBuf, String)>,
    resources: Resources,
}

impl Default for EvalOptions {
    fn default() -> Self {
        Self::top(DEFAULT_K)
    }
}

impl EvalOptions {
    /// Measures recall among the `k` nearest, at efforts that rise until it is nearly 1.
    pub fn top(k: usize) -> Self {
        Self { k, efforts: Vec::new(), recalls: Vec::new(), truth: None, resources: Resources::new() }
    }

    /// Measures these efforts instead.
    #[must_use]
    pub fn efforts(mut self, efforts: impl IntoIterator<Item = usize>) -> Self {
        self.efforts = efforts.into_iter().collect();
        self
    }

    /// Measures these recall targets instead, or as well as any efforts given.
    #[must_use]
    pub fn recalls(mut self, targets: impl IntoIterator<Item = f64>) -> Self {
        self.recalls = targets.into_iter().collect();
        self
    }

    /// Takes each query's true neighbours, as ids in order, from a 2-D integer array, instead of computing them.
    ///
    /// They are refused if most queries have nearer rows than the rounding of the stored rows explains.
    #[must_use]
    pub fn truth(mut self, path: impl Into<PathBuf>, dataset: impl Into<String>) -> Self {
        self.truth = Some((path.into(), dataset.into()));
        self
    }

    /// The threads that compute exact neighbours, and the callbacks. The timed searches always use one thread.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self
    }
}

/// What [`Index::evaluate`] found. `ecp eval --format json` prints this.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The neighbours sought for each query.
    pub k: usize,
    /// The number of queries.
    pub queries: usize,
    /// The instruction set in use: `avx512`, `avx2`, `neon` or `portable`.
    pub kernels: &'static str,
    /// What the true neighbours are those of: `stored rows`, or `decoded rows` if the index has rounded them.
    pub against: &'static str,
    /// See [`Index::recall_ceiling`].
    pub recall_ceiling: Option<f64>,
    /// One for each effort, then one for each recall target.
    pub points: Vec<EvalPoint>,
}

/// One setting, measured on one thread with one query at a time.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct EvalPoint {
    /// The effort asked for; or, for a target, the mean number of leaves that it led to.
    pub effort: usize,
    /// The recall asked for, if any.
    pub target: Option<f64>,
    /// The share of the true neighbours found. A row that ties with the last true one counts as found.
    pub recall: f64,
    /// Queries a second, in the fastest of a few passes.
    pub qps: f64,
    /// The median latency in that pass, in milliseconds.
    pub p50_ms: f64,
    /// Its 99th percentile.
    pub p99_ms: f64,
    /// Codes scanned a query.
    pub rows_scanned: f64,
    /// Rows reranked a query.
    pub rows_reranked: f64,
}

/// Queries, with the distance of the last true neighbour of each and the number of those.
struct Exam<'a> {
    index: &'a Index,
    queries: Vec<f32>,
    /// The queries' own ids, if they are stored rows.
    own: Vec<Id>,
    answers: Vec<(f32, usize)>,
}

impl Index {
    /// Measures searches for `queries`, or with none for up to 1,000 stored rows, each left out of its own answer.
    pub fn evaluate(&self, queries: Option<&EmbeddingsSource<'_>>, options: &EvalOptions) -> Result<Evaluation> {
        if options.k == 0 || self.len() < 2 - usize::from(queries.is_some()) {
            return Err(invalid!(
                "{}: there is nothing to measure with {} and a k of {}",
                self.path().display(),
                counted(self.len(), "row"),
                options.k
            ));
        }
        let _memory = self.reserve_evaluation(queries, options)?;
        let exam = Exam::set(self, queries, options)?;
        let (mut top, store) = (SearchOptions::top(options.k).resources(options.resources.clone()), self.store());
        top.as_stored = true;
        let recall_ceiling = self.recall_ceiling();
        if let Some(ceiling) = recall_ceiling {
            log::info!(
                "recall is measured against the decoded {store} rows, which hold {ceiling} of the true neighbours"
            );
        }
        let at_effort =
            |effort: usize| Ok(EvalPoint { effort, ..exam.sit(&top.clone().effort(effort), &options.resources)? });
        let mut points = options.efforts.iter().copied().map(at_effort).collect::<Result<Vec<_>>>()?;
        if options.efforts.is_empty() && options.recalls.is_empty() {
            let mut effort = 1;
            while points
                .last()
                .is_none_or(|point| point.recall < ENOUGH_RECALL && point.effort < self.snapshot().leaves())
            {
                points.push(at_effort(effort)?);
                effort = (effort * 3 / 2).max(effort + 1);
            }
        }
        for target in &options.recalls {
            points.push(EvalPoint {
                target: Some(*target),
                ..exam.sit(&top.clone().recall(*target), &options.resources)?
            });
        }
        let against = if recall_ceiling.is_some() { "decoded rows" } else { "stored rows" };
        Ok(Evaluation {
            k: options.k,
            queries: exam.answers.len(),
            kernels: Kernels::best().name(),
            against,
            recall_ceiling,
            points,
        })
    }

    /// Under a cap, takes the memory for the queries, and checks that there is room to answer one.
    pub(crate) fn reserve_evaluation(
        &self,
        queries: Option<&EmbeddingsSource<'_>>,
        options: &EvalOptions,
    ) -> Result<Option<Reservation>> {
        let Some(pool) = self.pool() else { return Ok(None) };
        let count = queries.map_or(self.len().min(OWN_QUERIES), EmbeddingsSource::rows);
        // The list of values may be twice as long as it is full.
        let kept = count.saturating_mul(2 * 4 * self.dim() + BYTES_PER_QUERY);
        let truth = options.truth.as_ref().map_or(Ok(0), |(path, dataset)| truth_bytes(path, dataset))?;
        let memory =
            pool.hold(kept.saturating_add(truth).saturating_add(queries.map_or(0, EmbeddingsSource::reading_bytes)));
        // Given neighbours are compared with found ones, so there may be two answers at once.
        let k = options.k.saturating_add(1).saturating_mul(1 + usize::from(options.truth.is_some()));
        Room::require_any_answer(pool, &Goal::top(self.snapshot(), k, Depth::Exact, &options.resources))?;
        Ok(Some(memory))
    }
}

impl<'a> Exam<'a> {
    fn set(index: &'a Index, source: Option<&EmbeddingsSource<'_>>, options: &EvalOptions) -> Result<Self> {
        let (snapshot, k) = (index.snapshot(), options.k);
        let mut exam = Self { index, queries: Vec::new(), own: Vec::new(), answers: Vec::new() };
        if let Some(source) = source {
            exam.queries = snapshot.read_queries(source, usize::MAX)?;
        } else if options.truth.is_some() {
            return Err(invalid!("true neighbours were given without their queries; add {QUERIES}"));
        } else {
            let (live, count) = (snapshot.live(), index.len().min(OWN_QUERIES));
            for row in (0..count).filter_map(|place| live.select(((2 * place + 1) * index.len() / (2 * count)) as u32))
            {
                exam.queries.extend(snapshot.vector(row)?);
                exam.own.push(snapshot.table_of(row).id(row, &mut Default::default())?);
            }
        }
        let last_of = |distances: &[f32]| (distances.last().copied().unwrap_or(f32::NEG_INFINITY), distances.len());
        exam.answers = if let Some((path, dataset)) = &options.truth {
            let k = k.min(index.len());
            let lasts = truth::last_distances(index, &exam.queries, k, (path, dataset), &options.resources)?;
            lasts.into_iter().map(|last| (last, k)).collect()
        } else {
            let exact = SearchOptions::top(k.saturating_add(exam.own.len().min(1)))
                .exact()
                .resources(options.resources.clone());
            let mut answers = Vec::new();
            index.search_each(&exam.queries, &exact, &mut |number, hits: Hits| {
                let distances =
                    hits.ids().iter().zip(hits.distances()).filter(|(id, _)| exam.own.get(number as usize) != Some(id));
                answers.push(last_of(&distances.map(|(_, distance)| *distance).take(k).collect::<Vec<_>>()));
                Ok(())
            })?;
            answers
        };
        Ok(exam)
    }

    fn sit(&self, options: &SearchOptions, resources: &Resources) -> Result<EvalPoint> {
        let (count, started) = (self.answers.len() as f64, Instant::now());
        let mut fastest: Option<(Duration, Vec<Duration>)> = None;
        let (mut found, mut work) = (0, [0; 3]);
        for pass in 0..MOST_PASSES {
            if pass > 0 && started.elapsed() > if pass < USUAL_PASSES { PATIENCE } else { UNNOTICED } {
                break;
            }
            let mut times = Vec::with_capacity(self.answers.len());
            for (number, (query, (last, _))) in
                self.queries.chunks_exact(self.index.dim()).zip(&self.answers).enumerate()
            {
                resources.check_cancelled()?;
                let start = Instant::now();
                let hits = match self.own.get(number) {
                    Some(id) => self.index.search_by_id(id, options)?,
                    None => self.index.search(query, options)?,
                };
                times.push(start.elapsed());
                if pass == 0 {
                    let stats = hits.stats();
                    found += hits.distances().iter().filter(|distance| **distance <= last + TIE * last.abs()).count();
                    work = [work[0] + stats.leaves, work[1] + stats.rows_scanned, work[2] + stats.rows_reranked];
                }
            }
            fastest = fastest.into_iter().chain([(times.iter().sum(), times)]).min_by_key(|(total, _)| *total);
        }
        let (total, mut times) = fastest.unwrap_or_default();
        times.sort_unstable();
        let percentile = |share: f64| times[((share * count).ceil() as usize).max(1) - 1].as_secs_f64() * 1e3;
        Ok(EvalPoint {
            effort: (work[0] as f64 / count).round() as usize,
            target: None,
            recall: found as f64 / self.answers.iter().map(|(_, neighbours)| *neighbours).sum::<usize>().max(1) as f64,
            qps: count / total.as_secs_f64(),
            p50_ms: percentile(0.5),
            p99_ms: percentile(0.99),
            rows_scanned: work[1] as f64 / count,
            rows_reranked: work[2] as f64 / count,
        })
    }
}
