//! Converts lists and arrays of ids or of values to columns.

use ecp_core::half::{bf16, f16};
use ecp_core::{Column, EmbeddingDtype, Value};
use numpy::{PyArray1, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::scalar::{each, ids_of, is_builtin_scalar, value_of};
use super::time::{datetime64_values, is_datetime64};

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
pub(crate) struct ValueList {
    pub(crate) values: Vec<Value>,
    /// The type that the floats were held in, unless that is f64.
    precision: Option<EmbeddingDtype>,
}

impl ValueList {
    pub(crate) fn of(given: &Bound<'_, PyAny>) -> PyResult<Self> {
        let name = type_name(given)?;
        let precision = match name.trim_start_matches("torch.").trim_end_matches("[pyarrow]") {
            "float16" | "halffloat" => Some(EmbeddingDtype::F16),
            "bfloat16" => Some(EmbeddingDtype::Bf16),
            "float32" | "float" => Some(EmbeddingDtype::F32),
            _ => None,
        };
        // Arrow and polars keep nanoseconds only by way of numpy.
        let times = (name.starts_with("datetime") || name.starts_with("timestamp")) && given.hasattr("__array__")?;
        let given = if times { &given.py().import("numpy")?.call_method1("asanyarray", (given,))? } else { given };
        let is_column = given.cast::<PyUntypedArray>().is_ok_and(|array| array.ndim() == 1);
        let values =
            if is_column && is_datetime64(given)? { datetime64_values(given)? } else { each(given, value_of)?.0 };
        Ok(Self { values, precision })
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
