//! Makes new rows continue an index as it was built, with the same columns.

use crate::build::Input;
use crate::error::{Result, invalid};
use crate::flags::{IDS, IDS_FILE, NO_IDS};
use crate::id::IdKind;
use crate::source::Column;
use crate::store::Manifest;

/// The input with the ids and attributes that the call left out, from the columns that the index was built from.
pub(super) fn with_known_columns<'a>(
    input: Input<'a>,
    manifest: &Manifest,
    (name, rows): (&str, usize),
) -> Result<Input<'a>> {
    let mut input = input.with_ids_found(&manifest.id_columns)?;
    let places = input.column_places();
    let find =
        |name: &str, kind| places.iter().find_map(|paths| Column::find(paths, name, kind).transpose()).transpose();
    if input.ids.is_none() && manifest.given_ids && !input.numbered {
        let found = manifest.id_columns.iter().find_map(|name| find(name, None).transpose()).transpose()?;
        let lacking = || {
            let column = manifest.id_columns.first().map(|column| format!(", and this has no column {column:?}"));
            let (kind, numbering) = match manifest.id_kind {
                Some(IdKind::Text) => ("text ", String::new()),
                _ => ("", format!(", or pass {NO_IDS} to number them on from the highest")),
            };
            invalid!(
                "{name}: the index holds your own {kind}ids{}; give the new rows' ids with {IDS} or {IDS_FILE}{numbering}",
                column.unwrap_or_default()
            )
        };
        input.ids = Some(found.ok_or_else(lacking)?.fitted(&input.files(), rows)?);
    }
    for attribute in &manifest.attributes {
        if input.attributes.iter().all(|(given, _)| *given != attribute.name)
            && let Some(column) = find(attribute.column.as_ref().unwrap_or(&attribute.name), attribute.read_as)?
        {
            input.attributes.push((attribute.name.clone(), column));
        }
    }
    Ok(input)
}
