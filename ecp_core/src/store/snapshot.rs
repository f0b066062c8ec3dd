//! One commit, with its files open. It stays whole whatever later writers do.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use roaring::RoaringBitmap;

use super::array::ArrayMeta;
use super::arrays;
use super::crowds::LargeLeaf;
use super::in_place::InPlace;
use super::links::Links;
use super::manifest::Manifest;
use super::model::read_model;
use super::opening::fetch_for_opening;
use super::row_set::{read_dead, read_dead_since};
use super::segment::{Directory, List, ListRef};
use super::sieve::Sieve;
use super::table::Table;
use super::unit::Unit;
use crate::error::Result;
use crate::kernel::{AlignedBytes, BlockLayout};
use crate::model::Model;
use crate::quant::{Factors, layout_of};
use crate::storage::{Access, ReadFile, Root};
use crate::value::Cell;

/// A job holds its arrays open if it has no more than these, which fits even a limit of 64 descriptors.
const MOST_HELD_ARRAYS: usize = 32;
/// A mapping has readahead off, so a read of this many bytes is worth asking for in one piece.
const LEAST_REQUESTED: usize = 64 << 10;

/// How the files of a snapshot are read. The model is always mapped.
#[derive(Clone)]
pub(crate) struct Accesses {
    pub(crate) codes: Access,
    /// Vectors, links, ids and attributes.
    pub(crate) rows: Access,
}

impl Accesses {
    pub(crate) fn all(access: Access) -> Self {
        Self { codes: access.clone(), rows: access }
    }

    /// For a job under a memory cap. It keeps few files open, however many the index has.
    pub(crate) fn unmapped(manifest: &Manifest) -> Self {
        let few = manifest.units().map(|unit| unit.arrays.len()).sum::<usize>() <= MOST_HELD_ARRAYS;
        Self { codes: Access::Reopened, rows: if few { Access::Direct } else { Access::Reopened } }
    }
}

type OpenFiles = HashMap<(String, String, ArrayMeta), Arc<ReadFile>>;

pub(crate) struct Snapshot {
    /// Differs from that of every other snapshot in this process.
    pub(crate) serial: u64,
    pub(crate) live_rows: u64,
    pub(crate) root: Root,
    pub(crate) manifest: Manifest,
    pub(crate) accesses: Accesses,
    pub(crate) model: Option<Arc<Model>>,
    pub(crate) layout: BlockLayout,
    pub(crate) dead: RoaringBitmap,
    dead_sieve: Sieve,
    pub(crate) tables: Vec<Table>,
    /// Each part's rows and vectors.
    pub(crate) parts: Vec<(Range<u64>, Arc<ReadFile>)>,
    pub(crate) in_place: Option<InPlace>,
    /// Each segment's codes.
    pub(crate) segments: Vec<Arc<ReadFile>>,
    pub(crate) links: Links,
    directory: Arc<Directory>,
    pub(super) files: OpenFiles,
}

impl Snapshot {
    /// Opens the newest commit, sharing what is unchanged with `previous`. Returns the manifest's text too.
    pub(crate) fn open_newest(root: &Root, accesses: &Accesses, previous: Option<&Self>) -> Result<(Self, Vec<u8>)> {
        let mut text = Manifest::read_text(root)?;
        loop {
            let opened = Self::open(root, Manifest::parse(root, &text)?, accesses, previous);
            let Err(error) = opened else { return Ok((opened?, text)) };
            // A writer may have committed, and swept the files, since the manifest was read.
            let newer = Manifest::read_text(root)?;
            if newer == text {
                return Err(error);
            }
            text = newer;
        }
    }

    /// Opens what `manifest` names, whether or not it is published. `previous` must use the same `accesses`.
    pub(crate) fn open(root: &Root, manifest: Manifest, accesses: &Accesses, previous: Option<&Self>) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        fetch_for_opening(root, &manifest, previous.map(|previous| &previous.manifest))?;
        let mut files = OpenFiles::new();
        let mut open = |unit: &Unit, array: &str, access: &Access| -> Result<Arc<ReadFile>> {
            let key = unit.arrays.get(array).map(|meta| (unit.name.clone(), array.to_owned(), *meta));
            let known = key.as_ref().zip(previous).and_then(|(key, previous)| previous.files.get(key).cloned());
            let file = known.map_or_else(|| unit.open(root, array, access).map(Arc::new), Ok)?;
            files.extend(key.map(|key| (key, file.clone())));
            Ok(file)
        };
        let model = match (&manifest.model, previous) {
            (None, _) => None,
            (entry, Some(previous)) if previous.manifest.model == *entry => previous.model.clone(),
            (Some(entry), _) => Some(Arc::new(read_model(root, &entry.unit, &manifest)?)),
        };
        let (leaves, layout) = (model.as_ref().map_or(0, |model| model.leaves()), layout_of(manifest.dim));

