//! Pages through one query's results.

use std::sync::{Mutex, MutexGuard};

use ecp_core::HitsTable;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::hits::Hits;
use crate::values::{count_of, ids_of};

/// Gives one query's results a page at a time, never repeating an id. Iterating yields pages until none is left.
///
/// It keeps the commit that it was made on.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct Cursor {
    cursor: Mutex<ecp_core::Cursor>,
    page_size: usize,
    /// A page with no hits yet.
    blank: HitsTable,
}

impl Cursor {
    pub(crate) fn new(cursor: ecp_core::Cursor, page_size: usize, blank: HitsTable) -> Self {
        Self { cursor: Mutex::new(cursor), page_size, blank }
    }

    fn held(&self) -> PyResult<MutexGuard<'_, ecp_core::Cursor>> {
        self.cursor.try_lock().map_err(|_| PyRuntimeError::new_err("the cursor is in use; give each thread its own"))
    }
}

#[pymethods]
impl Cursor {
    /// The next `size` rows, by default the cursor's `k`. A shorter page is the last.
    #[pyo3(signature = (size=None))]
    fn next_page(&self, py: Python<'_>, size: Option<&Bound<'_, PyAny>>) -> PyResult<Hits> {
        let size = size.map_or(Ok(self.page_size), |size| count_of("size", size))?;
        let cursor = &mut *self.held()?;
        let mut page = self.blank.clone();
        page.push(py.detach(|| cursor.next_page(size)).or_raise()?);
        Ok(Hits::new(page, None))
    }

    /// Keeps these ids out of all later pages.
    fn exclude(&self, ids: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, ids, cursor) = (ids.py(), ids_of(ids)?, &mut *self.held()?);
        py.detach(|| cursor.exclude(ids)).or_raise()
    }

    /// Bytes from which `Index.resume` carries on, in any process.
    fn save(&self) -> PyResult<Vec<u8>> {
        Ok(self.held()?.save())
    }

    /// Whether a page has come up short, so that no rows remain.
    #[getter]
    fn is_done(&self) -> PyResult<bool> {
        Ok(self.held()?.is_done())
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Hits>> {
        let page = self.next_page(py, None)?;
        Ok((page.__len__() > 0).then_some(page))
    }
}
