//! Links an index's rows to their neighbours, for faster searches.

use super::writer::IndexWriter;
use crate::build::Resume;
use crate::error::Result;
use crate::store::Manifest;

impl IndexWriter {
    /// Links each row to its neighbours. Searches then follow the links, and reach their recall from fewer leaves.
    ///
    /// It takes several times as long as a build, and does nothing if every row has links already. If it is interrupted,
    /// and is the first change of the next writer too, that one carries on. Compacting and retraining link the rows again,
    /// so if the commit would do either, that is done first.
    pub fn optimize(&mut self) -> Result<()> {
        if self.lacks_links() {
            // The commit would otherwise discard the links, and make them a second time.
            self.rebuild_if_owed()?;
        }
        if !self.lacks_links() {
            return Ok(());
        }
        let generation = self.lasting_generation().filter(|_| self.pending.manifest == self.published);
        self.change(|writer| {
            let mut manifest = writer.pending.manifest.clone();
            // The search for neighbours goes by the fit, which an index of version 1 lacks.
            if manifest.calibration.plain.efforts.is_empty() {
                writer.refit(&mut manifest, None, writer.spare()?)?;
            }
            writer.link(&mut manifest, generation.map(|generation| Resume { generation }))?;
            Ok((manifest, ()))
        })
    }

    fn lacks_links(&self) -> bool {
        !self.is_empty() && self.pending.manifest.linked_rows() < self.pending.manifest.stored_rows()
    }

    pub(super) fn link(&self, manifest: &mut Manifest, resume: Option<Resume>) -> Result<()> {
        self.steps().link_rows(manifest, resume)?;
        self.steps().calibrate_links(manifest, self.spare()?)
    }
}
