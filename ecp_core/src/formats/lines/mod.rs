//! Vectors in text: JSON lines, CSV and word vectors, any of which may be gzipped.
//!
//! Text has no header that gives its shape or leads to a row, and parsing is most of the cost of reading it. So a file
//! is parsed once, when it is opened, into a scratch file. That is shared by all who open the file while an
//! [`Entry`](super::Entry) of it is held.

mod block;
mod candidates;
mod chunks;
mod csv_layout;
mod csv_rows;
mod csv_sample;
mod fields;
mod json_layout;
mod json_rows;
mod parsed;
mod sums;
mod table;
mod vector;
mod words;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::block::Layout;
pub(crate) use self::candidates::Purpose;
use self::chunks::{CHUNK_BYTES, Chunks, Framing, GZIP_MAGIC, is_blank, unpacked};
use self::parsed::Parsed;
use self::table::TextTable;
use super::array::Container;
use super::file::{InputFile, extension};
use super::opening::is_stdin;
use super::place::{Place, Stat};
use super::spec::Candidate;
use super::text::{DELIMITERS, decoded, looks_like_text};
use crate::error::Result;

/// The bytes that tell JSON, and text, from other things.
const HEAD_BYTES: usize = 1024;
/// If one of so many first lines is JSON, the others are bad lines of it.
const FIRST_LINES: usize = 3;

/// A file's device, inode, length and times. Standard input has zeros.
type Version = [i64; 7];

static PARSED: Mutex<BTreeMap<Version, Vec<Weak<Parsed>>>> = Mutex::new(BTreeMap::new());

fn version(path: &Path) -> Option<Version> {
    if is_stdin(path) {
        return Some(Version::default());
    }
    let Stat { identity, len, modified, touched, .. } = Place(path).stat().ok()?;
    Some([identity[0] as i64, identity[1] as i64, len as i64, modified[0], modified[1], touched[0], touched[1]])
}

/// What the file at `path` was last parsed into, if that is still held and serves the `purpose`.
fn held(path: &Path, purpose: Purpose<'_>) -> Option<Arc<Parsed>> {
    let serves = |parsed: &Arc<Parsed>| match purpose {
        Purpose::Vectors(name) => [&parsed.asked, &parsed.vectors].iter().any(|own| own.as_deref() == Some(name)),
        Purpose::Columns => true,
        Purpose::Listing => false,
    };
    let all = PARSED.lock();
    (!all.is_empty()).then(|| all.get(&version(path)?))??.iter().rev().filter_map(Weak::upgrade).find(serves)
}

fn remember(version: Version, parsed: &Arc<Parsed>) {
    let mut all = PARSED.lock();
    // Sweeping whenever the list has doubled costs a constant for each file.
    if all.len().is_power_of_two() {
        all.retain(|_, held| held.iter().any(|parsed| parsed.strong_count() > 0));
    }
    let held = all.entry(version).or_default();
    held.retain(|parsed| parsed.strong_count() > 0);
    held.push(Arc::downgrade(parsed));
}

/// The extension of `path` in lower case, or the one before `.gz`.
pub(crate) fn inner_extension(path: &Path) -> String {
    if extension(path) == "gz" { extension(&path.with_extension("")) } else { extension(path) }
}

fn has_json_extension(path: &Path) -> bool {
    ["jsonl", "ndjson", "jsonlines", "json"].contains(&inner_extension(path).as_str())
}

/// The first `len` bytes of what `input` holds, or as many as can be read. Parsing reports any damage.
fn head(input: &InputFile, len: usize) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    decoded(unpacked(input, Arc::default())?).take(len as u64).read_to_end(&mut head).ok();
    Ok(head)
}

fn starts_as_json(path: &Path, head: &[u8]) -> bool {
    match head.trim_ascii_start() {
        [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\"") => true,
        start => has_json_extension(path) && matches!(start, [b'{' | b'[', ..]),
    }
}

/// The name of the format of `file`, if it is one of these whatever it is opened for: it is JSON, or is open for its
/// vectors. Any other text is a list or a table of ids and attributes.
pub(super) fn recognise(file: &Candidate<'_>) -> Result<Option<&'static str>> {
    if let Some(parsed) = held(file.path, Purpose::Columns) {
        return Ok(Some(parsed.format));
    }
    let could_be = file.is_text || file.head.starts_with(&GZIP_MAGIC);
    Ok((could_be && starts_as_json(file.path, &head(&file.input, HEAD_BYTES)?)).then_some(json_layout::NAME))
}

/// How `file` is to be read, if it is in one of these formats and has what it is opened for.
fn layout(file: &Candidate<'_>, purpose: Purpose<'_>) -> Result<Option<Layout>> {
    let (input, path) = (&file.input, file.path);
    let head = head(input, CHUNK_BYTES)?;
    let is_table = ["csv", "tsv"].contains(&inner_extension(path).as_str());
    if starts_as_json(path, &head) {
        return json_layout::layout(input, &head, purpose).map(Some);
    } else if let Some(layout) = words::word2vec(&head) {
        return Ok(Some(layout));
    } else if !looks_like_text(&head[..head.len().min(HEAD_BYTES)], is_table || file.is_text) {
        return Ok(None);
    }
    let no_rows = |format| Some(Layout::new(format, Framing::Lines, |_, _| {}));
    let Some(chunk) = Chunks::new(input, Framing::Lines)?.next()?.filter(|_| !is_blank(&head)) else {
        return Ok(if has_json_extension(path) {
            no_rows(json_layout::NAME)
        } else {
            no_rows(csv_layout::NAME).filter(|_| is_table)
        });
    };
    // Below a header, lists of numbers are the cells of a column.
    let could_be_json = |line: &[u8]| line.contains(&b'{') || head.trim_ascii_start().starts_with(b"[");
    let is_json = |(_, line): (u64, &[u8])| could_be_json(line) && json_layout::is_record(line);
    if json_layout::is_indented(&head) || chunk.records().take(FIRST_LINES).any(is_json) {
        return json_layout::layout(input, &head, purpose).map(Some);
    }
    let found = csv_layout::table(input, &chunk, purpose)?.or_else(|| words::glove(&chunk));
    let found = if found.is_some() { found } else { csv_layout::list(input, purpose)? };
    // A sentence is no header, but may be all that a failed download left.
    let is_names = !head.trim_ascii().contains(&b' ') || head.iter().any(|byte| DELIMITERS.contains(byte));
    let is_only_header = is_table && is_names && head.len() < CHUNK_BYTES && chunk.records().count() == 1;
    Ok(found.or_else(|| no_rows(csv_layout::NAME).filter(|_| is_only_header)))
}

/// Whether the first records of `file` show vectors.
pub(super) fn shows_vectors(file: &Candidate<'_>) -> bool {
    layout(file, Purpose::Listing).is_ok_and(|layout| layout.is_some_and(|layout| layout.vectors.is_some()))
}

/// Opens `file`, if it is in one of these formats, and returns the name of that too.
pub(super) fn open(file: &Candidate<'_>, purpose: Purpose<'_>) -> Result<Option<(&'static str, Box<dyn Container>)>> {
    let parsed = match held(file.path, purpose) {
        Some(parsed) => parsed,
        None => {
            let version = version(file.path).filter(|_| purpose != Purpose::Listing);
            let Some(layout) = layout(file, purpose)? else { return Ok(None) };
            let parsed = Arc::new(Parsed::new(&file.input, layout, purpose)?);
            version.into_iter().for_each(|version| remember(version, &parsed));
            parsed
        }
    };
    Ok(Some((parsed.format, Box::new(TextTable { name: file.input.name().into(), parsed }))))
}
