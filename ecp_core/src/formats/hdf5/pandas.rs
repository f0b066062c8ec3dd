//! The columns of pandas' frames, which `to_hdf` gathers into blocks of one type, under their own names.

use super::file::{File, failure, parent};
use super::view::{Field, View, ViewLayout, text_attribute};
use crate::error::Result;
use crate::formats::array::{Entry, Metadata};
use crate::formats::file::{InputFile, damaged, past_limit};
use crate::formats::pickle::{Form, Literal, Pickle};
use crate::formats::scalar::Scalar;
use crate::value::{Cell, CellSink};

/// The most columns of a block that are listed by name. A wider block is a matrix.
const MAX_NAMED: u64 = 256;

/// Gives the `views` of a dataset the types that pandas noted, and adds a view for each named column of a frame.
pub(super) fn interpret(file: &File, views: &mut Vec<View>) {
    let Some(name) = views.first().map(|view| view.dataset.clone()) else { return };
    let Ok(dataset) = file.dataset(&name) else { return };
    if !dataset.attr_names().is_ok_and(|keys| keys.iter().any(|key| key == "CLASS")) {
        return;
    }
    let (frame, mut columns) = (parent(&name), Vec::new());
    let group = file.handle.root_group().group(frame);
    let of_frame = |key: &str| group.as_ref().ok()?.attr_string(key).ok();
    if of_frame("pandas_type").is_none() {
        return;
    }
    for view in views.iter_mut() {
        // A table has the attributes of all its fields, each under the field's name.
        let field = view.entry.name.strip_prefix(&name).and_then(|rest| rest.strip_prefix('/')).map(str::to_owned);
        let note = |key: &str| text_attribute(&dataset, &field.as_ref().map_or(key.into(), |f| format!("{f}_{key}")));
        let kind = ["value_type", "dtype", "kind"].into_iter().find_map(note).unwrap_or_default();
        if let Some(unit) = kind.strip_prefix("datetime64").filter(|_| view.entry.scalar == Scalar::Int(8)) {
            let unit = unit.trim_start_matches('[').split([',', ']']).next().filter(|unit| !unit.is_empty());
            view.entry.scalar = Scalar::from_numpy(&format!("M8[{}]", unit.unwrap_or("ns"))).0;
        } else if note("meta").is_some_and(|meta| meta == "category") {
            view.entry.scalar = Scalar::Other("pandas category".into());
        } else if field.is_some() && matches!(view.entry.scalar, Scalar::PaddedUtf8(_)) {
            // "N." is a pickled None.
            let marker = note("nan_rep").or_else(|| of_frame("nan_rep")).filter(|marker| marker != "N.");
            view.conventions = Metadata::from_iter(marker.map(|marker| ("missing_value".into(), marker.into())));
        }
        let names = match (&field, name.strip_suffix("_values")) {
            (Some(field), _) if field.starts_with("values_block_") => note("kind").and_then(pickled_names),
            (Some(field), _) => Some(vec![field.clone()]),
            (None, Some(block)) => block_names(file, block),
            (None, None) => None,
        };
        columns.extend(names.map(|names| named_columns(file, view, frame, &names)).unwrap_or_default());
    }
    views.extend(columns);
}

fn pickled_names(pickled: String) -> Option<Vec<String>> {
    let len = pickled.len() as u64;
    let pickle = Pickle::parse(&InputFile::new("", pickled.into_bytes(), len), 0).ok()?;
    let mut literals = pickle.literals();
    pickle.items(pickle.root, Form::Sequence)?.iter().map(|name| literals.text(*name)).collect()
}

fn block_names(file: &File, block: &str) -> Option<Vec<String>> {
    let items = file.dataset(&format!("{block}_items")).ok()?;
    (items.total_elements().ok()? <= MAX_NAMED).then(|| items.read_strings_lossy().ok())?
}

/// A view of each column of `block`.
fn named_columns(file: &File, block: &View, frame: &str, names: &[String]) -> Vec<View> {
    let column = |(column, name): (usize, &String)| {
        let (mut shape, mut scalar) = (block.entry.shape.get(..1)?.to_vec(), block.entry.scalar.clone());
        let layout = match block.layout {
            ViewLayout::Whole if block.entry.shape == [1] && scalar.size() == 0 => {
                (shape, scalar) = (file.dataset(&format!("{frame}/axis1")).ok()?.shape().ok()?, Scalar::Text);
                ViewLayout::Pickled { column, columns: names.len() }
            }
            _ if block.entry.width() != names.len() || names.len() as u64 > MAX_NAMED => return None,
            ViewLayout::Field(field) => ViewLayout::Field(Field { at: field.at + column * scalar.size(), ..field }),
            _ => {
                let order = file.dataset(&block.dataset).ok()?.datatype().ok()?.scalar_byte_order();
                let big_endian = order == Some(rust_hdf5::ByteOrder::BigEndian);
                ViewLayout::Field(Field { at: column * scalar.size(), big_endian, padding: 1 })
            }
        };
        let entry = Entry { alias: true, ..Entry::new(format!("{frame}/{name}"), shape, scalar, 0) };
        Some(View { entry, layout, ..block.clone() })
    };
    names.iter().enumerate().filter_map(column).collect()
}

/// Streams one column of a pickled block of text.
pub(super) fn pickled_texts(file: &File, view: &View, column: usize, columns: usize, sink: CellSink<'_>) -> Result<()> {
    /// The crate reads the pickle only whole, and the rows bound its size better than anything else that is known.
    const MAX_VALUES: usize = 1_000_000;
    let (name, entry) = (&file.name, &view.entry);
    if entry.rows().saturating_mul(columns) > MAX_VALUES {
        return Err(past_limit(name, format_args!("{entry} is among too many pickled values"), MAX_VALUES));
    }
    let bytes = file.dataset(&view.dataset)?.read_vlen_bytes().map_err(|cause| failure(name, cause))?.concat();
    let len = bytes.len() as u64;
    let pickle = Pickle::parse(&InputFile::new(name, bytes, len), 0)?;
    let mut literals = pickle.literals();
    let values = pickle.ndarray(pickle.root).and_then(|array| pickle.items(array.values, Form::Sequence));
    let values = values.filter(|values| values.len() == entry.rows() * columns);
    let values = values.ok_or_else(|| damaged(name, format_args!("the pickle of {entry} is not its array")))?;
    values.iter().skip(column).step_by(columns).enumerate().try_for_each(|(row, value)| match literals.get(*value)? {
        Literal::Text(text) => sink(Cell::Text(&text)),
        Literal::Float(float) if float.is_nan() => sink(Cell::Null),
        _ if pickle.is_none(*value) => sink(Cell::Null),
        _ => Err(crate::error::invalid!(
            "{name}: row {row} of {entry} is a Python object, not text; save the frame as Parquet"
        )),
    })
}
