//! Finds the vectors in the first records of JSON lines.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::block::Layout;
use super::candidates::{Purpose, SAMPLE_RECORDS, Tally, choose, likeliest};
use super::chunks::{Chunk, Chunks, Framing};
use super::json_rows::{DEEPEST, JsonRows, dotted, first_item, items, members, unquoted, vectors_in, with_json};
use crate::error::{Result, invalid};
use crate::formats::choice::listing;
use crate::formats::file::InputFile;

pub(super) const NAME: &str = "jsonl";
/// A file of results may begin with many requests that failed. This many chunks are searched for a vector.
const MOST_CHUNKS: usize = 64;
/// More fields than this are the keys of maps, and are not searched.
const MOST_FIELDS: usize = 4096;

/// Whether `record` is a JSON object, or a list.
pub(super) fn is_record(record: &[u8]) -> bool {
    with_json(record, |json| serde_json::from_str::<&RawValue>(json).map(|_| json.starts_with(['{', '[']))) == Ok(true)
}

/// Whether `head` starts with a bracket on a line of its own, as indented JSON does.
pub(super) fn is_indented(head: &[u8]) -> bool {
    matches!(head.trim_ascii_start(), [b'{' | b'[', b'\r' | b'\n', ..])
}

/// The values under each path of keys.
#[derive(Default)]
struct Sample {
    tallies: BTreeMap<Vec<String>, (usize, Tally)>,
    is_tuple: Option<bool>,
    first_fault: Option<(u64, String)>,
}

impl Sample {
    fn add_chunk(&mut self, chunk: &Chunk) {
        for (line, record) in chunk.records() {
            let read = |json: &str| serde_json::from_str::<&RawValue>(json).map(|raw| self.add_record(raw.get()));
            if let Err(fault) = with_json(record, read) {
                self.first_fault.get_or_insert((line, fault));
            }
            let is_known = |(count, tally): &(usize, Tally)| {
                *count == SAMPLE_RECORDS && !likeliest(tally.candidate("").as_slice()).is_empty()
            };
            if self.tallies.values().any(is_known) {
                break;
            }
        }
    }

    fn add_record(&mut self, raw: &str) {
        let list = items(raw).unwrap_or_default();
        // A log has the request and its response in one list, and a row of a table may be one too.
        let shape = |item: &RawValue| match members(item.get()) {
            Some(members) => members.into_iter().next().map(|(key, _)| key).unwrap_or_default(),
            None => item.get().chars().take(1).filter(|first| "[\"".contains(*first)).collect(),
        };
        let unlike = || list.iter().take(SAMPLE_RECORDS).any(|item| shape(item) != shape(list[0]));
        match *self.is_tuple.get_or_insert_with(|| list.len() <= SAMPLE_RECORDS && unlike()) {
            true => list.iter().enumerate().for_each(|(at, item)| self.add(&mut vec![at.to_string()], item.get(), 0)),
            false => self.add(&mut Vec::new(), raw, 0),
        }
    }

    fn add(&mut self, path: &mut Vec<String>, raw: &str, depth: usize) {
        if depth > DEEPEST {
            return;
        }
        let top = || serde_json::from_str::<BTreeMap<String, &RawValue>>(raw).ok().map(Vec::from_iter);
        if let Some(members) = members(raw).or_else(|| (depth == 0 && raw.starts_with('{')).then(top)?) {
            for (key, raw) in members {
                path.push(key);
                self.add(path, raw.get(), depth + 1);
                path.pop();
            }
        } else if first_item(raw) == Some(b'{') {
            let list = items(raw).unwrap_or_default();
            list.iter().take(SAMPLE_RECORDS).for_each(|item| self.add(path, item.get(), depth + 1));
        } else if raw != "null" && (self.tallies.len() < MOST_FIELDS || self.tallies.contains_key(path)) {
            let (count, tally) = self.tallies.entry(path.clone()).or_default();
            for vector in vectors_in(raw).into_iter().take(SAMPLE_RECORDS - *count) {
                tally.add(&unquoted(vector));
                *count += 1;
            }
        }
    }
}

