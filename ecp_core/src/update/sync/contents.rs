//! Hashes what files hold, and what they held when they were stored, so that the two can be compared.

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::build::{BATCH_BYTES, Input, RowSource, batches};
use crate::error::Result;
use crate::progress::{Resources, Stage};
use crate::source::{LastFile, SourceFile};
use crate::store::{ColumnDigests, Snapshot, StoredFile, column_key};
use crate::value::{Cell, ValueKind};

pub(super) struct Contents<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) input: &'a Input<'a>,
    /// Those of `input`, in the stored type.
    pub(super) rows: &'a dyn RowSource,
    pub(super) resources: &'a Resources,
}

impl Contents<'_> {
    /// The hash of the first vector of an input file.
    pub(super) fn head(&self, file: &SourceFile) -> Result<u64> {
        self.resources.check_cancelled()?;
        let (first, mut bytes) = (file.first_row as usize, vec![0; self.rows.row_bytes()]);
        self.rows.read(first..first + 1, &mut bytes, &mut Vec::new()).map(|()| xxh3_64(&bytes))
    }

    /// The place and the type that the index has for the attribute `name`, or else for its ids.
    fn stored_as(&self, name: Option<&str>) -> Option<(Option<usize>, ValueKind)> {
        let manifest = &self.snapshot.manifest;
        let Some(name) = name else { return Some((None, manifest.id_kind?.value_kind())) };
        let place = manifest.attribute(name).ok()?;
        Some((Some(place), manifest.attributes[place].kind?))
    }

    /// One hash of a file's vectors, and of the columns that the input has now.
    fn combined(&self, vectors: u64, columns: &[[u64; 2]]) -> u64 {
        let digest = |key: u64| columns.iter().find(|[own, _]| *own == key).map_or(0, |[_, digest]| *digest);
        let words: Vec<u64> =
            self.input.all_columns().map(|(name, _)| digest(column_key(name))).chain([vectors]).collect();
        xxh3_64(bytemuck::cast_slice(&words))
    }

    /// The digest of each of these input files, which are in order.
    pub(super) fn of_input(&self, files: &[&StoredFile]) -> Result<Vec<u64>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let (picked, last) = (self.input.pick(files.iter().copied()), &mut LastFile::default());
        let mut records = picked.origins();
        for (name, column) in picked.all_columns() {
            let Some(kind) = self.stored_as(name).map(|(_, kind)| kind).or(column.kind()) else { continue };
            let mut digests = ColumnDigests::new(&mut records, name, kind);
            let mut push = |cell: Cell<'_>| {
                digests.push(cell);
                self.resources.check_cancelled()
            };
            match (name, self.snapshot.manifest.id_kind) {
                (None, kind) => column.each_id_or_null(kind.unwrap_or_default(), &mut |_| Ok(true), &mut push)?,
                _ => column.each_as(last, kind, &mut push)?,
            }
        }
        let meter = self.resources.begin(Stage::Compare, files.iter().map(|stored| stored.file.rows).sum());
        let mut bytes = Vec::new();
        let digest = |(StoredFile { file, .. }, record): (&StoredFile, StoredFile)| {
            let (rows, mut hasher) = (file.first_row as usize..(file.first_row + file.rows) as usize, Xxh3::new());
            for batch in batches(self.rows, rows.clone(), BATCH_BYTES / self.rows.row_bytes()) {
                bytes.resize(batch.len() * self.rows.row_bytes(), 0);
                self.rows.read(batch.clone(), &mut bytes, &mut Vec::new())?;
                hasher.update(&bytes);
                meter.advance(batch.len() as u64)?;
            }
            self.rows.check_unchanged(rows)?;
            Ok(self.combined(hasher.digest(), &record.columns.unwrap_or_default()))
        };
        files.iter().copied().zip(records).map(digest).collect()
    }

    /// The digest of a file as it was stored, if that can be known.
    pub(super) fn of_stored(&self, file: &StoredFile) -> Result<Option<u64>> {
        let Some(vectors) = self.snapshot.digest_of(file, self.resources)? else { return Ok(None) };
        let mut record = [file.clone()];
        // Version 1 recorded no digests, so the stored values stand in.
        if let Some(rows) = file.whole().filter(|_| file.columns.is_none()) {
            for (name, _) in self.input.all_columns() {
                let Some((place, kind)) = self.stored_as(name) else { continue };
                let mut digests = ColumnDigests::new(&mut record, name, kind);
                let mut push = |cell: Cell<'_>| {
                    digests.push(cell);
                    Ok(())
                };
                self.snapshot.tables.iter().try_for_each(|table| table.for_each_in(place, &rows, &mut push))?;
            }
        }
        Ok(Some(self.combined(vectors, record[0].columns.as_deref().unwrap_or_default())))
    }
}
