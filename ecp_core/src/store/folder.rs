//! The right to change an index, and the commit.
//!
//! Invariant: every unit that the manifest names is complete, synced and never written again. The swap in
//! [`Folder::publish`] is the only step a reader can see, so a crash leaves the old index or the new one, at worst
//! beside stray files, which the next writer sweeps.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::layout::{LOCK_FILE, METADATA, Maker, PLAN_FILE, is_our_file, origin_of};
use super::manifest::Manifest;
use super::sweep::{Committed, Sweep};
use super::unit::Unit;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{FORCE, OUTPUT};
use crate::parallel;
use crate::progress::Resources;
use crate::storage::{Location, Lock, Root, is_staging_name, staging_name};

/// Syncs made side by side share the file system's journal commits, so they finish far sooner than in turn.
const SYNC_THREADS: usize = 4;
/// Units that are removed from a bucket at once.
const REMOVAL_THREADS: usize = 8;

/// What a writer must know of a build that has begun in a folder and not yet committed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Planned {
    /// That in the names of its units.
    pub(crate) generation: u64,
    /// Whether it runs as tasks, which hold no lock.
    pub(crate) staged: bool,
}

impl Planned {
    pub(crate) fn read(root: &Root) -> Option<Self> {
        let plan: serde_json::Value = serde_json::from_slice(&root.read(PLAN_FILE).ok()??).ok()?;
        Some(Self { generation: plan["manifest"]["generation"].as_u64()?, staged: plan["staged"] == true })
    }

    pub(crate) fn made(&self, name: &str) -> bool {
        origin_of(name) == Some((self.generation, Maker::Build))
    }

    /// Whether the build made this, or one of its tasks may be making it.
    pub(crate) fn may_need(&self, name: &str) -> bool {
        self.made(name) || (self.staged && is_staging_name(name))
    }
}

/// An index folder, locked for writing.
#[derive(Debug)]
pub(crate) struct Folder {
    root: Root,
    /// The text of the published manifest, if there is one.
    published: Option<Vec<u8>>,
    /// Its units and its generation.
    live: HashSet<String>,
    generation: u64,
    /// In a bucket, the last commit, until the sweep that follows it.
    committed: Mutex<Option<Committed>>,
    /// In a bucket that was claimed, the latest generation in the name of any unit then.
    latest_found: u64,
    /// Set while it is unknown which manifest would survive a power cut. Nothing may then be swept.
    in_doubt: bool,
    lock: Box<dyn Lock>,
}

impl Folder {
    /// Locks an existing index, and returns its manifest.
    pub(crate) fn open(root: Root, resources: &Resources) -> Result<(Self, Manifest)> {
        Manifest::read(&root)?.require_writable(&root)?;
        let mut folder = Self::lock(root, resources)?;
        let text = Manifest::read_text(&folder.root)?;
        let manifest = Manifest::parse(&folder.root, &text)?;
        manifest.require_writable(&folder.root)?;
        folder.follow(&manifest, text);
        folder.drop_committed_plan()?;
        Ok((folder, manifest))
    }

    /// Locks a folder for a new index. Without `replace`, it must hold none.
    pub(crate) fn claim(root: Root, replace: bool, resources: &Resources) -> Result<Self> {
        Self::check_contents(&root, replace)?;
        let mut folder = Self::lock(root, resources)?;
        Self::check_contents(&folder.root, replace)?;
        if folder.root.is_remote() {
            folder.latest_found =
                folder.root.list()?.iter().filter_map(|name| Some(origin_of(name)?.0)).max().unwrap_or(0);
        }
        let Some(text) = folder.root.read(METADATA)? else { return Ok(folder) };
        let known = Manifest::parse(&folder.root, &text).ok();
        match known.filter(|manifest| manifest.require_writable(&folder.root).is_ok()) {
            Some(manifest) => {
                folder.follow(&manifest, text);
                folder.drop_committed_plan()?;
            }
            // What a damaged or newer manifest names is unknown, so all stays until the new index has replaced it.
            None => {
                folder.live = folder.root.list()?.into_iter().filter(|name| origin_of(name).is_some()).collect();
                folder.generation = folder.live.iter().filter_map(|name| Some(origin_of(name)?.0)).max().unwrap_or(0);
                folder.published = Some(text);
            }
        }
        Ok(folder)
    }

    /// The same for a folder that is made if need be.
    pub(crate) fn claim_at(location: &Location, replace: bool, resources: &Resources) -> Result<Self> {
        Self::check_claim(location, replace)?;
        Self::claim(location.create()?, replace, resources)
    }

