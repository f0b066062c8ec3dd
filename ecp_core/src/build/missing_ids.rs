//! Lets an invalid row go without an id, as a line that cannot be parsed does.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::input::Input;
use crate::budget::MIB;
use crate::error::Result;
use crate::id::IdKind;
use crate::source::Column;
use crate::value::{Cell, CellSink};

/// The rows that are read at once to see which are invalid. Missing ids often come in runs.
const WINDOW_BYTES: usize = MIB / 4;

impl Input<'_> {
    /// Streams `ids` to `sink`, showing each to `given` first.
    ///
    /// A table has an id for every row, so an invalid row that lacks one gets a hash of its place in the index, counted
    /// from `first_row`. Encoding then refuses the row or skips it, so that this id never belongs to a live row.
    pub(super) fn each_id(
        &self,
        (ids, kind, first_row): (&Column, IdKind, u64),
        mut given: impl FnMut(Cell<'_>),
        sink: CellSink<'_>,
    ) -> Result<()> {
        let (mut window, mut bad): (Range<usize>, _) = (0..0, Vec::new());
        let (row_source, mut rows) = (self.row_source(None)?, first_row..);
        let mut is_invalid = |row: u64| {
            let row = row as usize;
            if !window.contains(&row) && row < row_source.rows() {
                window = row..row_source.rows().min(row + WINDOW_BYTES.div_ceil(row_source.row_bytes()));
                bad.clear();
                row_source.read(window.clone(), &mut vec![0; window.len() * row_source.row_bytes()], &mut bad)?;
                bad.sort_by_key(|bad| bad.row);
            }
            Ok(bad.binary_search_by_key(&row, |bad| bad.row).is_ok())
        };
        ids.each_id_or_null(kind, &mut is_invalid, &mut |id| {
            given(id);
            let row = rows.next().unwrap_or_default();
            match (id, kind) {
                (Cell::Null, IdKind::U64) => sink(Cell::Int(xxh3_64(&row.to_le_bytes()).into())),
                (Cell::Null, IdKind::Text) => sink(Cell::Text(&format!("{:x}", xxh3_64(&row.to_le_bytes())))),
                _ => sink(id),
            }
        })
    }
}
