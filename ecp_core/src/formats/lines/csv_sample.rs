//! The first rows of a table as one dialect splits them: their width, their header, and what each column holds.

use super::candidates::{Rank, SAMPLE_RECORDS, Tally};
use super::chunks::Chunks;
use super::csv_rows::{each_record, framing, pointed};
use super::vector::{has_ellipsis, starts_like_one};
use crate::error::Result;
use crate::formats::file::InputFile;
use crate::formats::text::{Dialect, TITLE_ROWS, names_ids};
use crate::formats::votes::{commonest, most};
use crate::value::is_missing_word;

/// However long its rows are, a sample has this many, so that there are some below the header.
const LEAST_RECORDS: usize = 4;
/// A shorter count from 1 is as likely to be a row, such as `1,2,3`, as a header.
const SURE_COUNT: usize = 6;

/// What most cells of a column are.
pub(super) enum Content {
    Blank,
    Integers,
    Floats,
    /// Vectors, or text.
    Other(Tally),
}

pub(super) struct Sample {
    pub(super) dialect: Dialect,
    pub(super) width: usize,
    pub(super) header: Option<Vec<String>>,
    /// The bytes above the first row of values.
    pub(super) start: usize,
    /// The rows of values that have the table's width.
    pub(super) rows: Vec<Vec<String>>,
    /// Whether there are no others.
    pub(super) is_even: bool,
    pub(super) contents: Vec<Content>,
    pub(super) decimal_comma: bool,
}

/// `emb_` and 12 for `emb_12`, and `emb[` and 12 for `emb[12]`.
pub(super) fn numbered(name: &str) -> Option<(&str, u64)> {
    let name = name.trim().trim_end_matches([']', ')']);
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((prefix, name[prefix.len()..].parse().ok()?))
}

impl Sample {
    /// `None` if the `dialect` does not split the file into a table of `widths`.
    pub(super) fn new(input: &InputFile, dialect: Dialect, widths: std::ops::RangeFrom<usize>) -> Result<Option<Self>> {
        let (mut chunks, mut offset) = (Chunks::new(input, framing(dialect))?, 0);
        let (mut starts, mut rows) = (Vec::new(), Vec::<Vec<String>>::new());
        while rows.len() < LEAST_RECORDS {
            let Some(chunk) = chunks.next()? else { break };
            each_record(&chunk, dialect, |_, start, record| {
                if !record.as_slice().trim_ascii().is_empty() {
                    starts.push(offset + start);
                    rows.push(record.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect());
                }
                rows.len() < SAMPLE_RECORDS
            });
            offset += chunk.text.len();
        }
        starts.push(offset);
        let is_note = |row: &[String]| row[0].starts_with("sep=") || row[0].starts_with("# ");
        let is_value = |cell: &String| cell.contains(|c: char| c.is_ascii_digit() || c == '=');
        let filled = rows.iter().filter(|row| !is_note(row) && row.iter().any(is_value));
        let Some(width) = commonest(filled.rev().map(Vec::len)).filter(|width| widths.contains(width)) else {
            return Ok(None);
        };
        let fitting: Vec<_> = rows.iter().filter(|row| row.len() == width).cloned().collect();
        let cells = || fitting.iter().flatten().map(|cell| cell.trim());
        let count = |mark: char| {
            cells().filter(|cell| cell.contains(mark) && pointed(cell, true).parse::<f64>().is_ok()).count()
        };
        let decimal_comma = width > 1 && count(',') > count('.');
        let is_even = fitting.len() == rows.len();
        let mut sample = Self {
            dialect,
            width,
            is_even,
            header: None,
            start: 0,
            rows: fitting,
            contents: Vec::new(),
            decimal_comma,
        };

        // The first row cannot be judged by itself.
        let first = (sample.rows.len() > 1).then(|| sample.rows.remove(0));
        sample.classify();
        let is_values = |row: &Vec<String>| row.len() == width && sample.is_values(row);
        let above = rows.iter().take(TITLE_ROWS).take_while(|row| !is_values(row));
        let header = above.enumerate().find(|(_, row)| sample.is_header(row)).map(|(at, _)| at);
        let below = header.map_or_else(|| rows.iter().take_while(|row| is_note(row)).count(), |at| at + 1);
        sample.start = starts[below];
        sample.header = header.map(|at| {
            // R names no column of row names.
            let mut names = vec![String::new(); width - rows[at].len()];
            names.extend(rows[at].iter().map(|name| name.strip_prefix("# ").unwrap_or(name).to_owned()));
            names
        });
        if first.is_some() {
            sample.rows = rows.into_iter().skip(below).filter(|row| row.len() == width).collect();
            sample.classify();
        }
        Ok(Some(sample))
    }

