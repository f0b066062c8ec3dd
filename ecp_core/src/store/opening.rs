//! Sends for all that opening a remote index reads, in one wave.

use std::collections::HashSet;

use super::arrays;
use super::manifest::Manifest;
use super::model::MODEL_ARRAYS;
use super::unit::Unit;
use crate::error::Result;
use crate::parallel;
use crate::storage::{Access, Root, Wave};

/// The arrays of format version 1 keep their checksums in files of their own, of which this many are read at once.
const LISTS_AT_ONCE: usize = 32;

/// The arrays from which the sets of rows in a unit are read.
fn row_sets(unit: &Unit) -> impl Iterator<Item = &str> {
    let sets = unit.arrays.keys().filter(|array| array.ends_with(arrays::ROWS));
    sets.map(|list| unit.arrays.get_key_value(&format!("{list}_bitmap")).map_or(list, |(bitmap, _)| bitmap).as_str())
}

/// Leaves out what the `previous` commit had too, and does nothing for a local index.
pub(super) fn fetch_for_opening(root: &Root, manifest: &Manifest, previous: Option<&Manifest>) -> Result<()> {
    let Some(fetcher) = root.fetcher() else { return Ok(()) };
    let known: HashSet<&str> = previous.into_iter().flat_map(Manifest::units).map(|unit| unit.name.as_str()).collect();
    let is_new = |(unit, _): &(&Unit, &str)| !known.contains(unit.name.as_str());

    let all = manifest.units().flat_map(|unit| unit.arrays.keys().map(move |array| (unit, array.as_str())));
    let listed: Vec<_> = all.filter(is_new).filter(|(unit, array)| unit.arrays[*array].block_bytes.is_none()).collect();
    parallel::map(LISTS_AT_ONCE, listed.len(), |task| {
        listed[task].0.open(root, listed[task].1, &Access::Direct).map(drop)
    })?;

    // The lists of all segments are read again if any has changed.
    let segments = manifest.segments.iter().filter(|_| previous.is_none_or(|old| old.segments != manifest.segments));
    let updates = manifest.tables.iter().flat_map(|table| &table.updates);
    let deleted = manifest.deleted.iter().flat_map(|unit| row_sets(unit).map(move |array| (unit, array)));
    let model = manifest.model.iter().flat_map(|model| MODEL_ARRAYS.map(|array| (&model.unit, array)));
    let wanted = segments
        .map(|span| (&span.unit, arrays::LISTS))
        .chain(updates.flat_map(|unit| row_sets(unit).map(move |array| (unit, array))))
        .chain(deleted.chain(model).filter(is_new));
    let mut wave = Wave::default();
    for (unit, array) in wanted {
        let file = unit.open(root, array, &Access::Direct)?;
        file.want(0, file.len() as usize, &mut wave);
    }
    fetcher.send(wave);
    Ok(())
}
