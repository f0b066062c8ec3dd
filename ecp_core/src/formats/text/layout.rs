//! Finds a column in the first rows of a text file: its delimiter, its header, and any titles above that.

use std::io::Read;

use super::spelling::parse_int;
use crate::error::{EcpError, invalid};
use crate::flags::IDS;
use crate::formats::choice::{Choice, ID_NAMES, listing};
use crate::id::whole_u64;

/// Rows that are compared to find the delimiter and the header, which is far more than any titles take.
const SAMPLE_ROWS: usize = 100;

/// The delimiter of a list, which splits nothing, as UTF-8 never holds this byte.
pub(crate) const UNSPLIT: u8 = 0xff;
pub(crate) const DELIMITERS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// How many rows of titles and notes may stand above the header.
pub(crate) const TITLE_ROWS: usize = 16;

/// How a file's lines split into cells.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) delimiter: u8,
    pub(crate) quoting: bool,
}

impl Dialect {
    pub(crate) fn reader<R: Read>(self, text: R) -> csv::Reader<R> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter).quoting(self.quoting).from_reader(text)
    }

    fn rows(self, sample: &[u8]) -> Vec<Vec<String>> {
        let cells =
            |row: csv::ByteRecord| row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
        self.reader(sample).into_byte_records().map_while(Result::ok).take(SAMPLE_ROWS).map(cells).collect()
    }
}

/// Where a column lies in a text file.
#[derive(Debug, Clone)]
pub(crate) struct TextLayout {
    pub(crate) dialect: Dialect,
    /// Rows before the first value.
    pub(crate) skip: usize,
    /// The position of the column, and the number of columns.
    pub(crate) at: usize,
    pub(crate) columns: usize,
    /// Whether spaces around a value are layout: in a plain list, and under a header that is itself spaced out.
    pub(crate) padded: bool,
    /// The header, which is empty if there is none.
    pub(crate) name: String,
    /// The titles and the header of a single column, unless the caller named it. They might be values.
    pub(crate) head: Vec<String>,
    /// Whether `head` is no part of the values even if they are one short: it ends in `id` alone, or numbers follow it.
    pub(crate) sure: bool,
}

impl TextLayout {
    /// Finds the column `name` in `sample`, the start of `file`.
    pub(crate) fn find(file: &str, sample: &[u8], name: &str) -> Choice<Self> {
        let found =
            Self::under_header(sample, name).map_or_else(|| Self::only_column(file, sample, name), Choice::Found);
        let Choice::Found(mut layout) = found else { return found };
        let header = layout.skip.checked_sub(1);
        let header = header.and_then(|at| layout.dialect.reader(sample).into_byte_records().nth(at)?.ok());
        layout.padded |= header.is_some_and(|header| header.iter().any(|cell| cell != cell.trim_ascii()));
        Choice::Found(layout)
    }

    /// Fails if another column of the table has this one's name.
    pub(crate) fn check_unique(&self, file: &str, sample: &[u8]) -> Result<(), EcpError> {
        match self.header(sample).iter().filter(|cell| !cell.is_empty() && **cell == self.name).count() {
            0 | 1 => Ok(()),
            count => Err(invalid!("{file}: {count} columns are named {:?}; rename all but one", self.name)),
        }
    }

    fn new(dialect: Dialect, skip: usize, at: usize, columns: usize, name: &str) -> Self {
        Self { dialect, skip, at, columns, padded: !dialect.quoting, name: name.into(), head: Vec::new(), sure: true }
    }

    pub(super) fn header(&self, sample: &[u8]) -> Vec<String> {
        self.skip.checked_sub(1).and_then(|at| self.dialect.rows(sample).into_iter().nth(at)).unwrap_or_default()
    }

    /// The column of a table whose header has `name`, or `id` if that is empty.
    fn under_header(sample: &[u8], name: &str) -> Option<Self> {
        let tables = DELIMITERS.map(|delimiter| Dialect { delimiter, quoting: true }).map(|d| (d, d.rows(sample)));
        let find = |matches: &dyn Fn(&str) -> bool| {
            (0..TITLE_ROWS).find_map(|skip| {
                let found = tables.iter().filter_map(|(dialect, rows)| {
                    let header = rows.get(skip).filter(|header| header.len() > 1)?;
                    let at = header.iter().position(|cell| matches(cell))?;
                    // Below the first row, only the width of the next row tells a header from a value.
                    let heads_table = skip == 0 || rows.get(skip + 1).is_none_or(|next| next.len() == header.len());
                    heads_table.then(|| Self::new(*dialect, skip + 1, at, header.len(), &header[at]))
                });
                found.max_by_key(|column| column.columns)
            })
        };
        match name {
            "" => find(&|cell| is_id(cell)),
            _ => find(&|cell| cell == name).or_else(|| find(&|cell| cell.eq_ignore_ascii_case(name))),
        }
    }

