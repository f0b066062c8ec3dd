//! The memory that evaluating a filter takes.

use super::expression::{Expression, Filter};
use super::id_list::IdList;
use crate::budget::MIB;
use crate::store::Snapshot;

/// The live rows, those that pass so far, those of one test, and the masks take about a bit a row each.
const ROWS_PER_BYTE: u64 = 2;
/// What a capped index has set aside already.
const COUNTED_BYTES: usize = MIB;

impl Filter {
    /// What evaluating it takes, beyond the buffers of a small search.
    pub(crate) fn working_bytes(&self, snapshot: &Snapshot) -> usize {
        if matches!(self.expression(), Expression::Prepared(_, first, _) if first.is_for(snapshot)) {
            return 0;
        }
        let reading = self.lists().map(|list| list.0.reading_bytes()).max().unwrap_or(0);
        reading.saturating_add((snapshot.manifest.stored_rows() / ROWS_PER_BYTE) as usize).saturating_sub(COUNTED_BYTES)
    }

    /// What a cursor takes to remember the ids that are in files: their hashes, a copy, and the short hashes.
    pub(crate) fn binding_bytes(&self) -> usize {
        self.lists().map(|list| list.len() * (2 * size_of::<u128>() + size_of::<u32>())).sum()
    }

    fn lists(&self) -> impl Iterator<Item = &IdList> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || {
            loop {
                match waiting.pop()?.expression() {
                    Expression::Listed(list) => return Some(list),
                    Expression::Join(_, parts) => waiting.extend(parts),
                    Expression::Not(inner) | Expression::Prepared(inner, ..) => waiting.push(inner),
                    _ => {}
                }
            }
        })
    }
}
