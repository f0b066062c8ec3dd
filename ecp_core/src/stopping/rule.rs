//! The stopping rule, as a search sees it: what to do first, and what to do next.

use super::cost::scan_pays;
use super::evidence::{Evidence, SoFar, log2};
use super::goal::{Depth, Goal};
use super::margin::{Margin, lost_by_rerank};
use super::network::log_odds;
use crate::filter::Selection;
use crate::metric::Metric;
use crate::model::Model;
use crate::quant::Query;
use crate::store::Correction;

/// A query stops once it is forecast to miss this multiple of what the target allows. Most stop well under that, since
/// they look only now and then, and their mean is then a little better than the target.
const TOLERANCE: f32 = 1.12;
/// At a low target the mean needs no such help, so the tolerance exceeds what it allows by this much at most.
const MOST_EXCESS: f32 = 0.006;
/// A step aims this much lower in log odds than is needed, so that the next look is usually the last.
const OVERSHOOT: f32 = 0.1;
/// Each look has a fixed cost, so a step multiplies the leaves by this at least.
const LEAST_GROWTH: f32 = 1.2;
/// The first look comes after this many leaves over the leaf gap, which is about a third of what most queries need,
const FIRST_LEAVES: f32 = 0.9;
/// less this many, so that a query whose first leaf stands far out looks after that one,
const FEWER_FIRST: f32 = 0.5;
/// but no later than this, since a small gap may also be a tie.
const MOST_FIRST_LEAVES: f32 = 10.0;
/// Those figures are for this many neighbours, and a search within a radius starts as one for as many does.
pub(crate) const USUAL_K: usize = 10;
/// The leaves that a search needs grow as about this power of the rank that its answer reaches among all rows.
const RANK_POWER: f32 = 0.4;
/// A search is likely to scan this multiple of the leaves of its first step.
const LIKELY_GROWTH: usize = 3;
/// The target at which an index's usual effort is taken, to guess what another effort will miss.
const USUAL_RECALL: f64 = 0.95;
/// The usual effort of an index that was never measured: a low one, which errs towards reranking more.
const UNMEASURED_EFFORT: f32 = 15.0;
/// A search counts as deep once it seeks this many neighbours,
pub(crate) const DEEP_K: usize = 300;
/// and goes from usual to deep between these multiples of the usual effort.
const USUAL_EFFORTS: f32 = 2.0;
const DEEP_EFFORTS: f32 = 8.0;
/// The correction was measured on rows like those that the tree was trained on. Hits that came later get nothing of a hopeful
/// one, and this much more in log odds,
const UNSEEN_DOUBT: f32 = 0.25;
/// or this under the inner product, where the leaves that rank first need not be those under which such rows were filed.
const UNSEEN_IP_DOUBT: f32 = 0.9;
/// A filter's rows may lie anywhere, and all its queries share them, so the forecast's errors do not average out. Each
/// halving of the eligible rows adds this to the log odds, up to the most.
const FILTER_DOUBT: f32 = 0.1;
const MOST_FILTER_DOUBT: f32 = 0.5;
/// Fewer hits than the usual show less of how a query differs from the rows, so each halving adds this to the log odds.
const FEW_HITS_DOUBT: f32 = 0.12;
/// A query is central if the mean of all rows is this many times nearer than its first leaf, as the mean of many rows is.
/// All such queries have the same neighbours, so the forecast's errors for them do not average out, and it is doubted:
const CENTRAL: f32 = 3.0;
/// by this much in log odds for each further doubling, up to this multiple.
const CENTRAL_DOUBT: f32 = 0.8;
const MOST_CENTRAL: f32 = 12.0;
/// The many tight leaves of a dense region come one after another. That they hold nothing says nothing of the wide leaves
/// behind them, so each doubling of the leaves that is owed to them takes back this much in log odds.
const DILUTION_DOUBT: f32 = 2.0;
/// What the usual effort is guessed to miss. It is high, since under an effort a shorter rerank saves more than it loses.
const GUESS_PER_EFFORT: f32 = 0.075;
/// The guess is held between these, as it is rough.
const GUESSED_MISSES: [f32; 2] = [0.0005, 0.25];

/// The next thing for a search to do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Reach this many leaves in all.
    Scan(usize),
    Exact,
    Stop,
}

