//! Reports a stage's progress, and hears between reports whether to stop.

use std::sync::atomic::{AtomicU64, Ordering};

use super::resources::Resources;
use super::stage::{Progress, Stage};
use crate::error::Result;

impl Resources {
    /// Announces a stage of `total` units.
    pub(crate) fn begin(&self, stage: Stage, total: u64) -> Meter<'_> {
        let meter = Meter { resources: self, stage, total, done: AtomicU64::new(0) };
        meter.report(0);
        meter
    }
}

/// Counts the work of one stage, across threads.
pub(crate) struct Meter<'a> {
    resources: &'a Resources,
    stage: Stage,
    total: u64,
    done: AtomicU64,
}

impl Meter<'_> {
    /// Reports `units` more as done, and fails if the job was cancelled.
    pub(crate) fn advance(&self, units: u64) -> Result<()> {
        if units > 0 {
            self.report(self.done.fetch_add(units, Ordering::Relaxed) + units);
        }
        self.resources.check_cancelled()
    }

    fn report(&self, done: u64) {
        if let Some(report) = &self.resources.progress {
            report(Progress { stage: self.stage, done: done.min(self.total), total: self.total });
        }
    }
}
