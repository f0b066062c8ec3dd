//! Turns a record of JSON into rows: one for each vector in it, with the fields round that vector as its cells.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::block::Block;
use super::chunks::Chunk;
use super::fields::Tag;
use super::vector::{self, CUT_SHORT, Fault};
use crate::formats::json::replace_non_finite;

/// Objects nested deeper than this are not searched. Each level is parsed once more.
pub(super) const DEEPEST: usize = 12;
/// An object with more keys than this is a map, such as a sparse vector, and not a set of fields.
pub(super) const MOST_KEYS: usize = 256;

/// That of one f32. A shorter string in a list is a bad value, such as "NaN", and not a vector of its own.
const SHORTEST_BASE64: usize = 8;

/// Where the vectors lie in each record.
#[derive(Debug, Default)]
pub(super) struct JsonRows {
    /// The keys that lead to them, through any lists of objects. With `None`, each record is a row with no vector.
    pub(super) path: Option<Vec<String>>,
    /// Whether a record is a list of unlike things, whose positions are their keys.
    pub(super) is_tuple: bool,
    /// The one vector of each record that is wanted.
    pub(super) only: Option<usize>,
    /// The lists that have an item for each vector of a list of vectors.
    pub(super) parallel: Vec<String>,
}

/// The members of an object, in order and unparsed.
struct Members<'t>(Vec<(String, &'t RawValue)>);

impl<'t> Deserialize<'t> for Members<'t> {
    fn deserialize<D: Deserializer<'t>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Members(Vec::new()))
    }
}

impl<'t> Visitor<'t> for Members<'t> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of fields")
    }

    fn visit_map<A: MapAccess<'t>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
            if self.0.len() > MOST_KEYS {
                return Err(A::Error::invalid_length(self.0.len(), &self));
            }
        }
        Ok(self)
    }
}

pub(super) fn members(raw: &str) -> Option<Vec<(String, &RawValue)>> {
    raw.starts_with('{').then(|| serde_json::from_str::<Members<'_>>(raw).ok().map(|members| members.0))?
}

pub(super) fn items(raw: &str) -> Option<Vec<&RawValue>> {
    raw.starts_with('[').then(|| serde_json::from_str(raw).ok())?
}

/// The first byte of the first item of a list.
pub(super) fn first_item(raw: &str) -> Option<u8> {
    raw.strip_prefix('[')?.trim_ascii_start().bytes().next()
}

/// The vectors of a value that is one, or a list of them.
pub(super) fn vectors_in(raw: &str) -> Vec<&str> {
    let is_vector = |text: &str| text.len() >= SHORTEST_BASE64 && text.parse::<f32>().is_err();
    let are_texts = || first_item(raw) == Some(b'"') && raw.split('"').nth(1).is_some_and(is_vector);
    let list = (first_item(raw) == Some(b'[') || are_texts()).then(|| items(raw)).flatten();
    list.map_or_else(|| vec![raw], |list| list.into_iter().map(RawValue::get).collect())
}

/// The text of a string, or else `raw` itself. Half of a surrogate pair, as Python writes them, becomes U+FFFD.
pub(super) fn unquoted(raw: &str) -> Cow<'_, str> {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if text.contains('\\') => {
            serde_json::Deserializer::from_str(raw).deserialize_bytes(Lossy).map_or(text.into(), Cow::Owned)
        }
        text => text.unwrap_or(raw).into(),
    }
}

pub(super) fn dotted(prefix: &str, key: &str) -> String {
    if prefix.is_empty() { key.into() } else { format!("{prefix}.{key}") }
}