    /// The column of a file that has just one, with a header or without.
    fn only_column(file: &str, sample: &[u8], name: &str) -> Choice<Self> {
        let is_csv = is_csv(file);
        // In a plain list a quote is part of its value, unless every line is quoted.
        let lines = Dialect { delimiter: UNSPLIT, quoting: false }.rows(sample);
        let quoted = |line: &Vec<String>| line[0].len() > 1 && line[0].starts_with('"') && line[0].ends_with('"');
        let mut dialect = Dialect { delimiter: UNSPLIT, quoting: is_csv || lines.iter().all(quoted) };
        let start = usize::from(lines.first().is_some_and(|line| line[0].starts_with("sep=") && line[0].len() <= 5));
        let skip = titles(&lines, sample, name, is_csv).max(start);
        let (mut at, mut columns) = (0, 1);
        for delimiter in DELIMITERS {
            let table = Dialect { delimiter, quoting: true };
            let rows = table.rows(sample).into_iter().skip(skip).collect::<Vec<_>>();
            let Some(first) = rows.first().filter(|first| first.len() > 1) else { continue };
            let even = rows.iter().all(|row| row.len() == first.len());
            // "Smith, John" and "a|b" are likelier to be values than rows.
            let prose = delimiter == b'|' || delimiter == b',' && lines.iter().all(|line| line[0].contains(", "));
            if if is_csv { delimiter == b'|' && !even } else { !even || prose && lines.len() > 1 } {
                continue;
            }
            let filled = |column: &usize| rows.iter().any(|row| row.get(*column).is_some_and(|cell| !cell.is_empty()));
            let [only] = (0..first.len()).filter(filled).collect::<Vec<_>>()[..] else {
                return Choice::Absent(no_such_column(file, name, first));
            };
            (dialect, at, columns) = (table, only, first.len());
            break;
        }
        let rows = dialect.rows(sample);
        let cells: Vec<&str> = rows.iter().map(|row| row.get(at).map_or("", String::as_str)).collect();
        let Some((first, rest)) = cells.get(skip..).and_then(<[_]>::split_first) else {
            return Choice::Found(Self::new(dialect, skip, at, columns, ""));
        };
        let for_ids = name.is_empty() || is_id(name);
        let is_header = is_header(first, name) || for_ids && is_csv && is_worded(first) && are_numbers(rest);
        if !is_header {
            return Choice::Found(Self::new(dialect, start, at, columns, ""));
        }
        let head = cells[start..=skip].iter().filter(|_| for_ids).map(|cell| (*cell).to_owned()).collect();
        let sure = are_numbers(rest) || skip == start && is_id(first);
        Choice::Found(Self { head, sure, ..Self::new(dialect, skip + 1, at, columns, first) })
    }
}

/// The names in the header of `sample`, the start of `file`. `known` are some that it may have.
pub(crate) fn names(file: &str, sample: &[u8], known: &[&str]) -> Vec<String> {
    let table = |delimiter: u8| {
        let rows = Dialect { delimiter, quoting: true }.rows(sample);
        let width = rows.last().map(Vec::len).filter(|width| *width > 1)?;
        let is_used = |at: usize| rows.iter().any(|row| row.get(at).is_some_and(|cell| !cell.is_empty()));
        // A title leaves cells of its row empty. pandas and R leave the first cell of a header so.
        let is_full = |row: &[String]| row.len() == width && (1..width).all(|at| !row[at].is_empty() || !is_used(at));
        let at = rows.iter().take(TITLE_ROWS).position(|row| is_full(row))?;
        let even = rows[at..].iter().all(|row| row.len() == width || row.len() == 1 && row[0].is_empty());
        even.then(|| rows[at].clone())
    };
    let single = || {
        let headed = known.iter().chain(&[""]).find_map(|name| match TextLayout::only_column(file, sample, name) {
            Choice::Found(layout) if !layout.name.is_empty() => Some(vec![layout.name]),
            _ => None,
        });
        let first = || Dialect { delimiter: UNSPLIT, quoting: true }.rows(sample).into_iter().next();
        headed.or_else(|| first().filter(|line| is_csv(file) && line[0].starts_with(char::is_alphabetic)))
    };
    let named = known.iter().chain(&[""]).find_map(|name| TextLayout::under_header(sample, name));
    let header = named.map(|layout| layout.header(sample));
    let header = header.or_else(|| DELIMITERS.into_iter().filter_map(table).max_by_key(Vec::len)).or_else(single);
    header.unwrap_or_default().into_iter().filter(|name| !name.is_empty()).collect()
}