/// One query's rule. The default is that of a new query; the pages of a cursor share one.
#[derive(Clone, Default)]
pub(crate) struct Stopping {
    /// The query's leaf gap, once it is known.
    pub(crate) gap: Option<f32>,
    pub(crate) margin: Margin,
    /// The share of the neighbours that the search sets out to miss at most.
    may_miss: f32,
    /// The leaves that the last step was to reach.
    asked: usize,
    /// The share that the answer was last forecast to miss.
    pub(crate) missed: f32,
}

/// The log odds of a miss at which a search for this target stops, and those that its steps aim at.
pub(crate) fn aim_for(recall: f32) -> [f32; 2] {
    let may_miss = 1.0 - recall;
    let enough = log_odds((TOLERANCE * may_miss).min(may_miss + MOST_EXCESS).min(1.0 - f32::EPSILON));
    [enough, enough - OVERSHOOT]
}

impl Stopping {
    /// How to begin an answer. `gap` finds the query's leaf gap, and earlier pages have `scanned` leaves.
    pub(crate) fn first_step(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        query: &Query,
        gap: impl FnOnce() -> f32,
        scanned: usize,
    ) -> Step {
        // Under these metrics every row is as near as any other to a query of zeros.
        let aimless = query.square == 0.0 && model.space.metric != Metric::L2;
        if aimless || goal.is_exact() {
            return Step::Exact;
        }
        let gap = *self.gap.get_or_insert_with(gap);
        let leaves = match goal.depth {
            Depth::Effort(effort) => {
                let leaves = (effort as f32 * goal.calibration.leaf_gap.share_of_effort(gap)).round();
                self.may_miss = goal.guess_missed(effort, leaves);
                leaves as usize
            }
            Depth::Recall(recall) => {
                self.may_miss = 1.0 - recall;
                // Strays are scanned with the first leaf, and under the inner product may be the whole answer.
                let has_strays =
                    model.space.metric == Metric::Ip && !goal.snapshot.places_of(model.strays()).is_empty();
                goal.first_leaves(if has_strays {
                    0.0
                } else {
                    (FIRST_LEAVES / gap - FEWER_FIRST).min(MOST_FIRST_LEAVES)
                })
            }
            Depth::Exact => return Step::Exact,
        };
        self.margin = Margin::new(self.may_miss);
        self.scan_to(goal, leaves.max(scanned).max(1))
    }

    /// What the answer still needs.
    pub(crate) fn next_step(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        so_far: &SoFar<'_>,
        evidence: &mut Evidence,
    ) -> Step {
        let (scanned, is_short) = (so_far.frontier.leaves, so_far.limit == f32::INFINITY);
        self.missed = lost_by_rerank(self.may_miss);
        // The probe cannot rank leaves for a query so far away that its estimates overflow.
        if scanned < self.asked || is_short && scanned >= model.leaves() {
            return Step::Exact;
        }
        if scanned >= model.leaves() {
            return Step::Stop;
        }
        if is_short {
            return self.scan_to(goal, 2 * scanned);
        }
        let central =
            CENTRAL_DOUBT * log2((so_far.frontier.centrality(so_far.query) / CENTRAL).clamp(1.0, MOST_CENTRAL));
        let bias = goal.bias(so_far.hits, scanned);
        let doubt = goal.doubt(so_far.hits, bias) + central + DILUTION_DOUBT * log2(so_far.frontier.dilution());
        let forecast = model.space.kernels.run(
            #[inline(always)]
            || evidence.forecast(goal, model, so_far, bias).doubted(doubt),
        );
        self.missed += (1.0 - self.missed) * forecast.likely_missed();
        let Depth::Recall(recall) = goal.depth else { return Step::Stop };
        let [enough, aim] = aim_for(recall);
        if forecast.odds[0] <= enough {
            return Step::Stop;
        }
        let growth = forecast.doublings_to(aim).exp2().max(LEAST_GROWTH);
        self.scan_to(goal, ((scanned as f32 * growth).round() as usize).max(scanned + 1))
    }

    fn scan_to(&mut self, goal: &Goal<'_>, leaves: usize) -> Step {
        self.asked = leaves.min(goal.snapshot.leaves());
        let is_given = matches!(goal.depth, Depth::Effort(_));
        if is_given || scan_pays(goal, self.asked, goal.rank()) { Step::Scan(self.asked) } else { Step::Exact }
    }
}

