//! Does the upkeep that the policy asks for. None of it changes what the index holds, so a commit can do without it.

use super::policy::{self, Chore};
use super::writer::IndexWriter;
use crate::error::{EcpError, Result};
use crate::flags::COMPACT;
use crate::index::Fit;
use crate::store::{Manifest, Unit};

impl IndexWriter {
    pub(super) fn keep_up(&mut self) -> Result<()> {
        if let Some(chore) = self.rewrite_owed()? {
            self.rewrite(chore)?;
        }
        policy::refit_due(&self.pending.manifest).map_or(Ok(()), |chore| self.attempt(chore).map(drop))
    }

    /// Compacts or retrains now, if the commit would.
    pub(super) fn rebuild_if_owed(&mut self) -> Result<()> {
        match self.rewrite_owed()? {
            Some(chore @ Chore::Rebuild { .. }) => self.rewrite(chore),
            _ => Ok(()),
        }
    }

    /// The rewrite that a commit would now do.
    fn rewrite_owed(&self) -> Result<Option<Chore>> {
        Ok(match self.has_many_strays()? {
            true => policy::rewrite_due(&self.pending.manifest, true, true, self.allowed),
            false => self.rewrite_due(&self.pending.manifest),
        })
    }

    fn rewrite(&mut self, chore: Chore) -> Result<()> {
        let units = self.units_begun();
        // What was refused before it began costs nothing to try again.
        if !self.attempt(chore)? && self.units_begun() > units {
            self.pending.manifest.upkeep.retry_at = policy::retry_at(&self.pending.manifest);
        }
        Ok(())
    }

    pub(super) fn rewrite_due(&self, manifest: &Manifest) -> Option<Chore> {
        policy::rewrite_due(manifest, manifest.rows_read > self.published.rows_read, false, self.allowed)
    }

    /// Turns the failure of some upkeep into a warning, unless the caller asked to stop or the index is damaged.
    pub(super) fn unless_it_fails<T>(&self, name: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !matches!(error, EcpError::Cancelled | EcpError::Corrupt(_)) => {
                log::warn!("{}: skipped {name}, which a later commit or {COMPACT} will do: {error}", self.root());
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Only a commit that is due to count them says so.
    fn has_many_strays(&self) -> Result<bool> {
        if !policy::stray_count_due(&self.published, &self.pending.manifest, self.allowed) {
            return Ok(false);
        }
        let many = self.pending.with_lists(|whole| Ok(Fit::of(whole).has_many_strays()));
        Ok(self.unless_it_fails("counting the rows that the tree does not fit", many)? == Some(true))
    }

    /// Returns whether the chore was done.
    fn attempt(&mut self, chore: Chore) -> Result<bool> {
        let done = self.change(|writer| Ok((writer.perform(chore)?, ())));
        let name = match chore {
            Chore::Rebuild { drop_dead: true, .. } => "compacting",
            Chore::Rebuild { .. } => "retraining",
            Chore::Purge => "dropping the codes of deleted rows",
            Chore::Refit => "refitting the recall targets",
        };
        Ok(self.unless_it_fails(name, done)?.is_some())
    }

    fn perform(&mut self, chore: Chore) -> Result<Manifest> {
        let mut manifest = self.pending.manifest.clone();
        match chore {
            Chore::Rebuild { drop_dead, retrain } => {
                if drop_dead {
                    // Ids and attributes need room too, and a disk that upkeep fills would fail its other users.
                    let live_share = manifest.live_rows() as f64 / manifest.stored_rows() as f64;
                    let bytes: u64 = manifest.units().map(Unit::bytes).sum();
                    self.root().require_space((bytes as f64 * live_share) as u64)?;
                }
                let retrain = retrain || (drop_dead && self.allowed.retrain && self.has_abandoned_leaf()?);
                return self.rebuilt(drop_dead, retrain);
            }
            Chore::Purge => self.merge_segments(&mut manifest, 0, self.pending.leaves(), &self.pending.dead)?,
            Chore::Refit => self.refit(&mut manifest, None, self.spare()?)?,
        }
        Ok(manifest)
    }
}
