//! Decides what upkeep a commit owes, from the manifest alone.
//!
//! Invariant: work that follows the whole index falls due only once a fixed share of its rows has changed, so it costs a
//! constant for each row changed.

use crate::cluster::Leaders;
use crate::store::Manifest;

/// A commit compacts at one dead row for this many live ones. While it runs, the disk holds the live rows twice and the
/// dead ones once, which is 2.25 times the compacted size.
const LIVE_PER_DEAD_ROW: u64 = 4;
/// A search scans the codes of dead rows too. They are a small part of the index, so they are dropped much sooner.
const LIVE_PER_DEAD_CODE: u64 = 24;
/// A commit retrains once the tree has not seen one in this many rows, as when they have doubled or half are replaced.
const LIVE_PER_UNSEEN_ROW: u64 = 2;
/// Every query scans the strays, so many of them retrain sooner. They are counted at one new row for this many trained.
const TRAINED_PER_STRAY_COUNT: u64 = 32;
/// A commit refits the recall targets at one change for this many rows that were fitted.
const FITTED_PER_CHANGE: u64 = 4;
/// Upkeep that failed part of the way waits for one change for this many rows, so that small commits do not each repeat it.
const LIVE_PER_RETRY: u64 = 32;

/// The upkeep that the caller allows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowed {
    pub(super) merge: bool,
    pub(super) compact: bool,
    pub(super) retrain: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    /// Makes every code afresh, which also does the other chores.
    Rebuild { drop_dead: bool, retrain: bool },
    /// Merges all segments, without the codes of dead rows.
    Purge,
    /// Fits the recall targets again.
    Refit,
}

/// Rows ever added, plus those ever removed. A replaced row is one of each.
pub(super) fn churn(manifest: &Manifest) -> u64 {
    churn_at(manifest.rows_read, manifest.live_rows())
}

fn churn_at(rows_read: u64, live: u64) -> u64 {
    rows_read.saturating_add(rows_read.saturating_sub(live))
}

/// Whether `count` is at least one for every `each` of `rows`.
fn reaches(count: u64, each: u64, rows: u64) -> bool {
    count > 0 && count.saturating_mul(each) >= rows
}

/// Whether the commit from `published` to `manifest` should count the strays, which takes a pass over the lists.
pub(super) fn stray_count_due(published: &Manifest, manifest: &Manifest, allowed: Allowed) -> bool {
    let model = manifest.model.as_ref().filter(|_| allowed.compact && allowed.retrain);
    model.is_some_and(|model| {
        let step = (model.trained_rows / TRAINED_PER_STRAY_COUNT).max(1);
        let counts = |at: &Manifest| at.rows_read.saturating_sub(model.rows_read) / step;
        counts(manifest) > counts(published)
    })
}

/// The rewrite that is due, if any, in a commit that `adds` rows or does not.
pub(super) fn rewrite_due(manifest: &Manifest, adds: bool, many_strays: bool, allowed: Allowed) -> Option<Chore> {
    manifest.model.as_ref().filter(|_| allowed.compact && churn(manifest) >= manifest.upkeep.retry_at)?;
    let (live, dead) = (manifest.live_rows(), manifest.dead_rows());
    let retrain = (adds && allowed.retrain && live > 0 && manifest.options.leaders != Leaders::Given)
        && (many_strays || reaches(manifest.unseen_rows(), LIVE_PER_UNSEEN_ROW, live));
    // A compaction that is half due joins the retraining, rather than make the same codes again soon after.
    let drop_dead = reaches(dead, LIVE_PER_DEAD_ROW * if retrain { 2 } else { 1 }, live);
    if retrain || drop_dead {
        return Some(Chore::Rebuild { drop_dead, retrain });
    }
    reaches(dead.saturating_sub(manifest.upkeep.purged_rows), LIVE_PER_DEAD_CODE, live).then_some(Chore::Purge)
}

/// A refit reads only a sample of the index, so it is never turned off.
pub(super) fn refit_due(manifest: &Manifest) -> Option<Chore> {
    let model = manifest.model.as_ref()?;
    let fitted_at = manifest.upkeep.fitted_at.max(churn_at(model.rows_read, model.trained_rows));
    let (fitted, changes) = (manifest.calibration.rows, churn(manifest).saturating_sub(fitted_at));
    // The first rows of an empty index train a tree, and leave its fit to the commit. Version 1 stored another kind.
    let unfitted = manifest.calibration.plain.efforts.is_empty() && manifest.live_rows() > 1;
    (unfitted || reaches(changes, FITTED_PER_CHANGE, fitted)).then_some(Chore::Refit)
}

/// The churn at which to try again what has just failed.
pub(super) fn retry_at(manifest: &Manifest) -> u64 {
    churn(manifest) + manifest.live_rows() / LIVE_PER_RETRY
}
