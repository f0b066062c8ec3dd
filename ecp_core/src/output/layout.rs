//! Recognises an earlier output by the arrays that it holds.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::claim::Claim;
use super::options::WriteOptions;
use crate::error::Result;
use crate::formats::{Entry, Place, VALID_SUFFIX, Writes, WrittenFormat};
use crate::source::{ArrayInfo, describe_file};

/// What an output holds. An earlier one has the essential arrays, and none that this one lacks.
pub(super) struct OutputLayout {
    pub(super) format: WrittenFormat,
    pub(super) arrays: Vec<Entry>,
    /// How many of the first arrays every output of this kind has.
    pub(super) essential: usize,
}

impl OutputLayout {
    pub(super) fn claim(self, path: &Path, options: &WriteOptions) -> Result<Claim> {
        match self.format.spec.writes {
            Writes::Folder(_) => Claim::store(path, options, move |path| self.objection_to_store(path)),
            Writes::File(_) => Claim::file(path, options, move |path| self.objection(path)),
        }
    }

    pub(super) fn objection(&self, path: &Path) -> Option<String> {
        let Some(found) = describe_file(path).ok().filter(|found| found.format == self.format.name()) else {
            return Some(format!("exists, and cannot be read as an earlier {} output", self.format.name()));
        };
        let ranks = self.ranks();
        // GGUF gives an axis to an array that has none.
        let has_rank =
            |array: &ArrayInfo| ranks.get(&array.name).is_some_and(|r| *r.max(&1) == array.shape.len().max(1));
        // Lists of integers are described as a matrix.
        let is_lists = |name: &str| self.arrays.iter().any(|ours| ours.name == name && ours.scalar.is_list());
        let is_ours = |array: &ArrayInfo| has_rank(array) || self.format.spec.has_lists && is_lists(&array.name);
        if let Some(other) = found.arrays.iter().find(|array| !is_ours(array)) {
            let name = if other.name.is_empty() { "an array".to_owned() } else { format!("{:?}", other.name) };
            return Some(would_lose(&format!("{name} of shape {:?}", other.shape)));
        }
        self.missing(|ours| {
            let dtype = ours.scalar.to_string();
            found.arrays.iter().any(|array| array.name == ours.name && family(&array.dtype) == family(&dtype))
        })
    }

    /// A store is a folder, in which users may keep files that no zarr reader lists.
    fn objection_to_store(&self, root: &Path) -> Option<String> {
        let ranks = self.ranks();
        let groups: HashSet<&str> =
            ranks.keys().flat_map(|name| name.match_indices('/').map(|(at, _)| &name[..at])).collect();
        let mut nodes = vec![String::new()];
        while let Some(node) = nodes.pop() {
            let Ok(children) = Place(&root.join(&node)).children() else {
                return Some(would_lose(&format!("{node:?}")));
            };
            for name in
                children.iter().map(|child| child.file_name().unwrap_or_default().to_string_lossy().into_owned())
            {
                let child = if node.is_empty() { name.clone() } else { format!("{node}/{name}") };
                if ranks.contains_key(&child) || groups.contains(child.as_str()) {
                    nodes.push(child);
                } else if name != "zarr.json" && !(name == "c" && ranks.contains_key(&node)) {
                    return Some(would_lose(&format!("{child:?}")));
                }
            }
        }
        self.missing(|ours| Place(&root.join(&ours.name)).exists())
    }

    /// The names that an earlier output may have, each with its number of axes.
    fn ranks(&self) -> HashMap<String, usize> {
        let columns = self.arrays.iter().filter(|array| array.shape.len() == 1 && !self.format.spec.has_nulls);
        let companions = columns.map(|column| (column.name.clone() + VALID_SUFFIX, 1));
        companions.chain(self.arrays.iter().map(|array| (array.name.clone(), array.shape.len()))).collect()
    }

    fn missing(&self, is_there: impl Fn(&Entry) -> bool) -> Option<String> {
        let absent = self.arrays.iter().take(self.essential).find(|array| !is_there(array))?;
        let name = if absent.name.is_empty() { "array".to_owned() } else { format!("{:?}", absent.name) };
        Some(format!("exists, and is not an earlier output of this kind, as it has no {name} of {}", absent.scalar))
    }
}

pub(crate) fn would_lose(what: &str) -> String {
    format!("holds {what}, which this output would lose")
}

/// The same array may have another type of its family in the next run: for `--store`, or another kind of id.
fn family(dtype: &str) -> &str {
    match dtype {
        "f16" | "bf16" | "f32" | "f64" | "u8" | "i8" => "vector",
        "u64" | "string" => "id",
        other => other,
    }
}
