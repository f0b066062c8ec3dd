//! Converts instants between Python and the library.

use ecp_core::{Time, Value};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDate, PyDateTime, PyDelta, PyTzInfo};

use crate::error::{OrRaise, value_error};

const MICROS_PER_SECOND: i128 = 1_000_000;
const SECONDS_PER_DAY: i128 = 86_400;

/// Whether it is a numpy array or scalar of instants. Durations are refused: their numbers mean nothing without a unit.
pub(super) fn is_datetime64(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let kind = match object.cast::<PyUntypedArray>() {
        Ok(array) => array.dtype().kind(),
        Err(_) => match object.get_type().name()?.to_str()? {
            "datetime64" => b'M',
            "timedelta64" => b'm',
            _ => return Ok(false),
        },
    };
    if kind == b'm' {
        return Err(value_error!("durations cannot be stored or compared; convert them to numbers of one unit first"));
    }
    Ok(kind == b'M')
}

/// The values of a numpy array or scalar of instants. NaT and masked values are null.
pub(super) fn datetime64_values(times: &Bound<'_, PyAny>) -> PyResult<Vec<Value>> {
    let numpy = times.py().import("numpy")?;
    let (unit, _): (String, i64) = numpy.call_method1("datetime_data", (times.getattr("dtype")?,))?.extract()?;
    // Nanoseconds span only 584 years, and numpy wraps around silently.
    let (dtype, nanos) = match unit.as_str() {
        "ns" | "ps" | "fs" | "as" => ("M8[ns]", 1),
        "us" | "ms" => ("M8[us]", 1_000),
        _ => ("M8[s]", 1_000_000_000),
    };
    let ticks = times.call_method1("astype", (dtype,))?.call_method1("astype", ("int64",))?.call_method0("ravel")?;
    let value = |tick: Option<i64>| match tick.filter(|tick| *tick != i64::MIN) {
        None => Ok(Value::Null),
        Some(tick) => Time::from_unix_nanos(i128::from(tick) * nanos)
            .map(Value::Time)
            .ok_or_else(|| value_error!("a time is over 260,000 years away; check the unit of its datetime64")),
    };
    ticks.call_method0("tolist")?.extract::<Vec<Option<i64>>>()?.into_iter().map(value).collect()
}

/// The value of a date, a datetime, a pandas Timestamp or a numpy datetime64, if the object is one.
pub(super) fn time_of(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let py = object.py();
    if is_datetime64(object)? && object.getattr(intern!(py, "ndim"))?.extract::<usize>()? == 0 {
        return Ok(datetime64_values(object)?.pop());
    }
    if !object.is_instance_of::<PyDate>() {
        return Ok(None);
    }
    if object.get_type().name()? == "NaTType" {
        return Ok(Some(Value::Null));
    }
    // Some zones are a number of seconds from UTC, which ISO 8601 cannot write.
    let zoned = object.is_instance_of::<PyDateTime>() && !object.call_method0(intern!(py, "utcoffset"))?.is_none();
    let utc = if zoned { &object.call_method1(intern!(py, "astimezone"), (PyTzInfo::utc(py)?,))? } else { object };
    utc.call_method0(intern!(py, "isoformat"))?.str()?.to_str()?.parse().map(Value::Time).map(Some).or_raise()
}

/// A datetime in UTC, which ends at the microsecond; or outside its years 1 to 9999, a numpy datetime64.
pub(super) fn time_to_python(py: Python<'_>, time: Time) -> PyResult<Py<PyAny>> {
    let micros = time.unix_nanos().div_euclid(1_000);
    let (seconds, fraction) = (micros.div_euclid(MICROS_PER_SECOND), micros.rem_euclid(MICROS_PER_SECOND));
    let (days, seconds) = (seconds.div_euclid(SECONDS_PER_DAY), seconds.rem_euclid(SECONDS_PER_DAY));
    let epoch = PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, Some(&*PyTzInfo::utc(py)?))?;
    let datetime = epoch.add(PyDelta::new(py, days as i32, seconds as i32, fraction as i32, false)?);
    Ok(datetime.or_else(|_| py.import("numpy")?.call_method1("datetime64", (micros as i64, "us")))?.unbind())
}
