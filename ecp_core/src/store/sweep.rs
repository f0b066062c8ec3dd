//! Decides which strays a writer may delete from a bucket, and when.
//!
//! A writer there can be paused at any point, even between deciding and deleting, and wake after its lease has passed to
//! another. So a stray is deleted only once no commit can ever name it, which stays true however late the delete arrives:
//!
//! - A commit of its generation, or of a later one, has left it out. Whoever made it needs an earlier manifest to be in
//!   place for its conditional put, and new units get later generations.
//! - Or this writer uploaded it and sent no manifest for it. Its generation is first recorded as spent, by a put that
//!   also proves that no other writer has had the lease.
//!
//! Readers hold no lock, so a unit that a manifest may have named waits until that commit is a grace period old.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::ops::RangeInclusive;

use super::layout::{Maker, origin_of};
use crate::storage::{Checkpoint, Lease};

/// Checkpoints within one grace period. They bound the ledger however many commits there are, and a unit waits at
/// most two of these shares of the period longer than it must.
const CHECKPOINTS: f64 = 8.0;
/// After this many commits within the grace period, listing what they have left would slow each further one.
const FEW_COMMITS: u64 = 32;

/// A commit that this writer has made, and not yet swept after.
#[derive(Debug)]
pub(super) struct Committed {
    /// The generations after the one that it replaced, up to its own. No earlier manifest named a unit of these.
    pub(super) passed: RangeInclusive<u64>,
    /// The units that were uploaded on the way to it.
    pub(super) uploaded: BTreeSet<String>,
}

pub(super) struct Sweep<'a> {
    pub(super) lease: &'a dyn Lease,
    pub(super) committed: Option<Committed>,
}

impl Sweep<'_> {
    fn is_over(&self, checkpoint: &Checkpoint) -> bool {
        // Times are whole seconds, so one more has to pass for the period to be sure.
        let period = self.lease.grace_period();
        let age = self.lease.now().map_or(0, |now| now.saturating_sub(checkpoint.time));
        period.is_zero() || age as f64 > period.as_secs_f64() + 1.0
    }

    /// The only units that a writer's sweep need look at, or `None` if it should list the bucket.
    pub(super) fn candidates(&self) -> Option<Vec<String>> {
        let oldest = self.lease.ledger().checkpoints.into_iter().next();
        let is_quiet = |committed: &Committed| {
            oldest.as_ref().is_none_or(|oldest| committed.passed.end().saturating_sub(oldest.generation) < FEW_COMMITS)
        };
        if oldest.as_ref().is_some_and(|oldest| self.is_over(oldest)) || self.committed.as_ref().is_some_and(is_quiet) {
            return None;
        }
        Some(
            self.committed
                .iter()
                .flat_map(|committed| committed.uploaded.clone())
                .chain(self.lease.uploaded())
                .collect(),
        )
    }

    /// Those of `strays` that may be deleted now, once the ledger has been brought up to date.
    ///
    /// `planned` is the generation of the build that is under way. A finished unit of that is a stray only if it was
    /// found damaged, and has to go so that it is made again.
    pub(super) fn condemn(
        &self,
        mut strays: Vec<String>,
        live: &HashSet<String>,
        planned: Option<u64>,
        is_finished: impl Fn(&str) -> bool,
    ) -> io::Result<Vec<String>> {
        let (before, uploaded) = (self.lease.ledger(), self.lease.uploaded());
        let mut ledger = before.clone();
        if let Some(committed) = &self.committed {
            let (time, spacing) = (self.lease.now()?, self.lease.grace_period().as_secs_f64() / CHECKPOINTS);
            let is_recent = |earlier: &Checkpoint| (time.saturating_sub(earlier.time) as f64) < spacing;
            if ledger.checkpoints.iter().nth_back(1).is_some_and(is_recent) {
                ledger.checkpoints.pop();
            }
            let (generation, live) = (*committed.passed.end(), live.iter().cloned().collect());
            ledger.checkpoints.push(Checkpoint { time, generation, live, planned });
        }
        let over = ledger.checkpoints.iter().take_while(|checkpoint| self.is_over(checkpoint)).count();
        let expired = ledger.checkpoints.drain(..over).next_back();
        strays.retain(|name| {
            // Any other stray has a staging name, and came with a folder that another tool uploaded.
            let Some((made, maker)) = origin_of(name) else { return true };
            let is_of = |plan: Option<u64>| maker == Maker::Build && plan == Some(made);
            let left_out = |commit: &Checkpoint| {
                made <= commit.generation && !commit.live.contains(name) && !is_of(commit.planned)
            };
            if uploaded.contains(name) {
                ledger.spent = ledger.spent.max(made);
                return true;
            }
            expired.as_ref().is_some_and(left_out)
                || self
                    .committed
                    .as_ref()
                    .map_or_else(|| is_of(planned) && is_finished(name), |committed| committed.passed.contains(&made))
        });
        if self.lease.is_misinformed() {
            return Ok(Vec::new());
        } else if ledger != before || !strays.is_empty() {
            self.lease.record(ledger)?;
        }
        Ok(strays)
    }
}
