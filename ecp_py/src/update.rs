//! The arguments of `update`.

use ecp_core::Update;
use pyo3::prelude::*;

use crate::error::value_error;
use crate::filter::filter_of;
use crate::values::{ids_of, value_column, value_of};

/// The name of an attribute, what it is to be, and whether that is a value for each id.
pub(crate) type Assignment<'py> = (String, Bound<'py, PyAny>, bool);

pub(crate) fn update_of(
    ids: Option<&Bound<'_, PyAny>>,
    conditions: Option<&Bound<'_, PyAny>>,
    assignments: Vec<Assignment<'_>>,
) -> PyResult<Update> {
    let (ids, filter) = (ids.map(ids_of).transpose()?, conditions.map(filter_of).transpose()?.flatten());
    if ids.is_none() && filter.is_none() {
        return Err(value_error!("nothing says which rows to update; give ids or where="));
    }
    let update = filter.into_iter().fold(ids.into_iter().fold(Update::new(), Update::ids), Update::filter);
    assignments.into_iter().try_fold(update, |update, (name, given, each)| match each {
        true => Ok(update.set_each(name, value_column(&given)?)),
        false => Ok(update.set(name, value_of(&given)?)),
    })
}
