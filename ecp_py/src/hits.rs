//! The results of searches, as numpy arrays or as an Arrow stream.

use std::sync::{Arc, OnceLock};

use ecp_core::{HitsTable, Id, IdKind, Time, Value};
use numpy::{Element, PyArray1, PyArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyDict, PyType};

use crate::error::{OrRaise, value_error};
use crate::stream::capsule;
use crate::values::{id_to_python, ids_of, value_of, value_to_python};

/// The rows that a search found, nearest first.
///
/// For one query the arrays have an entry for each hit. For many they have a row for each query, and a row with fewer
/// hits than the rest is padded: see `counts`. Each array is made when it is first asked for.
///
/// pyarrow, polars and DuckDB take it as a table with a row a hit: `query`, `rank`, `id`, `distance` and the fields.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct Hits {
    table: Arc<HitsTable>,
    /// Of the arrays. `None` for one query, whose arrays have one axis.
    width: Option<usize>,
    ids: OnceLock<Py<PyAny>>,
    distances: OnceLock<Py<PyAny>>,
    counts: OnceLock<Py<PyAny>>,
    fields: OnceLock<Py<PyDict>>,
}

/// Ids as the one-dimensional array that hits would hold them in.
pub(crate) fn id_array(py: Python<'_>, ids: &[Id], kind: IdKind) -> PyResult<Py<PyAny>> {
    if kind == IdKind::U64 {
        return Ok(PyArray1::from_iter(py, ids.iter().filter_map(Id::as_u64)).into_any().unbind());
    }
    let ids = ids.iter().map(|id| id_to_python(py, id)).collect::<PyResult<_>>()?;
    Ok(PyArray1::from_vec(py, ids).into_any().unbind())
}

/// The name of a kind of id, and ids of that kind.
type SavedIds = (String, Py<PyAny>);
/// A field's name, the name of its type, and its values. Times are nanoseconds, which a datetime lacks.
type SavedField = (String, Option<String>, Vec<Py<PyAny>>);
/// For the queries: counts, expected recalls and ids. For the hits: ids, distances and fields. Then stats and width.
type Saved =
    (Vec<usize>, Vec<f32>, Option<SavedIds>, SavedIds, Py<PyArray1<f32>>, Vec<SavedField>, [u64; 3], Option<usize>);

/// What `cell` holds, made now if need be. Unlike PyO3's cell, it does not give up the GIL to do so.
pub(crate) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> PyResult<T>) -> PyResult<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl Hits {
    /// The arrays of many queries are `width` wide, or as wide as the longest row needs.
    pub(crate) fn new(table: HitsTable, width: Option<usize>) -> Self {
        let width = width.map(|width| table.counts.iter().copied().fold(width, usize::max));
        let (ids, distances, counts, fields) = Default::default();
        Self { table: Arc::new(table), width, ids, distances, counts, fields }
    }

    fn array<T, V: Element>(
        &self,
        py: Python<'_>,
        column: &[T],
        convert: impl Fn(&T) -> PyResult<V>,
        padding: impl Fn() -> V,
    ) -> PyResult<Py<PyAny>> {
        let (rows, width) = (self.table.counts.len(), self.width.unwrap_or(column.len()));
        let (mut values, mut column) = (Vec::new(), column.iter());
        values.try_reserve_exact(rows.saturating_mul(width)).map_err(|_| {
            PyMemoryError::new_err(format!(
                "{rows} rows of {width} hits do not fit in memory; pyarrow.table(hits) has them with no padding"
            ))
        })?;
        for (number, count) in self.table.counts.iter().enumerate() {
            column.by_ref().take(*count).try_for_each(|value| convert(value).map(|value| values.push(value)))?;
            values.resize_with((number + 1) * width, &padding);
        }
        Ok(match self.width {
            Some(width) => PyArray1::from_vec(py, values).reshape([rows, width])?.into_any().unbind(),
            None => PyArray1::from_slice(py, &values).into_any().unbind(),
        })
    }

    fn work(&self) -> [u64; 3] {
        [self.table.stats.leaves, self.table.stats.rows_scanned, self.table.stats.rows_reranked]
    }
}

#[pymethods]
impl Hits {
    /// The ids: uint64, padded with 2**64 - 1, or for text ids objects, padded with None.
    #[getter]
    fn ids(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        cached(&self.ids, || match self.table.id_kind {
            IdKind::U64 => self.array(py, &self.table.ids, |id| Ok(id.as_u64().unwrap_or(u64::MAX)), || u64::MAX),
            _ => self.array(py, &self.table.ids, |id| id_to_python(py, id), || py.None()),
        })
    }

    /// The exact distances as float32, padded with infinity. Smaller is nearer.
    #[getter]
    fn distances(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        let make = || self.array(py, &self.table.distances, |distance| Ok(*distance), || f32::INFINITY);
        cached(&self.distances, make)
    }