    /// Fails as [`Self::claim_at`] would for what is there, and changes nothing.
    pub(crate) fn check_claim(location: &Location, replace: bool) -> Result<()> {
        match location.open() {
            Ok(root) => Self::check_contents(&root, replace),
            Err(EcpError::NotFound(_)) => Ok(()),
            Err(EcpError::InvalidInput(_)) => Err(never_replaced(location.name().display())),
            Err(other) => Err(other),
        }
    }

    fn check_contents(root: &Root, replace: bool) -> Result<()> {
        if !root.finds(METADATA)? {
            // Another writer's lock file may appear at any moment, so it is looked for last.
            let is_empty =
                if root.is_remote() { !root.finds("")? } else { root.list().is_ok_and(|names| names.is_empty()) };
            let vacant = is_empty || root.finds(LOCK_FILE)?;
            return if vacant { Ok(()) } else { Err(never_replaced(root)) };
        }
        match Manifest::read(root) {
            Err(EcpError::InvalidInput(_)) => Err(never_replaced(root)),
            Err(error @ (EcpError::Store { .. } | EcpError::Cancelled)) => Err(error),
            _ if replace => Ok(()),
            _ => Err(invalid!(
                "{root}: an index exists here already; pass {FORCE} to replace it, or choose another {OUTPUT}"
            )),
        }
    }

    fn lock(root: Root, resources: &Resources) -> Result<Self> {
        let lock = root.lock(LOCK_FILE, resources)?;
        // The last writer may have died between its swap and its sync.
        root.sync("")?;
        let (live, committed) = Default::default();
        Ok(Self { root, published: None, live, generation: 0, committed, latest_found: 0, in_doubt: false, lock })
    }

    fn follow(&mut self, manifest: &Manifest, text: Vec<u8>) {
        (self.live, self.generation, self.published) = (names_of(manifest), manifest.generation, Some(text));
    }

    /// A build may have died between its commit and the removal of its plan.
    fn drop_committed_plan(&self) -> Result<()> {
        match Planned::read(&self.root) {
            Some(planned) if self.live.iter().any(|name| planned.made(name)) => self.remove_plan(),
            _ => Ok(()),
        }
    }

    /// Notes that the calling thread now holds the lock.
    pub(crate) fn adopt(&mut self) {
        self.lock.adopt();
    }

    pub(crate) fn root(&self) -> &Root {
        &self.root
    }

    /// The least generation that the next commit may have.
    pub(crate) fn next_generation(&self) -> u64 {
        self.generation + 1
    }

    /// The least generation in whose units' names no earlier writer can still have a hand.
    pub(crate) fn fresh_generation(&self) -> u64 {
        self.generation.max(self.latest_found).max(self.spent_generation()) + 1
    }

    fn spent_generation(&self) -> u64 {
        self.lock.lease().map_or(0, |lease| lease.ledger().spent)
    }

    /// Whether a unit that is here can be named by the next commit. In a bucket, another may be about to delete it.
    pub(crate) fn may_adopt(&self, name: &str) -> bool {
        let is_safe = |(made, _)| made > self.generation.max(self.spent_generation());
        self.lock.lease().is_none() || self.is_live(name) || origin_of(name).is_some_and(is_safe)
    }

    /// The number of this writer's first unit.
    pub(crate) fn first_serial(&self) -> usize {
        self.lock.lease().map_or(0, |lease| lease.first_serial())
    }

    pub(crate) fn published_text(&self) -> Option<&[u8]> {
        self.published.as_deref()
    }

    /// Whether the published manifest names this unit.
    pub(crate) fn is_live(&self, name: &str) -> bool {
        self.live.contains(name)
    }

    pub(crate) fn in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Replaces the plan in one step, durably.
    pub(crate) fn write_plan(&self, text: &str) -> Result<()> {
        self.root.swap(&self.stage_file(text.as_bytes())?, PLAN_FILE, self.root.read(PLAN_FILE)?.as_deref())?;
        self.root.sync("")
    }

    pub(crate) fn remove_plan(&self) -> Result<()> {
        self.root.remove(PLAN_FILE, |name| name == PLAN_FILE)
    }

    fn stage_file(&self, text: &[u8]) -> Result<String> {
        let staged = staging_name();
        self.root.write(&staged, text)?;
        self.root.sync(&staged)?;
        Ok(staged)
    }

    /// Fails as a reader would, if `manifest` were published.
    pub(crate) fn check_readable(&self, manifest: &Manifest) -> Result<()> {
        Manifest::parse(&self.root, manifest.to_json().as_bytes()).map(drop)
    }

