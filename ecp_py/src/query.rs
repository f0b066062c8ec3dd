//! The keyword options that every kind of search takes, and the searches that they drive.

use std::ops::Range;
use std::path::Path;

use ecp_core::{EmbeddingsSource, Filter, HitsWriter, Id, IdKind, Index, SearchOptions};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::array::BorrowedArray;
use crate::error::{OrRaise, type_error, value_error};
use crate::filter::filter_of;
use crate::hits::{Hits, id_array};
use crate::job::JobOptions;
use crate::source::GivenVectors;
use crate::values::{count_of, ids_of};

const OPTIONS: [&str; 10] =
    ["recall", "effort", "exact", "radius", "only", "exclude", "where", "fields", "threads", "progress"];
/// A larger `k` that also exceeds the rows means "all", and is no reason to pad a table to that width.
const WIDEST_PADDING: usize = 1 << 16;
/// Queries of a file that are searched together: enough to share leaves, and few enough to hold with their hits.
const QUERIES_AT_ONCE: usize = 4096;

pub(crate) struct SearchCall {
    pub(crate) options: SearchOptions,
    pub(crate) fields: Vec<String>,
    pub(crate) job: JobOptions,
}

impl SearchCall {
    pub(crate) fn parse(k: Option<&Bound<'_, PyAny>>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let mut options = k.map_or(Ok(SearchOptions::default()), |k| count_of("k", k).map(SearchOptions::top))?;
        let (mut fields, mut job, mut depths) = (Vec::<String>::new(), JobOptions::default(), 0);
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
                "fields" => fields = value.extract().map(|one| vec![one]).or_else(|_| value.extract())?,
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
        Ok(Self { options: options.fields(&fields), fields, job })
    }

    /// Runs a search that gives one query's hits.
    pub(crate) fn one(
        self,
        py: Python<'_>,
        index: &Index,
        search: impl FnOnce(&SearchOptions) -> ecp_core::Result<ecp_core::Hits> + Send,
    ) -> PyResult<Hits> {
        let found = self.job.search(py, 1, |resources| search(&self.options.resources(resources)))?;
        Hits::of_one(py, &found, index.id_kind(), &self.fields)
    }

    fn run<T: Send>(
        &self,
        py: Python<'_>,
        queries: usize,
        search: impl FnOnce(&SearchOptions) -> ecp_core::Result<T> + Send,
    ) -> PyResult<T> {
        self.job.search(py, queries, |resources| search(&self.options.clone().resources(resources)))
    }

    fn table(&self, py: Python<'_>, index: &Index, found: &[ecp_core::Hits]) -> PyResult<Hits> {
        let width = self.options.limit().filter(|k| *k <= index.len().max(WIDEST_PADDING)).unwrap_or(0);
        Hits::of_many(py, found, width, index.id_kind(), &self.fields)
    }

    pub(crate) fn search(self, py: Python<'_>, index: &Index, queries: &BorrowedArray) -> PyResult<Hits> {
        if queries.is_vector() {
            let query = queries.row()?;
            return self.one(py, index, |options| index.search(&query, options));
        }
        let [rows, dim] = queries.shape();
        let found = self.run(py, rows, |options| match queries.packed().filter(|_| dim == index.dim()) {
            Some(query) if rows == 1 => Ok(vec![index.search(query, options)?]),
            Some(values) => index.search_batch(values, options),
            None => {
                let mut found = Vec::new();
                index.search_source(&queries.source()?, options, |_, hits| {
                    found.push(hits);
                    Ok(())
                })?;
                Ok(found)
            }
        })?;
        self.table(py, index, &found)
    }

    pub(crate) fn search_self(self, py: Python<'_>, index: &Index) -> PyResult<(Py<PyAny>, Hits)> {
        let (mut ids, mut found) = (Vec::new(), Vec::new());
        self.run(py, index.len(), |options| {
            index.search_self(options, |id, hits| {
                ids.push(id);
                found.push(hits);
                Ok(())
            })
        })?;
        Ok((id_array(py, &ids, index.id_kind())?, self.table(py, index, &found)?))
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
        if let Some((_, dim)) = shape.filter(|(_, dim)| *dim != index.dim()) {
            return Err(value_error!("the queries have {dim} dimensions, but the index has {}", index.dim()));
        }
        let edge = |part: usize| (shape.map_or(0, |(rows, _)| rows) * part).checked_div(parts).unwrap_or(0);
        self.run(py, usize::MAX, |options| {
            let kind = if queries.is_some() { IdKind::U64 } else { index.id_kind() };
            let mut writer = HitsWriter::to_file(output, None, kind, index, options)?;
            match queries {
                Some(queries) => queries
                    .read(|queries| write_range(index, queries, edge(part)..edge(part + 1), options, &mut writer)),
                None => index.search_self_part(part, parts, options, |id, hits| writer.push(&id, &hits)),
            }?;
            writer.finish().map(drop)
        })
    }
}

fn write_range(
    index: &Index,
    queries: &EmbeddingsSource<'_>,
    rows: Range<usize>,
    options: &SearchOptions,
    writer: &mut HitsWriter,
) -> ecp_core::Result<()> {
    let step = queries.chunk_aligned_batch_vecs(QUERIES_AT_ONCE, 1);
    for start in rows.clone().step_by(step) {
        let values = queries.read_vecs(start, rows.end.min(start + step))?.into_raw_vec_and_offset().0;
        for (number, hits) in (start as u64..).zip(index.search_batch(&values, options)?) {
            writer.push(&Id::U64(number), &hits)?;
        }
    }
    Ok(())
}
