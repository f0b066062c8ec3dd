//! The arrays that a dataset holds, as the program that wrote it shows them.

use rust_hdf5::{ByteOrder, DatatypeMessage as Type, H5Dataset};
use serde_json::Value as Json;

use super::file::{File, failure};
use super::lists::common_length;
use super::types::{attributes, scalar_of};
use crate::error::Result;
use crate::formats::array::{Entry, MAX_RANK, MAX_TEXT, Metadata};
use crate::formats::scalar::Scalar;
use crate::value::ValueKind;

/// Where an array's values lie in its dataset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ViewLayout {
    /// They are its values, in order.
    Whole,
    /// Its rows are the array's columns.
    Transposed,
    /// Each row of the array is a run of bytes in a row of the dataset.
    Field(Field),
    /// Each of its values is a list that holds a row of the array.
    Lists { big_endian: bool },
    /// Its one value is a pickled NumPy array of Python objects, of which the array is a column.
    Pickled { column: usize, columns: usize },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Field {
    pub(super) at: usize,
    pub(super) big_endian: bool,
    /// How text is padded: 0 for an end mark, 1 for zeros and 2 for spaces.
    pub(super) padding: u8,
}

#[derive(Clone)]
pub(super) struct View {
    pub(super) entry: Entry,
    pub(super) dataset: String,
    pub(super) layout: ViewLayout,
    /// What is known about its values, beside the dataset's own attributes.
    pub(super) conventions: Metadata,
}

/// The text of the attribute `key`.
pub(super) fn text_attribute(dataset: &H5Dataset, key: &str) -> Option<String> {
    match attributes(vec![key.into()], |key| dataset.attr(key)).remove(key)? {
        Json::String(text) if text != "<unreadable>" => Some(text),
        _ => None,
    }
}

impl View {
    /// The dataset `name` as one array, or as one for each of its fields.
    pub(super) fn of(file: &File, name: &str) -> Result<Vec<Self>> {
        let (dataset, name) = (file.dataset(name)?, name.trim_start_matches('/'));
        let failed = |cause| failure(&file.name, cause);
        let (datatype, keys) = (dataset.datatype().map_err(failed)?, dataset.attr_names().unwrap_or_default());
        let has = |key: &str| keys.iter().any(|known| known == key);
        let shape = if dataset.is_null() { vec![0] } else { dataset.shape().map_err(failed)? };
        let entry = Entry::new(name, shape, scalar_of(&datatype), 0);
        let mut whole = Self { entry, dataset: name.into(), layout: ViewLayout::Whole, conventions: Metadata::new() };
        // PyTables' indexes, and the contents of MATLAB's cells and objects, are not the user's arrays.
        whole.entry.alias = name.starts_with('#') && name.contains("#/") || format!("/{name}").contains("/_i_");
        let is_dimension = |name: String| name.starts_with("This is a netCDF dimension but not a netCDF variable");
        Ok(match (&datatype, &whole.entry.shape[..]) {
            _ if has("NAME") && text_attribute(&dataset, "NAME").is_some_and(is_dimension) => Vec::new(),
            _ if has("MATLAB_class") => {
                let class = text_attribute(&dataset, "MATLAB_class").unwrap_or_default();
                vec![whole.matlab(file, &class, has("MATLAB_empty"))]
            }
            (Type::Compound { members, .. }, [_]) if whole.entry.scalar != Scalar::Other("complex".into()) => {
                let field = |(key, at, datatype): (&str, u32, _)| {
                    let mut field = whole.field(at as usize, datatype);
                    field.entry.name = format!("{name}/{key}");
                    field
                };
                members.iter().map(|member| (&*member.name, member.offset, &member.datatype)).map(field).collect()
            }
            // netCDF keeps bytes as a matrix of characters.
            (Type::FixedString { size: 1, .. }, &[rows, size @ 1..=MAX_TEXT]) if has("DIMENSION_LIST") => {
                whole.entry.shape = vec![rows];
                vec![whole.field(0, &Type::FixedString { size: size as u32, padding: 1, charset: 1 })]
            }
            (Type::FixedString { .. } | Type::Array { .. }, [_, ..]) => vec![whole.field(0, &datatype)],
            // Lists of integers are tokens, pickles or encoded images.
            (Type::VarLenSequence { base }, [_]) if scalar_of(base).kind() == Some(ValueKind::Float) => {
                if let Some(length) = common_length(file, name) {
                    whole.entry.shape.push(length);
                    whole.entry.scalar = scalar_of(base);
                    whole.layout =
                        ViewLayout::Lists { big_endian: base.scalar_byte_order() == Some(ByteOrder::BigEndian) };
                }
                vec![whole]
            }
            _ => vec![whole],
        })
    }

    /// The values of `datatype` that start at byte `at` of each row.
    fn field(&self, at: usize, mut datatype: &Type) -> Self {
        let mut entry = self.entry.clone();
        while let Type::Array { dims, base } = datatype {
            entry.shape.extend(dims.iter().map(|axis| u64::from(*axis)));
            datatype = base;
        }
        if entry.shape.len() > self.entry.shape.len() && entry.width() == 1 {
            entry.shape.truncate(1);
        }
        let (order, mut padding) = (datatype.scalar_byte_order(), 1);
        entry.scalar = match datatype {
            _ if entry.shape.len() > MAX_RANK => Scalar::Other("nested arrays".into()),
            Type::FixedString { size, padding: stored, .. } if (1..=MAX_TEXT).contains(&(*size).into()) => {
                padding = *stored;
                Scalar::PaddedUtf8(*size as usize)
            }
            Type::FixedString { .. } | Type::VarLenString { .. } => {
                Scalar::Other("long or variable text in records".into())
            }
            _ => scalar_of(datatype),
        };
        let layout = ViewLayout::Field(Field { at, big_endian: order == Some(ByteOrder::BigEndian), padding });
        Self { entry, layout, ..self.clone() }
    }

    /// A variable of MATLAB, which stores it column by column.
    fn matlab(mut self, file: &File, class: &str, empty: bool) -> Self {
        let Entry { shape, scalar, alias, .. } = &mut self.entry;
        shape.reverse();
        let is_number = ["double", "single"].contains(&class) || class.trim_start_matches('u').starts_with("int");
        match shape[..] {
            _ if empty => *shape = vec![0],
            [_, _] if class == "logical" && scalar.size() == 1 => *scalar = Scalar::Bool,
            [_, _] if is_number => {}
            _ => *scalar = Scalar::Other(format!("{}-D MATLAB {class:.40}", shape.len())),
        }
        if let [rows, len] = shape[..] {
            // MATLAB has no 1-D arrays. A row that cannot be a vector, or has a value for each row of a matrix, is one.
            let is_vector = scalar.embedding().is_some() && scalar.kind() != Some(ValueKind::Bool);
            if rows == 1 && !*alias && (!is_vector || has_matlab_matrix(file, len)) {
                *shape = vec![len];
            } else {
                self.layout = ViewLayout::Transposed;
            }
        }
        self
    }
}

/// Whether the file's own variables include a matrix of this many rows, and of another number of columns.
fn has_matlab_matrix(file: &File, rows: u64) -> bool {
    let names = file.handle.root_group().dataset_names().unwrap_or_default();
    let mut shapes = names.iter().filter_map(|name| file.handle.dataset(name).ok()?.shape().ok());
    shapes.any(|shape| matches!(shape[..], [columns, found] if found == rows && columns > 1 && columns != rows))
}
