//! The keyword options that every kind of search takes, and the searches that they drive.

use std::ops::Range;
use std::path::Path;

use ecp_core::{EmbeddingsSource, Filter, HitsTable, HitsWriter, Id, IdKind, Index, QueryIds, SearchOptions, counted};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::error::{OrRaise, type_error, value_error};
use crate::filter::filter_of;
use crate::hits::{Hits, id_array};
use crate::job::JobOptions;
use crate::source::GivenVectors;
use crate::values::{count_of, ids_of};

const OPTIONS: [&str; 13] = [
    "recall",
    "effort",
    "exact",
    "radius",
    "only",
    "exclude",
    "where",
    "fields",
    "group_by",
    "per_group",
    "query_ids",
    "threads",
    "progress",
];
/// A larger `k` that also exceeds the rows means "all", and is no reason to pad a table to that width.
const WIDEST_PADDING: usize = 1 << 16;
/// Queries of a file that are searched together: enough to share leaves, and few enough to hold with their hits.
const QUERIES_AT_ONCE: usize = 4096;

pub(crate) struct SearchCall {
    pub(crate) options: SearchOptions,
    /// Values; or for queries in files, the name of a column.
    query_ids: Option<Py<PyAny>>,
    pub(crate) job: JobOptions,
}

/// The names of attributes, from one or from a list.
pub(crate) fn names_of(names: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    names.extract().map(|one| vec![one]).or_else(|_| names.extract())
}

impl SearchCall {
    pub(crate) fn parse(k: Option<&Bound<'_, PyAny>>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let mut options = k.map_or(Ok(SearchOptions::default()), |k| count_of("k", k).map(SearchOptions::top))?;
        let (mut query_ids, mut job, mut depths) = (None, JobOptions::default(), 0);
        for (name, value) in keywords.into_iter().flatten() {
            let name = name.cast::<PyString>()?.to_str()?;
            let number = || value.extract::<f64>().map_err(|_| type_error(&format!("{name} must be a number"), &value));
            let given = !value.is_none() && (name != "exact" || value.is_truthy()?);
            depths += usize::from(given && matches!(name, "recall" | "effort" | "exact"));
            match name {
                _ if !given && OPTIONS.contains(&name) => {}
                "recall" => options = options.recall(number()?),
                "effort" => options = options.effort(count_of(name, &value)?),
                "exact" => options = options.exact(),
                "radius" => options = options.radius(number()? as f32),
                "only" => options = options.filter(Filter::only(ids_of(&value)?)),
                "exclude" => options = options.filter(Filter::exclude(ids_of(&value)?)),
                "where" => options = filter_of(&value)?.into_iter().fold(options, SearchOptions::filter),
                "fields" => options = options.fields(names_of(&value)?),
                "group_by" => {
                    let wrong = |_| type_error("group_by must be the name of an attribute", &value);
                    options = options.group_by(value.extract::<String>().map_err(wrong)?);
                }
                "per_group" => options = options.per_group(count_of(name, &value)?),
                "query_ids" => query_ids = Some(value.unbind()),
                "threads" | "progress" => job = job.with(name, &value)?,
                _ => {
                    let known = OPTIONS.join(", ");
                    return Err(PyTypeError::new_err(format!("unknown search option {name:?}; use one of: {known}")));
                }
            }
        }
        if depths > 1 {
            return Err(value_error!("recall, effort and exact each say how hard to look; give only one of them"));
        }
        Ok(Self { options, query_ids, job })
    }

    /// An empty table for the hits of `count` queries, which the caller may have named.
    pub(crate) fn table(&self, py: Python<'_>, index: &Index, count: usize) -> PyResult<HitsTable> {
        let mut table = HitsTable::new(index, &self.options).or_raise()?;
        let Some(given) = &self.query_ids else { return Ok(table) };
        let ids = ids_of(given.bind(py))?;
        if ids.len() != count {
            let (ids, queries) = (counted(ids.len(), "id"), counted(count, "query"));
            return Err(value_error!("query_ids holds {ids} for {queries}; give one for each query"));
        }
        let texts = ids.iter().filter(|id| id.as_str().is_some()).count();
        if texts != 0 && texts != count {
            return Err(value_error!("query_ids mixes integers and text; give one kind"));
        }
        table.queries = Some((if texts == 0 { IdKind::U64 } else { IdKind::Text }, ids));
        Ok(table)
    }

    /// Runs a search that gives one query's hits. A `stored` row is named by its id, unless the caller named it.
    pub(crate) fn one(
        self,
        py: Python<'_>,
        index: &Index,
        stored: Option<Id>,
        search: impl FnOnce(&SearchOptions) -> ecp_core::Result<ecp_core::Hits> + Send,
    ) -> PyResult<Hits> {
        let mut table = self.table(py, index, 1)?;
        table.queries = table.queries.or_else(|| Some((index.id_kind(), vec![stored?])));
        table.push(self.job.search(py, 1, |resources| search(&self.options.resources(resources)))?);
        Ok(Hits::new(table, None))
    }

    fn run<T: Send>(
        &self,
        py: Python<'_>,
        queries: usize,
        search: impl FnOnce(&SearchOptions) -> ecp_core::Result<T> + Send,
    ) -> PyResult<T> {
        self.job.search(py, queries, |resources| search(&self.options.clone().resources(resources)))
    }

