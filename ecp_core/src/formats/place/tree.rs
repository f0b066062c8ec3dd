//! What has been learned of the names at some URLs, so that no question is asked twice.

use std::collections::{BTreeMap, HashSet};

use super::client::Version;

/// An entry of a map, and what the allocator adds to it and to its name.
const ENTRY_BYTES: usize = 112;

/// Names are URLs with no query, and no slash at the end.
#[derive(Default)]
pub(super) struct Tree {
    /// `None` if no file has the name.
    files: BTreeMap<String, Option<Version>>,
    /// The folders that a listing named, each with its slash.
    folders: BTreeMap<String, ()>,
    /// The folders whose children are all known, and those whose descendants are.
    listed: HashSet<String>,
    walked: HashSet<String>,
    pub(super) bytes: usize,
}

fn above(name: &str) -> impl Iterator<Item = &str> {
    name.rmatch_indices('/').map(|(at, _)| &name[..at])
}

/// The entries whose names start with `prefix`, and the rest of each name.
fn under<'t, T>(map: &'t BTreeMap<String, T>, prefix: &'t str) -> impl Iterator<Item = (&'t str, &'t T)> {
    map.range(prefix.to_owned()..).map_while(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
}

impl Tree {
    /// The first version that was seen stands.
    pub(super) fn note_file(&mut self, name: String, file: Option<Version>) -> Option<Version> {
        let bytes = ENTRY_BYTES + name.len();
        *self.files.entry(name).or_insert_with(|| {
            self.bytes += bytes;
            file
        })
    }

    /// Takes in what `folder` holds, or with `deep` all that is below it. Names are relative to it.
    pub(super) fn note_listing(
        &mut self,
        folder: &str,
        deep: bool,
        files: Vec<(String, Version)>,
        folders: Vec<String>,
    ) {
        for (name, file) in files {
            self.note_file(format!("{folder}/{name}"), Some(file));
        }
        self.bytes += (folders.len() + 1) * (ENTRY_BYTES + folder.len());
        self.folders.extend(folders.iter().map(|name| (format!("{folder}/{name}/"), ())));
        if deep { &mut self.walked } else { &mut self.listed }.insert(folder.to_owned());
    }

    pub(super) fn is_walked(&self, folder: &str) -> bool {
        self.walked.contains(folder) || above(folder).any(|above| self.walked.contains(above))
    }

    pub(super) fn is_listed(&self, folder: &str) -> bool {
        self.listed.contains(folder) || self.is_walked(folder)
    }

    fn is_in_listing(&self, name: &str) -> bool {
        above(name).next().is_some_and(|parent| self.is_listed(parent))
    }

    /// `None` if it is not known.
    pub(super) fn file(&self, name: &str) -> Option<Option<Version>> {
        self.files.get(name).copied().or_else(|| self.is_in_listing(name).then_some(None))
    }

    /// `None` if it is not known. An empty file with a folder's name is the mark that some tools leave for that folder.
    pub(super) fn is_folder(&self, name: &str) -> Option<bool> {
        let prefix = format!("{name}/");
        let has_files = under(&self.files, &prefix).any(|(_, file)| file.is_some());
        if has_files || under(&self.folders, &prefix).next().is_some() {
            return Some(true);
        }
        let is_file = matches!(self.files.get(name), Some(Some(file)) if file.len > 0);
        (is_file || self.is_listed(name) || self.is_in_listing(name)).then_some(false)
    }

    /// The files that are known below `folder`, by their names from there.
    pub(super) fn files_below(&self, folder: &str) -> Vec<(String, Version)> {
        under(&self.files, &format!("{folder}/")).filter_map(|(name, file)| Some((name.to_owned(), (*file)?))).collect()
    }

    /// The names in `folder`, and whether each is only a file.
    pub(super) fn children(&self, folder: &str) -> BTreeMap<String, bool> {
        let (prefix, mut children) = (format!("{folder}/"), BTreeMap::new());
        let files = under(&self.files, &prefix).filter(|(_, file)| file.is_some()).map(|(name, _)| name);
        for name in files.chain(under(&self.folders, &prefix).map(|(name, ())| name)) {
            let child = name.split('/').next().unwrap_or(name);
            if !child.is_empty() {
                *children.entry(child.to_owned()).or_insert(true) &= child == name;
            }
        }
        children
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_answers_for_the_names_that_it_covers_and_no_others() {
        let (mut tree, file) = (Tree::default(), Version { len: 5, tag: Some(1) });
        tree.note_listing("s3://b/x", false, vec![("a.npy".into(), file)], vec!["z".into()]);
        assert_eq!(
            ["s3://b/x/a.npy", "s3://b/x/b", "s3://b/x/z/c"].map(|name| tree.file(name)),
            [Some(Some(file)), Some(None), None]
        );
        assert_eq!(
            ["s3://b/x/z", "s3://b/x/a.npy", "s3://b/y"].map(|name| tree.is_folder(name)),
            [Some(true), Some(false), None]
        );
        tree.note_listing("s3://b/x/z", true, vec![("c/0/0".into(), file)], Vec::new());
        assert_eq!((tree.file("s3://b/x/z/c/1/0"), tree.is_folder("s3://b/x/z/c/0")), (Some(None), Some(true)));
        assert_eq!(Vec::from_iter(tree.children("s3://b/x")), [("a.npy".into(), true), ("z".into(), false)]);
    }
}
