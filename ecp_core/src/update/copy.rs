//! Copies one commit to another folder, as one commit of that folder.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::Serialize;

use crate::build::refuse_if_staged;
use crate::error::{EcpError, Result, invalid};
use crate::flags::FORCE;
use crate::progress::{Resources, Stage};
use crate::storage::{Access, Location, Root};
use crate::store::{FORMAT_VERSION, Folder, HeldUnit, Manifest, Planned, Unit, origin_of, renamed};
use crate::verify::{CHECK_BYTES_PER_THREAD, are_sound, check_units};

/// How to [`copy`] an index.
#[derive(Debug, Clone, Default)]
pub struct CopyOptions {
    force: bool,
    resources: Resources,
}

impl CopyOptions {
    /// Makes a new copy, or brings an earlier one up to date.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces any index at the destination, as a restore must. Anything else there is never replaced.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Sets the threads, the memory, the callbacks and the wait for the destination's lock.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self
    }
}

/// What [`copy`] did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CopySummary {
    /// The destination's commit.
    pub generation: u64,
    /// Its live rows.
    pub rows: u64,
    /// The size of its arrays.
    pub bytes: u64,
    /// The size of those that the destination lacked.
    pub copied_bytes: u64,
}

/// Copies the newest commit of the index at `from` to `to`, whatever writers do meanwhile, and checks every byte of
/// the copy. Only what `to` lacks is written, and its readers see one new commit.
///
/// An index that is at `to` already must be an earlier state of this one, unless the options force the copy.
///
/// ```
/// use ecp_core::{CopyOptions, EmbeddingsSource, IndexBuilder, IndexWriter, copy};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let (live, backup) = (folder.path().join("emb.ecp"), folder.path().join("backup.ecp"));
/// let index = IndexBuilder::new().build(&EmbeddingsSource::from_slice(&[1.0f32, 2.0, 3.0], 1)?, &live)?;
/// copy(&live, &backup, &CopyOptions::new())?;
///
/// let mut writer = IndexWriter::open(&live)?;
/// writer.delete([0u64, 1])?;
/// writer.commit()?;
/// drop(writer);
///
/// copy(&backup, &live, &CopyOptions::new().force(true))?;
/// assert_eq!(index.refresh()?.len(), 3);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
pub fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>, options: &CopyOptions) -> Result<CopySummary> {
    copy_at(&Location::new(from, &options.resources)?, &Location::new(to, &options.resources)?, options)
}

pub(crate) fn copy_at(from: &Location, to: &Location, options: &CopyOptions) -> Result<CopySummary> {
    let (source, resources) = (from.open()?, &options.resources.clone().shared());
    Manifest::read(&source)?.require_writable(&source)?;
    let pool = resources.pool();
    let _fetching = (source.hold_fetching(resources), to.hold_fetching(resources));
    let memory = pool.reserve_up_to(2 * CHECK_BYTES_PER_THREAD, usize::MAX, "copy an index")?;
    let threads = resources.thread_count().min(memory.bytes() / CHECK_BYTES_PER_THREAD - 1);
    let mut folder = Folder::claim_at(to, true, resources)?;
    let copied = refuse_if_staged(folder.root(), options.force).and_then(|()| {
        loop {
            let text = Manifest::read_text(&source)?;
            match (Transfer { source: &source, folder: &mut folder, options, threads }).run(&text) {
                // A writer may have committed, and swept files, before they were open. What has arrived is kept.
                Err(EcpError::Corrupt(_) | EcpError::NotFound(_))
                    if Manifest::read_text(&source).is_ok_and(|newest| newest != text) => {}
                other => return other,
            }
        }
    });
    // The units of a copy that was interrupted stay, for the same command to carry on from.
    if !matches!(copied, Err(EcpError::Cancelled)) {
        let planned = Planned::read(folder.root());
        folder.sweep(|name| planned.is_some_and(|planned| planned.may_need(name)));
    }
    if copied.is_err() {
        folder.remove_if_bare();
    }
    copied
}

struct Transfer<'a> {
    source: &'a Root,
    folder: &'a mut Folder,
    options: &'a CopyOptions,
    threads: usize,
}

