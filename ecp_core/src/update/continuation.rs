//! Makes new rows continue an index as it was built, with the same columns.

use std::collections::HashSet;

use crate::build::Input;
use crate::error::{Result, invalid};
use crate::flags::{IDS, IDS_FILE, NO_IDS, REPLACE};
use crate::id::IdKind;
use crate::source::{Column, ColumnFiles};
use crate::store::{Attribute, Manifest};

/// The input with the ids and attributes that the call left out, from the columns that the index was built from.
pub(super) fn with_known_columns<'a>(
    input: Input<'a>,
    manifest: &Manifest,
    (name, rows): (&str, usize),
    replace: bool,
) -> Result<Input<'a>> {
    let attribute_columns: Vec<&str> = manifest.attributes.iter().map(column_name).collect();
    let mut input = input.with_ids_found(&manifest.id_columns, &attribute_columns)?;
    let places = input.column_places();
    let tables = input.tables();
    let given: HashSet<&str> = input.attributes.iter().map(|(name, _)| name.as_str()).collect();
    let left_out = Vec::from_iter(manifest.attributes.iter().filter(|attribute| !given.contains(&*attribute.name)));
    let survey = input.survey();
    let mut places =
        survey.run(|| Ok(Vec::from_iter(places.iter().map(|paths| ColumnFiles::new(paths).within(tables)))))?;
    places.iter_mut().for_each(|files| files.expect(left_out.iter().copied().map(column_name)));
    let mut find =
        |name: &str, kind| places.iter_mut().find_map(|files| files.find(name, kind).transpose()).transpose();
    if input.ids.is_none() && !input.numbered {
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
        if found.is_none() && manifest.given_ids {
            return Err(lacking());
        }
        input.ids = found.map(|ids| ids.fitted(&input.files(), rows)).transpose()?;
    }
    for attribute in left_out {
        let column = match find(column_name(attribute), attribute.read_as) {
            Ok(Some(column)) if column.len() == rows => Some(column),
            Ok(None) => None,
            uneven => in_some_shards(&input, attribute, replace)?.map_or(uneven, |column| Ok(Some(column)))?,
        };
        input.attributes.extend(column.map(|column| (attribute.name.clone(), column)));
    }
    Ok(input)
}

fn column_name(attribute: &Attribute) -> &str {
    attribute.column.as_ref().unwrap_or(&attribute.name)
}

/// The column of `attribute`, if only some of the files of the ids, or of the vectors, have it. It is null in the others.
fn in_some_shards(input: &Input<'_>, attribute: &Attribute, replace: bool) -> Result<Option<Column>> {
    let name = column_name(attribute);
    for shards in input.ids.iter().map(Column::files).chain([input.files()]) {
        match input.survey().run(|| Column::find_in_some(&shards, name, attribute.read_as))? {
            // Nulls would erase the values that a replaced row is to keep.
            Some((_, lacking)) if replace => {
                return Err(invalid!(
                    "{lacking}: has no column {name:?}, though other files do; with {REPLACE}, add the files that lack it in a call of their own, so that their rows keep its values"
                ));
            }
            Some((column, _)) => return Ok(Some(column)),
            None => {}
        }
    }
    Ok(None)
}
