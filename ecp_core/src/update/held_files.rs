//! Refuses to number the rows of a file twice, as a job that is run again would.
//!
//! Rows with no ids clash with nothing, so a file is known by its rows: those under the ids that it got are compared
//! with the new file's, under whatever name that comes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::build::{BATCH_BYTES, RowSource, batches};
use crate::error::{Result, invalid};
use crate::flags::IDS_FILE;
use crate::id::Id;
use crate::plural::counted;
use crate::progress::Resources;
use crate::source::SourceFile;
use crate::store::{Finder, Snapshot, StoredFile};

/// A held file is looked up by the earliest stored of this many of its live rows, so that a replaced row is seldom the one.
const ANCHOR_CHOICES: usize = 16;

/// A file that the index has numbered.
struct Held {
    file: SourceFile,
    first_id: u64,
    /// The place in it of a row that is still stored, and that row's number in the index.
    anchor: (u64, u32),
}

struct Comparison<'a> {
    snapshot: &'a Snapshot,
    finder: Finder<'a>,
    offered: &'a dyn RowSource,
    resources: &'a Resources,
}

impl Comparison<'_> {
    /// Rows are compared by their [identity](crate::store::RowFormat::identity).
    fn held_row(&self, row: u32) -> Result<Vec<u8>> {
        let format = self.snapshot.manifest.row_format();
        let mut bytes = vec![0; format.bytes()];
        self.snapshot.read_rows(row.into(), &mut bytes).map(|()| format.identity(&bytes).into_owned())
    }

    fn offered_rows(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        self.resources.check_cancelled()?;
        let mut bytes = vec![0; rows.len() * self.offered.row_bytes()];
        self.offered.read(rows, &mut bytes, &mut Vec::new())?;
        Ok(self.snapshot.manifest.row_format().identity_of_given(self.offered.dtype(), &bytes).into_owned())
    }

    /// `None` if every row of the file has been deleted.
    fn anchor(&mut self, first_id: u64, rows: u64) -> Result<Option<(u64, u32)>> {
        let live = |place: u64| {
            self.finder.row_of(&Id::U64(first_id.wrapping_add(place))).map(|row| Some((place, row?))).transpose()
        };
        let choices = (0..rows).filter_map(live).take(ANCHOR_CHOICES).collect::<Result<Vec<_>>>()?;
        Ok(choices.into_iter().min_by_key(|(_, row)| *row))
    }

    /// Whether `file` begins with every row that is left of `held`.
    fn begins_with(&mut self, file: &SourceFile, held: &Held) -> Result<bool> {
        let (first, row_bytes) = (file.first_row as usize, self.offered.row_bytes());
        // A row that is stored past the file's end has replaced one of the file's.
        let (end, mut places) = (u64::from(held.anchor.1) + held.file.rows - held.anchor.0, 0..);
        for batch in batches(self.offered, first..first + held.file.rows as usize, BATCH_BYTES / row_bytes) {
            let offered = self.offered_rows(batch.clone())?;
            for (offered, place) in offered.chunks_exact(offered.len() / batch.len()).zip(&mut places) {
                let row = self.finder.row_of(&Id::U64(held.first_id.wrapping_add(place)))?;
                if let Some(row) = row.filter(|row| u64::from(*row) < end)
                    && self.held_row(row)? != offered
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// Fails if any of `files`, which `offered` reads, is or begins with a file that the index has numbered and still holds
/// some of.
pub(super) fn refuse_held_files(
    snapshot: &Snapshot,
    files: &[SourceFile],
    offered: &dyn RowSource,
    resources: &Resources,
) -> Result<()> {
    let Some(longest) = files.iter().map(|file| file.rows).max() else { return Ok(()) };
    let mut comparison = Comparison { snapshot, finder: snapshot.finder(), offered, resources };
    // By the place and then the hash of their anchors, so that the work grows with the files and not with their pairs.
    let mut held = BTreeMap::<u64, HashMap<u64, Vec<Held>>>::new();
    for StoredFile { file, first_id, .. } in snapshot.stored_files(0..snapshot.tables.len())? {
        let first_id = first_id.unwrap_or(file.first_row);
        if let Some(anchor) = comparison.anchor(first_id, if file.rows <= longest { file.rows } else { 0 })? {
            let hash = xxh3_64(&comparison.held_row(anchor.1)?);
            held.entry(anchor.0).or_default().entry(hash).or_default().push(Held { file, first_id, anchor });
        }
    }
    for file in files {
        for (place, by_hash) in held.range(..file.rows) {
            let row = (file.first_row + place) as usize;
            let alike = by_hash.get(&xxh3_64(&comparison.offered_rows(row..row + 1)?)).into_iter().flatten();
            for held in alike.filter(|held| held.file.rows <= file.rows) {
                if comparison.begins_with(file, held)? {
                    let which = if held.file.rows == file.rows {
                        "these rows".to_owned()
                    } else {
                        format!("its first {}", counted(held.file.rows, "row"))
                    };
                    return Err(invalid!(
                        "{}: {} holds {which} already, from {} and with ids from {}; give only the new rows, or give ids with {IDS_FILE} to store them again",
                        file.path,
                        snapshot.root,
                        held.file.path,
                        held.first_id
                    ));
                }
            }
        }
    }
    Ok(())
}