/// Passes the JSON of `record` to `read`. If that fails, Python's bare `NaN` and `Infinity` are mended for another try.
pub(super) fn with_json<T>(record: &[u8], mut read: impl FnMut(&str) -> serde_json::Result<T>) -> Result<T, Fault> {
    let text = std::str::from_utf8(record).map_err(|_| "is not UTF-8 text")?;
    // Files that were joined have a byte-order mark where each began.
    let text = text.trim_start_matches('\u{feff}').trim_ascii();
    if let Ok(value) = read(text) {
        return Ok(value);
    }
    let mended = replace_non_finite(text.as_bytes(), ["null", "1e999", "-1e999"]);
    let text = String::from_utf8_lossy(&mended);
    let cause = match read(&text) {
        Ok(value) => return Ok(value),
        Err(cause) => cause,
    };
    let line = text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default().as_bytes();
    let near = line.iter().skip(cause.column().saturating_sub(4)).take(8).copied().collect::<Vec<_>>();
    Err(match cause.to_string() {
        _ if cause.is_eof() => "is not JSON (it ends early)".into(),
        _ if vector::has_ellipsis(&String::from_utf8_lossy(&near)) => CUT_SHORT.into(),
        cause => {
            format!("is not JSON ({})", cause.replace(" at line 1 ", " at ").replace(" at line ", " at its line "))
        }
    })
}

/// What one record holds.
#[derive(Default)]
struct Record<'t> {
    vectors: Vec<&'t str>,
    /// Each with the vectors that it belongs to, once those are known.
    fields: Vec<(String, &'t str, Option<Range<usize>>)>,
}

impl<'t> Record<'t> {
    fn add_field(&mut self, name: String, raw: &'t str, depth: usize) {
        match members(raw).filter(|_| depth < DEEPEST) {
            Some(members) if members.is_empty() => self.fields.push((name, "null", None)),
            Some(members) => {
                members.into_iter().for_each(|(key, raw)| self.add_field(dotted(&name, &key), raw.get(), depth + 1))
            }
            None => self.fields.push((name, raw, None)),
        }
    }

    /// Ends a record, or an item of a list, that began with so many vectors and fields. It is a row even with no vector.
    fn close(&mut self, (vectors, fields): (usize, usize)) {
        if self.vectors.len() == vectors {
            self.vectors.push("null");
        }
        self.fields[fields..].iter_mut().for_each(|(.., rows)| _ = rows.get_or_insert(vectors..self.vectors.len()));
    }
}

/// Goes down to the vectors in one pass, since they are most of the text.
struct Descent<'d, 't> {
    path: &'d [String],
    prefix: &'d str,
    is_tuple: bool,
    record: &'d mut Record<'t>,
}

impl<'t> DeserializeSeed<'t> for Descent<'_, 't> {
    type Value = ();

    fn deserialize<D: Deserializer<'t>>(self, json: D) -> Result<(), D::Error> {
        if !self.path.is_empty() {
            return json.deserialize_any(self);
        }
        <&RawValue>::deserialize(json).map(|raw| self.record.vectors.extend(vectors_in(raw.get())))
    }
}

/// Takes the value of one key, from an object or from a tuple.
struct Member<'m, 'd, 't>(&'m mut Descent<'d, 't>, &'m str);

impl<'t> DeserializeSeed<'t> for Member<'_, '_, 't> {
    type Value = ();

    fn deserialize<D: Deserializer<'t>>(self, json: D) -> Result<(), D::Error> {
        let (Descent { path, prefix, record, .. }, key) = (self.0, self.1);
        let name = dotted(prefix, key);
        match path.split_first() {
            Some((next, path)) if next == key => {
                Descent { path, prefix: &name, is_tuple: false, record }.deserialize(json)
            }
            _ => <&RawValue>::deserialize(json).map(|raw| record.add_field(name, raw.get(), 0)),
        }
    }
}