    fn many(&self, index: &Index, table: HitsTable) -> Hits {
        Hits::new(table, Some(self.options.limit().filter(|k| *k <= index.len().max(WIDEST_PADDING)).unwrap_or(0)))
    }

    pub(crate) fn search(mut self, py: Python<'_>, index: &Index, queries: &GivenVectors) -> PyResult<Hits> {
        if let GivenVectors::Opened(source, _) = queries
            && let Some(name) = self.query_ids.as_ref().and_then(|name| name.extract::<String>(py).ok())
        {
            let ids = py.detach(|| source.column(&name)?.read_ids()).or_raise()?;
            let kind = if ids.iter().any(|id| id.as_str().is_some()) { IdKind::Text } else { IdKind::U64 };
            self.query_ids = Some(id_array(py, &ids, kind)?);
        }
        let (rows, packed) = match queries {
            GivenVectors::Array(array) if array.is_vector() => {
                let query = array.row(index)?;
                return self.one(py, index, None, |options| index.search(&query, options));
            }
            GivenVectors::Array(array) => {
                (array.shape()[0], array.packed().filter(|_| array.shape()[1] == index.row_len()))
            }
            GivenVectors::Opened(source, _) => (source.shape().or_raise()?.0, None),
        };
        let mut table = self.table(py, index, rows)?;
        self.run(py, rows, |options| match packed {
            Some(query) if rows == 1 => index.search(query, options).map(|hits| table.push(hits)),
            Some(values) => {
                index.search_batch(values, options).map(|all| all.into_iter().for_each(|hits| table.push(hits)))
            }
            None => queries.read(|queries| {
                index.search_source(queries, options, |_, hits| {
                    table.push(hits);
                    Ok(())
                })
            }),
        })?;
        Ok(self.many(index, table))
    }

    pub(crate) fn search_self(self, py: Python<'_>, index: &Index) -> PyResult<(Py<PyAny>, Hits)> {
        let (mut ids, mut table) = (Vec::new(), self.table(py, index, index.len())?);
        self.run(py, index.len(), |options| {
            index.search_self(options, |id, hits| {
                ids.push(id);
                table.push(hits);
                Ok(())
            })
        })?;
        let array = id_array(py, &ids, index.id_kind())?;
        table.queries.get_or_insert((index.id_kind(), ids));
        Ok((array, self.many(index, table)))
    }

    /// Writes the hits of one share of `queries`, or of the stored rows, to a file.
    pub(crate) fn search_part(
        self,
        py: Python<'_>,
        index: &Index,
        queries: Option<&GivenVectors>,
        (part, parts): (usize, usize),
        output: &Path,
    ) -> PyResult<()> {
        let shape = queries.map(|queries| queries.read(|queries| queries.shape())).transpose().or_raise()?;
        if let Some((_, dim)) = shape.filter(|(_, dim)| ![index.dim(), index.row_len()].contains(dim)) {
            return Err(value_error!("the queries have {dim} dimensions, but the index has {}", index.dim()));
        }
        let edge = |part: usize| (shape.map_or(0, |(rows, _)| rows) * part).checked_div(parts).unwrap_or(0);
        let name = self.query_ids.as_ref().map(|name| name.extract::<String>(py).ok().filter(|_| queries.is_some()));
        let wrong = || value_error!("query_ids names a column of the files of queries; give those files, and its name");
        let name = name.map(|name| name.ok_or_else(wrong)).transpose()?;
        self.run(py, usize::MAX, |options| {
            let open = |(queries, name): (&GivenVectors, String)| {
                queries.read(|queries| QueryIds::new(queries.column(&name)?, queries, index))
            };
            let ids = queries.zip(name).map(open).transpose()?;
            let kind =
                if queries.is_some() { ids.as_ref().map_or(IdKind::U64, QueryIds::kind) } else { index.id_kind() };
            let mut writer = HitsWriter::to_file(output, None, kind, index, options)?;
            match queries {
                Some(queries) => queries
                    .read(|queries| write_range(index, queries, ids, edge(part)..edge(part + 1), options, &mut writer)),
                None => index.search_self_part(part, parts, options, |id, hits| writer.push(&id, &hits)),
            }?;
            writer.finish().map(drop)
        })
    }
}

fn write_range(
    index: &Index,
    queries: &EmbeddingsSource<'_>,
    mut ids: Option<QueryIds>,
    rows: Range<usize>,
    options: &SearchOptions,
    writer: &mut HitsWriter,
) -> ecp_core::Result<()> {
    ids.iter_mut().try_for_each(|ids| (0..rows.start).try_for_each(|_| ids.next_id().map(drop)))?;
    let step = queries.chunk_aligned_batch_vecs(QUERIES_AT_ONCE, 1);
    for start in rows.clone().step_by(step) {
        let values = index.read_queries(queries, start..rows.end.min(start + step))?;
        for (number, hits) in (start as u64..).zip(index.search_batch(&values, options)?) {
            writer.push(&ids.as_mut().map_or(Ok(Id::U64(number)), QueryIds::next_id)?, &hits)?;
        }
    }
    Ok(())
}