    pub(super) fn cells(&self, at: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row[at].trim())
    }

    fn is_number(&self, cell: &str) -> bool {
        pointed(cell.trim(), self.decimal_comma).replace('−', "-").parse::<f64>().is_ok()
    }

    fn classify(&mut self) {
        let content = |at: usize| {
            let filled = || self.cells(at).filter(|cell| !is_missing_word(cell));
            let numbers = || filled().filter(|cell| self.is_number(cell));
            if self.cells(at).all(str::is_empty) {
                Content::Blank
            } else if 2 * numbers().count() < filled().count() && !filled().all(|cell| cell == "..." || cell == "…") {
                let mut tally = Tally::default();
                filled().for_each(|cell| tally.add(cell));
                Content::Other(tally)
            } else if numbers().any(|cell| cell.contains(['.', ',', 'e', 'E'])) {
                Content::Floats
            } else {
                Content::Integers
            }
        };
        self.contents = (0..self.width).map(content).collect();
    }

    pub(super) fn has_floats(&self) -> bool {
        self.contents.iter().any(|content| matches!(content, Content::Floats))
    }

    pub(super) fn is_numeric(&self, at: usize) -> bool {
        matches!(self.contents[at], Content::Integers | Content::Floats)
    }

    fn has_vectors(&self, at: usize) -> bool {
        matches!(&self.contents[at], Content::Other(tally) if tally.candidate("").is_some_and(|found| found.rank > Rank::Doubtful))
    }

    /// The cells of `row` that lie in columns of numbers or of vectors.
    fn telling<'r>(&self, row: &'r [String]) -> impl Iterator<Item = (usize, &'r str)> {
        let cells = (self.width - row.len()..).zip(row).map(|(at, cell)| (at, cell.trim()));
        cells.filter(|(at, _)| self.is_numeric(*at) || self.has_vectors(*at))
    }

    fn is_values(&self, row: &[String]) -> bool {
        let is_vector = |cell: &str| {
            let mut tally = Tally::default();
            tally.add(cell);
            starts_like_one(cell)
                || has_ellipsis(cell)
                || tally.candidate("").is_some_and(|found| found.dim > 1 && found.rank > Rank::Doubtful)
        };
        self.telling(row).any(|(at, cell)| !self.is_numeric(at) && is_vector(cell))
            || most(self.telling(row), |(_, cell)| self.is_number(cell)) && !self.counts_columns(row)
    }

    /// Whether the numbers in `row` are 0, 1, 2 and so on, as pandas names the columns of a matrix, or the same from 1.
    fn counts_columns(&self, row: &[String]) -> bool {
        let numbers: Vec<&str> = row.iter().map(|cell| cell.trim()).filter(|cell| self.is_number(cell)).collect();
        let counts_from = |first: usize| numbers.iter().zip(first..).all(|(cell, number)| *cell == number.to_string());
        let Some(first) = (0..2).find(|first| numbers.len() > 1 && counts_from(*first)) else { return false };
        // A matrix that was made up for a trial may count on in its next row.
        let next = self.rows.first().and_then(|next| next.iter().find(|cell| self.is_number(cell)));
        let counts_on = next.is_some_and(|next| next.trim() == (first + numbers.len()).to_string());
        let is_named = row[0].trim().is_empty() || names_ids(row[0].trim());
        is_named || (self.has_floats() || !counts_on) && (first == 0 || numbers.len() >= SURE_COUNT)
    }

    /// Whether `row`, which holds no values, names the columns. A title leaves most of its cells empty.
    fn is_header(&self, row: &[String]) -> bool {
        let used = self.contents.iter().filter(|content| !matches!(content, Content::Blank)).count();
        let named = row.iter().filter(|cell| !is_missing_word(cell)).count();
        let all_named = self.telling_fits(row) && self.telling(row).all(|(at, cell)| at == 0 || !is_missing_word(cell));
        all_named && named > 0 && named + 1 >= used && !row[0].starts_with("sep=") && !starts_like_one(&row[0])
    }

    fn telling_fits(&self, row: &[String]) -> bool {
        row.len() == self.width
            || row.len() > 1 && row.len() + 1 == self.width && !matches!(self.contents[0], Content::Floats)
    }
}
