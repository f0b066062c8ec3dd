//! The names of the files in an index's folder.

use crate::storage::is_staging_name;

/// The metadata of a zarr node. That of the root is the manifest.
pub(crate) const METADATA: &str = "zarr.json";
/// Also marks a folder as ours before it has a manifest.
pub(super) const LOCK_FILE: &str = ".ecp-lock";
/// Describes a build that has begun and not yet committed.
pub(crate) const PLAN_FILE: &str = ".ecp-plan.json";
/// What the last sync saw of its files. It is no part of a commit.
pub(crate) const SYNC_FILE: &str = ".ecp-sync.json";

/// The data files of arrays of one and of two axes.
pub(super) const SHARD_FILES: [&str; 2] = ["c.0", "c.0.0"];

/// Every kind of unit. A sweep leaves a folder of any other name alone.
const UNIT_KINDS: [&str; 10] =
    ["part", "table", "deleted", "model", "segment", "codes", "queries", "sample", "routes", "branches"];

/// Who made a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    Build,
    Writer,
}

/// Units are called `KIND-GENERATION-bN` if a build made them, and `KIND-GENERATION-wN` if a writer did.
pub(crate) fn unit_name(kind: &str, generation: u64, maker: Maker, number: usize) -> String {
    debug_assert!(UNIT_KINDS.contains(&kind));
    format!("{kind}-{generation}-{}{number}", if maker == Maker::Build { 'b' } else { 'w' })
}

/// The generation and the maker in a unit's name, or `None` if this is no unit's.
pub(crate) fn origin_of(name: &str) -> Option<(u64, Maker)> {
    let [kind, generation, serial] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let maker = if serial.starts_with('b') { Maker::Build } else { Maker::Writer };
    let (generation, number) = (generation.parse::<u32>().ok()?.into(), serial.get(1..)?.parse().ok()?);
    (UNIT_KINDS.contains(&kind) && unit_name(kind, generation, maker, number) == name).then_some((generation, maker))
}

/// The name of a writer's unit of the same kind as the one called `name`.
pub(crate) fn renamed(name: &str, generation: u64, number: usize) -> String {
    format!("{}-{generation}-w{number}", name.split_once('-').map_or(name, |(kind, _)| kind))
}

/// Whether ecp makes files of this name, within a unit or while staging.
pub(super) fn is_our_file(name: &str) -> bool {
    name == METADATA || SHARD_FILES.contains(&name) || is_staging_name(name)
}

/// The names of arrays within units.
pub(crate) mod arrays {
    pub(crate) const VECTORS: &str = "vectors";
    pub(crate) const CODES: &str = "codes";
    pub(crate) const LISTS: &str = "lists";
    pub(crate) const ROWS: &str = "rows";
    pub(crate) const LOOKUP: &str = "lookup";
    pub(crate) const FILES: &str = "files";
    pub(crate) const LABELS: &str = "labels";
    pub(crate) const GIVEN: &str = "given";
}