impl Goal<'_> {
    /// Whether the search is exact whatever the query.
    fn is_exact(&self) -> bool {
        match self.depth {
            Depth::Exact => true,
            Depth::Effort(effort) => effort >= self.snapshot.leaves(),
            Depth::Recall(_) => {
                self.eligible() <= Selection::ALWAYS_EXACT
                    || self.selection.is_some() && !scan_pays(self, LIKELY_GROWTH * self.first_leaves(1.0), self.rank())
            }
        }
    }

    /// The rank that the answer is likely to reach, among eligible rows.
    fn rank(&self) -> usize {
        if self.radius.is_finite() { self.k.min(USUAL_K) } else { self.k }
    }

    /// The same among all rows: the k nearest of a random share p lie as far out as the k/p nearest of all.
    fn reach(&self) -> f32 {
        self.rank() as f32 * self.snapshot.live_rows as f32 / self.eligible() as f32
    }

    /// The leaves that this search needs, as a multiple of those for the usual `k` with no filter.
    fn scale(&self) -> f32 {
        if self.k == USUAL_K && self.selection.is_none() {
            1.0
        } else {
            (self.reach() / USUAL_K as f32).powf(RANK_POWER)
        }
    }

    /// The leaves before the first look, if those are `usual` for the usual `k`. They should hold the whole answer.
    fn first_leaves(&self, usual: f32) -> usize {
        let rows_per_leaf = self.snapshot.live_rows as f32 / self.snapshot.leaves() as f32;
        (usual * self.scale()).max(self.reach() / rows_per_leaf).round() as usize
    }

    /// The index's correction of the forecast: the deep one, as far as `hits` or the `scanned` leaves exceed the usual.
    fn bias(&self, hits: &[u64], scanned: usize) -> f32 {
        let Correction { bias, deep_bias, .. } = *self.correction();
        let by_hits = log2(hits.len().max(1) as f32 / USUAL_K as f32) / log2((DEEP_K / USUAL_K) as f32);
        let by_leaves =
            log2(scanned as f32 / self.measured_effort() / USUAL_EFFORTS) / log2(DEEP_EFFORTS / USUAL_EFFORTS);
        bias + (deep_bias - bias) * by_hits.max(by_leaves).clamp(0.0, 1.0)
    }

    /// What is added to that `bias` for a search that is unlike those on which it was measured.
    fn doubt(&self, hits: &[u64], bias: f32) -> f32 {
        let few = FEW_HITS_DOUBT * log2(USUAL_K as f32 / hits.len().max(1) as f32).max(0.0);
        let filtered =
            (FILTER_DOUBT * log2(self.snapshot.live_rows as f32 / self.eligible() as f32)).min(MOST_FILTER_DOUBT);
        let unseen = if self.snapshot.manifest.metric == Metric::Ip { UNSEEN_IP_DOUBT } else { UNSEEN_DOUBT };
        (unseen - bias.min(0.0)) * self.unseen_share(hits) + few + filtered
    }

    /// The leaves that typical queries scan for the usual `k`, at the usual target.
    pub(crate) fn measured_effort(&self) -> f32 {
        let measured = self.correction().efforts.iter().find(|usual| usual.recall == USUAL_RECALL);
        measured.map_or(UNMEASURED_EFFORT, |usual| usual.effort)
    }

    /// About what an `effort` misses, which falls as it grows, and to nothing as this query's `leaves` near all there are.
    fn guess_missed(&self, effort: usize, leaves: f32) -> f32 {
        let missed = GUESS_PER_EFFORT * self.measured_effort() * self.scale() / effort as f32;
        (missed * (1.0 - leaves / self.snapshot.leaves() as f32)).clamp(GUESSED_MISSES[0], GUESSED_MISSES[1])
    }

    /// About the leaves that a typical query scans, or 0 if it is searched exactly.
    pub(crate) fn usual_effort(&self) -> usize {
        match self.depth {
            _ if self.is_exact() => 0,
            Depth::Effort(effort) => effort,
            Depth::Recall(recall) => (self.measured_effort() * self.scale() * (1.0 - USUAL_RECALL as f32)
                / (1.0 - recall))
                .min(self.snapshot.leaves() as f32) as usize,
            Depth::Exact => 0,
        }
    }
}
