//! An inverted index of a column: the rows that hold each integer or text, or have it among the items of their list.
//!
//! Values are filed under the keys that ids have. The rows of a key are *uniform* if they are known to share one value,
//! so that testing the first of them answers for all. Only texts can share a key.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;

use super::column::OpenArray;
use super::lookup::{ENTRY_BYTES, LookupWindow, id_key, mix};
use super::sort::Sorter;
use crate::budget::MIB;
use crate::error::Result;
use crate::storage::{ReadFile, Wave};
use crate::store::array::ZarrType;
use crate::store::row_set::read_rows;
use crate::store::unit::UnitWriter;
use crate::value::{Cell, ValueKind};

/// A shorter column is scanned in a few microseconds, so a small commit is spared the files.
const LEAST_ROWS: u64 = 8192;
/// The memory for the texts that are compared with later ones of their key. The rows of any others are not uniform.
const REMEMBERED_BYTES: usize = MIB;
/// What remembering a text takes besides its bytes.
const BYTES_PER_TEXT: usize = 80;

fn array_names(slot: usize) -> [String; 2] {
    ["keys", "postings"].map(|suffix| format!("attr{slot}_{suffix}"))
}

/// Visits the value, or the items of the list, but no null.
pub(super) fn each_term(cell: Cell<'_>, visit: &mut dyn FnMut(Cell<'_>) -> Result<()>) -> Result<()> {
    match cell {
        Cell::Null => Ok(()),
        Cell::List(list) => list.try_for_each(|item| each_term(item, visit)),
        _ => visit(cell),
    }
}

pub(super) struct PostingsWriter<'a> {
    sorter: Sorter<'a>,
    /// `None` for integers. It holds `None` for a key that two texts have.
    texts: Option<HashMap<u64, Option<Box<str>>>>,
    room: usize,
}

impl<'a> PostingsWriter<'a> {
    /// `None` if a column of this type and length gets no index.
    pub(super) fn new(kind: ValueKind, rows: u64, sorter: impl FnOnce() -> Sorter<'a>) -> Option<Self> {
        let term = kind.item().unwrap_or(kind);
        (rows >= LEAST_ROWS && matches!(term, ValueKind::Int | ValueKind::Text)).then(|| Self {
            sorter: sorter(),
            texts: (term == ValueKind::Text).then(HashMap::default),
            room: REMEMBERED_BYTES,
        })
    }

    pub(super) fn push(&mut self, row: u32, cell: Cell<'_>) -> Result<()> {
        each_term(cell, &mut |term| {
            // An item of a list of integers may still be a whole float.
            let key = id_key(if let Cell::Float(whole) = term { Cell::Int(whole as i128) } else { term });
            if let (Cell::Text(text), Some(texts)) = (term, &mut self.texts) {
                match texts.entry(key) {
                    Entry::Occupied(mut known) => _ = known.get_mut().take_if(|known| **known != *text),
                    // Once one text is left out, none is taken, since it might share the key of that one.
                    Entry::Vacant(place) => {
                        self.room = self.room.saturating_sub(text.len() + BYTES_PER_TEXT);
                        if self.room > 0 {
                            place.insert(Some(text.into()));
                        }
                    }
                }
            }
            self.sorter.push([key, row.into()])
        })
    }

