//! The unit that says where an in-place index's rows lie: in which files, and where in them.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::dtype::EmbeddingDtype;
use crate::error::{IoContext, Result, invalid};
use crate::flags::{IN_PLACE, OUTPUT};
use crate::formats::{Scalar, Tiles, Tiling};
use crate::storage::Root;
use crate::store::array::ZarrType;
use crate::store::layout::{arrays, origin_of};
use crate::store::unit::UnitWriter;

/// A run of an input's rows, and the type of their values.
#[derive(Clone)]
pub(crate) struct Located {
    pub(crate) scalar: Scalar,
    pub(crate) tiles: Tiles,
}

impl Located {
    pub(crate) fn rows(&self) -> u64 {
        self.tiles.tiling.rows.end - self.tiles.tiling.rows.start
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The name of the array in the files.
    pub(super) dataset: String,
    /// Their rows, one run after another, are the *source's* rows.
    pub(super) runs: Vec<StoredRun>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRun {
    /// The absolute path of the file or folder, and its path from the index's folder.
    pub(super) path: String,
    pub(super) relative: String,
    /// `f64`, or the name of an [`EmbeddingDtype`].
    pub(super) values: String,
    pub(super) tiling: Tiling,
    pub(super) offsets: Offsets,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Offsets {
    /// That of the only tile.
    One(u64),
    /// They are in the unit's array of offsets, from this place on.
    Listed(u64),
}

impl StoredRun {
    pub(super) fn scalar(&self) -> Option<Scalar> {
        if self.values == "f64" {
            Some(Scalar::F64)
        } else {
            self.values.parse::<EmbeddingDtype>().ok().map(Into::into)
        }
    }

    /// Where to look for it, in turn: as if it had moved with the index, which is in `home`, and as if it had stayed.
    pub(super) fn places(&self, home: Option<&Path>) -> impl Iterator<Item = PathBuf> {
        let follow = |mut path: PathBuf, part| {
            if part == Component::ParentDir {
                _ = path.pop()
            } else {
                path.push(part)
            }
            path
        };
        let moved = home.map(|home| Path::new(&self.relative).components().fold(home.to_owned(), follow));
        moved.filter(|moved| moved.as_path() != Path::new(&self.path)).into_iter().chain([self.path.clone().into()])
    }
}

/// The folder of an index, unless it is not on a local disk.
pub(super) fn home_of(root: &Root) -> Option<PathBuf> {
    root.name().canonicalize().ok().filter(|_| !root.is_remote())
}

/// Writes the record of `runs`, for the index in `root`.
pub(crate) fn write_source(
    unit: &mut UnitWriter,
    root: &Root,
    dataset: &str,
    runs: impl Iterator<Item = Result<Located>>,
) -> Result<()> {
    let home = home_of(root).ok_or_else(|| {
        invalid!("{root}: an in-place index must be in a local folder; build it without {IN_PLACE}, or build it locally and copy it")
    })?;
    let mut record = Record { dataset: dataset.to_owned(), runs: Vec::new() };
    let (mut list, mut last) = (unit.appender(arrays::OFFSETS, ZarrType::Uint64, None)?, None);
    for run in runs {
        let Located { scalar, tiles: Tiles { path, tiling, offsets: own } } = run?;
        let offsets = match &last {
            Some((shared, offsets)) if Arc::ptr_eq(shared, &own) => *offsets,
            _ if own.len() == 1 => Offsets::One(own[0]),
            _ => {
                let first = list.bytes() / ZarrType::Uint64.size();
                own.iter().try_for_each(|offset| list.push(&offset.to_le_bytes()))?;
                Offsets::Listed(first)
            }
        };
        last = Some((own, offsets));
        let [path, relative] = paths_of(Path::new(&path), &home)?;
        let values =
            scalar.embedding().filter(|_| scalar != Scalar::F64).map_or("f64", EmbeddingDtype::name).to_owned();
        record.runs.push(StoredRun { path, relative, values, tiling, offsets });
    }
    unit.close_appender(list)?;
    let text = serde_json::to_vec(&record).map_err(|cause| invalid!("the input files cannot be recorded: {cause}"))?;
    unit.put(arrays::FILES, ZarrType::Uint8, None, &text)
}

/// The absolute path, and the one from `home`. A link to the file itself is kept, as it is what the user would move.
fn paths_of(given: &Path, home: &Path) -> Result<[String; 2]> {
    let path = std::path::absolute(given).doing("find", given)?;
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let path = resolved().unwrap_or(path);
    let real = path.canonicalize().unwrap_or_default();
    let within = real.strip_prefix(home).ok().and_then(|rest| rest.iter().next()?.to_str());
    if within.and_then(origin_of).is_some() {
        return Err(invalid!(
            "{}: is a file of the index, which a commit would remove; move it out, or choose another {OUTPUT}",
            given.display()
        ));
    }
    let shared = home.components().zip(path.components()).take_while(|(a, b)| a == b).count();
    let up = home.components().skip(shared).map(|_| Component::ParentDir);
    let relative: PathBuf = up.chain(path.components().skip(shared)).collect();
    let text = path.to_str().zip(relative.to_str()).map(|(path, relative)| [path.to_owned(), relative.to_owned()]);
    text.ok_or_else(|| invalid!("{}: its path is not UTF-8, so an index cannot record it; rename it", path.display()))
}
