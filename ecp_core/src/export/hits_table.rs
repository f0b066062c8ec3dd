//! Gathers the hits of many queries in memory, as columns with no padding.

use crate::error::Result;
use crate::id::{Id, IdKind};
use crate::index::{Index, SearchOptions};
use crate::search::{Hits, SearchStats};
use crate::value::{Value, ValueKind};

/// The hits of many queries, end to end: a row a hit.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct HitsTable {
    /// For each query, the number of its hits.
    #[doc(hidden)]
    pub counts: Vec<usize>,
    /// For each query, its [`Hits::expected_recall`].
    #[doc(hidden)]
    pub expected_recall: Vec<f32>,
    /// The kind of the queries' ids, and the id of each. With `None` they are numbered from 0.
    pub queries: Option<(IdKind, Vec<Id>)>,
    /// The kind of the hits' ids.
    #[doc(hidden)]
    pub id_kind: IdKind,
    /// For each hit, its id.
    #[doc(hidden)]
    pub ids: Vec<Id>,
    /// For each hit, its distance.
    #[doc(hidden)]
    pub distances: Vec<f32>,
    /// For each field: its name, its type, and its value in each hit.
    #[doc(hidden)]
    pub fields: Vec<(String, Option<ValueKind>, Vec<Value>)>,
    /// The work done for all the queries.
    #[doc(hidden)]
    pub stats: SearchStats,
}

/// Appends without copying, if nothing came before.
fn append<T>(all: &mut Vec<T>, more: Vec<T>) {
    if all.is_empty() { *all = more } else { all.extend(more) }
}

impl HitsTable {
    /// An empty table, for searches of `index` made with `options`.
    pub fn new(index: &Index, options: &SearchOptions) -> Result<Self> {
        let (places, _) = options.resolve(&index.snapshot().manifest)?;
        let attributes = places.into_iter().map(|place| &index.attributes()[place]);
        let fields = attributes.map(|attribute| (attribute.name.clone(), attribute.kind, Vec::new())).collect();
        Ok(Self { id_kind: index.id_kind(), fields, ..Self::default() })
    }

    /// Adds the hits of the next query.
    pub fn push(&mut self, hits: Hits) {
        self.counts.push(hits.len());
        self.expected_recall.push(hits.expected_recall());
        self.stats.leaves += hits.stats.leaves;
        self.stats.rows_scanned += hits.stats.rows_scanned;
        self.stats.rows_reranked += hits.stats.rows_reranked;
        append(&mut self.ids, hits.ids);
        append(&mut self.distances, hits.distances);
        self.fields.iter_mut().zip(hits.fields).for_each(|((.., all), more)| append(all, more));
    }

    /// Arrow's record batches of `query`, `rank` (from 1), `id`, `distance` and the fields.
    #[cfg(feature = "arrow")]
    pub fn to_arrow(self: std::sync::Arc<Self>) -> Result<super::arrow::ArrowStream> {
        use super::results::{HITS, hit_cells};
        use crate::formats::Scalar;
        use crate::value::Cell;

        let mut lengths = self.fields.iter().map(|(.., values)| values.len()).chain([self.distances.len()]);
        if self.counts.iter().try_fold(0usize, |sum, count| sum.checked_add(*count)) != Some(self.ids.len())
            || lengths.any(|len| len != self.ids.len())
            || self.queries.as_ref().is_some_and(|(_, ids)| ids.len() != self.counts.len())
        {
            return Err(crate::error::invalid!("the columns of a table of hits differ in length"));
        }
        let queries = self.queries.as_ref().map_or(IdKind::U64, |(kind, _)| *kind);
        let mut types = vec![queries.into(), Scalar::Int(8), self.id_kind.into(), Scalar::F32];
        for (name, kind, values) in &self.fields {
            types.push(super::types::scalar_of(name, *kind, |range| {
                values.iter().for_each(|value| range.add(value.cell()));
                Ok(())
            })?);
        }
        let names: Vec<String> = self.fields.iter().map(|(name, ..)| name.clone()).collect();
        let (mut row, mut query, mut place) = (0, 0, 0);
        super::arrow::ArrowStream::new(HITS.header(&names), types, move |out| {
            let Some(id) = self.ids.get(row) else { return Ok(false) };
            while place == self.counts[query] {
                (query, place) = (query + 1, 0);
            }
            let name = self.queries.as_ref().map_or(Cell::Int(query as i128), |(_, ids)| ids[query].cell());
            let fields = self.fields.iter().map(|(.., values)| values[row].cell());
            out.push(hit_cells(name, place, id, self.distances[row]).chain(fields))?;
            (row, place) = (row + 1, place + 1);
            Ok(true)
        })
    }
}
