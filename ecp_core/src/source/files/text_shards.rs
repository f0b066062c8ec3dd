//! Chooses the shards among the text files of a folder or a glob that has no arrays.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::names::{family, file_name, words};
use crate::error::{Result, invalid};
use crate::formats::{extension, inner_extension, shows_text_vectors};

/// Words by which a file's name says that it holds something other than vectors.
const OTHER_WORDS: [&str; 9] = ["id", "ids", "label", "labels", "meta", "metadata", "readme", "license", "licence"];
/// The extensions of files that hold rows.
const OF_ROWS: [&str; 6] = ["jsonl", "ndjson", "jsonlines", "csv", "tsv", "vec"];
/// Those of files that may, but are as often notes or settings.
const OF_ANYTHING: [&str; 3] = ["json", "txt", "bin"];

pub(super) fn is_about_rows(path: &Path) -> bool {
    words(&file_name(path)).any(|word| OTHER_WORDS.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

/// Whether `path` is named like a file of JSON lines, which may hold ids and attributes alone.
pub(super) fn is_json_lines(path: &Path) -> bool {
    OF_ROWS[..3].contains(&inner_extension(path).as_str())
}

/// Those of `files` that hold vectors, or are named like one that does, so that damage is an error and not a gap.
pub(super) fn text_shards<'p>(files: &[&'p Path], is_glob: bool) -> Result<HashSet<&'p Path>> {
    let with = |extensions: &[&str]| {
        let named = files.iter().copied().filter(|path| extensions.contains(&inner_extension(path).as_str()));
        let named: Vec<&Path> = named.collect();
        let mut families = HashMap::new();
        for path in
            named.iter().filter(|path| !is_about_rows(path) || is_glob && named.iter().all(|path| is_about_rows(path)))
        {
            let holds = families.entry(family(path)).or_insert(false);
            *holds = *holds || shows_text_vectors(path);
        }
        named.into_iter().filter(|path| families.get(&family(path)) == Some(&true)).collect::<HashSet<_>>()
    };
    let mut shards = with(&OF_ROWS);
    let extensions: HashSet<String> = shards.iter().map(|path| inner_extension(path)).collect();
    shards.extend(files.iter().filter(|path| extensions.contains(&inner_extension(path)) && !is_about_rows(path)));
    if shards.is_empty() {
        shards = with(&OF_ANYTHING);
    }
    let folders: HashSet<&Path> = shards.iter().filter_map(|path| path.parent()).collect();
    for path in files.iter().filter(|path| shards.contains(*path)) {
        let unpacked: PathBuf = path.with_extension("");
        if extension(path) == "gz" && shards.contains(unpacked.as_path()) {
            let (path, unpacked) = (path.display(), unpacked.display());
            return Err(invalid!(
                "{path}: is a copy of {unpacked}, so its rows would be read twice; choose with a glob"
            ));
        } else if !is_glob && path.ancestors().skip(2).any(|above| folders.contains(above)) {
            return Err(invalid!(
                "{}: could be a shard, but lies in a subfolder of a folder that has vectors of its own; choose with a \
                 glob, in which `**` stands for all subfolders",
                path.display()
            ));
        }
    }
    Ok(shards)
}
