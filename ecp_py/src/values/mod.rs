//! Converts ids, attribute values, sizes and reports between Python and the library.

mod time;

use std::str::FromStr;

use ecp_core::half::{bf16, f16};
use ecp_core::{Column, EcpError, EmbeddingDtype, Id, Value, parse_size};
use numpy::{PyArray1, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyFrozenSet, PyInt, PyList, PyMapping, PySet, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};

use self::time::{datetime64_values, is_datetime64, time_of, time_to_python};
use crate::error::{OrRaise, type_error, value_error};

/// An integer that is not negative, given as the argument `name`.
pub(crate) fn count_of(name: &str, value: &Bound<'_, PyAny>) -> PyResult<usize> {
    value.extract().map_err(|_| match value.hasattr("__index__") {
        Ok(true) => value_error!("{name} is {value}; give an integer from 0 to {}", usize::MAX),
        _ => type_error(&format!("{name} must be an integer"), value),
    })
}

/// Bytes, from a number of them or from text such as `"512MiB"`.
pub(crate) fn size_of(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    parse_size(value.str()?.to_str()?).or_raise()
}

/// One of the library's names, such as that of a metric, given as the argument `name`.
pub(crate) fn named<T: FromStr<Err = EcpError>>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    value.extract::<&str>().map_err(|_| type_error(&format!("{name} must be text"), value))?.parse().or_raise()
}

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

fn is_builtin_scalar(object: &Bound<'_, PyAny>) -> bool {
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

/// The column of a plain numpy array of numbers, made without a Python object for each value.
fn numeric_column(values: &Bound<'_, PyAny>, floats: bool) -> PyResult<Option<Column>> {
    fn read<T: numpy::Element>(array: &Bound<'_, PyAny>, dtype: &str) -> PyResult<Vec<T>> {
        Ok(array.call_method1("astype", (dtype, "C"))?.cast::<PyArray1<T>>()?.to_vec()?)
    }
    let array = values.cast::<PyUntypedArray>().ok().filter(|array| array.ndim() == 1);
    let Some(array) = array.filter(|_| !values.hasattr("mask").unwrap_or(true)) else { return Ok(None) };
    Ok(match array.dtype().kind() {
        b'u' => Some(read::<u64>(values, "uint64")?.into()),
        b'i' => Some(read::<i64>(values, "int64")?.into()),
        b'f' if floats && array.dtype().itemsize() == 4 => Some(read::<f32>(values, "float32")?.into()),
        b'f' if floats && array.dtype().itemsize() > 4 => Some(read::<f64>(values, "float64")?.into()),
        _ => None,
    })
}

pub(crate) fn id_column(values: &Bound<'_, PyAny>) -> PyResult<Column> {
    numeric_column(values, false)?.map_or_else(|| Ok(ids_of(values)?.into()), Ok)
}

/// What numpy, torch, pandas, polars or Arrow calls the type of these values, in lower case.
fn type_name(values: &Bound<'_, PyAny>) -> PyResult<String> {
    let of = |object: &Bound<'_, PyAny>| {
        let Ok(mut dtype) = object.getattr("dtype").or_else(|_| object.getattr("type")) else { return String::new() };
        // A dictionary of values names their type inside its own.
        for inner in ["value_type", "categories", "dtype", "name"] {
            dtype = dtype.getattr(inner).unwrap_or(dtype);
        }
        dtype.to_string().to_lowercase()
    };
    let name = of(values);
    if name != "object" && !values.is_instance_of::<PyList>() && !values.is_instance_of::<PyTuple>() {
        return Ok(name);
    }
    let first = values.try_iter()?.flatten().find(|value| !is_builtin_scalar(value));
    Ok(first.as_ref().map(of).unwrap_or_default())
}

/// The values of an attribute, or those that a condition lists.
#[derive(Default)]
pub(crate) struct ValueList {
    pub(crate) values: Vec<Value>,
    /// The type that the floats were held in, unless that is f64.
    precision: Option<EmbeddingDtype>,
}

impl ValueList {
    pub(crate) fn of(given: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut values = Self::default();
        values.push(given).map(|_| values)
    }

    /// Appends a list, an array or a lone value, and returns how many values that was.
    pub(crate) fn push(&mut self, given: &Bound<'_, PyAny>) -> PyResult<usize> {
        let name = type_name(given)?;
        self.precision = match name.trim_start_matches("torch.").trim_end_matches("[pyarrow]") {
            "float16" | "halffloat" => Some(EmbeddingDtype::F16),
            "bfloat16" => Some(EmbeddingDtype::Bf16),
            "float32" | "float" => Some(EmbeddingDtype::F32),
            _ => self.precision,
        };
        // Arrow and polars keep nanoseconds only by way of numpy.
        let times = (name.starts_with("datetime") || name.starts_with("timestamp")) && given.hasattr("__array__")?;
        let given = if times { &given.py().import("numpy")?.call_method1("asanyarray", (given,))? } else { given };
        let is_column = given.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() == 1);
        let more =
            if is_column && is_datetime64(given)? { datetime64_values(given)? } else { each(given, value_of)?.0 };
        let count = more.len();
        if self.values.is_empty() {
            self.values = more;
        } else {
            self.values.extend(more);
        }
        Ok(count)
    }
}

impl From<ValueList> for Column {
    fn from(ValueList { values, precision }: ValueList) -> Self {
        // NaN is null.
        fn narrow<T: Copy + Into<f64>>(values: &[Value], round: fn(f64) -> T) -> Option<Vec<T>> {
            let one = |value: &Value| match value {
                Value::Null => Some(round(f64::NAN)),
                Value::Float(float) => {
                    Some(round(*float)).filter(|narrow| float.is_nan() || *float == (*narrow).into())
                }
                _ => None,
            };
            values.iter().map(one).collect()
        }
        let narrowed = match precision {
            Some(EmbeddingDtype::F16) => narrow(&values, f16::from_f64).map(Self::from),
            Some(EmbeddingDtype::Bf16) => narrow(&values, bf16::from_f64).map(Self::from),
            Some(_) => narrow(&values, |float| float as f32).map(Self::from),
            None => None,
        };
        narrowed.unwrap_or_else(|| values.into())
    }
}

pub(crate) fn value_column(values: &Bound<'_, PyAny>) -> PyResult<Column> {
    numeric_column(values, true)?.map_or_else(|| Ok(ValueList::of(values)?.into()), Ok)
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

/// A report as the dict that the command's JSON would load as.
pub(crate) fn to_dict<'py>(py: Python<'py>, report: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    let json = serde_json::to_string(report).map_err(|error| value_error!("the report cannot be written: {error}"))?;
    py.import("json")?.call_method1("loads", (json,))
}
