//! Makes new rows continue an index as it was built: with the same columns, and with no file taken twice.

use std::collections::HashMap;

use crate::build::Input;
use crate::error::{Result, invalid};
use crate::flags::{IDS, IDS_FILE, NO_IDS};
use crate::id::Id;
use crate::source::Column;
use crate::store::{Manifest, Snapshot, StoredFile};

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
            invalid!(
                "{name}: the index holds your own ids{}; give the new rows' ids with {IDS} or {IDS_FILE}, or pass {NO_IDS} to number them on from the highest",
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

/// Refuses any of `files` whose rows the index has numbered before, and still holds some of.
pub(super) fn refuse_held_files(snapshot: &Snapshot, files: &[StoredFile]) -> Result<()> {
    let offered: HashMap<u64, &StoredFile> =
        files.iter().rev().filter_map(|file| Some((file.numbered?.hash, file))).collect();
    if offered.is_empty() {
        return Ok(());
    }
    let mut finder = snapshot.finder();
    for held in snapshot.stored_files(0..snapshot.tables.len())? {
        let Some((numbered, new)) = held.numbered.and_then(|numbered| Some((numbered, offered.get(&numbered.hash)?)))
        else {
            continue;
        };
        let mut ids = (0..held.file.rows).map(|row| Id::U64(numbered.first_id.wrapping_add(row)));
        if ids.find_map(|id| finder.row_of(&id).transpose()).transpose()?.is_some() {
            return Err(invalid!(
                "{}: {} holds these rows already, from {} and with ids from {}; name only the new files, or give ids with {IDS_FILE} to store them again",
                new.file.path,
                snapshot.root,
                held.file.path,
                numbered.first_id
            ));
        }
    }
    Ok(())
}
