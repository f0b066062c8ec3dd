//! Word vectors. GloVe has a word and its numbers on each line. word2vec and fastText put the count of words and the
//! dimension above those, and word2vec's binary form has the values as f32.

use super::block::{Block, Labels, Layout};
use super::candidates::SAMPLE_RECORDS;
use super::chunks::{Chunk, Framing};
use super::fields::Tag;
use super::vector::{self, Fault};
use crate::dtype::MAX_DIM;
use crate::formats::text::spelling::parse_int;
use crate::formats::votes::{commonest, most};

const WORDS: Labels = Labels { name: "word", are_ids: true };

/// The count of words, the dimension and the length of the line that states them, if `head` begins with one.
pub(super) fn header(head: &[u8]) -> Option<(u64, usize, usize)> {
    let end = head.iter().position(|byte| b"\r\n".contains(byte))?;
    let fields: Vec<&str> = std::str::from_utf8(&head[..end]).ok()?.split_ascii_whitespace().collect();
    let [rows, dim] = fields[..] else { return None };
    let len = end + 1 + usize::from(head[end..].starts_with(b"\r\n"));
    Some((rows.parse().ok()?, dim.parse().ok().filter(|dim| (1..=MAX_DIM).contains(dim))?, len))
}

fn layout(format: &'static str, dim: usize) -> Layout {
    let parse =
        move |chunk: &Chunk, block: &mut Block| each_word(chunk, block, |line, out| text_record(line, dim, out));
    Layout { dim: Some(dim), labels: Some(WORDS), ..Layout::new(format, Framing::Lines, parse) }
}

/// The layout of a file that starts with `head`, if it has word2vec's first line.
pub(super) fn word2vec(head: &[u8]) -> Option<Layout> {
    let (rows, dim, header) = header(head)?;
    let lines =
        || head[header..].split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).take(SAMPLE_RECORDS);
    let is_whole = |line| {
        let mut values = Vec::new();
        text_record(line, dim, &mut values).is_ok() && values.len() == dim
    };
    let has_numbers =
        |line: &[u8]| line.split(|byte| *byte == b' ').skip(1).filter(|token| is_number(token)).count() > 2;
    let is_binary = |line: &[u8]| line.iter().any(|byte| *byte < b'\t') || std::str::from_utf8(line).is_err();
    // Two columns of integers are a table.
    let is_table = lines().next().is_some() && lines().all(header_like);
    let layout = if is_table {
        return None;
    } else if most(lines(), |line| is_whole(line) || has_numbers(line)) || !lines().any(is_binary) {
        layout("word2vec", dim)
    } else {
        let parse = move |chunk: &Chunk, block: &mut Block| {
            each_word(chunk, block, |record, out| binary_record(record, dim, out))
        };
        Layout { framing: Framing::Binary(4 * dim), parse: Box::new(parse), ..layout("word2vec binary", dim) }
    };
    Some(Layout { header, promised: Some(rows), ..layout })
}

fn header_like(line: &[u8]) -> bool {
    let tokens = || line.split(u8::is_ascii_whitespace).filter(|token| !token.is_empty());
    tokens().count() == 2 && tokens().all(is_number)
}

fn is_number(token: &[u8]) -> bool {
    std::str::from_utf8(token).is_ok_and(|token| token.parse::<f64>().is_ok())
}

/// The layout of a file that starts with `chunk`, if its lines are words with their numbers.
pub(super) fn glove(chunk: &Chunk) -> Option<Layout> {
    let lines: Vec<_> = chunk.records().take(SAMPLE_RECORDS).map(|(_, line)| String::from_utf8_lossy(line)).collect();
    let lines: Vec<Vec<&str>> = lines.iter().map(|line| line.split_ascii_whitespace().collect()).collect();
    let dim = commonest(lines.iter().map(Vec::len))?.checked_sub(1).filter(|dim| *dim > 1)?;
    let is_value = |token: &&str| is_number(token.as_bytes()) || vector::has_ellipsis(token);
    let rows: Vec<_> = lines.iter().filter(|line| line.len() == dim + 1 && line[1..].iter().all(is_value)).collect();
    let firsts: Vec<&str> = rows.iter().map(|row| row[0]).collect();
    let are_words = most(firsts.iter(), |first| !is_number(first.as_bytes()));
    let are_ids =
        || number_rows(&firsts) && rows.iter().any(|row| row[1..].iter().all(|token| parse_int(token).is_none()));
    (2 * rows.len() >= lines.len() && (are_words || are_ids())).then(|| layout("glove", dim))
}

/// Whether the cells of a first column are integers that differ, as ids are and as the values of vectors are not.
pub(super) fn number_rows(cells: &[&str]) -> bool {
    cells.iter().all(|cell| cell.bytes().all(|byte| byte.is_ascii_digit())) && are_distinct(cells)
}

pub(super) fn are_distinct(cells: &[&str]) -> bool {
    2 * cells.iter().collect::<std::collections::HashSet<_>>().len() > cells.len()
}

fn each_word(
    chunk: &Chunk,
    block: &mut Block,
    read: impl for<'r> Fn(&'r [u8], &mut Vec<f32>) -> Result<&'r str, Fault>,
) {
    let mut values = Vec::new();
    for (line, record) in chunk.records() {
        values.clear();
        let word = read(record, &mut values);
        if let (Some(row), Ok(word)) = (block.push(line, word.clone().map(|_| &values[..])), word) {
            block.set(WORDS.name, row..row + 1, Tag::Word, word.as_bytes());
        }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    std::str::from_utf8(bytes).map_err(|_| "has a word that is not UTF-8 text".into())
}

fn text_record<'l>(line: &'l [u8], dim: usize, out: &mut Vec<f32>) -> Result<&'l str, Fault> {
    let line = utf8(line.trim_ascii())?;
    let (word, numbers) = line.split_once([' ', '\t']).ok_or(vector::NO_VECTOR)?;
    let Err(fault) = vector::extend(out, || numbers.split_ascii_whitespace()) else { return Ok(word) };
    // GloVe has words with spaces in them, such as ". . .". Only a last part that is no number shows where they end.
    let word = line.rsplitn(dim + 1, ' ').nth(dim).map(str::trim_ascii_end).ok_or(&fault)?;
    if word.rsplit(' ').next().is_some_and(|last| is_number(last.as_bytes())) {
        return Err(fault);
    }
    out.clear();
    vector::extend(out, || line[word.len()..].split_ascii_whitespace()).map(|()| word)
}

fn binary_record<'r>(record: &'r [u8], dim: usize, out: &mut Vec<f32>) -> Result<&'r str, Fault> {
    let space = record.iter().position(|byte| *byte == b' ').filter(|space| record.len() == space + 1 + 4 * dim);
    let (word, values) = record.split_at(space.ok_or("is cut short")?);
    vector::extend_from_bytes(out, &values[1..]);
    vector::all_finite(out)?;
    // The original tool ends each vector with a line feed, and gensim does not.
    utf8(word.strip_prefix(b"\n").unwrap_or(word))
}
