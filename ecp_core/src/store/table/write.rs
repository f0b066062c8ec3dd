//! Writes a table's columns with the means to find their rows, and finds the ids that are repeated.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::column::{Cells, StoredColumn, write_column};
use super::lookup::id_key;
use super::postings::PostingsWriter;
use super::sort::Sorter;
use crate::budget::MIB;
use crate::error::Result;
use crate::id::IdKind;
use crate::kernel::AlignedBytes;
use crate::progress::{Meter, Resources};
use crate::storage::{Access, Root, Spill};
use crate::store::array::ZarrType;
use crate::store::layout::arrays;
use crate::store::unit::UnitWriter;
use crate::value::ValueKind;

/// The most that sorting ids takes, however much is free. It holds 16 million; more are merged from sorted runs.
const MOST_SORT_BYTES: usize = 256 * MIB;
/// Lookup entries written between checks for cancellation, which then comes within milliseconds.
const CHECK_ROWS: u64 = 1 << 16;

pub(crate) struct TableWriter<'a> {
    pub(crate) root: &'a Root,
    pub(crate) name: String,
    pub(crate) plan: u64,
    /// The rows, as the index numbers them.
    pub(crate) rows: Range<u64>,
    /// Bytes for sorting ids and values.
    pub(crate) memory: usize,
    pub(crate) resources: &'a Resources,
}

/// Which of the rows that share an id are to stay alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    All,
    First,
    Last,
}

#[derive(Default)]
pub(crate) struct Repeats {
    /// The rows that are not kept, as the index numbers them.
    pub(crate) losers: RoaringBitmap,
    /// The first id to be repeated, as a message shows it, and its two rows, counted within the table.
    pub(crate) first: Option<(String, u64, u64)>,
}

impl TableWriter<'_> {
    pub(crate) fn count(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    pub(crate) fn create_unit(&self) -> Result<UnitWriter> {
        UnitWriter::create(self.root, self.name.clone(), self.plan)
    }

    /// Writes the attribute at `place`, with a value for each row.
    pub(crate) fn write_attribute(
        &self,
        unit: &mut UnitWriter,
        (place, kind): (usize, ValueKind),
        cells: Cells<'_>,
        meter: Option<&Meter<'_>>,
    ) -> Result<()> {
        self.write_values(
            unit,
            (place, kind),
            (self.rows.start as u32..self.rows.end as u32, self.count()),
            cells,
            meter,
        )
    }

    /// Writes the values of `count` rows, and their postings if they are to have any.
    pub(super) fn write_values(
        &self,
        unit: &mut UnitWriter,
        (slot, kind): (usize, ValueKind),
        (mut rows, count): (impl Iterator<Item = u32>, u64),
        cells: Cells<'_>,
        meter: Option<&Meter<'_>>,
    ) -> Result<()> {
        self.resources.check_cancelled()?;
        let spill = || Spill::create(self.root, self.resources);
        // An attribute has twice the arrays that ids have, and their buffers take the other half.
        let sorter = || Sorter::new(&spill, count as usize, (self.memory / 2).clamp(MIB, MOST_SORT_BYTES));
        let Some(mut postings) = PostingsWriter::new(kind, count, sorter) else {
            return write_column(unit, Some(slot), kind, cells, meter);
        };
        let posted: Cells<'_> =
            &mut |sink| cells(&mut |cell| postings.push(rows.next().unwrap_or(0), cell).and_then(|()| sink(cell)));
        write_column(unit, Some(slot), kind, posted, meter)?;
        postings.finish(unit, slot, || self.resources.check_cancelled())
    }

    pub(crate) fn write_ids(
        &self,
        unit: &mut UnitWriter,
        (kind, ids): (IdKind, Cells<'_>),
        keep: Keep,
        meter: Option<&Meter<'_>>,
    ) -> Result<Repeats> {
        let spill = || Spill::create(self.root, self.resources);
        let (mut sorter, mut rows) =
            (Sorter::new(&spill, self.count() as usize, self.memory.min(MOST_SORT_BYTES)), 0..);
        let keyed: Cells<'_> =
            &mut |sink| ids(&mut |id| sorter.push([id_key(id), rows.next().unwrap_or(0)]).and_then(|()| sink(id)));
        write_column(unit, None, kind.value_kind(), keyed, meter)?;
        let (written, root) = unit.so_far();
        let mut open = |array: &str| {
            written.has(array).then(|| written.open(root, array, &Access::Direct).map(Arc::new)).transpose()
        };
        let column = StoredColumn::open(None, kind.value_kind(), &mut open)?;
        let column = column.ok_or_else(|| root.corrupt("", "the ids have vanished"))?;

        let mut lookup = unit.appender(arrays::LOOKUP, ZarrType::Uint64, Some(2))?;
        // Under the current key: the row kept so far for each distinct id. There is more than one only if hashes collide.
        let (mut current, mut kept, mut repeats) = (None, Vec::<u64>::new(), Repeats::default());
        let (mut first, [mut ours, mut theirs]) = (None::<(u64, u64)>, <[AlignedBytes; 2]>::default());
        sorter.for_each(|[key, row]| {
            if row.is_multiple_of(CHECK_ROWS) {
                self.resources.check_cancelled()?;
            }
            lookup.push(bytemuck::bytes_of(&[key, row]))?;
            if current.replace(key) != Some(key) || keep == Keep::All {
                kept.clear();
            }
            for earlier in &mut kept {
                if kind == IdKind::U64 || column.cell(row, &mut ours)? == column.cell(*earlier, &mut theirs)? {
                    first = first.into_iter().chain([(row, *earlier)]).min();
                    let loser = if keep == Keep::Last { std::mem::replace(earlier, row) } else { row };
                    repeats.losers.insert((self.rows.start + loser) as u32);
                    return Ok(());
                }
            }
            kept.push(row);
            Ok(())
        })?;
        if let Some((row, earlier)) = first {
            repeats.first = Some((column.cell(row, &mut ours)?.to_string(), earlier, row));
        }
        unit.close_appender(lookup)?;
        Ok(repeats)
    }
}
