//! Hashes what files hold, and what they held when they were stored, so that the two can be compared.

use std::borrow::Cow;
use std::collections::HashMap;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::build::{BATCH_BYTES, Input, RowSource, batches, locate};
use crate::error::Result;
use crate::progress::{Resources, Stage};
use crate::source::{EmbeddingsSource, LastFile, SourceFile};
use crate::store::{ColumnDigests, Snapshot, StoredFile, column_key, sum_of};
use crate::value::{Cell, ValueKind};

pub(super) struct Contents<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) input: &'a Input<'a>,
    /// Those of `input`, in the stored type.
    pub(super) rows: &'a dyn RowSource,
    pub(super) resources: &'a Resources,
    /// By the first row of each [moved](Self::find_moved) file: the hash of its first vector, and that of all.
    pub(super) moved: HashMap<u64, [u64; 2]>,
}

impl Contents<'_> {
    fn identity<'a>(&self, rows: &'a [u8]) -> Cow<'a, [u8]> {
        self.snapshot.manifest.row_format().identity_of_given(self.rows.dtype(), rows)
    }

    /// The hash of the first vector of an input file.
    pub(super) fn head(&self, file: &SourceFile) -> Result<u64> {
        self.resources.check_cancelled()?;
        let (first, mut bytes) = (file.first_row as usize, vec![0; self.rows.row_bytes()]);
        self.rows.read(first..first + 1, &mut bytes, &mut Vec::new()).map(|()| xxh3_64(&self.identity(&bytes)))
    }

    /// For a dry run, which relinks nothing: finds the files that were read in place and have moved, by their checksums.
    pub(super) fn find_moved(&mut self, held: &[StoredFile], source: &EmbeddingsSource<'_>) -> Result<()> {
        let Some(in_place) = &self.snapshot.in_place else { return Ok(()) };
        let mut lost = HashMap::<_, Vec<u64>>::new();
        for file in held {
            let Some(rows) = file.whole().filter(|rows| rows.end <= in_place.rows()) else { continue };
            if self.snapshot.head_of(file)?.is_none() {
                lost.entry((file.file.rows, in_place.place_and_sum(rows.start)?.1)).or_default().push(rows.start);
            }
        }
        if lost.is_empty() || locate(source).any(|run| run.is_err()) {
            return Ok(());
        }
        let (row_bytes, mut bytes) = (self.rows.row_bytes(), Vec::new());
        for file in self.input.files().iter().filter(|file| file.rows > 0) {
            let first = file.first_row as usize;
            bytes.resize(row_bytes, 0);
            self.rows.read(first..first + 1, &mut bytes, &mut Vec::new())?;
            let head = xxh3_64(&bytes);
            'starts: for start in lost.get(&(file.rows, sum_of(&bytes))).into_iter().flatten() {
                let (mut hasher, mut stored) = (Xxh3::new(), *start..);
                for batch in batches(self.rows, first..first + file.rows as usize, BATCH_BYTES / row_bytes) {
                    self.resources.check_cancelled()?;
                    bytes.resize(batch.len() * row_bytes, 0);
                    self.rows.read(batch, &mut bytes, &mut Vec::new())?;
                    for (values, row) in bytes.chunks_exact(row_bytes).zip(&mut stored) {
                        if sum_of(values) != in_place.place_and_sum(row)?.1 {
                            continue 'starts;
                        }
                    }
                    hasher.update(&bytes);
                }
                self.moved.insert(*start, [head, hasher.digest()]);
            }
        }
        Ok(())
    }

    fn hashes_if_moved(&self, file: &StoredFile) -> Option<[u64; 2]> {
        self.moved.get(&file.whole()?.start).copied()
    }

    /// The hash of the first vector of a file as it was stored, if that can be known.
    pub(super) fn head_of_stored(&self, file: &StoredFile) -> Result<Option<u64>> {
        self.hashes_if_moved(file).map_or_else(|| self.snapshot.head_of(file), |[head, _]| Ok(Some(head)))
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
                hasher.update(&self.identity(&bytes));
                meter.advance(batch.len() as u64)?;
            }
            self.rows.check_unchanged(rows)?;
            Ok(self.combined(hasher.digest(), &record.columns.unwrap_or_default()))
        };
        files.iter().copied().zip(records).map(digest).collect()
    }

    /// The digest of a file as it was stored, if that can be known.
    pub(super) fn of_stored(&self, file: &StoredFile) -> Result<Option<u64>> {
        let stored = || self.snapshot.digest_of(file, self.resources);
        let Some(vectors) = self.hashes_if_moved(file).map_or_else(stored, |[_, all]| Ok(Some(all)))? else {
            return Ok(None);
        };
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
