//! Refuses to number the rows of a file twice, as a job that is run again would.
//!
//! Rows with no ids clash with nothing, so a file is known by its rows: those under the ids that it got are compared
//! with the new file's, under whatever name that comes.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::build::{BATCH_BYTES, RowSource, batches};
use crate::error::{Result, invalid};
use crate::flags::IDS_FILE;
use crate::id::Id;
use crate::progress::Resources;
use crate::source::SourceFile;
use crate::store::{Finder, Snapshot};

struct Comparison<'a> {
    snapshot: &'a Snapshot,
    finder: Finder<'a>,
    offered: &'a dyn RowSource,
    resources: &'a Resources,
}

impl Comparison<'_> {
    /// The stored row with this id, unless it has been deleted.
    fn held_row(&mut self, id: u64) -> Result<Option<Vec<u8>>> {
        let Some(row) = self.finder.row_of(&Id::U64(id))? else { return Ok(None) };
        let mut bytes = vec![0; self.offered.row_bytes()];
        self.snapshot.read_rows(row.into(), &mut bytes).map(|()| Some(bytes))
    }

    fn offered_rows(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        self.resources.check_cancelled()?;
        let mut bytes = vec![0; rows.len() * self.offered.row_bytes()];
        self.offered.read(rows, &mut bytes, &mut Vec::new()).map(|()| bytes)
    }

    /// Whether every row that is left under the ids from `first_id` is that of `file`.
    fn matches(&mut self, file: &SourceFile, first_id: u64) -> Result<bool> {
        let (rows, row_bytes) =
            (file.first_row as usize..(file.first_row + file.rows) as usize, self.offered.row_bytes());
        let mut ids = (0..).map(|row| first_id.wrapping_add(row));
        for batch in batches(self.offered, rows, BATCH_BYTES / row_bytes) {
            for (row, id) in self.offered_rows(batch)?.chunks_exact(row_bytes).zip(&mut ids) {
                if self.held_row(id)?.is_some_and(|held| held != row) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// Fails if the index has numbered the rows of any of `files`, which `offered` reads, and still holds some of them.
pub(super) fn refuse_held_files(
    snapshot: &Snapshot,
    files: &[SourceFile],
    offered: &dyn RowSource,
    resources: &Resources,
) -> Result<()> {
    let mut comparison = Comparison { snapshot, finder: snapshot.finder(), offered, resources };
    // Held files are looked up by their length and their first live row, so that the work grows with the files, and not
    // with the pairs of them. For each length, these are the places of those rows.
    let mut places: HashMap<u64, BTreeSet<u64>> = files.iter().map(|file| (file.rows, BTreeSet::new())).collect();
    let mut held = HashMap::<_, Vec<_>>::new();
    for stored in snapshot.stored_files(0..if files.is_empty() { 0 } else { snapshot.tables.len() })? {
        let (rows, first_id) = (stored.file.rows, stored.first_id.unwrap_or(stored.file.first_row));
        let Some(places) = places.get_mut(&rows) else { continue };
        let live = |place| comparison.held_row(first_id.wrapping_add(place)).map(|row| Some((place, row?))).transpose();
        if let Some((place, row)) = (0..rows).find_map(live).transpose()? {
            places.insert(place);
            held.entry((rows, place, xxh3_64(&row))).or_default().push((stored.file.path, first_id));
        }
    }
    for (file, &place) in files.iter().flat_map(|file| places[&file.rows].iter().map(move |place| (file, place))) {
        let row = (file.first_row + place) as usize;
        let key = (file.rows, place, xxh3_64(&comparison.offered_rows(row..row + 1)?));
        for (path, first_id) in held.get(&key).into_iter().flatten() {
            if comparison.matches(file, *first_id)? {
                return Err(invalid!(
                    "{}: {} holds these rows already, from {path} and with ids from {first_id}; name only the new files, or give ids with {IDS_FILE} to store them again",
                    file.path,
                    snapshot.root
                ));
            }
        }
    }
    Ok(())
}