impl Transfer<'_> {
    /// Copies the commit whose manifest is `text`.
    fn run(&mut self, text: &[u8]) -> Result<CopySummary> {
        let (root, resources) = (self.folder.root().clone(), &self.options.resources);
        let stored = Manifest::parse(self.source, text)?;
        let manifest = stored.with_rows_held();
        manifest.require_writable(self.source)?;
        let unchanged = self.check_destination(&manifest, text)?;
        // Files that are held open stay readable when a writer sweeps them.
        let access = Access::held_if_possible(manifest.units().map(|unit| unit.arrays.len()).sum());
        let held = HeldUnit::open_all(self.source, &stored, &manifest, &access)?;

        let generation = manifest.generation.max(self.folder.next_generation());
        let mut places = self.find_sound(&manifest, generation)?;
        let planned = Planned::read(&root);
        let found: HashSet<&str> = places.values().map(|unit| &*unit.name).collect();
        self.folder.sweep(|name| found.contains(name) || planned.is_some_and(|planned| planned.may_need(name)));
        let missing: Vec<&HeldUnit<'_>> = held.iter().filter(|held| !places.contains_key(&held.unit.name)).collect();
        let summary = CopySummary {
            generation,
            rows: manifest.live_rows(),
            bytes: manifest.units().map(Unit::bytes).sum(),
            copied_bytes: missing.iter().map(|held| held.unit.bytes()).sum(),
        };
        if unchanged && places.len() == held.len() && places.values().all(|unit| self.folder.is_live(&unit.name)) {
            return Ok(CopySummary { generation: self.folder.next_generation() - 1, ..summary });
        }

        root.require_space(summary.copied_bytes)?;
        let (meter, mut taken) = (resources.begin(Stage::Transfer, summary.copied_bytes), root.list()?);
        for held in &missing {
            let name = self.free_name(&held.unit.name, generation, &taken);
            taken.push(name.clone());
            places.insert(held.unit.name.clone(), held.copy_to(&root, name, &meter)?);
        }
        check_units(&root, missing.iter().map(|held| &places[&held.unit.name]), self.threads, resources)?;
        resources.check_cancelled()?;

        let mut copy = manifest.with_units(&places).map_err(|cause| self.source.corrupt("", cause))?;
        copy.generation = generation;
        if copy == manifest && manifest.format_version < FORMAT_VERSION {
            // The release that wrote it can then read the copy too.
            self.folder.publish_text(&copy, text)?;
        } else {
            copy.lineage.copy_of = Some(manifest.lineage.original(manifest.generation, text));
            self.folder.publish(&copy)?;
        }
        // The index is safe, and a plan that lingers only takes up room.
        let _ = planned.map(|_| self.folder.remove_plan());
        Ok(summary)
    }

    /// Refuses to overwrite commits that the source does not follow from. Returns whether this commit is there already.
    fn check_destination(&self, manifest: &Manifest, text: &[u8]) -> Result<bool> {
        let (root, commit) = (self.folder.root(), manifest.lineage.original(manifest.generation, text));
        let Some(present) = self.folder.published_text() else { return Ok(false) };
        if let Ok(Manifest { lineage, generation, .. }) = Manifest::parse(root, present) {
            let earlier = lineage.original(generation, present);
            if manifest.lineage.follows(commit, (&lineage, earlier)) {
                return Ok(commit == earlier);
            }
        }
        if self.options.force {
            return Ok(false);
        }
        Err(invalid!(
            "{root}: an index exists here already, and is not an earlier copy of {}; pass {FORCE} to replace it, or copy to another path",
            self.source
        ))
    }

    /// For each of the manifest's units, by name, one at the destination with the same contents and no damage.
    fn find_sound(&self, manifest: &Manifest, generation: u64) -> Result<HashMap<String, Unit>> {
        let root = self.folder.root();
        // A unit of a later generation would hold a name that a writer will want.
        let usable =
            |name: &String| origin_of(name).is_some_and(|(made, _)| made <= generation) && self.folder.may_adopt(name);
        let mut present: Vec<Unit> =
            (root.list()?.into_iter().filter(usable)).filter_map(|name| Unit::find(root, &name)).collect();
        present.sort_by_key(|unit| !self.folder.is_live(&unit.name));
        let mut places = HashMap::new();
        for unit in manifest.units() {
            if let Some(place) = present.iter().position(|twin| unit.is_held_by(twin)) {
                places.insert(unit.name.clone(), present.remove(place));
            }
        }
        // To read back all that a bucket holds would cost as much as to send it again. A forced copy does, to mend damage.
        let is_trusted = |unit: &Unit| root.is_remote() && !self.options.force && self.folder.is_live(&unit.name);
        if self.is_sound(places.values().filter(|unit| !is_trusted(unit)))? {
            return Ok(places);
        }
        let mut sound = HashMap::new();
        for (name, twin) in places {
            if is_trusted(&twin) || self.is_sound([&twin])? {
                sound.insert(name, twin);
            }
        }
        Ok(sound)
    }

    fn is_sound<'u>(&self, units: impl IntoIterator<Item = &'u Unit>) -> Result<bool> {
        are_sound(self.folder.root(), units, self.threads, &self.options.resources)
    }

    /// A unit keeps its name unless the destination may once have published that name, for other contents.
    fn free_name(&self, name: &str, generation: u64, taken: &[String]) -> String {
        let unused = origin_of(name).is_some_and(|(made, _)| made >= self.folder.fresh_generation());
        let mut number = self.folder.first_serial();
        let mut name = if unused { name.to_owned() } else { renamed(name, generation, number) };
        while taken.contains(&name) {
            number += 1;
            name = renamed(&name, generation, number);
        }
        name
    }
}
