//! Decides which of the files in a folder or glob hold the array that was asked for.
//!
//! Invariant: a shard is never left out in silence. A file is passed over only if it is sound, holds something else,
//! and is not named like one that is read. What is passed over is then checked as [`Strays`].

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::hive::is_table;
use super::names::{family, file_name, is_named};
use super::paths::{self, FoundFile, Listing, Wanted};
use super::series::refuse_gaps;
use super::strays::Strays;
use super::table_logs::refuse_removed_rows;
use crate::error::{EcpError, Result, invalid};
use crate::formats::{self, Choice, Format, Place, Survey, guard, has_text_extension};
use crate::source::choose::{Role, choose};

/// One file of an input, and the rows that came from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceFile {
    /// The path, as it was given or found.
    pub path: String,
    /// The number of the file's first row within the whole input.
    pub first_row: u64,
    /// Rows in the file.
    pub rows: u64,
}

impl SourceFile {
    /// Numbers the rows of files that are stacked in this order.
    pub(in crate::source) fn stack<'p>(files: impl Iterator<Item = (&'p Path, usize)>) -> Vec<Self> {
        let mut next = 0;
        let file = |(path, rows): (&Path, usize)| {
            next += rows as u64;
            Self { path: path.to_string_lossy().into_owned(), first_row: next - rows as u64, rows: rows as u64 }
        };
        files.map(file).collect()
    }
}

/// What a file holds for the caller.
pub(in crate::source) struct FileFind<T> {
    pub(in crate::source) format: Format,
    /// The name of the array, which is empty if the format gives it none.
    pub(in crate::source) name: String,
    /// Whether it is a matrix of booleans, which beside numbers is a mask.
    pub(in crate::source) is_boolean: bool,
    pub(in crate::source) value: T,
}

/// Expands `paths` and calls `look` on each file. Returns what it found in those that belong to the input, and the files
/// that were left out. `is_empty` says whether a find has no rows. `listing` keeps the expansion for the next call.
pub(in crate::source) fn select<T>(
    (paths, listing): (&[&Path], &mut Option<Listing>),
    name: &str,
    role: Role,
    mut look: impl FnMut(&Path) -> Result<Choice<FileFind<T>>>,
    is_empty: impl Fn(&T) -> bool,
) -> Result<(Vec<T>, Strays)> {
    let wanted = if role == Role::Column { Wanted::ArraysAndText } else { Wanted::Shards };
    let listed = listing.take().map_or_else(|| paths::list(paths, wanted), Ok)?;
    let Listing { candidates, unknown, nested } = listing.insert(listed).clone();
    let (mut found, mut absent) = (Vec::new(), Vec::new());
    for (at, candidate) in candidates.iter().enumerate() {
        Survey::scout_from(at, candidates[at..].iter().map(|file| file.path.as_path()), |path| scout(path, name, role));
        match look(&candidate.path)? {
            Choice::Found(find) => found.push((candidate, find)),
            Choice::Absent(error) if role != Role::Column && candidate.found_by.is_none() => {
                if !holds_no_rows(&candidate.path) {
                    return Err(error);
                }
                absent.push((candidate.path.clone(), error));
            }
            Choice::Absent(error) => absent.push((candidate.path.clone(), error)),
        }
    }
    if found.iter().any(|(_, find)| !find.is_boolean && !is_empty(&find.value)) {
        let is_asked_for = |path: &Path| !name.is_empty() && is_named(path, |own| own == name);
        for (file, _) in found.extract_if(.., |(file, find)| find.is_boolean && !is_asked_for(&file.path)) {
            let path = file.path.display();
            let error =
                invalid!("{path}: holds booleans, but other files hold numbers; give only the files of one kind");
            if file.found_by.is_none() {
                return Err(error);
            }
            absent.push((file.path.clone(), error));
        }
    }
    // An empty array has no shape to show what it is, so only its name can make it a shard.
    let filled: HashSet<_> = found.iter().filter(|(_, h)| !is_empty(&h.value)).map(|(f, _)| family(&f.path)).collect();
    found.retain(|(file, _)| filled.is_empty() || file.found_by.is_none() || filled.contains(&family(&file.path)));
    narrow(&mut found, &mut absent, name, role);
    let families: HashSet<_> = found.iter().map(|(file, _)| family(&file.path)).collect();
    let fault = match found.is_empty() {
        // The most telling error is from a file that has names to list.
        true => (0..absent.len()).min_by_key(|at| !matches!(absent[*at].1, EcpError::NotFound(_))),
        false if is_split_model(&found) => None,
        false => absent.iter().position(|(path, _)| families.contains(&family(path)) && !holds_no_rows(path)),
    };
    if let Some(at) = fault {
        return Err(absent.swap_remove(at).1);
    }
    let tables = found.iter().filter(|(_, find)| find.format == Format::Parquet);
    refuse_removed_rows(tables.map(|(file, _)| *file))?;
    refuse_mixtures(&found)?;
    refuse_gaps(&candidates, &found.iter().map(|(file, _)| file.path.as_path()).collect())?;
    let strays = Strays { passed: absent.into_iter().map(|(path, _)| path).collect(), unknown, nested };
    Ok((found.into_iter().map(|(_, find)| find.value).collect(), strays))
}