fn name_of(path: &[String]) -> String {
    path.iter().fold(String::new(), |name, key| dotted(&name, key))
}

/// `data.embedding` for `data[0].embedding` or `data.0.embedding`, with the position that it names.
fn without_positions(name: &str) -> (String, Option<usize>) {
    let keys = name.split(['.', '/', '[', ']']).filter(|key| !["", "*", "$"].contains(key));
    let (positions, keys): (Vec<&str>, Vec<&str>) = keys.partition(|key| key.parse::<u32>().is_ok());
    (keys.join("."), positions.last().and_then(|position| position.parse().ok()))
}

pub(super) fn layout(input: &InputFile, head: &[u8], purpose: Purpose<'_>) -> Result<Layout> {
    let (file, framing) = (input.name(), if is_indented(head) { Framing::Documents } else { Framing::Lines });
    let (mut chunks, mut sample, mut last) = (Chunks::new(input, framing)?, Sample::default(), None);
    let (mut paths, mut candidates) = (Vec::new(), Vec::new());
    for _ in 0..if purpose == Purpose::Columns { 1 } else { MOST_CHUNKS } {
        let Some(chunk) = chunks.next()? else { break };
        sample.add_chunk(last.insert(chunk));
        let found =
            |(path, (_, tally)): (&Vec<String>, &(_, Tally))| Some((path.clone(), tally.candidate(&name_of(path))?));
        (paths, candidates) = sample.tallies.iter().filter_map(found).unzip();
        if !likeliest(&candidates).is_empty() {
            break;
        }
    }
    let (bare, only) = match purpose {
        Purpose::Vectors(name) if candidates.iter().all(|candidate| candidate.name != name) => without_positions(name),
        _ => (String::new(), None),
    };
    let chosen = choose(file, &candidates, if bare.is_empty() { purpose } else { Purpose::Vectors(&bare) })?;
    if let (None, Purpose::Vectors(_)) = (chosen, purpose) {
        let fields: Vec<_> = sample.tallies.keys().map(|path| format!("{:?}", name_of(path))).collect();
        return Err(match sample.first_fault {
            Some((line, fault)) => invalid!("{file}: line {line} {fault}; save it with one JSON object a line"),
            None if fields.is_empty() => invalid!("{file}: is JSON with no values in it; save a vector on each line"),
            None => invalid!(
                "{file}: is JSON, but no field holds vectors; save each as a list of numbers, or as base64 of f32. \
                 Its fields are {}",
                listing(&fields)
            ),
        });
    }
    let (path, is_tuple) = (chosen.map(|at| paths.swap_remove(at)), sample.is_tuple == Some(true));
    let mut rows = JsonRows { path, is_tuple, only, parallel: Vec::new() };
    rows.parallel = last.map(|chunk| parallel_lists(&rows, &chunk)).unwrap_or_default();
    let others = likeliest(&candidates).into_iter().filter(|at| purpose == Purpose::Listing && Some(*at) != chosen);
    Ok(Layout {
        vectors: chosen.map(|at| candidates[at].name.clone()),
        others: others.map(|at| candidates[at].clone()).collect(),
        ..Layout::new(NAME, framing, move |chunk, block| rows.parse(chunk, block))
    })
}

/// The lists that always have an item for each vector of their record, if records have several, as `texts` does beside
/// `embeddings`.
fn parallel_lists(rows: &JsonRows, chunk: &Chunk) -> Vec<String> {
    let mut longest = BTreeMap::new();
    for (_, record) in chunk.records().take(SAMPLE_RECORDS) {
        for (name, len) in with_json(record, |json| rows.parallel_lists(json)).unwrap_or_default() {
            let so_far: &mut Option<usize> = longest.entry(name).or_insert(len);
            *so_far = so_far.zip(len).map(|(so_far, len)| so_far.max(len));
        }
    }
    longest.into_iter().filter(|(_, len)| *len > Some(1)).map(|(name, _)| name).collect()
}
