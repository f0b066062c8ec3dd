//! The one table through which messages name options, so that each front end's users read their own words.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering};

static AS_KEYWORDS: AtomicBool = AtomicBool::new(false);

/// Makes the messages of this process name options as Python's keywords, or else as the command's flags.
pub fn name_options_as_keywords(keywords: bool) {
    AS_KEYWORDS.store(keywords, Ordering::Relaxed);
}

/// An option or a command, as the command line and as Python spell it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Flag(&'static str, &'static str);

pub(crate) const ALL: Flag = Flag("--all", "--all");
pub(crate) const ATTRS: Flag = Flag("--attrs", "attrs=");
pub(crate) const BUILD: Flag = Flag("`ecp build`", "ecp.build");
pub(crate) const CACHE: Flag = Flag("--cache", "cache=");
pub(crate) const CACHE_SIZE: Flag = Flag("--cache-size", "cache_size=");
pub(crate) const CENTROIDS: Flag = Flag("--centroids", "centroids=");
pub(crate) const COMPACT: Flag = Flag("`ecp compact`", "Index.compact");
pub(crate) const DATASET: Flag = Flag("--dataset", "dataset=");
pub(crate) const DELETE: Flag = Flag("--delete", "delete=True");
pub(crate) const FIELDS: Flag = Flag("--fields", "fields=");
pub(crate) const FORCE: Flag = Flag("--force", "force=True");
pub(crate) const GROUP_BY: Flag = Flag("--group-by", "group_by=");
pub(crate) const IDS: Flag = Flag("--ids", "ids=");
pub(crate) const IDS_FILE: Flag = Flag("--ids-file", "ids_file=");
pub(crate) const IN_PLACE: Flag = Flag("--in-place", "in_place=True");
pub(crate) const LEADERS: Flag = Flag("--leaders", "leaders=");
pub(crate) const LEAF_SIZE: Flag = Flag("--leaf-size", "leaf_size=");
pub(crate) const LEAVES: Flag = Flag("--leaves", "leaves=");
pub(crate) const MEMORY: Flag = Flag("--memory", "memory=");
pub(crate) const META: Flag = Flag("--meta", "meta=");
pub(crate) const METRIC: Flag = Flag("--metric", "metric=");
pub(crate) const NO_IDS: Flag = Flag("--no-ids", "ids=False");
pub(crate) const ON_DUPLICATE: Flag = Flag("--on-duplicate", "on_duplicate=");
pub(crate) const OUTPUT: Flag = Flag("--output", "path");
pub(crate) const PER_GROUP: Flag = Flag("--per-group", "per_group=");
pub(crate) const QUERIES: Flag = Flag("--queries", "queries=");
pub(crate) const RELINK: Flag = Flag("`ecp relink`", "Index.relink");
pub(crate) const REPLACE: Flag = Flag("--replace", "replace=True");
pub(crate) const SKIP_INVALID: Flag = Flag("--skip-invalid", "skip_invalid=True");
#[cfg(feature = "remote")]
pub(crate) const STORAGE_OPTIONS: Flag = Flag("--storage-option", "storage_options=");
pub(crate) const STORE: Flag = Flag("--store", "store=");
pub(crate) const TEMP_DIR: Flag = Flag("--temp-dir", "temp_dir=");
pub(crate) const TRUTH: Flag = Flag("--truth", "truth=");
pub(crate) const WAIT: Flag = Flag("--wait", "timeout=");

impl Flag {
    /// The option set to a value, as in `--store f32` or `store="f32"`.
    pub(crate) fn with(self, value: impl Display) -> String {
        if AS_KEYWORDS.load(Ordering::Relaxed) {
            format!("{self}{:?}", value.to_string())
        } else {
            format!("{self} {value}")
        }
    }
}

impl Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if AS_KEYWORDS.load(Ordering::Relaxed) { self.1 } else { self.0 })
    }
}
