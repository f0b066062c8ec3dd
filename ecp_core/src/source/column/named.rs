//! Finds the attributes that a list of names asks for, and the ids that go with them.

use std::collections::HashSet;
use std::path::Path;

use super::part::{self, Part};
use super::{Column, split_type};
use crate::error::{EcpError, Result, invalid};
use crate::flags::{IDS, NO_IDS};
use crate::formats::text::names_ids;
use crate::formats::{ID_NAMES, guard};
use crate::id::IdKind;
use crate::source::choose::listing;
use crate::source::paths::expand;
use crate::value::ValueKind;

/// So many values without a repeat suggest that a column holds ids.
const DISTINCT_SAMPLE: usize = 10_000;

impl Column {
    /// Opens the attribute `NAME` or `NAME:TYPE`, and returns it with its name.
    pub(crate) fn attribute(paths: &[&Path], spec: &str) -> Result<(String, Self)> {
        let column = Self::open(paths, spec)?;
        let name = split_type(spec).filter(|_| column.given_kind().is_some()).map_or(spec, |(name, _)| name);
        if name.is_empty() {
            return Err(invalid!("an attribute has no name; write each as NAME or NAME:TYPE, such as year:int"));
        }
        Ok((name.to_owned(), column))
    }

    /// Every column of `paths` but those that are `taken`. Arrays that do not have `rows` values are no part of a table.
    pub(crate) fn all_but(paths: &[&Path], taken: &[&Self], vectors: &str, rows: usize) -> Result<Vec<(String, Self)>> {
        let mut all = Vec::new();
        for name in other_names(paths, taken, vectors)? {
            all.extend(Self::find(paths, &name, None)?.map(|column| (name, column)));
        }
        let columns: Vec<Self> = all.iter().map(|(_, column)| column).chain(taken.iter().copied()).cloned().collect();
        let any_fits = columns.iter().any(|column| column.len() == rows);
        all.retain(|(name, column)| {
            (column.len() == rows || !any_fits) && !columns.iter().any(|other| part::marks_nulls(other.parts(), name))
        });
        Ok(all)
    }

    /// The ids in files that also hold `attributes`, if they have any. With `all`, every other column is one too.
    ///
    /// A column that could be the ids is never passed over: it is taken if its name says so or it is a plain list, and
    /// is otherwise an error.
    pub(crate) fn ids_beside(paths: &[&Path], attributes: &[&Self], all: bool, rows: usize) -> Result<Option<Self>> {
        for name in ID_NAMES {
            if let Some(ids) = Self::find(paths, name, None)? {
                return Ok(Some(ids));
            }
        }
        let mut candidates = Vec::new();
        for name in other_names(paths, attributes, "")?.into_iter().filter(|name| !all || names_ids(name)) {
            let Some(column) = Self::find(paths, &name, None)? else { continue };
            // A list with no header goes by the name of its file, and its first line may look like one.
            let distinct = column.len().abs_diff(rows) <= column.parts().len() && column.starts_distinct();
            if distinct || !all && names_ids(&name) {
                candidates.push((name, column, distinct));
            }
        }
        let is_given_list =
            |part: &Part| part.text().is_some() && part.own_name().is_empty() && paths.contains(&&*part.path);
        match &candidates[..] {
            [] => Ok(None),
            [(name, column, true)] if names_ids(name) || column.parts().iter().all(is_given_list) => {
                Ok(Some(column.clone()))
            }
            _ => Err(invalid!(
                "{}: has no column called id, but {} could be the ids; name them with {IDS}, or pass {NO_IDS} to number the rows",
                paths[0].display(),
                listing(&candidates.iter().map(|(name, ..)| format!("{name:?}")).collect::<Vec<_>>())
            )),
        }
    }

    /// Whether the first values are ids, with no repeat among them.
    fn starts_distinct(&self) -> bool {
        let kind = match self.kind() {
            Some(ValueKind::Int | ValueKind::Text) => IdKind::Text,
            Some(ValueKind::Float) => IdKind::U64,
            _ => return false,
        };
        let mut hashes = HashSet::new();
        let scanned = self.each_id(kind, &mut |id| {
            let is_new = hashes.insert(xxhash_rust::xxh3::xxh3_64(id.to_string().as_bytes()));
            if is_new && hashes.len() < DISTINCT_SAMPLE { Ok(()) } else { Err(EcpError::Cancelled) }
        });
        scanned.is_ok() || hashes.len() == DISTINCT_SAMPLE
    }
}

/// The names of the columns of `paths`, in their order, less those that are `taken` and that of the `vectors`.
fn other_names(paths: &[&Path], taken: &[&Column], vectors: &str) -> Result<Vec<String>> {
    let known: Vec<&str> = taken.iter().filter_map(|column| column.name_in_file()).filter(|n| !n.is_empty()).collect();
    let mut seen: HashSet<String> = known.iter().chain(&[vectors]).map(|name| (*name).to_owned()).collect();
    // A list, or an array with no name, is all that its file holds.
    let parts = taken.iter().flat_map(|column| column.parts());
    let used: HashSet<&Path> = parts.filter(|part| part.own_name().is_empty()).map(|part| &*part.path).collect();
    let mut names = Vec::new();
    for file in expand(paths, true)?.iter().filter(|file| !used.contains(&*file.path)) {
        let found = guard(&file.path.to_string_lossy(), || part::names(&file.path, &known))?;
        names.extend(found.into_iter().filter(|name| seen.insert(name.clone())));
    }
    Ok(names)
}
