//! The memory that answers take, which `k`, the radius, the ids and the fields decide.

use super::hits::{Hits, SearchStats};
use crate::budget::{MIB, Pool, Reservation};
use crate::error::{EcpError, Result};
use crate::id::{Id, IdKind};
use crate::kernel::AlignedBytes;
use crate::stopping::Goal;
use crate::store::Unit;
use crate::value::{Cell, StoredAs, Value, ValueKind};

/// What a search holds for each row of its answer: candidates, settled rows and the heap, in lists that grow by doubling.
const WORKING_BYTES_PER_HIT: usize = 128;
/// A hit's id and distance, and what the allocator adds to its text.
const BYTES_PER_HIT: usize = size_of::<Id>() + size_of::<f32>() + ALLOCATION_BYTES;
const ALLOCATION_BYTES: usize = 24;
/// An answer is held once by the search, and once by whatever writes it.
const COPIES: usize = 2;
/// The part of [`Room::SMALL_SEARCH_BYTES`] that is for an answer.
const SMALL_ANSWER_BYTES: usize = MIB;
/// With no cap, fields may be fetched on every thread if the tables hold less than this for each row.
const SHORT_ROW_BYTES: u64 = 256;

/// What the answers of a request may take.
pub(crate) enum Room {
    Unlimited,
    Capped(Reservation),
    /// Hits name their rows by number and have no fields, until [`found`](Self::found) turns them back.
    RowsOnly,
}

impl Room {
    /// What a capped index sets aside once, so that any number of threads can make small searches without asking for more.
    pub(crate) const SMALL_SEARCH_BYTES: usize = 4 * MIB;

    /// Takes from `pool` what one answer needs besides its text, or refuses the search.
    #[inline]
    pub(crate) fn new(pool: Option<&Pool>, goal: &Goal<'_>, fields: &[usize]) -> Result<Self> {
        let Some(pool) = pool else { return Ok(Self::Unlimited) };
        let hits = if goal.radius.is_finite() { 0 } else { most_hits(goal) };
        let memory = pool.reserve(fixed_bytes(hits, fields).saturating_sub(SMALL_ANSWER_BYTES), "");
        memory.map(Self::Capped).map_err(|_| refusal(pool, goal, fields, 0))
    }

    /// Refuses unless the largest possible answer fits, for a job that must not be refused once it has begun.
    pub(crate) fn require_any_answer(pool: &Pool, goal: &Goal<'_>, fields: &[usize]) -> Result<()> {
        pool.require(0, "").map_err(|_| refusal(pool, goal, fields, 0))?;
        let bytes = largest_answer(goal, fields)?.saturating_sub(SMALL_ANSWER_BYTES);
        pool.require(bytes, "").map(drop).map_err(|_| refusal(pool, goal, fields, 0))
    }

    pub(super) fn pool(&self) -> Option<&Pool> {
        if let Self::Capped(memory) = self { Some(memory.pool()) } else { None }
    }

    /// The most that one thread's search holds for its answer.
    pub(super) fn working_bytes(goal: &Goal<'_>) -> usize {
        most_hits(goal) * (WORKING_BYTES_PER_HIT + BYTES_PER_HIT)
    }

    /// Whether a batch should fetch ids and fields only as it hands each answer on.
    pub(super) fn defers(&self, goal: &Goal<'_>, fields: &[usize]) -> bool {
        let manifest = &goal.snapshot.manifest;
        let tables: u64 = manifest.tables.iter().flat_map(|table| &table.unit).map(Unit::bytes).sum();
        self.pool().is_some() && (!fields.is_empty() || manifest.id_kind == Some(IdKind::Text))
            || !fields.is_empty() && tables > SHORT_ROW_BYTES * manifest.stored_rows()
    }

    /// The (distance, row) pairs of hits that were made for [`RowsOnly`](Self::RowsOnly).
    pub(super) fn found(rows: &Hits) -> Vec<(f32, u32)> {
        rows.distances.iter().copied().zip(rows.ids.iter().filter_map(Id::as_u64).map(|row| row as u32)).collect()
    }

