//! Which rows of a virtual dataset come from which rows of its sources.

use std::ops::Range;

use rust_hdf5::format::FormatResult;
use rust_hdf5::{Selection, VirtualMapping};

/// A run of rows that take some or all of their values from one source.
pub(super) struct Link {
    pub(super) rows: Range<usize>,
    pub(super) source: usize,
    /// The source's row that the first of them comes from, if they come row for row.
    pub(super) first: Option<usize>,
}

impl Link {
    /// Those of `rows` that it holds, with the source's rows that they come from.
    pub(super) fn within(&self, rows: &Range<usize>) -> Option<(Range<usize>, Option<Range<usize>>)> {
        let rows = self.rows.start.max(rows.start)..self.rows.end.min(rows.end);
        let from = |row: usize| Some(self.first?.saturating_add(row - self.rows.start));
        (!rows.is_empty()).then(|| (rows.clone(), from(rows.start).zip(from(rows.end)).map(|(start, end)| start..end)))
    }
}

/// The links of one mapping, between a virtual dataset of `shape` and a source of `source_shape`.
pub(super) fn links(
    mapping: &VirtualMapping,
    shape: &[u64],
    source: usize,
    source_shape: &[u64],
) -> FormatResult<Vec<Link>> {
    let (to, from) = (runs(&mapping.virtual_selection, shape)?, runs(&mapping.source_selection, source_shape)?);
    let count = |runs: &[Range<usize>]| runs.iter().map(Range::len).fold(0, usize::saturating_add);
    // Where both can grow, the mapping ends with the shorter.
    if count(&to) != count(&from) && mapping.source_selection.unlim_dim() != Some(0) {
        return Ok(to.into_iter().map(|rows| Link { rows, source, first: None }).collect());
    }
    let (mut links, mut from) = (Vec::new(), from.into_iter().peekable());
    for mut rows in to {
        while let Some(run) = from.peek_mut().filter(|_| !rows.is_empty()) {
            let len = rows.len().min(run.len());
            links.push(Link { rows: rows.start..rows.start + len, source, first: Some(run.start) });
            (rows.start, run.start) = (rows.start + len, run.start + len);
            from.next_if(Range::is_empty);
        }
    }
    Ok(links)
}

/// The rows that `selection` touches, in order.
fn runs(selection: &Selection, shape: &[u64]) -> FormatResult<Vec<Range<usize>>> {
    let extent = selection.unlim_dim().and_then(|axis| shape.get(axis));
    let boxes = selection.clip_unlimited(extent.copied().unwrap_or(0))?.to_boxes(shape)?;
    let rows = |(start, count): &(Vec<u64>, Vec<u64>)| {
        let start = start.first().map_or(0, |start| *start as usize);
        start..start.saturating_add(count.first().map_or(1, |count| *count as usize))
    };
    let mut runs: Vec<_> = boxes.iter().map(rows).filter(|rows| !rows.is_empty()).collect();
    runs.sort_by_key(|rows| rows.start);
    runs.dedup_by(|next, run| (next.start <= run.end).then(|| run.end = run.end.max(next.end)).is_some());
    Ok(runs)
}
