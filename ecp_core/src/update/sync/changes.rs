//! Decides which files are read and which rows go, so that the index ends as a build of the input would.

use std::ops::Range;

use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_64;

use super::contents::Contents;
use super::options::SyncSummary;
use super::pairing::{Known, Pairing};
use crate::build::{Input, OnDuplicate};
use crate::error::{Result, invalid};
use crate::flags::{DELETE, FORCE, ON_DUPLICATE};
use crate::kernel::AlignedBytes;
use crate::store::{Snapshot, StoredFile};
use crate::update::writer::IndexWriter;
use crate::value::Cell;

pub(super) struct Changes {
    pub(super) pairing: Pairing,
    delete: bool,
}

fn rows_of(held: &Known) -> Range<u64> {
    held.record.stored.clone().unwrap_or_default()
}

fn live_rows(snapshot: &Snapshot, held: &Known) -> u64 {
    snapshot.live_before(rows_of(held).end) - snapshot.live_before(rows_of(held).start)
}

impl Changes {
    pub(super) fn new(pairing: Pairing, delete: bool, contents: &Contents<'_>) -> Result<Self> {
        let mut changes = Self { pairing, delete };
        changes.reread_shadowed(contents)?;
        changes.refuse_rows_held_otherwise(contents)?;
        Ok(changes)
    }

    /// The files to read, in order, each with its place in the input.
    fn incoming(&self) -> impl Iterator<Item = (usize, &StoredFile)> {
        let files = self.pairing.offered.iter().enumerate();
        files.filter(|(_, file)| !file.unchanged && file.record.file.rows > 0).map(|(at, file)| (at, &file.record))
    }

    /// The records whose rows go.
    fn outgoing(&self) -> impl Iterator<Item = &Known> {
        self.pairing.held.iter().filter(|held| !held.unchanged && (held.pair.is_some() || self.delete))
    }

    /// The record of the file that a stored row came from.
    fn owner(&self, row: u64) -> Option<&Known> {
        let held = &self.pairing.held;
        held.get(held.partition_point(|held| rows_of(held).end <= row)).filter(|held| rows_of(held).contains(&row))
    }

