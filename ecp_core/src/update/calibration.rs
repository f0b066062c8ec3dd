//! Fits a writer's recall targets, to the caller's queries or to the rows as they now are.

use super::policy;
use super::writer::IndexWriter;
use crate::build::{Recipe, SLACK};
use crate::error::Result;
use crate::evaluate::{EvalOptions, Evaluation};
use crate::index::OpenOptions;
use crate::source::EmbeddingsSource;
use crate::store::{Manifest, ZarrType, arrays};

/// The most queries that are stored for calibration. More would slow every refit, and sharpen it little.
const MOST_STORED_QUERIES: usize = 2000;

impl IndexWriter {
    /// Fits recall targets to these queries, and keeps them for every later fit.
    ///
    /// Targets hold without it, but a few hundred real queries bring the recall closer to them. At most 2,000 are used.
    pub fn calibrate(&mut self, queries: &EmbeddingsSource<'_>) -> Result<()> {
        self.change(|writer| {
            let _memory = writer.resources.pool().hold(writer.calibration_bytes(queries));
            let spare = writer.spare()?;
            let (values, mut manifest) =
                (writer.pending.read_queries(queries, MOST_STORED_QUERIES)?, writer.pending.manifest.clone());
            let unit = writer
                .steps()
                .unit("queries", 0, |unit| unit.put(arrays::VECTORS, ZarrType::Float32, Some(manifest.dim), &values))?;
            manifest.calibration.queries = Some(unit);
            writer.refit(&mut manifest, None, spare)?;
            Ok((manifest, ()))
        })
    }

    /// The queries that are kept are held as they are gathered, in a list that doubles, and as they are read back.
    fn calibration_bytes(&self, queries: &EmbeddingsSource<'_>) -> usize {
        let kept = queries.rows().min(MOST_STORED_QUERIES) * self.pending.manifest.dim * size_of::<f32>();
        queries.reading_bytes().saturating_add(3 * kept)
    }

    pub(super) fn refit(&self, manifest: &mut Manifest, recipe: Option<&Recipe>, spare: usize) -> Result<()> {
        manifest.upkeep.fitted_at = policy::churn(manifest);
        self.steps().calibrate(manifest, recipe, spare)
    }

    /// [Calibrates](Self::calibrate) on `queries`, and measures the uncommitted index with them. Too small a cap
    /// for either is refused before both.
    #[doc(hidden)]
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