/// Fetches what opening the array `name` of the file at a URL reads.
fn scout(path: &Path, name: &str, role: Role) -> Result<()> {
    guard(&path.to_string_lossy(), || {
        let container = formats::scout(path)?;
        let entry = choose(container.as_ref(), name, role)?.required()?;
        container.data_paths(&entry).iter().for_each(|data| drop(Place(data).each_file(&mut |_, _| {})));
        if role == Role::Column { Ok(_ = container.cells_bytes(&entry)) } else { container.open(&entry).map(drop) }
    })
}

/// Whether a file is an empty shard, whatever its columns: pandas cannot tell their types, and may write none.
fn holds_no_rows(path: &Path) -> bool {
    let listed = guard(&path.to_string_lossy(), || {
        formats::open(path).and_then(|(format, container)| Ok((format, container.entries()?)))
    });
    listed.is_ok_and(|(format, entries)| {
        (is_table(format) || !entries.is_empty()) && entries.iter().all(|entry| entry.rows() == 0)
    })
}

/// Whether the one file found is a part of a model such as `model-00001-of-00003.gguf`, each with its own tensors.
fn is_split_model<T>(found: &[(&FoundFile, FileFind<T>)]) -> bool {
    matches!(found, [(file, FileFind { format: Format::Gguf | Format::Safetensors, .. })] if file_name(&file.path).contains("-of-"))
}

/// Where some files answer to the name better than others, keeps only those.
fn narrow<T>(
    found: &mut Vec<(&FoundFile, FileFind<T>)>,
    absent: &mut Vec<(PathBuf, EcpError)>,
    name: &str,
    role: Role,
) {
    let wanted = |given: &str| given == name || (name.is_empty() || role.is_default(name)) && role.is_default(given);
    let answers = |file: &FoundFile, find: &FileFind<T>| match find.name.as_str() {
        "" => is_named(&file.path, wanted),
        given => !name.is_empty() || wanted(given),
    };
    let families: HashSet<_> = found.iter().filter(|(f, h)| answers(f, h)).map(|(f, _)| family(&f.path)).collect();
    // An unnamed array can stand for the vectors or the ids, but not for an attribute that it is not named after.
    let strict = role == Role::Column && !name.is_empty() && !role.is_default(name);
    if families.is_empty() && !strict {
        // With no better sign, arrays outrank the text files beside them.
        if found.iter().any(|(file, _)| !has_text_extension(&file.path)) {
            found.retain(|(file, _)| file.found_by.is_none() || !has_text_extension(&file.path));
        }
        return;
    }
    found.retain(|(FoundFile { path, found_by, .. }, _)| {
        let keep = families.contains(&family(path)) || found_by.is_none() && (role != Role::Column || name.is_empty());
        if !keep {
            let file = path.display();
            absent.push((path.clone(), invalid!("{file}: has no array or column named {name:?}")));
        }
        keep
    });
}

/// Refuses a folder or glob that holds the same rows in two formats, a file beside its copy, or two arrays that are
/// sharded alike.
fn refuse_mixtures<T>(found: &[(&FoundFile, FileFind<T>)]) -> Result<()> {
    let mixture = |a: &Path, b: &Path| {
        let (a, b) = (a.display(), b.display());
        Err(invalid!("{a} and {b} do not look like shards of one array; give the files that are meant, or a glob"))
    };
    let paths: HashSet<_> = found.iter().map(|(file, _)| file.path.as_path()).collect();
    let mut first_of_search = HashMap::new();
    let mut families: BTreeMap<_, (&Path, Vec<String>)> = BTreeMap::new();
    for (FoundFile { path, found_by, .. }, find) in found {
        let Some(search) = found_by else { continue };
        let (first, format) = *first_of_search.entry(search).or_insert((path, find.format));
        if format != find.format {
            return mixture(first, path);
        }
        if let Some(original) = paths::inner_array_name(path).filter(|original| paths.contains(original.as_path())) {
            return mixture(&original, path);
        }
        let number = file_name(path).replace(|c: char| !c.is_ascii_digit(), "");
        families.entry((search, family(path))).or_insert((path, Vec::new())).1.push(number);
    }
    let mut numberings = HashMap::new();
    for ((search, _), (path, numbers)) in &families {
        if numbers.first() != numbers.last()
            && let Some(other) = numberings.insert((search, numbers), path)
        {
            return mixture(other, path);
        }
    }
    Ok(())
}
