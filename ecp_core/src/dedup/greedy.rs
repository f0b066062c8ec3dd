//! Decides every row in order, a round of rows at a time.
//!
//! The rows of a round are searched on all threads as if each were kept, and are then decided one by one. Only a row
//! whose match has been dropped in between is searched again.

use std::ops::Range;

use super::finder::Finder;
use super::groups::Groups;
use super::slots::{OpenSlots, RowSlots};
use crate::error::Result;
use crate::kernel::prefetch;
use crate::parallel;
use crate::progress::Meter;
use crate::store::Snapshot;

/// A longer round shares more lists between its rows, but more of its rows meet rows that are about to be dropped.
const ROUND_ROWS: u32 = 1 << 15;
/// The allowance for a row of a round: its place in the order, and its match in two forms.
const ROUND_BYTES_PER_ROW: usize = 48;
/// If under one row in this many takes part, reading a round in one piece would be waste.
const SPARSE_ROUND: usize = 16;
/// Rows that a thread takes at once.
const TASK_ROWS: usize = 64;
/// The slots of all rows would take 16 bytes a row, so they are gathered in at most this many passes over the codes,
const MOST_PASSES: u32 = 8;
/// of at least this many rows.
const LEAST_PASS_ROWS: u32 = 1 << 18;

pub(super) struct Greedy<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) finder: &'a (dyn Fn() -> Finder<'a> + Sync),
    pub(super) threads: usize,
    /// Whether to ask the device for the rows of a round together, before they are read in another order.
    pub(super) cold: bool,
    pub(super) meter: Meter<'a>,
}

fn pass_rows(stored: u32) -> u32 {
    stored.div_ceil(MOST_PASSES).max(LEAST_PASS_ROWS).min(stored).max(1)
}

fn pieces(rows: Range<u32>, size: u32) -> impl Iterator<Item = Range<u32>> {
    rows.clone().step_by(size as usize).map(move |start| start..rows.end.min(start.saturating_add(size)))
}

impl Greedy<'_> {
    /// The memory that it takes, besides the groups and each thread's finder.
    pub(super) fn bytes(snapshot: &Snapshot) -> usize {
        let stored = snapshot.manifest.stored_rows() as u32;
        let round = ROUND_BYTES_PER_ROW * stored.min(ROUND_ROWS) as usize;
        OpenSlots::bytes(snapshot) + size_of::<RowSlots>() * pass_rows(stored) as usize + round
    }

    pub(super) fn run(&self, groups: &mut Groups) -> Result<()> {
        let (mut open, mut slots) = (OpenSlots::new(self.snapshot), Vec::new());
        for pass in pieces(0..groups.stored(), pass_rows(groups.stored())) {
            slots.clear();
            slots.resize(pass.len(), RowSlots::NONE);
            RowSlots::gather(self.snapshot, |row, record| {
                slots.get_mut(row.wrapping_sub(pass.start) as usize).into_iter().for_each(record);
            })?;
            for round in pieces(pass.clone(), ROUND_ROWS) {
                self.decide(round, |row| slots[(row - pass.start) as usize], groups, &mut open)?;
            }
        }
        Ok(())
    }

    fn decide(
        &self,
        round: Range<u32>,
        slots_of: impl Fn(u32) -> RowSlots + Sync,
        groups: &mut Groups,
        open: &mut OpenSlots,
    ) -> Result<()> {
        let mut order: Vec<_> =
            round.clone().filter(|row| groups.is_kept(*row)).map(|row| (slots_of(row).key(), row)).collect();
        order.iter().for_each(|(_, row)| open.open(*row, slots_of(*row)));
        order.sort_unstable();
        if self.cold && order.len() * SPARSE_ROUND >= round.len() {
            let (file, offset, len) = self.snapshot.locate_row(round.start);
            file.request(offset, len * round.len());
        }
        let tasks: Vec<_> = order.chunks(TASK_ROWS).collect();
        let found = parallel::map_with(self.threads, tasks.len(), self.finder, |finder, task| {
            let mut matches = Vec::new();
            for (place, &(_, row)) in tasks[task].iter().enumerate() {
                if let Some((file, offset, len)) =
                    tasks[task].get(place + 1).map(|next| self.snapshot.locate_row(next.1))
                {
                    prefetch(file.peek(offset, len));
                }
                matches.extend(finder.earliest(row, slots_of(row), groups, open)?.map(|earlier| (row, earlier)));
            }
            self.meter.advance(tasks[task].len() as u64).map(|()| matches)
        })?;
        let (mut matches, mut finder) = (found.concat(), (self.finder)());
        matches.sort_unstable();
        for (row, earlier) in matches {
            let kept = match groups.is_kept(earlier) {
                true => Some(earlier),
                false => self.meter.advance(0).and_then(|()| finder.earliest(row, slots_of(row), groups, open))?,
            };
            if let Some(kept) = kept {
                groups.join(row, kept);
                open.close(slots_of(row));
            }
        }
        Ok(())
    }
}
