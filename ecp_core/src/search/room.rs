//! The memory that answers take, which `k`, the radius, the ids and the fields decide.

use super::hits::{Hits, SearchStats};
use crate::budget::{Balance, MIB, Pool, Reservation};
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
/// A batch takes half of what is free before it meets any answer.
const BATCH_FACTOR: usize = 2;
/// Far more than the stopping rule looks at first, so that a lowered `k` changes no answer that is shorter.
const LEAST_LOWERED_K: usize = 1024;
/// With no cap, fields may be fetched on every thread if the tables hold less than this for each row.
const SHORT_ROW_BYTES: u64 = 256;

/// What the answers of a request may take.
pub(crate) enum Room {
    Unlimited,
    Capped(Box<Capped>),
    /// Hits name their rows by number and have no fields, until [`found`](Self::found) turns them back.
    RowsOnly,
}

pub(crate) struct Capped {
    memory: Reservation,
    /// The pool before that was taken.
    before: Balance,
    /// If `k` was lowered to what fits: the caller's, and the lowered one. An answer that reaches that is cut short.
    lowered: Option<[usize; 2]>,
}

impl Room {
    /// What a capped index sets aside once, so that any number of threads can make small searches without asking for more.
    pub(crate) const SMALL_SEARCH_BYTES: usize = 4 * MIB;

    /// Takes from `pool` what one answer needs besides its text, or refuses the search.
    ///
    /// A radius seldom takes in all the `eligible` rows, so there `k` is lowered to what fits, and only an answer that
    /// reaches it is refused.
    #[inline]
    pub(crate) fn new(pool: Option<&Pool>, goal: &mut Goal<'_>, eligible: u64, fields: &[usize]) -> Result<Self> {
        let Some(pool) = pool else { return Ok(Self::Unlimited) };
        let (before, hits) = (pool.balance(), goal.most_hits().min(eligible as usize));
        let passed = goal.passed_bytes();
        let most = (fixed_bytes(hits, fields) + passed).saturating_sub(SMALL_ANSWER_BYTES);
        let memory = pool.reserve_up_to(if goal.radius.is_finite() { passed.min(most) } else { most }, most, "");
        let memory = memory.map_err(|_| refusal(before, goal, hits, fields))?;
        let fitting = ((SMALL_ANSWER_BYTES + memory.bytes()) / fixed_bytes(1, fields)).max(LEAST_LOWERED_K);
        let lowered = (fitting < hits.min(goal.k)).then(|| [std::mem::replace(&mut goal.k, fitting), fitting]);
        Ok(Self::Capped(Box::new(Capped { memory, before, lowered })))
    }

    /// Refuses, before a filter takes its `bytes`, a search that would then have none left.
    ///
    /// They are not held, so that the short filters of a server's threads never refuse one another.
    pub(crate) fn require_before_filtering(pool: &Pool, goal: &Goal<'_>, fields: &[usize], bytes: usize) -> Result<()> {
        let bytes = bytes.saturating_add(regrouping_bytes(goal));
        pool.require(bytes, "").map(drop).map_err(|_| {
            let _filter = pool.hold(bytes);
            refusal(pool.balance(), goal, most_hits(goal), fields)
        })
    }

    /// Refuses unless the largest possible answer fits, for a job that must not be refused once it has begun.
    pub(crate) fn require_any_answer(pool: &Pool, goal: &Goal<'_>) -> Result<()> {
        let hits = most_hits(goal);
        let bytes = largest_answer(goal, hits, &[])?.saturating_sub(SMALL_ANSWER_BYTES);
        pool.require(BATCH_FACTOR * bytes, format_args!("search this index for {hits} hits")).map(drop)
    }

    pub(super) fn pool(&self) -> Option<&Pool> {
        if let Self::Capped(capped) = self { Some(capped.memory.pool()) } else { None }
    }

    /// The `k` with which each of `threads` threads begins, in a batch that has `memory`. A radius seldom needs its own.
    pub(super) fn k_for_threads(goal: &Goal<'_>, memory: usize, threads: usize) -> usize {
        let fitting = (memory / threads / 2 / (WORKING_BYTES_PER_HIT + BYTES_PER_HIT)).max(LEAST_LOWERED_K);
        if goal.radius.is_finite() && fitting < most_hits(goal).min(goal.k) { fitting } else { goal.k }
    }

    /// The most that one thread's search holds for its answer.
    pub(super) fn working_bytes(goal: &Goal<'_>) -> usize {
        most_hits(goal) * (WORKING_BYTES_PER_HIT + BYTES_PER_HIT) + regrouping_bytes(goal) + goal.passed_bytes()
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
            Self::Capped(capped) => capped.check(goal, fields, found).map(|()| None),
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

/// A group that needs more rows gets a search of its own, under a filter.
fn regrouping_bytes(goal: &Goal<'_>) -> usize {
    let regroups = goal.grouping.is_some_and(|grouping| grouping.per_group > 1);
    if regroups { 2 * MIB + goal.snapshot.manifest.stored_rows() as usize / 2 } else { 0 }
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

impl Capped {
    fn check(&self, goal: &Goal<'_>, fields: &[usize], found: &[(f32, u32)]) -> Result<()> {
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
        let asked = self.lowered.filter(|[_, lowered]| goal.k == *lowered).map_or(goal.k, |[asked, _]| asked);
        let whole = found.len() < goal.k || asked == goal.k;
        match whole && bytes <= SMALL_ANSWER_BYTES + self.memory.bytes() + self.memory.pool().free() {
            true => Ok(()),
            false => Err(refusal(self.before, goal, most_hits(&Goal { k: asked, ..goal.clone() }), fields)),
        }
    }
}

/// No answer of `hits` hits takes more. It reads every value of the columns that differ in size.
fn largest_answer(goal: &Goal<'_>, hits: usize, fields: &[usize]) -> Result<usize> {
    let (snapshot, mut bytes) = (goal.snapshot, fixed_bytes(hits, fields) + goal.passed_bytes());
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

/// Names a cap that fits the answer to any query.
fn refusal(before: Balance, goal: &Goal<'_>, hits: usize, fields: &[usize]) -> EcpError {
    let job = match goal.radius.is_finite() {
        true => format!("hold up to {hits} hits within the radius (a low k would limit them)"),
        false => format!("search this index for {hits} hits"),
    };
    let more = |bytes: usize| bytes.saturating_sub(SMALL_ANSWER_BYTES).saturating_mul(BATCH_FACTOR);
    largest_answer(goal, hits, fields).map_or_else(|error| error, |bytes| before.refusal(more(bytes), job))
}
