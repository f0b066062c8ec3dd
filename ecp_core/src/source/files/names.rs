//! What the names of files show: their order, their series, and what they hold.
//!
//! The natural order is not a crate's, because its keys also have to be compared as a shell's locale compares them,
//! without case or punctuation, and on names that are not UTF-8.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::path::Path;

pub(super) fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub(super) fn is_hidden(path: &Path) -> bool {
    file_name(path).starts_with(['.', '_'])
}

/// A file's name without its digits: what the shards of one array have in common.
pub(super) fn family(path: &Path) -> String {
    unnumbered(&file_name(path))
}

pub(super) fn unnumbered(name: &str) -> String {
    name.replace(|c: char| c.is_ascii_digit(), "")
}

/// Whether a file's unnamed array goes by `name`: `emb_12.npy` by `emb`, and `export.lang.npy` by `lang`.
pub(in crate::source) fn is_named(path: &Path, name: impl Fn(&str) -> bool) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let bare = stem.trim_end_matches(|c: char| c.is_ascii_digit() || "_-.".contains(c));
    [&stem, bare].into_iter().chain(stem.rsplit('.').next()).any(|given| !given.is_empty() && name(given))
}

/// The runs of letters in `text`.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
}

/// The bytes of a path, with each run of digits as one key that sorts by its value.
fn keys(path: &Path) -> impl Iterator<Item = (u8, usize, &[u8])> {
    bytes(path).chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
        let number = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
        if run[0].is_ascii_digit() { (b'0', number.len(), number) } else { (run[0], 0, &run[..0]) }
    })
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// Orders paths as text, but runs of digits as numbers.
pub(super) fn natural(a: &Path, b: &Path) -> Ordering {
    keys(a).cmp(keys(b)).then_with(|| bytes(a).cmp(bytes(b)))
}

/// Puts the numbers in the names of `items` in order, if they stand as a shell sorts them. Any other order is kept.
pub(super) fn undo_shell_order<T>(items: &mut [T], path: impl Fn(&T) -> &Path) {
    // Shells sort by bytes in the C locale. Other locales ignore case, and most ignore punctuation too.
    let collations: [fn(u8) -> Option<u8>; 3] = [
        Some,
        |byte| Some(byte.to_ascii_lowercase()),
        |byte| (byte.is_ascii_alphanumeric() || !byte.is_ascii()).then(|| byte.to_ascii_lowercase()),
    ];
    let sorted_under = |collate: &fn(u8) -> Option<u8>| {
        let text = |item| bytes(path(item)).iter().filter_map(|byte| collate(*byte));
        items.windows(2).all(|pair| text(&pair[0]).le(text(&pair[1])))
    };
    if let Some(collate) = collations.into_iter().find(sorted_under) {
        items.sort_by(|a, b| {
            let [a, b] = [a, b].map(|item| {
                keys(path(item)).filter_map(move |(byte, digits, number)| Some((collate(byte)?, digits, number)))
            });
            a.cmp(b)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted = ["a/9/z", "a/10/a", "e", "e_02", "e_2", "e_2b", "e_10", "e_99999999999999999999999", "e_a"];
        for pair in sorted.windows(2) {
            assert_eq!(natural(pair[0].as_ref(), pair[1].as_ref()), Ordering::Less, "{pair:?}");
        }
    }
}
