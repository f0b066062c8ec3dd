//! A column's share in some of the files of the vectors.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{Column, Inner, Values};

impl Column {
    /// Only the values of `rows`, which are in order. If those are whole files, no other is read.
    pub(crate) fn pick(&self, rows: &[Range<usize>]) -> Self {
        let is_picked = |own: &Range<usize>| {
            rows.binary_search_by_key(&own.start, |rows| rows.start).is_ok_and(|at| rows[at] == *own)
        };
        let parts = self.parts().iter().zip(self.stretches()).filter(|(_, (_, own))| is_picked(own));
        let parts: Vec<_> = parts.map(|(part, _)| part.clone()).collect();
        let values = match parts.len() == rows.len() {
            true => Values::Files(parts),
            false => Values::Picked(self.clone(), rows.to_vec()),
        };
        let Inner { name, kind, given, precision, .. } = &*self.0;
        let len = rows.iter().map(Range::len).sum();
        Self(Arc::new(Inner { name: name.clone(), len, kind: *kind, given: *given, precision: *precision, values }))
    }

    /// Each of its files, with the rows that it has values for.
    pub(crate) fn stretches(&self) -> impl Iterator<Item = (&Path, Range<usize>)> {
        self.parts().iter().scan(0, |end, part| {
            *end += part.len();
            Some((part.path.as_path(), *end - part.len()..*end))
        })
    }
}
