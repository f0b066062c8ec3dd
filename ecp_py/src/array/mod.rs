//! Borrows the memory of numpy arrays, torch tensors, DLPack producers, buffers and Arrow data, without copying it.
//!
//! The exporter is trusted to describe its own memory. As with any extension that releases the GIL, the caller must
//! not write to an array while ecp reads it.
#![allow(unsafe_code)]

mod arrow;
mod borrowed;
mod buffer;
mod dlpack;

use numpy::PyUntypedArray;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyList, PyString, PyTuple};

pub(crate) use self::arrow::{holds_lists, read_table};
pub(crate) use self::borrowed::BorrowedArray;
use crate::error::{type_error, value_error};

/// Fails if `object`, or a row that it lists, has values under a numpy mask, which its buffer would show as numbers.
fn refuse_masked(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = object.py();
    let is_masked = |array: &Bound<'_, PyAny>| {
        // A plain query is spared the look-up.
        let is_subclass =
            array.is_instance_of::<PyUntypedArray>() && !array.get_type().is(py.get_type::<PyUntypedArray>());
        Ok::<_, PyErr>(is_subclass && py.import("numpy.ma")?.call_method1("is_masked", (array,))?.is_truthy()?)
    };
    let found = match object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        true if object.get_item(0).is_ok_and(|first| first.is_instance_of::<PyFloat>()) => false,
        true => object.try_iter()?.try_fold(false, |found, row| Ok::<_, PyErr>(found || is_masked(&row?)?))?,
        false => is_masked(object)?,
    };
    if found { Err(value_error!("the array has masked values; fill them, or drop their rows")) } else { Ok(()) }
}

/// Whether `object` is text or a path.
pub(crate) fn is_path(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyString>() || object.hasattr(intern!(object.py(), "__fspath__")).unwrap_or(false)
}

/// A search opens no file that text names, since a service may pass on whatever its client sent as the query.
fn not_vectors(object: &Bound<'_, PyAny>) -> PyErr {
    let error = type_error("vectors must be an array, a tensor, a table, a buffer or a list of numbers", object);
    if !is_path(object) {
        return error;
    }
    let cause = error.value(object.py());
    PyTypeError::new_err(format!("{cause}; embed text with your model, and load a file first, as with numpy.load"))
}

impl BorrowedArray {
    /// Borrows `object`. Only what has no memory to lend, such as a list, is copied.
    pub(crate) fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::plain(object)?.map_or_else(|| Self::converted(object), Ok)
    }

    /// Borrows a buffer, a tensor or a list. Anything else may be a table.
    pub(crate) fn plain(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        if object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>() {
            return Err(not_vectors(object));
        }
        refuse_masked(object)?;
        if let Some(array) = buffer::borrow(object)? {
            return Ok(Some(array));
        }
        if object.hasattr(intern!(object.py(), "__dlpack__"))? {
            return match dlpack::borrow(object) {
                // pyarrow's arrays have the method whatever they hold.
                Err(_) if object.hasattr("__arrow_c_array__")? => Ok(None),
                borrowed => borrowed.map(Some),
            };
        }
        let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
        let explain = |error| object.get_item(0).ok().filter(is_path).map_or(error, |first| not_vectors(&first));
        is_list.then(|| Self::through_numpy(object, Some("float32")).map_err(explain)).transpose()
    }

    /// Borrows what numpy makes of an object that describes an array in numpy's terms.
    pub(crate) fn converted(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        match object.hasattr("__array__")? || object.hasattr("__array_interface__")? {
            true => Self::through_numpy(object, None),
            false => Err(not_vectors(object)),
        }
    }

    fn through_numpy(object: &Bound<'_, PyAny>, dtype: Option<&str>) -> PyResult<Self> {
        let converted = object.py().import("numpy")?.call_method1("asanyarray", (object, dtype))?;
        refuse_masked(&converted)?;
        buffer::borrow(&converted)?.ok_or_else(|| not_vectors(object))
    }
}