    pub(super) fn finish(self, unit: &mut UnitWriter, slot: usize, check: impl Fn() -> Result<()>) -> Result<()> {
        /// Rows written between checks for cancellation, which then comes within milliseconds.
        const CHECK_ROWS: u64 = 1 << 16;
        let [keys, rows] = array_names(slot);
        let mut keys = unit.appender(&keys, ZarrType::Uint64, Some(2))?;
        let (mut rows, mut last, mut count) = (unit.appender(&rows, ZarrType::Uint32, None)?, None, 0u64);
        let mut end_key = |key: u64, end: u64| {
            let uniform = self.texts.as_ref().is_none_or(|texts| texts.get(&key).is_some_and(Option::is_some));
            keys.push(bytemuck::bytes_of(&[key, end << 1 | u64::from(uniform)]))
        };
        self.sorter.for_each(|[key, row]| {
            match last.replace([key, row]) {
                // A list may repeat an item.
                Some(pair) if pair == [key, row] => return Ok(()),
                Some([earlier, _]) if earlier != key => end_key(earlier, count)?,
                _ => {}
            }
            count += 1;
            if count.is_multiple_of(CHECK_ROWS) {
                check()?;
            }
            rows.push(&(row as u32).to_le_bytes())
        })?;
        last.map_or(Ok(()), |[key, _]| end_key(key, count))?;
        unit.close_appender(keys).and_then(|()| unit.close_appender(rows))
    }
}

pub(super) struct Postings {
    /// Sorted pairs of a key and a word: twice the place where its rows end, plus 1 if they are uniform.
    keys: Arc<ReadFile>,
    rows: Arc<ReadFile>,
}

/// The rows of one key.
pub(super) struct Group {
    pub(super) places: Range<u64>,
    pub(super) uniform: bool,
}

impl Postings {
    pub(super) fn open(slot: usize, open: &mut OpenArray<'_>) -> Result<Option<Self>> {
        let [keys, rows] = array_names(slot);
        Ok(open(&keys)?.zip(open(&rows)?).map(|(keys, rows)| Self { keys, rows }))
    }

    fn entry(&self, place: u64, window: &mut LookupWindow) -> Result<(u64, Group)> {
        let start = if place == 0 { 0 } else { window.entry(&self.keys, place - 1)?[1] >> 1 };
        let [key, word] = window.entry(&self.keys, place)?;
        Ok((key, Group { places: start..start.max(word >> 1), uniform: word & 1 == 1 }))
    }

    /// The rows that may hold `term`.
    pub(super) fn group(&self, term: Cell<'_>, window: &mut LookupWindow) -> Result<Option<Group>> {
        let (key, count) = (id_key(term), self.keys.len() / ENTRY_BYTES);
        let place = window.lower_bound(&self.keys, key)?;
        let entry = (place < count).then(|| self.entry(place, window)).transpose()?;
        Ok(entry.filter(|(found, _)| *found == key).map(|(_, group)| group))
    }

    /// The group of `term` if it has `most` rows at most, and they can be listed with no new request to a server. If that
    /// needs one, what would be read next joins `wave`.
    pub(super) fn want(&self, term: Cell<'_>, most: u64, wave: &mut Wave) -> Result<Option<Group>> {
        let mut window = LookupWindow::default();
        if window.want(&self.keys, id_key(term), wave)?.is_none() {
            return Ok(None);
        }
        Ok(self.group(term, &mut window)?.filter(|Group { places, .. }| {
            let count = places.end - places.start;
            count <= most && self.rows.want(places.start.saturating_mul(4), 4 * count as usize, wave)
        }))
    }

    pub(super) fn rows(&self, group: &Group) -> Result<RoaringBitmap> {
        read_rows(&self.rows, group.places.clone())
    }

    /// Checks that the keys are in order, and that `sum` is that of the [`mix`] of each with each of its rows.
    pub(super) fn check(&self, mut sum: u64) -> Result<()> {
        let (mut window, mut last) = (LookupWindow::default(), None);
        let [keys, rows] = [self.keys.keep_open()?, self.rows.keep_open()?].map(Arc::new);
        let held = Self { keys, rows };
        for place in 0..held.keys.len() / ENTRY_BYTES {
            let (key, group) = held.entry(place, &mut window)?;
            if last.replace(key) >= Some(key) {
                return Err(self.keys.corrupt("the keys are out of order"));
            }
            sum = held.rows(&group)?.iter().fold(sum, |sum, row| sum.wrapping_sub(mix(key, row.into())));
        }
        if sum == 0 { Ok(()) } else { Err(self.rows.corrupt("the postings do not match the values")) }
    }
}
