//! Converts ids and the values of attributes, one at a time.

use ecp_core::{Id, Value};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyFrozenSet, PyInt, PyList, PyMapping, PySet, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};

use super::time::{is_datetime64, time_of, time_to_python};
use crate::error::{type_error, value_error};

/// The Python number, text or list that a numpy, torch, pandas or Arrow object stands for.
fn plain<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    // `tolist` would turn nanoseconds into bare integers.
    if is_datetime64(object)? {
        return Ok(object.clone());
    }
    for method in [intern!(py, "to_pylist"), intern!(py, "tolist"), intern!(py, "to_list"), intern!(py, "as_py")] {
        if let Some(convert) = object.getattr_opt(method)? {
            return convert.call0();
        }
    }
    Ok(object.clone())
}

pub(super) fn is_builtin_scalar(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyInt>()
        || object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyFloat>()
        || object.is_instance_of::<PyBytes>()
        || object.is_none()
}

fn scalar<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if is_builtin_scalar(object) { Ok(object.clone()) } else { plain(object) }
}

/// The text of a `str`, of UTF-8 `bytes` or of a `uuid.UUID`.
fn text_of(object: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        let text = std::str::from_utf8(bytes.as_bytes());
        return Ok(Some(
            text.map_err(|_| value_error!("{object} is not UTF-8; decode it, or spell it in hex"))?.into(),
        ));
    }
    if let Ok(text) = object.cast::<PyString>() {
        return Ok(Some(text.to_str()?.to_owned()));
    }
    static UUID: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let is_uuid = !object.is_none() && object.is_instance(UUID.import(object.py(), "uuid", "UUID")?)?;
    is_uuid.then(|| Ok(object.str()?.to_str()?.to_owned())).transpose()
}

pub(crate) fn id_of(object: &Bound<'_, PyAny>) -> PyResult<Id> {
    let object = scalar(object)?;
    if object.is_instance_of::<PyInt>() && !object.is_instance_of::<PyBool>() {
        let wrong =
            |_| value_error!("the id {object} is out of range; an id is text, or an integer from 0 to 2**64 - 1");
        return object.extract().map(Id::U64).map_err(wrong);
    }
    text_of(&object)?.map(Id::Text).ok_or_else(|| type_error("an id must be an integer, text or a UUID", &object))
}

pub(crate) fn value_of(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let object = scalar(object)?;
    let is_set = object.is_instance_of::<PySet>() || object.is_instance_of::<PyFrozenSet>();
    if !(is_set || object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()) {
        return single_value_of(object);
    }
    // A set's own order differs from one run to the next.
    let items = if is_set { object.py().import("builtins")?.call_method1("sorted", (object,))? } else { object };
    let item = |item: Bound<'_, PyAny>| match item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>() {
        true => Err(type_error("a list's items must be integers, text or None", &item)),
        false => single_value_of(item),
    };
    items.try_iter()?.map(|next| item(scalar(&next?)?)).collect::<PyResult<_>>().map(Value::List)
}

fn single_value_of(object: Bound<'_, PyAny>) -> PyResult<Value> {
    if let Ok(flag) = object.cast::<PyBool>() {
        Ok(Value::Bool(flag.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Value::Int).map_err(|_| value_error!("{object} does not fit an int64; give it as text"))
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Ok(Value::Float(number.value()))
    } else if let Some(text) = text_of(&object)? {
        Ok(Value::Text(text))
    } else if object.is_none() || object.get_type().name()? == "NAType" {
        Ok(Value::Null)
    } else {
        let wanted =
            "an attribute's value must be a bool, an integer, a float, text, a date, a datetime, a list or None";
        time_of(&object)?.ok_or_else(|| type_error(wanted, &object))
    }
}

/// Converts each item of a list, array or other iterable. A lone value is one item, and then the flag is set.
pub(crate) fn each<T>(
    values: &Bound<'_, PyAny>,
    convert: fn(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<(Vec<T>, bool)> {
    let values = scalar(values)?;
    // Iterating over either gives the names of its columns.
    let is_plain = is_builtin_scalar(&values) || values.is_instance_of::<PyList>();
    if !is_plain && (values.cast::<PyMapping>().is_ok() || values.get_type().hasattr("columns")?) {
        return Err(type_error("ids or values must be a list, an array or one column of a table", &values));
    }
    match values.try_iter() {
        Ok(items) if !is_builtin_scalar(&values) => {
            Ok((items.map(|item| convert(&item?)).collect::<PyResult<_>>()?, false))
        }
        _ => Ok((vec![convert(&values)?], true)),
    }
}

pub(crate) fn ids_of(values: &Bound<'_, PyAny>) -> PyResult<Vec<Id>> {
    // Iterating over a pandas frame would give the names of its columns.
    if values.get_type().hasattr(intern!(values.py(), "columns"))? {
        return Err(type_error("ids must be one column of a table, such as table[\"id\"]", values));
    }
    Ok(each(values, id_of)?.0)
}

pub(crate) fn id_to_python(py: Python<'_>, id: &Id) -> PyResult<Py<PyAny>> {
    id.as_str().map_or_else(|| id.as_u64().into_py_any(py), |text| text.into_py_any(py))
}

pub(crate) fn value_to_python(py: Python<'_>, value: &Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Bool(flag) => flag.into_py_any(py),
        Value::Int(number) => number.into_py_any(py),
        Value::Float(number) if !number.is_nan() => number.into_py_any(py),
        Value::Text(text) => text.into_py_any(py),
        Value::Time(time) => time_to_python(py, *time),
        Value::List(items) => {
            items.iter().map(|item| value_to_python(py, item)).collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        }
        _ => Ok(py.None()),
    }
}