/// How many of the `lines` of a single column stand above its header.
///
/// A list of words may hold `id` anywhere, so more than that has to set a header apart from the lines above it.
fn titles(lines: &[Vec<String>], sample: &[u8], name: &str, is_csv: bool) -> usize {
    let marks = |c: char| c == '"' || u8::try_from(c).is_ok_and(|byte| DELIMITERS.contains(&byte));
    let cells: Vec<&str> = lines.iter().map(|line| line[0].trim_matches(marks)).collect();
    let text = String::from_utf8_lossy(sample);
    let follows_gap = |cell: &str| {
        let lines = || text.trim_start().lines().map(str::trim).take(2 * TITLE_ROWS);
        lines().zip(lines().skip(1)).any(|(above, line)| above.is_empty() && line == cell)
    };
    let heads = |at: &usize| {
        let (above, cell, below) = (&cells[..*at], cells[*at], &cells[*at + 1..]);
        let is_exact = cell.eq_ignore_ascii_case(name) || name.is_empty() && is_id(cell);
        is_header(cell, name)
            && above.iter().all(|title| whole_u64(title).is_none() && !title.eq_ignore_ascii_case(cell))
            && (are_numbers(below) || follows_gap(cell) || is_csv && is_exact)
    };
    let opens = |cell: &&str| cell.eq_ignore_ascii_case(name) || is_id(cell);
    if cells.first().is_some_and(opens) { 0 } else { (1..cells.len().min(TITLE_ROWS)).find(heads).unwrap_or(0) }
}

fn is_csv(file: &str) -> bool {
    [".csv", ".tsv"].iter().any(|extension| file.to_ascii_lowercase().ends_with(extension))
}

/// Whether `cell` looks like the header of the column `name`.
fn is_header(cell: &str, name: &str) -> bool {
    if name.is_empty() || is_id(name) { names_ids(cell) } else { cell.eq_ignore_ascii_case(name) }
}

/// Whether the last word of `name` is `id` or `ids`, as in `doc_id`, `Doc ID` and `docId`.
pub(crate) fn names_ids(name: &str) -> bool {
    let word = name.rsplit(['_', ' ', '-', '.', '/']).next().unwrap_or_default();
    let is_joined = |end| word.strip_suffix(end).is_some_and(|start| start.ends_with(char::is_lowercase));
    is_worded(name) && (is_id(word) || ["Id", "ID", "Ids", "IDs"].into_iter().any(is_joined))
}

fn is_worded(cell: &str) -> bool {
    !cell.is_empty() && !cell.contains(|c: char| c.is_ascii_digit())
}

fn are_numbers(cells: &[&str]) -> bool {
    let mut filled = cells.iter().filter(|cell| !cell.is_empty()).peekable();
    filled.peek().is_some() && filled.all(|cell| parse_int(cell).is_some() || whole_u64(cell).is_some())
}

fn no_such_column(file: &str, name: &str, header: &[String]) -> EcpError {
    let columns = listing(
        &header.iter().map(|cell| format!("{:?}", cell.chars().take(60).collect::<String>())).collect::<Vec<_>>(),
    );
    EcpError::NotFound(match name {
        "" => format!(
            "{file}: has several columns and none is called id; rename one, or in a build name it with {IDS}: {columns}"
        ),
        _ => format!("{file}: has no column named {name:?}; its first row has {columns}"),
    })
}

fn is_id(name: &str) -> bool {
    ID_NAMES.iter().any(|id| id.eq_ignore_ascii_case(name))
}