    /// An unchanged file may have lost an id to a row that now goes. It is read again, so that its own row comes back.
    fn reread_shadowed(&mut self, contents: &Contents<'_>) -> Result<()> {
        let (snapshot, Pairing { offered, held }) = (contents.snapshot, &self.pairing);
        let lacks_rows =
            |file: &Known| file.pair.is_some_and(|at| live_rows(snapshot, &held[at]) < file.record.file.rows);
        let suspects: Vec<usize> =
            (0..offered.len()).filter(|at| offered[*at].unchanged && lacks_rows(&offered[*at])).collect();
        let going: u64 = self.outgoing().map(|held| live_rows(snapshot, held)).sum();
        let Some(kind) = snapshot.manifest.id_kind else { return Ok(()) };
        if suspects.is_empty() || going == 0 || contents.input.ids.is_none() {
            return Ok(());
        }
        let _memory = contents.resources.pool().reserve(going as usize * size_of::<u64>(), "compare the files' ids")?;
        let (mut hashes, mut bytes) = (Vec::with_capacity(going as usize), Vec::new());
        let mut hash = |id: Cell<'_>| {
            bytes.clear();
            kind.value_kind().rules().encode(id, &mut bytes);
            xxh3_64(&bytes)
        };
        for held in self.outgoing() {
            snapshot.for_each_live(None, rows_of(held), &mut |id| {
                hashes.push(hash(id));
                contents.resources.check_cancelled()
            })?;
        }
        hashes.sort_unstable();
        let Some(ids) = contents.input.pick(suspects.iter().map(|at| &offered[*at].record)).ids else { return Ok(()) };
        let mut files = suspects.iter().flat_map(|at| std::iter::repeat_n(*at, offered[*at].record.file.rows as usize));
        let mut shadowed = Vec::new();
        ids.each_id_or_null(kind, &mut |_| Ok(true), &mut |id| {
            let file = files.next().filter(|file| shadowed.last() != Some(file) && !matches!(id, Cell::Null));
            shadowed.extend(file.filter(|_| hashes.binary_search(&hash(id)).is_ok()));
            contents.resources.check_cancelled()
        })?;
        for at in shadowed {
            let file = &mut self.pairing.offered[at];
            file.unchanged = false;
            file.pair.into_iter().for_each(|held| self.pairing.held[held].unchanged = false);
        }
        Ok(())
    }

    /// Rows with no ids clash with nothing, so an index that got the same rows in another way would hold them twice.
    fn refuse_rows_held_otherwise(&self, contents: &Contents<'_>) -> Result<()> {
        let snapshot = contents.snapshot;
        let is_stray = self.owner(0).is_none_or(|held| held.pair.is_none() && !self.delete);
        let is_live = snapshot.live_rows > 0 && !snapshot.dead.contains(0);
        let first = self.incoming().next().filter(|_| contents.input.ids.is_none() && is_stray && is_live);
        match first {
            Some((_, StoredFile { file, .. })) if contents.head(file)? == snapshot.hash_of(0)? => {
                let (from, fix) = match self.owner(0) {
                    Some(held) => (held.record.file.path.as_str(), format!("pass {DELETE} to replace those")),
                    None => ("no file", format!("pass {FORCE} once, to build it afresh from the files")),
                };
                Err(invalid!(
                    "{}: {} begins with the same row, from {from}, and would hold the rows twice; {fix}",
                    file.path,
                    snapshot.root
                ))
            }
            _ => Ok(()),
        }
    }

    /// What the changes come to, if no row is invalid or repeated.
    pub(super) fn summary(&self, snapshot: &Snapshot) -> SyncSummary {
        let mut summary = SyncSummary { generation: snapshot.manifest.generation, ..SyncSummary::default() };
        for Known { record: StoredFile { file, .. }, pair, unchanged, .. } in &self.pairing.offered {
            match pair {
                Some(_) if !unchanged => summary.changed_files.push(file.path.clone()),
                None if file.rows > 0 => summary.new_files.push(file.path.clone()),
                _ => summary.unchanged_files += 1,
            }
        }
        let vanished = self.pairing.held.iter().filter(|held| held.pair.is_none() && live_rows(snapshot, held) > 0);
        let list = if self.delete { &mut summary.removed_files } else { &mut summary.missing_files };
        list.extend(vanished.map(|held| held.seen.0.clone()));
        summary.added = self.incoming().map(|(_, stored)| stored.file.rows).sum();
        summary.deleted = self.outgoing().map(|held| live_rows(snapshot, held)).sum();
        summary.rows = snapshot.live_rows + summary.added - summary.deleted;
        summary
    }

    /// Makes the changes, and corrects the counts of `summary`. The new rows come first, so that they keep the attributes
    /// that were set by hand on the rows that they replace.
    pub(super) fn apply(&self, writer: &mut IndexWriter, input: &Input<'_>, summary: &mut SyncSummary) -> Result<()> {
        let (before, picked) = (writer.pending.live_rows, self.incoming().collect::<Vec<_>>());
        if !picked.is_empty() {
            let input = input.pick(picked.iter().map(|(_, stored)| *stored));
            let files = input.files();
            let wins = |snapshot: &Snapshot, new: u64, old: u32| {
                let Some(rival) = self.owner(old.into()).and_then(|held| held.pair.filter(|_| held.unchanged)) else {
                    return Ok(true);
                };
                let (own, stored) = picked[files.partition_point(|file| file.first_row <= new) - 1];
                match input.on_duplicate.unwrap_or(OnDuplicate::Error) {
                    OnDuplicate::First => Ok(own < rival),
                    OnDuplicate::Last => Ok(own > rival),
                    OnDuplicate::Error => Err(invalid!(
                        "{}: the id {} is repeated in {}; remove the duplicate, or pass {} or {}",
                        stored.file.path,
                        snapshot.table_of(old).id(old, &mut AlignedBytes::default())?,
                        self.pairing.offered[rival].record.file.path,
                        ON_DUPLICATE.with("first"),
                        ON_DUPLICATE.with("last")
                    )),
                }
            };
            let row_source = input.rows_for(writer.pending.manifest.row_format(), &writer.resources)?;
            let added = writer.store(&input, &*row_source, true, Some(&wins))?;
            (summary.added, summary.skipped, summary.duplicates) = (added.added, added.skipped, added.duplicates);
        }
        // A record with no live row left is no reason to commit.
        if !picked.is_empty() || summary.deleted > 0 {
            writer.change(|writer| {
                let (mut rows, mut manifest) = (RoaringBitmap::new(), writer.pending.manifest.clone());
                self.outgoing().map(rows_of).for_each(|own| _ = rows.insert_range(own.start as u32..own.end as u32));
                writer.steps().bury(&mut manifest, 0, &(rows - &writer.pending.dead))?;
                let mut retired = std::mem::take(&mut manifest.retired_files);
                retired.extend(self.outgoing().map(|held| held.record.file.first_row));
                retired.sort_unstable();
                let listed = writer.pending.listed_files(0..manifest.tables.len())?;
                let listed = listed.iter().filter(|stored| stored.file.rows > 0).map(|stored| stored.file.first_row);
                manifest.retired_files = listed.filter(|first_row| retired.binary_search(first_row).is_ok()).collect();
                Ok((writer.tidied(manifest)?, ()))
            })?;
        }
        summary.rows = writer.pending.live_rows;
        summary.deleted = before + summary.added - summary.rows;
        Ok(())
    }
}