macro_rules! holds_nothing {
    ($($method:ident($($value:ty)?)),+) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'t> Visitor<'t> for Descent<'_, 't> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'t>>(mut self, mut map: A) -> Result<(), A::Error> {
        let mut descended = false;
        while let Some(key) = map.next_key::<String>()? {
            if self.path.first() == Some(&key) && std::mem::replace(&mut descended, true) {
                return Err(A::Error::custom(format_args!("the key {key:?} comes twice")));
            }
            map.next_value_seed(Member(&mut self, &key))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'t>>(mut self, mut list: A) -> Result<(), A::Error> {
        for position in 0u64.. {
            let start = (self.record.vectors.len(), self.record.fields.len());
            let item = match self.is_tuple {
                true => list.next_element_seed(Member(&mut self, &position.to_string()))?,
                false => list.next_element_seed(Descent { record: &mut *self.record, ..self })?,
            };
            match item {
                None => break,
                Some(()) if self.is_tuple => {}
                Some(()) => self.record.close(start),
            }
        }
        Ok(())
    }

    holds_nothing!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
}

impl JsonRows {
    pub(super) fn parse(&self, chunk: &Chunk, block: &mut Block) {
        let mut values = Vec::new();
        for (line, record) in chunk.records() {
            let read = |json: &str| self.record(json).map(|record| self.push(record, line, block, &mut values));
            if let Err(fault) = with_json(record, read) {
                block.push(line, Err(fault));
            }
        }
    }

    fn record<'t>(&self, text: &'t str) -> serde_json::Result<Record<'t>> {
        let (mut record, mut json) = (Record::default(), serde_json::Deserializer::from_str(text));
        let path = self.path.as_deref().unwrap_or_default();
        let descent = Descent { path, prefix: "", is_tuple: self.is_tuple, record: &mut record };
        if self.path.is_some() { descent.deserialize(&mut json) } else { json.deserialize_any(descent) }?;
        json.end()?;
        record.close((0, 0));
        Ok(record)
    }

    /// The name and the length of each list in `json` that has an item for each of its vectors, if it has several.
    pub(super) fn parallel_lists(&self, json: &str) -> serde_json::Result<Vec<(String, Option<usize>)>> {
        let fields = self.record(json)?.fields.into_iter();
        let lists = fields.filter_map(|(name, raw, rows)| Some((name, items(raw)?.len(), rows?.len())));
        Ok(lists.map(|(name, items, rows)| (name, (items == rows).then_some(rows))).collect())
    }

    fn push(&self, record: Record<'_>, line: u64, block: &mut Block, values: &mut Vec<f32>) {
        let wanted = self.only.map_or(0..record.vectors.len(), |only| only..only + 1);
        let rows: Vec<Option<usize>> = (wanted.clone())
            .map(|at| {
                let raw = record.vectors.get(at).copied().unwrap_or("null");
                let parsed = self.path.as_ref().map(|_| vector::parse(&unquoted(raw), values)).transpose();
                block.push(line, parsed.map(|_| &values[..]))
            })
            .collect();
        let row_of = |at: usize| *rows.get(at.checked_sub(wanted.start)?)?;
        for (name, raw, shared) in record.fields {
            let shared = shared.unwrap_or_default();
            if self.parallel.contains(&name) {
                let list = items(raw).filter(|list| list.len() == shared.len()).unwrap_or_default();
                for (row, item) in shared.zip(list).filter_map(|(at, item)| Some((row_of(at)?, item))) {
                    let mut own = Record::default();
                    own.add_field(name.clone(), item.get(), 0);
                    own.fields.iter().for_each(|(name, raw, _)| set(block, name, row..row + 1, raw));
                }
            } else if let Some((first, last)) = shared.clone().find_map(row_of).zip(shared.rev().find_map(row_of)) {
                set(block, &name, first..last + 1, raw);
            }
        }
    }
}

fn set(block: &mut Block, name: &str, rows: Range<usize>, raw: &str) {
    let tag = if raw.starts_with('"') { Tag::String } else { Tag::of_json(raw) };
    block.set(name, rows, tag, if tag == Tag::Nested { "".into() } else { unquoted(raw) }.as_bytes());
}
