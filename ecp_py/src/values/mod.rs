//! Converts ids, attribute values, sizes and reports between Python and the library.

mod arguments;
mod column;
mod report;
mod scalar;
mod time;

pub(crate) use arguments::{count_of, named, size_of};
pub(crate) use column::{ValueList, id_column, value_column};
pub(crate) use report::to_dict;
pub(crate) use scalar::{each, id_of, id_to_python, ids_of, value_of, value_to_python};