        let mut parts = Vec::new();
        for part in &manifest.parts[manifest.parts_in_place().len()..] {
            let file = open(&part.unit, arrays::VECTORS, &accesses.rows)?;
            if file.len() != (part.rows.end - part.rows.start) * manifest.row_format().bytes() as u64 {
                return Err(file.corrupt("the array does not hold the rows that the manifest gives it"));
            }
            parts.push((part.rows.clone(), file));
        }
        let (mut segments, mut lists) = (Vec::new(), Vec::new());
        let same_codes =
            previous.filter(|previous| previous.manifest.segments == manifest.segments && previous.leaves() == leaves);
        for span in &manifest.segments {
            segments.push(open(&span.unit, arrays::CODES, &accesses.codes)?);
        }
        for ((segment, span), codes) in (0..).zip(&manifest.segments).zip(&segments).filter(|_| same_codes.is_none()) {
            let own = span.unit.read::<List>(root, arrays::LISTS)?;
            let follows = |next: u64, list: &List| {
                let sound = list.leaf as usize <= leaves && u64::from(list.first_block) == next;
                sound.then_some(next + list.blocks() as u64)
            };
            if own.iter().try_fold(0, follows).and_then(|blocks| blocks.checked_mul(layout.bytes() as u64))
                != Some(codes.len())
            {
                return Err(root.corrupt(&format!("{}/{}", span.unit.name, arrays::LISTS), "the lists are damaged"));
            }
            lists.extend(own.into_iter().map(|list| ListRef { list, segment }));
        }
        let links = Links::open(&manifest.links, layout, |span| open(&span.unit, arrays::LINKS, &accesses.rows))?;
        let mut tables = Vec::new();
        for entry in &manifest.tables {
            let table = Table::open(entry, &manifest, |unit, array| open(unit, array, &accesses.rows))?;
            tables.push(table.ok_or_else(|| root.corrupt("", "the manifest names a table with no ids"))?);
        }
        let dead = match previous {
            Some(previous) => read_dead_since(root, &manifest.deleted, (&previous.manifest.deleted, &previous.dead))?,
            None => read_dead(root, &manifest.deleted)?,
        };
        let earlier = previous.and_then(|previous| previous.in_place.as_ref());
        let open_rows = |unit: &Unit, array: &str| open(unit, array, &accesses.rows);
        let in_place = InPlace::open((root, &accesses.rows), (&manifest, &dead), earlier, open_rows)?;
        parts.splice(..0, in_place.iter().flat_map(|in_place| in_place.files(root)));
        let directory = same_codes.map_or_else(
            || Directory::new(leaves + 1, manifest.leaf_size(), lists).into(),
            |same| same.directory.clone(),
        );
        let (root, accesses) = (root.clone(), accesses.clone());
        let (serial, live_rows) = (SERIAL.fetch_add(1, Ordering::Relaxed), manifest.live_rows());
        Ok(Self {
            serial,
            live_rows,
            root,
            manifest,
            accesses,
            model,
            layout,
            dead,
            dead_sieve: Sieve::default(),
            tables,
            parts,
            in_place,
            segments,
            links,
            directory,
            files,
        })
    }

    /// The same commit, read in other ways. What opening has read is not read again.
    pub(crate) fn reopen(mut self, accesses: &Accesses) -> Result<Self> {
        self.files.clear();
        (self.parts, self.segments, self.links, self.tables) = Default::default();
        Self::open(&self.root, self.manifest.clone(), accesses, Some(&self))
    }

    /// The memory that the snapshot holds, or will once its model is resident.
    pub(crate) fn resident_bytes(&self) -> usize {
        let model = self.model.as_ref().map_or(0, |model| model.bytes());
        let checks: usize = self.files.values().map(|file| file.resident_bytes()).sum();
        let updates: usize = self.tables.iter().map(Table::resident_bytes).sum();
        model
            + checks
            + self.root.fetching_bytes()
            + updates
            + self.in_place.as_ref().map_or(0, InPlace::resident_bytes)
            + self.directory.large.iter().map(|leaf| leaf.bytes(self.layout)).sum::<usize>()
            + 2 * size_of_val(self.lists())
            + 2 * self.dead.serialized_size()
            + Sieve::bytes_for(&self.dead)
    }

    /// Skips the checks of rows, codes and tables, for a job that has itself just written or checked them all.
    pub(crate) fn assume_sound(&self) {
        self.files.values().for_each(|file| file.assume_sound());
    }

    pub(crate) fn leaves(&self) -> usize {
        self.model.as_ref().map_or(0, |model| model.leaves())
    }

    /// Every list, in order of leaf.
    #[inline]
    pub(crate) fn lists(&self) -> &[ListRef] {
        &self.directory.lists
    }

    /// Where a leaf's lists are in [`Self::lists`].
    #[inline]
    pub(crate) fn places_of(&self, leaf: u32) -> Range<usize> {
        self.directory.places(leaf)
    }

    #[inline]
    pub(crate) fn has_large_leaves(&self) -> bool {
        !self.directory.large.is_empty()
    }

    /// `None` unless the leaf is large enough to hold a crowd.
    pub(crate) fn large_leaf(&self, leaf: u32) -> Option<&LargeLeaf> {
        let large = &self.directory.large;
        large.binary_search_by_key(&leaf, |large| large.leaf).ok().map(|place| &large[place])
    }

    /// The file, offset and length of a list's blocks.
    #[inline]
    pub(crate) fn locate_list(&self, entry: &ListRef) -> (&ReadFile, u64, usize) {
        let bytes = self.layout.bytes();
        (
            &self.segments[entry.segment as usize],
            u64::from(entry.list.first_block) * bytes as u64,
            entry.list.blocks() * bytes,
        )
    }

    pub(crate) fn read_list<'a>(&'a self, entry: &ListRef, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        let (file, offset, len) = self.locate_list(entry);
        file.read(offset, len, buffer)
    }

    /// The row and the scale word of each slot of a list, the empty ones too.
    pub(crate) fn slots<'a>(
        &'a self,
        entry: &ListRef,
        buffer: &'a mut AlignedBytes,
    ) -> Result<impl Iterator<Item = (u32, u32)> + use<'a>> {
        let blocks = self.read_list(entry, buffer)?.chunks_exact(self.layout.bytes());
        Ok(blocks.map(|block| self.layout.words(block)).flat_map(|[_, scales, rows]| rows.into_iter().zip(scales)))
    }

    /// The rows whose first code is in a list, dead ones too.
    pub(crate) fn rows_of_list<'a>(
        &'a self,
        entry: &ListRef,
        buffer: &'a mut AlignedBytes,
    ) -> Result<impl Iterator<Item = u32> + use<'a>> {
        let is_first = |(row, scale): &(u32, u32)| *row != BlockLayout::NO_ROW && !Factors::is_second(*scale);
        Ok(self.slots(entry, buffer)?.filter(is_first).map(|(row, _)| row))
    }

    /// The file, offset and length of a row. For a row that is not stored, the offset is past the file's end.
    /// There must be at least one part.
    #[inline]
    pub(crate) fn locate_row(&self, row: u32) -> (&ReadFile, u64, usize) {
        let (row, bytes) = (u64::from(row), self.manifest.row_format().bytes());
        let (rows, file) = &self.parts[self.parts[..self.parts.len() - 1].partition_point(|(rows, _)| rows.end <= row)];
        (file, (row - rows.start) * bytes as u64, bytes)
    }

    /// Copies the stored rows from `first`, dead ones too.
    pub(crate) fn read_rows(&self, first: u64, mut out: &mut [u8]) -> Result<()> {
        let mut row = first;
        while !out.is_empty() {
            let (file, offset, bytes) = self.locate_row(row as u32);
            let len = (file.len().saturating_sub(offset) as usize).clamp(bytes, out.len());
            let (now, later) = out.split_at_mut(len);
            if len >= LEAST_REQUESTED && !file.peek(offset, len).is_empty() {
                file.request(offset, len);
            }
            file.read_into(offset, now)?;
            (row, out) = (row + (len / bytes) as u64, later);
        }
        Ok(())
    }

    /// A stored row, as floats.
    pub(crate) fn vector(&self, row: u32) -> Result<Vec<f32>> {
        let mut bytes = vec![0; self.manifest.row_format().bytes()];
        self.read_rows(u64::from(row), &mut bytes)?;
        Ok(self.manifest.row_format().decode(&bytes))
    }

    /// The table of a stored row.
    #[inline]
    pub(crate) fn table_of(&self, row: u32) -> &Table {
        &self.tables[self.tables.partition_point(|table| table.rows.end <= u64::from(row))]
    }

    /// Streams an attribute, or else the ids, of the live rows among `rows`.
    pub(crate) fn for_each_live(
        &self,
        attribute: Option<usize>,
        mut rows: Range<u64>,
        visit: &mut dyn FnMut(Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        let wanted = rows.clone();
        let mut unless_dead = |cell: Cell<'_>| {
            if rows.next().is_some_and(|row| self.dead.contains(row as u32)) { Ok(()) } else { visit(cell) }
        };
        self.tables.iter().try_for_each(|table| table.for_each_in(attribute, &wanted, &mut unless_dead))
    }

    /// For a search, which asks this of hundreds of rows.
    #[inline]
    pub(crate) fn is_dead(&self, row: u32) -> bool {
        self.dead_sieve.contains(&self.dead, row)
    }

    pub(crate) fn remove_dead(&self, rows: &mut RoaringBitmap) {
        self.dead_sieve.subtract(&self.dead, rows);
    }

    pub(crate) fn live(&self) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.manifest.stored_rows() as u32);
        rows - &self.dead
    }
}