    /// The number of hits of each query, as an int64 array; for one query, as a scalar.
    #[getter]
    fn counts(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        cached(&self.counts, || match self.width {
            Some(_) => PyArray1::from_iter(py, self.table.counts.iter().map(|count| *count as i64)).into_py_any(py),
            None => py.import("numpy")?.call_method1("int64", (self.__len__(),)).map(Bound::unbind),
        })
    }

    /// The share of the true neighbours that each query is expected to have found, as a float32 array; for one query,
    /// as a float. An exact search gives 1.
    #[getter]
    fn expected_recall(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match (self.width, &self.table.expected_recall[..]) {
            (None, [recall]) => recall.into_py_any(py),
            (_, recalls) => PyArray1::from_slice(py, recalls).into_py_any(py),
        }
    }

    /// For each attribute that `fields=` or `group_by=` named, an array of objects shaped like `ids`.
    #[getter]
    fn fields(&self, py: Python<'_>) -> PyResult<&Py<PyDict>> {
        cached(&self.fields, || {
            let fields = PyDict::new(py);
            for (name, _, values) in &self.table.fields {
                fields.set_item(name, self.array(py, values, |value| value_to_python(py, value), || py.None())?)?;
            }
            Ok(fields.unbind())
        })
    }

    /// The work done for all the queries: `leaves`, `rows_scanned` and `rows_reranked`.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        ["leaves", "rows_scanned", "rows_reranked"].into_iter().zip(self.work()).into_py_dict(py)
    }

    pub(crate) fn __len__(&self) -> usize {
        if self.width.is_some() { self.table.counts.len() } else { self.table.ids.len() }
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        /// A notebook shows whatever a cell ends with, which must not make arrays larger than this.
        const MOST_SHOWN: usize = 1 << 16;
        let (queries, hits) = (self.table.counts.len(), self.table.ids.len());
        if queries.saturating_mul(self.width.unwrap_or(hits)) > MOST_SHOWN {
            return Ok(format!("<ecp.Hits: {hits} hits of {queries} queries>"));
        }
        Ok(format!("Hits(ids={}, distances={})", self.ids(py)?.bind(py).repr()?, self.distances(py)?.bind(py).repr()?))
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema;
        capsule(py, || self.table.clone().to_arrow())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Saved,))> {
        let (py, hits) = (this.py(), this.get());
        let table = &*hits.table;
        let ids = |kind: IdKind, ids: &[Id]| Ok::<_, PyErr>((kind.to_string(), id_array(py, ids, kind)?));
        let value = |value: &Value| match value {
            Value::Time(time) => time.unix_nanos().into_py_any(py),
            _ => value_to_python(py, value),
        };
        let fields = table.fields.iter().map(|(name, kind, values)| {
            Ok((name.clone(), kind.map(|kind| kind.to_string()), values.iter().map(value).collect::<PyResult<_>>()?))
        });
        let saved = (
            table.counts.clone(),
            table.expected_recall.clone(),
            table.queries.as_ref().map(|(kind, queries)| ids(*kind, queries)).transpose()?,
            ids(table.id_kind, &table.ids)?,
            PyArray1::from_slice(py, &table.distances).unbind(),
            fields.collect::<PyResult<_>>()?,
            hits.work(),
            hits.width,
        );
        Ok((this.getattr("_restore")?, (saved,)))
    }

    #[classmethod]
    fn _restore(class: &Bound<'_, PyType>, saved: Saved) -> PyResult<Self> {
        let (py, mut table) = (class.py(), HitsTable::default());
        let (counts, recalls, queries, hits, distances, fields, work, width) = saved;
        let ids = |(kind, ids): SavedIds| Ok::<_, PyErr>((kind.parse().or_raise()?, ids_of(ids.bind(py))?));
        (table.counts, table.expected_recall, table.queries) = (counts, recalls, queries.map(ids).transpose()?);
        ((table.id_kind, table.ids), table.distances) = (ids(hits)?, distances.bind(py).to_vec()?);
        [table.stats.leaves, table.stats.rows_scanned, table.stats.rows_reranked] = work;
        for (name, kind, values) in fields {
            let kind = kind.map(|kind| kind.parse()).transpose().or_raise()?;
            let value = |value: &Py<PyAny>| match kind {
                Some(ecp_core::ValueKind::Time) if !value.is_none(py) => Time::from_unix_nanos(value.extract(py)?)
                    .map(Value::Time)
                    .ok_or_else(|| value_error!("the pickle of these hits is damaged")),
                _ => value_of(value.bind(py)),
            };
            table.fields.push((name, kind, values.iter().map(value).collect::<PyResult<_>>()?));
        }
        Ok(Self::new(table, width))
    }
}
