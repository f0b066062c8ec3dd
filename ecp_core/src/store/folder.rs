//! The right to change an index, and the commit.
//!
//! Invariant: every unit that the manifest names is complete, synced and never written again. The rename in
//! [`Folder::publish`] is the only step a reader can see, so a crash leaves the old index or the new one, at worst
//! beside stray files, which the next writer sweeps.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::array::METADATA;
use super::manifest::Manifest;
use super::unit::{UNFINISHED, Unit};
use crate::error::{EcpError, Result, invalid};
use crate::fs::{self, Lock};
use crate::parallel;

/// Also marks a folder as ours before it has a manifest.
pub(super) const LOCK_FILE: &str = ".ecp-lock";
/// Describes a build that has begun and not yet committed.
pub(crate) const PLAN_FILE: &str = ".ecp-plan.json";

/// Syncs made side by side share the file system's journal commits, so they finish far sooner than in turn.
const SYNC_THREADS: usize = 4;

/// An index folder, locked for writing.
#[derive(Debug)]
pub(crate) struct Folder {
    root: PathBuf,
    /// The units of the published manifest.
    live: HashSet<String>,
    /// Set while it is unknown which manifest would survive a power cut. Nothing may then be swept.
    in_doubt: bool,
    lock: Lock,
}

impl Folder {
    /// Locks an existing index, and returns its manifest.
    pub(crate) fn open(root: &Path) -> Result<(Self, Manifest)> {
        Manifest::read(root)?;
        let mut folder = Self::lock(root)?;
        let manifest = Manifest::read(root)?;
        folder.live = names_of(&manifest);
        // The last writer may have died between its rename and its sync.
        fs::sync(root)?;
        // A build may have died between its commit and the removal of its plan.
        if folder.planned_units().is_some_and(|planned| folder.live.iter().any(|name| name.contains(&planned))) {
            fs::remove(&root.join(PLAN_FILE))?;
        }
        Ok((folder, manifest))
    }

    /// Locks a folder for a new index, creating it if need be. Returns the generation to commit.
    pub(crate) fn claim(root: &Path, replace: bool) -> Result<(Self, u64)> {
        Self::check_claim(root, replace)?;
        for missing in root
            .ancestors()
            .filter(|path| !path.as_os_str().is_empty() && !path.exists())
            .collect::<Vec<_>>()
            .iter()
            .rev()
        {
            fs::create_dir(missing).or_else(|error| if missing.is_dir() { Ok(()) } else { Err(error) })?;
            fs::sync(fs::parent(missing))?;
        }
        let mut folder = Self::lock(root)?;
        Self::check_claim(root, replace)?;
        fs::sync(root)?;
        if !root.join(METADATA).exists() {
            return Ok((folder, 1));
        }
        folder.live = match Manifest::read(root) {
            Ok(manifest) => {
                folder.live = names_of(&manifest);
                return Ok((folder, manifest.generation + 1));
            }
            // What a damaged or newer manifest names is unknown, so all stays until the new index has replaced it.
            Err(_) => fs::list(root)?.into_iter().filter(|name| generation_of(name).is_some()).collect(),
        };
        let newest = folder.live.iter().filter_map(|name| generation_of(name)).max();
        Ok((folder, newest.unwrap_or(0) + 1))
    }

    pub(crate) fn check_claim(root: &Path, replace: bool) -> Result<()> {
        let shown = root.display();
        if root.join(METADATA).exists() {
            match Manifest::read(root) {
                Err(EcpError::InvalidInput(_)) => {}
                Err(error @ EcpError::Store { .. }) => return Err(error),
                _ if replace => return Ok(()),
                _ => {
                    return Err(invalid!(
                        "{shown}: an index exists here already; pass --force to replace it, or choose another --output"
                    ));
                }
            }
        } else if root.symlink_metadata().is_err()
            || root.join(LOCK_FILE).exists()
            || fs::list(root).is_ok_and(|names| names.is_empty())
        {
            return Ok(());
        }
        Err(invalid!("{shown}: this exists and is not an ecp index, so it is never replaced; choose another --output"))
    }

