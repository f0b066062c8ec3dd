//! The names of the files in an index's folder.

use crate::storage::is_staging_name;
pub(crate) use crate::storage::{METADATA, SHARD_FILES};

/// Also marks a folder as ours before it has a manifest.
pub(super) const LOCK_FILE: &str = ".ecp-lock";
/// Describes a build that has begun and not yet committed.
pub(crate) const PLAN_FILE: &str = ".ecp-plan.json";
/// What the last sync saw of its files. It is no part of a commit.
pub(crate) const SYNC_FILE: &str = ".ecp-sync.json";

/// Every kind of unit. A sweep leaves a folder of any other name alone.
const UNIT_KINDS: [&str; 13] = [
    "part",
    "table",
    "deleted",
    "model",
    "segment",
    "codes",
    "queries",
    "sample",
    "routes",
    "branches",
    "source",
    "neighbours",
    "links",
];

/// Who made a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    Build,
    Writer,
    /// A writer that optimizes, and whose units the next one takes up if it is interrupted.
    Optimizer,
}

impl Maker {
    const ALL: [Self; 3] = [Self::Build, Self::Writer, Self::Optimizer];

    fn letter(self) -> char {
        match self {
            Self::Build => 'b',
            Self::Writer => 'w',
            Self::Optimizer => 'o',
        }
    }
}

/// Units are called `KIND-GENERATION-bN` if a build made them, and have the letter of any other maker in place of the `b`.
pub(crate) fn unit_name(kind: &str, generation: u64, maker: Maker, number: usize) -> String {
    debug_assert!(UNIT_KINDS.contains(&kind));
    format!("{kind}-{generation}-{}{number}", maker.letter())
}

/// The generation and the maker in a unit's name, or `None` if this is no unit's.
pub(crate) fn origin_of(name: &str) -> Option<(u64, Maker)> {
    let [kind, generation, serial] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let maker = Maker::ALL.into_iter().find(|maker| serial.starts_with(maker.letter()))?;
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
    pub(crate) const LINKS: &str = "links";
    pub(crate) const NEIGHBOURS: &str = "neighbours";
    pub(crate) const ROWS: &str = "rows";
    pub(crate) const LOOKUP: &str = "lookup";
    pub(crate) const FILES: &str = "files";
    pub(crate) const LABELS: &str = "labels";
    pub(crate) const GIVEN: &str = "given";
    pub(crate) const SUMS: &str = "sums";
    pub(crate) const PLACES: &str = "places";
    pub(crate) const OFFSETS: &str = "offsets";
}