    /// Makes `manifest` the index, durably. After an error the folder must not be written again.
    pub(crate) fn publish(&mut self, manifest: &Manifest) -> Result<()> {
        self.publish_text(manifest, manifest.to_json().as_bytes())
    }

    /// The same for a manifest that is already spelled as `text`.
    pub(crate) fn publish_text(&mut self, manifest: &Manifest, text: &[u8]) -> Result<()> {
        let fresh: Vec<&Unit> = manifest.units().filter(|unit| !self.live.contains(&unit.name)).collect();
        parallel::map(SYNC_THREADS, fresh.len(), |unit| fresh[unit].sync(&self.root, &fresh[unit].name))?;
        let staged = self.stage_file(text)?;
        self.root.sync("")?;
        let uploaded = self.lock.lease().map(|lease| lease.uploaded());
        self.in_doubt = true;
        self.root.swap(&staged, METADATA, self.published.as_deref())?;
        self.root.sync("")?;
        let passed = self.next_generation()..=manifest.generation;
        *self.committed.get_mut() = uploaded.map(|uploaded| Committed { passed, uploaded });
        self.follow(manifest, text.to_vec());
        self.in_doubt = false;
        Ok(())
    }

    /// Removes the units and staging files that are not published, but for those that `keep` picks.
    ///
    /// What cannot be removed only takes up room, and the next sweep tries again.
    pub(crate) fn sweep(&self, keep: impl Fn(&str) -> bool) {
        if self.lock.is_ours() {
            self.sweep_among(self.root.list().ok(), self.bucket_sweep(), keep);
        }
    }

    /// A writer's sweep. It spares `pending`, and whatever an unfinished build or optimization may need.
    pub(crate) fn sweep_around(&self, pending: &Manifest) {
        if !self.lock.is_ours() {
            return;
        }
        let (pending, sweep) = (names_of(pending), self.bucket_sweep());
        let candidates = sweep.as_ref().and_then(Sweep::candidates);
        let is_idle = sweep.as_ref().is_some_and(|sweep| sweep.committed.is_none());
        if is_idle && candidates.as_ref().is_some_and(|names| names.iter().all(|name| pending.contains(name))) {
            return;
        }
        let (names, planned) = (candidates.or_else(|| self.root.list().ok()), Planned::read(&self.root));
        self.sweep_among(names, sweep, |name| {
            let is_resumable = origin_of(name) == Some((self.next_generation(), Maker::Optimizer));
            pending.contains(name) || is_resumable || planned.is_some_and(|planned| planned.may_need(name))
        });
    }

    fn bucket_sweep(&self) -> Option<Sweep<'_>> {
        self.lock.lease().map(|lease| Sweep { lease, committed: self.committed.lock().take() })
    }

    fn sweep_among(&self, names: Option<Vec<String>>, sweep: Option<Sweep<'_>>, keep: impl Fn(&str) -> bool) {
        let stray = |name: &String| {
            (is_staging_name(name) || origin_of(name).is_some()) && !self.live.contains(name) && !keep(name)
        };
        let (root, mut strays) = (&self.root, names.into_iter().flatten().filter(stray).collect::<Vec<_>>());
        // If another index has been copied over this one, the strays are its units.
        if self.in_doubt || !(strays.is_empty() || root.read(METADATA).is_ok_and(|text| text == self.published)) {
            return;
        }
        if let Some(sweep) = &sweep {
            let planned = Planned::read(root).map(|planned| planned.generation);
            let is_finished = |name: &str| root.has(&format!("{name}/{METADATA}"));
            strays = sweep.condemn(strays, &self.live, planned, is_finished).unwrap_or_default();
        }
        let threads = if sweep.is_some() { REMOVAL_THREADS } else { 1 };
        let failures = parallel::map(threads, strays.len(), |stray| match root.remove(&strays[stray], is_our_file) {
            Err(EcpError::Cancelled) => Err(EcpError::Cancelled),
            other => Ok(other.err()),
        });
        failures.into_iter().flatten().flatten().for_each(|error| log::warn!("{error}"));
    }

    /// Removes the folder if it holds no index and nothing else.
    pub(crate) fn remove_if_bare(self) {
        if self.root.list().is_ok_and(|names| names == [LOCK_FILE]) {
            let _ = self.root.remove("", |name| name == LOCK_FILE);
        }
    }
}

fn names_of(manifest: &Manifest) -> HashSet<String> {
    manifest.units().map(|unit| unit.name.clone()).collect()
}

fn never_replaced(name: impl std::fmt::Display) -> EcpError {
    invalid!("{name}: this exists and is not an ecp index, so it is never replaced; choose another path")
}
