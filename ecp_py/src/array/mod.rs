//! Borrows the memory of numpy arrays, torch tensors, DLPack producers and buffers, without copying it.
//!
//! The exporter is trusted to describe its own memory. As with any extension that releases the GIL, the caller must
//! not write to an array while ecp reads it.
#![allow(unsafe_code)]

mod borrowed;
mod buffer;
mod dlpack;

use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyList, PyString, PyTuple};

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

impl BorrowedArray {
    /// Borrows `object`. Only what has no memory to lend, such as a list, is copied.
    pub(crate) fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        const WANTED: &str = "vectors must be an array, a tensor, a buffer or a list of numbers";
        let py = object.py();
        if object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>() {
            return Err(type_error(WANTED, object));
        }
        refuse_masked(object)?;
        if let Some(array) = buffer::borrow(object)? {
            return Ok(array);
        }
        if object.hasattr(intern!(py, "__dlpack__"))? {
            return dlpack::borrow(object);
        }
        let dtype = match object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            true => Some("float32"),
            false if object.hasattr("__array__")? => None,
            false => return Err(type_error(WANTED, object)),
        };
        let converted = py.import("numpy")?.call_method1("asanyarray", (object, dtype))?;
        refuse_masked(&converted)?;
        buffer::borrow(&converted)?.ok_or_else(|| type_error(WANTED, object))
    }
}
