//! A build that has been planned, and the units that it has made so far.

use std::ffi::OsString;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::blueprint::Blueprint;
use super::recipe::Recipe;
use super::steps::{Naming, Steps};
use crate::error::{EcpError, Result, invalid};
use crate::model::Model;
use crate::progress::Resources;
use crate::storage::Root;
use crate::store::{Folder, Maker, Manifest, PLAN_FILE, Planned, Unit, read_dead, read_model, unit_name};

/// A build that has been planned.
#[derive(Debug)]
pub(super) struct PlannedBuild {
    pub(super) root: Root,
    pub(super) plan: Blueprint,
}

impl PlannedBuild {
    pub(super) fn read(root: Root) -> Result<Self> {
        let Some(text) = root.read(PLAN_FILE)? else {
            let state = if Manifest::read(&root).is_ok() {
                "its last build is committed"
            } else {
                "run `ecp stage plan` first"
            };
            return Err(EcpError::NotFound(format!("{root}: no build is planned here; {state}")));
        };
        let plan = Blueprint::from_json(&text).map_err(|cause| {
            invalid!(
                "{}: the plan is damaged, or of another release ({cause}); run `ecp stage plan --force` again",
                root.name_of(PLAN_FILE).display()
            )
        })?;
        Ok(Self { root, plan })
    }

    /// The staged build whose index is in `root`, if it has committed and no other is planned. It has no input to work on.
    pub(super) fn committed(root: &Root) -> Option<Self> {
        let manifest = Manifest::read(root).ok().filter(|manifest| manifest.staged && !root.has(PLAN_FILE))?;
        let (fingerprint, rows) = (manifest.model.as_ref()?.unit.plan, manifest.stored_rows() as usize);
        let plan = Blueprint {
            fingerprint,
            staged: true,
            recipe: Recipe::new(manifest.options, manifest.dim, rows, rows, None).ok()?,
            parts: manifest.parts.iter().map(|part| part.rows.start as usize..part.rows.end as usize).collect(),
            skip_invalid: false,
            files: Vec::new(),
            folder: OsString::new(),
            dataset: String::new(),
            files_fingerprint: None,
            manifest,
        };
        (fingerprint != 0).then(|| Self { root: root.clone(), plan })
    }

    /// Clears up after `error`. A staged build keeps its work, and an interrupted one its finished parts, for the same
    /// command to resume from.
    pub(super) fn abandon(&self, folder: Folder, error: EcpError) -> EcpError {
        let resumable = self.plan.fingerprint != 0 && self.find("part", 0).is_some();
        match Planned::read(&self.root) {
            Some(planned) if planned.staged || matches!(error, EcpError::Cancelled) && resumable => {
                folder.sweep(|name| planned.may_need(name));
            }
            _ if folder.in_doubt() => {}
            _ => {
                let _ = folder.remove_plan();
                folder.sweep(|_| false);
                folder.remove_if_bare();
            }
        }
        error
    }

    fn name(&self, kind: &str, number: usize) -> String {
        unit_name(kind, self.plan.manifest.generation, Maker::Build, number)
    }

    /// With `sync`, each unit is made durable as it is finished.
    pub(super) fn steps<'a>(&'a self, resources: &'a Resources, sync: bool) -> Steps<'a> {
        let naming = Naming::Planned { generation: self.plan.manifest.generation, plan: self.plan.fingerprint };
        Steps { root: &self.root, resources, naming, sync, all_its_own: false }
    }

    /// A finished unit of this plan.
    pub(super) fn find(&self, kind: &str, number: usize) -> Option<Unit> {
        Unit::find(&self.root, &self.name(kind, number)).filter(|unit| unit.plan == self.plan.fingerprint)
    }

    /// A unit that `step` should have made.
    pub(super) fn require(&self, kind: &str, number: usize, step: &str) -> Result<Unit> {
        self.find(kind, number).ok_or_else(|| {
            let name = self.name(kind, number);
            let fault = if self.root.has(&name) {
                "is foreign: it was not made for this plan. Delete it and"
            } else {
                "is missing;"
            };
            invalid!(
                "{}: part {number} {fault} run `ecp stage {step} --part {number}`",
                self.root.name_of(&name).display()
            )
        })
    }

    pub(super) fn dead(&self) -> Result<RoaringBitmap> {
        read_dead(&self.root, &self.plan.manifest.deleted)
    }

    pub(super) fn read_model(&self, unit: &Unit) -> Result<Arc<Model>> {
        read_model(&self.root, unit, &self.plan.manifest).map(Arc::new)
    }

    pub(super) fn is_encoded(&self, part: usize) -> bool {
        self.find("part", part).is_some() && self.find("codes", part).is_some()
    }
}
