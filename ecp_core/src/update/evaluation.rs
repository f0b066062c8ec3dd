//! Measures an index under a calibration that is not yet committed.

use super::writer::IndexWriter;
use crate::build::SLACK;
use crate::error::Result;
use crate::evaluate::{EvalOptions, Evaluation};
use crate::index::OpenOptions;
use crate::source::EmbeddingsSource;

impl IndexWriter {
    /// [Calibrates](Self::calibrate) on `queries`, and measures the [preview](Self::preview) with them. Too small a cap
    /// for either is refused before both.
    pub fn calibrate_and_evaluate(
        &mut self,
        queries: &EmbeddingsSource<'_>,
        options: &EvalOptions,
    ) -> Result<Evaluation> {
        let open = OpenOptions::new().within(&self.resources);
        // The allocator keeps some of what the calibration frees.
        let _kept = self.resources.pool().hold(SLACK);
        let calibrating = self.resources.pool().hold(self.calibration_bytes(queries).saturating_add(2 * SLACK));
        drop((self.preview(&open)?.reserve_evaluation(Some(queries), options)?, calibrating));
        self.calibrate(queries)?;
        self.preview(&open)?.evaluate(Some(queries), options)
    }
}
