//! Filters, and the `where=` argument.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::error::{OrRaise, type_error, value_error};
use crate::values::{ValueList, count_of, ids_of, value_of};

/// A test on rows, by their attributes or their ids. Combine filters with `&`, `|` and `~`.
///
/// `Filter("year>=2020 or lang=en")` reads conditions as `--where` does. The other constructors take values as they
/// are, which makes them the ones to use for values that come from users. A null passes no comparison, but `~` is the
/// exact complement. A time is a datetime, a date, a numpy datetime64 or ISO 8601 text, in UTC unless it names a zone.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct Filter(pub(crate) ecp_core::Filter);

/// The filter of a `where=` argument: a condition, a `Filter`, or a list of them that must all pass.
pub(crate) fn filter_of(conditions: &Bound<'_, PyAny>) -> PyResult<Option<ecp_core::Filter>> {
    let one = |condition: &Bound<'_, PyAny>| match (condition.cast::<Filter>(), condition.cast::<PyString>()) {
        (Ok(filter), _) => Ok(filter.get().0.clone()),
        (_, Ok(text)) => text.to_str()?.parse().or_raise(),
        _ => Err(type_error("where must be a condition such as \"lang=en\", a Filter, or a list of them", condition)),
    };
    if !conditions.is_instance_of::<PyList>() && !conditions.is_instance_of::<PyTuple>() {
        return one(conditions).map(Some);
    }
    let filters = conditions.try_iter()?.map(|condition| one(&condition?)).collect::<PyResult<Vec<_>>>()?;
    Ok(filters.into_iter().reduce(ecp_core::Filter::and))
}

#[pymethods]
impl Filter {
    #[new]
    fn new(condition: &str) -> PyResult<Self> {
        condition.parse().map(Self).or_raise()
    }

    /// The attribute equals the value.
    #[staticmethod]
    fn eq(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::eq(attribute, value_of(value)?)))
    }

    /// The attribute has a value, and not this one.
    #[staticmethod]
    fn ne(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::ne(attribute, value_of(value)?)))
    }

    /// The attribute is below the value.
    #[staticmethod]
    fn lt(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::lt(attribute, value_of(value)?)))
    }

    /// The attribute is at most the value.
    #[staticmethod]
    fn le(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::le(attribute, value_of(value)?)))
    }

    /// The attribute is above the value.
    #[staticmethod]
    fn gt(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::gt(attribute, value_of(value)?)))
    }

    /// The attribute is at least the value.
    #[staticmethod]
    fn ge(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::ge(attribute, value_of(value)?)))
    }

    /// The attribute equals one of the values.
    #[staticmethod]
    fn one_of(attribute: &str, values: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::one_of(attribute, ValueList::of(values)?.values)))
    }

    /// The attribute is a list that has this item.
    #[staticmethod]
    fn contains(attribute: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::contains(attribute, value_of(value)?)))
    }

    /// The attribute is text that begins with the prefix, in the same letter case, or a list that has such text.
    #[staticmethod]
    fn starts_with(attribute: &str, prefix: &str) -> Self {
        Self(ecp_core::Filter::starts_with(attribute, prefix))
    }

    /// The attribute has no value.
    #[staticmethod]
    fn is_null(attribute: &str) -> Self {
        Self(ecp_core::Filter::is_null(attribute))
    }

    /// The row has one of these ids.
    #[staticmethod]
    fn only(ids: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::only(ids_of(ids)?)))
    }

    /// The row has none of these ids.
    #[staticmethod]
    fn exclude(ids: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::exclude(ids_of(ids)?)))
    }

    /// The row is filed below this node of `Index.tree()`.
    #[staticmethod]
    fn under(node: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ecp_core::Filter::under(count_of("node", node)? as u64)))
    }

    fn __and__(&self, other: &Self) -> Self {
        Self(self.0.clone().and(other.0.clone()))
    }

    fn __or__(&self, other: &Self) -> Self {
        Self(self.0.clone().or(other.0.clone()))
    }

    fn __invert__(&self) -> Self {
        Self(!self.0.clone())
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err("a Filter is neither true nor false; combine filters with &, | and ~"))
    }

    #[staticmethod]
    fn _restore(saved: &str) -> PyResult<Self> {
        serde_json::from_str(saved)
            .map(Self)
            .map_err(|error| value_error!("the pickled Filter cannot be read: {error}"))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (String,))> {
        let saved = serde_json::to_string(&self.0).map_err(|error| value_error!("{error}"))?;
        Ok((py.get_type::<Self>().getattr("_restore")?, (saved,)))
    }

    fn __repr__(&self) -> String {
        format!("<ecp.Filter {:?}>", self.0)
    }
}