    fn lock(root: &Path) -> Result<Self> {
        let locked = || {
            EcpError::Locked(format!(
                "{}: the index is locked by another writer; try again when it has finished",
                root.display()
            ))
        };
        let lock = Lock::try_take(&root.join(LOCK_FILE))?.ok_or_else(locked)?;
        Ok(Self { root: root.to_owned(), live: HashSet::new(), in_doubt: false, lock })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Whether the published manifest names this unit.
    pub(crate) fn has_published(&self, unit: &Unit) -> bool {
        self.live.contains(&unit.name)
    }

    /// What the names of an unfinished build's units contain, if one is planned.
    fn planned_units(&self) -> Option<String> {
        let plan: serde_json::Value = serde_json::from_slice(&std::fs::read(self.root.join(PLAN_FILE)).ok()?).ok()?;
        Some(format!("-{}-b", plan["manifest"]["generation"].as_u64()?))
    }

    pub(crate) fn in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Replaces a small file in one step, durably.
    pub(crate) fn replace_file(&self, name: &str, text: &str) -> Result<()> {
        let staged = self.stage_file(text)?;
        fs::rename(&staged, &self.root.join(name))?;
        fs::sync(&self.root)
    }

    fn stage_file(&self, text: &str) -> Result<PathBuf> {
        let staged = self.root.join(format!("{UNFINISHED}file"));
        fs::remove(&staged)?;
        fs::write(&staged, text.as_bytes())?;
        fs::sync(&staged)?;
        Ok(staged)
    }

    /// Makes `manifest` the index, durably. After an error the folder must not be written again.
    pub(crate) fn publish(&mut self, manifest: &Manifest) -> Result<()> {
        let fresh: Vec<&Unit> = manifest.units().filter(|unit| !self.live.contains(&unit.name)).collect();
        parallel::map(SYNC_THREADS, fresh.len(), |unit| fresh[unit].sync(&self.root.join(&fresh[unit].name)))?;
        let staged = self.stage_file(&manifest.to_json())?;
        fs::sync(&self.root)?;
        self.in_doubt = true;
        fs::rename(&staged, &self.root.join(METADATA))?;
        fs::sync(&self.root)?;
        (self.live, self.in_doubt) = (names_of(manifest), false);
        Ok(())
    }

    /// Removes the units and staging folders that are not published, but for those that `keep` picks.
    ///
    /// What cannot be removed only takes up room, and the next sweep tries again.
    pub(crate) fn sweep(&self, keep: impl Fn(&str) -> bool) {
        let ours = |name: &str| name.starts_with(UNFINISHED) || generation_of(name).is_some();
        for name in fs::list(&self.root).unwrap_or_default() {
            if !self.in_doubt && self.lock.is_ours() && ours(&name) && !self.live.contains(&name) && !keep(&name) {
                let _ = fs::remove(&self.root.join(name)).inspect_err(|error| log::warn!("{error}"));
            }
        }
    }

    /// A writer's sweep. It spares `pending`, and whatever the tasks of an unfinished build may be writing.
    pub(crate) fn sweep_around(&self, pending: &Manifest) {
        let (pending, planned) = (names_of(pending), self.planned_units());
        let of_plan =
            |name: &str| planned.as_ref().is_some_and(|own| name.starts_with(UNFINISHED) || name.contains(own));
        self.sweep(|name| pending.contains(name) || of_plan(name));
    }

    /// Removes the folder if it holds no index and nothing else.
    pub(crate) fn remove_if_bare(self) {
        if fs::list(&self.root).is_ok_and(|names| names == [LOCK_FILE]) {
            let _ = fs::remove(&self.root);
        }
    }
}

fn names_of(manifest: &Manifest) -> HashSet<String> {
    manifest.units().map(|unit| unit.name.clone()).collect()
}

/// Units are called `KIND-GENERATION-bN` if a build made them, and `KIND-GENERATION-wN` if a writer did.
fn generation_of(name: &str) -> Option<u64> {
    let [_, generation, serial] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    serial.strip_prefix(['b', 'w'])?.parse::<u64>().ok()?;
    generation.parse::<u32>().ok().map(u64::from)
}
