//! The results of searches, as numpy arrays.

use ecp_core::{Id, IdKind};
use numpy::{Element, PyArray1, PyArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use crate::values::{id_to_python, value_to_python};

/// The rows that a search found, nearest first.
///
/// For one query the arrays have an entry for each hit. For many they have a row for each query, and a row with fewer
/// hits than the rest is padded: see `counts`.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct Hits {
    /// The ids: uint64, padded with 2**64 - 1, or for text ids objects, padded with None.
    #[pyo3(get)]
    ids: Py<PyAny>,
    /// The exact distances as float32, padded with infinity. Smaller is nearer.
    #[pyo3(get)]
    distances: Py<PyAny>,
    /// `None` for one query.
    counts: Option<Py<PyAny>>,
    fields: Option<Py<PyDict>>,
    stats: [u64; 3],
}

/// The shape of the arrays for some queries' hits.
#[derive(Clone, Copy)]
struct Grid<'a> {
    found: &'a [ecp_core::Hits],
    /// `None` for one query, whose arrays have one axis.
    width: Option<usize>,
}

impl Grid<'_> {
    fn array<T, V: Element>(
        self,
        py: Python<'_>,
        row: impl Fn(&ecp_core::Hits) -> &[T],
        convert: impl Fn(&T) -> PyResult<V>,
        padding: impl Fn() -> V,
    ) -> PyResult<Py<PyAny>> {
        let (rows, width) = (self.found.len(), self.width.unwrap_or_else(|| self.found[0].len()));
        let mut values = Vec::new();
        values.try_reserve_exact(rows.saturating_mul(width)).map_err(|_| {
            PyMemoryError::new_err(format!(
                "{rows} rows of {width} hits do not fit in memory; search in smaller batches"
            ))
        })?;
        for (number, hits) in self.found.iter().enumerate() {
            row(hits).iter().try_for_each(|value| convert(value).map(|value| values.push(value)))?;
            values.resize_with((number + 1) * width, &padding);
        }
        Ok(match self.width {
            Some(width) => PyArray1::from_vec(py, values).reshape([rows, width])?.into_any().unbind(),
            None => PyArray1::from_slice(py, &values).into_any().unbind(),
        })
    }
}

/// Ids as the one-dimensional array that hits would hold them in.
pub(crate) fn id_array(py: Python<'_>, ids: &[Id], kind: IdKind) -> PyResult<Py<PyAny>> {
    if kind == IdKind::U64 {
        return Ok(PyArray1::from_iter(py, ids.iter().filter_map(Id::as_u64)).into_any().unbind());
    }
    let ids = ids.iter().map(|id| id_to_python(py, id)).collect::<PyResult<_>>()?;
    Ok(PyArray1::from_vec(py, ids).into_any().unbind())
}

impl Hits {
    pub(crate) fn of_one(py: Python<'_>, found: &ecp_core::Hits, kind: IdKind, fields: &[String]) -> PyResult<Self> {
        Self::of(py, Grid { found: std::slice::from_ref(found), width: None }, kind, fields)
    }

    /// The arrays are `width` wide, or as wide as the longest row needs.
    pub(crate) fn of_many(
        py: Python<'_>,
        found: &[ecp_core::Hits],
        width: usize,
        kind: IdKind,
        fields: &[String],
    ) -> PyResult<Self> {
        let counts = PyArray1::from_iter(py, found.iter().map(|hits| hits.len() as i64)).into_any().unbind();
        let width = Some(found.iter().map(ecp_core::Hits::len).fold(width, usize::max));
        Ok(Self { counts: Some(counts), ..Self::of(py, Grid { found, width }, kind, fields)? })
    }

    fn of(py: Python<'_>, grid: Grid<'_>, kind: IdKind, names: &[String]) -> PyResult<Self> {
        let ids = match kind {
            IdKind::U64 => grid.array(py, ecp_core::Hits::ids, |id| Ok(id.as_u64().unwrap_or(u64::MAX)), || u64::MAX),
            _ => grid.array(py, ecp_core::Hits::ids, |id| id_to_python(py, id), || py.None()),
        }?;
        let distances = grid.array(py, ecp_core::Hits::distances, |distance| Ok(*distance), || f32::INFINITY)?;
        let fields = (!names.is_empty()).then(|| PyDict::new(py));
        for (fields, (place, name)) in fields.iter().cycle().zip(names.iter().enumerate()) {
            let values = grid.array(py, |hits| &hits.fields()[place], |value| value_to_python(py, value), || py.None());
            fields.set_item(name, values?)?;
        }
        let stats = grid.found.iter().map(ecp_core::Hits::stats).fold([0; 3], |[leaves, scanned, reranked], more| {
            [leaves + more.leaves, scanned + more.rows_scanned, reranked + more.rows_reranked]
        });
        Ok(Self { ids, distances, counts: None, fields: fields.map(Bound::unbind), stats })
    }
}

#[pymethods]
impl Hits {
    /// The number of hits of each query, as an int64 array; for one query, as a scalar.
    #[getter]
    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match &self.counts {
            Some(counts) => Ok(counts.bind(py).clone()),
            None => py.import("numpy")?.call_method1("int64", (self.__len__(py)?,)),
        }
    }

    /// For each attribute that `fields=` named, an array of objects shaped like `ids`.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        self.fields.as_ref().map_or_else(|| PyDict::new(py), |fields| fields.bind(py).clone())
    }

    /// The work done for all the queries: `leaves`, `rows_scanned` and `rows_reranked`.
    #[getter]
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        ["leaves", "rows_scanned", "rows_reranked"].into_iter().zip(self.stats).into_py_dict(py)
    }

    pub(crate) fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        self.ids.bind(py).len()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Hits(ids={}, distances={})", self.ids.bind(py).repr()?, self.distances.bind(py).repr()?))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let Self { ids, distances, counts, fields, stats } = this.get();
        Ok((this.getattr("_restore")?, (ids, distances, counts, fields, stats).into_pyobject(this.py())?))
    }

    #[classmethod]
    fn _restore(
        _class: &Bound<'_, pyo3::types::PyType>,
        ids: Py<PyAny>,
        distances: Py<PyAny>,
        counts: Option<Py<PyAny>>,
        fields: Option<Py<PyDict>>,
        stats: [u64; 3],
    ) -> Self {
        Self { ids, distances, counts, fields, stats }
    }
}