    /// Refuses an answer that would not fit once it has its ids and fields. Returns its hits if it is to have neither.
    #[inline]
    pub(super) fn admit(
        &self,
        goal: &Goal<'_>,
        fields: &[usize],
        found: &[(f32, u32)],
        stats: SearchStats,
    ) -> Result<Option<Hits>> {
        match self {
            Self::Unlimited => Ok(None),
            Self::Capped(memory) => check(memory, goal, fields, found).map(|()| None),
            Self::RowsOnly => {
                let (distances, ids) = found.iter().map(|(distance, row)| (*distance, Id::U64((*row).into()))).unzip();
                Ok(Some(Hits { ids, distances, stats, ..Hits::default() }))
            }
        }
    }
}

fn most_hits(goal: &Goal<'_>) -> usize {
    goal.most_hits().min(goal.eligible() as usize)
}

fn fixed_bytes(hits: usize, fields: &[usize]) -> usize {
    hits.saturating_mul(WORKING_BYTES_PER_HIT + COPIES * (BYTES_PER_HIT + fields.len() * size_of::<Value>()))
}

/// The ids (as `None`) and the fields whose values differ in size.
fn of_any_size<'a>(goal: &'a Goal<'_>, fields: &'a [usize]) -> impl Iterator<Item = Option<usize>> + 'a {
    let manifest = &goal.snapshot.manifest;
    let varies = |kind: ValueKind| kind.rules().stored_as() == StoredAs::Variable;
    let fields = fields.iter().filter(move |place| manifest.attributes[**place].kind.is_some_and(varies));
    (manifest.id_kind == Some(IdKind::Text)).then_some(None).into_iter().chain(fields.copied().map(Some))
}

/// What the copies of a value take besides their places in a list.
fn heap_bytes(cell: Cell<'_>) -> usize {
    match cell {
        Cell::Text(text) => COPIES * (text.len() + ALLOCATION_BYTES),
        Cell::List(list) => {
            let mut bytes = COPIES * ALLOCATION_BYTES;
            list.for_each(|item| bytes += COPIES * size_of::<Value>() + heap_bytes(item));
            bytes
        }
        _ => 0,
    }
}

fn check(memory: &Reservation, goal: &Goal<'_>, fields: &[usize], found: &[(f32, u32)]) -> Result<()> {
    let (mut bytes, mut buffer) = (fixed_bytes(found.len(), fields), AlignedBytes::default());
    for column in of_any_size(goal, fields) {
        for (_, row) in found {
            let table = goal.snapshot.table_of(*row);
            bytes += match column {
                Some(place) => heap_bytes(table.cell(place, *row, &mut buffer)?),
                None => heap_bytes(table.id(*row, &mut buffer)?.cell()),
            };
        }
    }
    match bytes <= SMALL_ANSWER_BYTES + memory.bytes() + memory.pool().free() {
        true => Ok(()),
        false => Err(refusal(memory.pool(), goal, fields, memory.bytes())),
    }
}

/// No answer to `goal` takes more. It reads every value of the columns that differ in size.
fn largest_answer(goal: &Goal<'_>, fields: &[usize]) -> Result<usize> {
    let (snapshot, hits) = (goal.snapshot, most_hits(goal));
    let mut bytes = fixed_bytes(hits, fields);
    for column in of_any_size(goal, fields) {
        let (mut longest, mut total) = (0, 0);
        snapshot.for_each_live(column, 0..snapshot.manifest.stored_rows(), &mut |cell| {
            (longest, total) = (longest.max(heap_bytes(cell)), total + heap_bytes(cell));
            Ok(())
        })?;
        bytes = bytes.saturating_add(longest.saturating_mul(hits).min(total));
    }
    Ok(bytes)
}

/// Names a cap that fits the answer to any query, of which `held` bytes are reserved already.
fn refusal(pool: &Pool, goal: &Goal<'_>, fields: &[usize], held: usize) -> EcpError {
    let hits = most_hits(goal);
    let job = match goal.k {
        usize::MAX => format!("hold an answer of up to {hits} hits (set k to limit them)"),
        _ => format!("search this index for {hits} hits"),
    };
    // A batch takes half of what is free before it meets any answer.
    let more = |bytes: usize| bytes.saturating_sub(SMALL_ANSWER_BYTES + held).saturating_mul(2);
    largest_answer(goal, fields).map_or_else(|error| error, |bytes| pool.refusal(more(bytes), job))
}
