//! What every writer provides: it says what its format can hold, and streams [`Item`]s to a [`Destination`].
//!
//! A writer only fills a draft. Where that may go, and putting it in place, are up to the caller.

pub(super) mod batches;
pub(super) mod item;
pub(super) mod times;

use std::io::{Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use self::batches::WriteJob;
use self::item::Item;
use super::scalar::Scalar;
use crate::error::{IoContext, Result};

/// Keys and values of metadata.
pub(crate) type Pairs = [(String, String)];

/// A file that is being written.
pub(crate) trait Destination: Write + Seek + Send {
    /// The path that it will have, for messages.
    fn path(&self) -> &Path;

    /// Where it is meanwhile, for a library that opens files itself.
    #[cfg(feature = "hdf5")]
    fn draft_path(&self) -> &Path;

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).doing("write", self.path())
    }
}

pub(crate) struct WriteSpec {
    pub(crate) writes: Writes,
    pub(crate) holds: Holds,
    pub(crate) has_metadata: bool,
    /// Without nulls, a column that has some is joined by a column of booleans.
    pub(crate) has_nulls: bool,
    /// Without lists, each is written as the text of its JSON.
    pub(crate) has_lists: bool,
    /// For an array's type and rank, that type, or if the format lacks it, one that holds its values exactly.
    pub(crate) nearest: fn(Scalar, usize) -> Scalar,
    /// Copies a file of the same format to the byte.
    pub(crate) rewrite: Option<Rewrite>,
    /// Whether a whole file of the same format can also be written with its vectors in another type.
    pub(crate) retypes: bool,
}

impl WriteSpec {
    /// What most formats hold: metadata, and any arrays with no nulls, no lists and no bf16.
    pub(super) const fn new(writes: Writes) -> Self {
        let nearest = |scalar, _| if scalar == Scalar::Bf16 { Scalar::F32 } else { scalar };
        Self {
            writes,
            holds: Holds::Arrays,
            has_metadata: true,
            has_nulls: false,
            has_lists: false,
            nearest,
            rewrite: None,
            retypes: true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    /// One array with no name. The columns of a table go in files beside it.
    OneArray,
    /// At most one matrix, and then columns of the same length.
    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    Table,
    /// Named arrays of any shapes.
    Arrays,
}

#[derive(Clone, Copy)]
pub(crate) enum Writes {
    File(WriteFile),
    /// It is given the path that the folder will have, and the empty folder to fill.
    #[cfg_attr(not(feature = "zarr"), expect(dead_code))]
    Folder(fn(&WriteJob<'_>, &[Item<'_>], &Pairs, &Path, &Path) -> Result<()>),
}

pub(crate) type WriteFile = fn(&WriteJob<'_>, &[Item<'_>], &Pairs, &mut dyn Destination) -> Result<()>;

/// Writes the header of a copy of a file, with more metadata. Returns the arrays' names, and the bytes to append.
type Rewrite = fn(&Path, &Pairs, &mut dyn Destination) -> Result<(Vec<String>, Vec<CopiedBytes>)>;

/// A run of bytes that a rewrite copies as it is.
pub(crate) struct CopiedBytes {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Range<u64>,
}

/// The error for a failure of a format's crate to write `path`.
#[cfg(any(feature = "hdf5", feature = "zarr", feature = "parquet"))]
pub(super) fn failure(path: &Path, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> crate::EcpError {
    crate::EcpError::Store { context: format!("{}: cannot write", path.display()), source: cause.into() }
}

/// The groups that `items` lie in, outermost first, in a format whose names are paths.
#[cfg(any(feature = "hdf5", feature = "zarr"))]
pub(super) fn groups<'i>(output: &Path, items: &'i [Item<'_>]) -> Result<Vec<&'i str>> {
    let (mut groups, names): (Vec<_>, std::collections::HashSet<_>) =
        (Vec::new(), items.iter().map(|item| item.entry.name.as_str()).collect());
    for name in items.iter().map(|item| &item.entry.name) {
        let parents = || name.match_indices('/').map(|(at, _)| &name[..at]);
        let reserved = |part: &str| part.trim_matches('.').is_empty() || part == "zarr.json" || part.contains('\0');
        if name.split('/').any(reserved) || parents().any(|parent| names.contains(parent)) {
            return Err(crate::error::invalid!(
                "{}: {name:?} cannot be the path of an array; rename it, or write .parquet",
                output.display()
            ));
        }
        groups.extend(parents());
    }
    groups.sort_unstable();
    groups.dedup();
    Ok(groups)
}
