//! What a manifest remembers of earlier commits.

use serde::{Deserialize, Serialize};

/// When upkeep was last done. *Churn* is the rows ever added, plus those ever removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Upkeep {
    /// The churn when a writer last fitted the recall targets.
    pub(crate) fitted_at: u64,
    /// Dead rows that are known to have no codes.
    pub(crate) purged_rows: u64,
    /// The churn before which upkeep that has failed is not tried again.
    pub(crate) retry_at: u64,
}

/// A run of commits that were made one on another in one folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Branch {
    /// A hash of what the first of them held.
    pub(crate) id: u64,
    /// The fingerprint of the built or copied commit on which that was made.
    pub(crate) base: u64,
}

/// Names a commit, in whichever folder a copy of it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Original {
    pub(crate) generation: u64,
    /// A hash of the manifest's text.
    pub(crate) fingerprint: u64,
}

/// Lets a copy tell whether it would overwrite commits that its source does not follow from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lineage {
    /// `None` until a writer has committed.
    pub(crate) branch: Option<Branch>,
    /// Set by a copy, and cleared by a writer.
    pub(crate) copy_of: Option<Original>,
}

impl Lineage {
    /// The commit that is stored as `text` under `generation`, or that it is a copy of.
    pub(crate) fn original(&self, generation: u64, text: &[u8]) -> Original {
        self.copy_of.unwrap_or_else(|| Original { generation, fingerprint: xxhash_rust::xxh3::xxh3_64(text) })
    }

    /// The lineage of a writer's commit on `base`, whose lineage this is. `text` spells what the new commit holds.
    pub(crate) fn next(self, base: Original, text: impl FnOnce() -> String) -> Self {
        let begin = || Branch { id: xxhash_rust::xxh3::xxh3_64(text().as_bytes()), base: base.fingerprint };
        Self { branch: Some(self.branch.filter(|_| self.copy_of.is_none()).unwrap_or_else(begin)), copy_of: None }
    }

    /// Whether `commit`, whose lineage this is, is known to be `earlier` or to have been made from it.
    pub(crate) fn follows(&self, commit: Original, (lineage, earlier): (&Self, Original)) -> bool {
        // A folder that another program copied may have carried its branch on, so only ecp's own copies count here.
        let behind = lineage.copy_of.is_some() && earlier.generation < commit.generation;
        commit == earlier
            || self
                .branch
                .is_some_and(|branch| branch.base == earlier.fingerprint || (behind && lineage.branch == self.branch))
    }
}
