//! Columns of CSV files, and lists with one value a line, as editors and spreadsheets save them.

use std::io::{self, BufRead, BufReader, Read};

use super::utf16::{Encoding, decoded};
use crate::error::{EcpError, Result, invalid};
use crate::id::plain_u64;
use crate::source::array::{CellSink, MAX_TEXT};
use crate::source::choose::{Choice, Role, listing};
use crate::source::input::{Input, read_error};
use crate::value::{Cell, ValueKind};

/// The delimiter of a list, which splits nothing, as UTF-8 never holds this byte.
const UNSPLIT: u8 = 0xff;
const DELIMITERS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// How much of a file is examined to find its delimiter and header.
const SAMPLE_BYTES: u64 = 256 << 10;
/// How many rows of titles and notes may stand above the header.
const TITLE_ROWS: usize = 16;
/// Appended to the text: if it does not come back as a row of its own, a quote was never closed.
const LAST_ROW: &[u8] = b"\n\0\n";

/// How a file's lines split into cells.
#[derive(Debug, Clone, Copy)]
struct Dialect {
    delimiter: u8,
    quoting: bool,
}

impl Dialect {
    fn reader<R: Read>(self, text: R) -> csv::Reader<R> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter).quoting(self.quoting).from_reader(text)
    }

    fn rows(self, sample: &[u8]) -> Vec<Vec<String>> {
        let cells =
            |row: csv::ByteRecord| row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
        self.reader(sample).into_byte_records().map_while(Result::ok).take(100).map(cells).collect()
    }
}

/// Where a column lies in a text file, and what it holds.
#[derive(Debug)]
pub(crate) struct TextColumn {
    dialect: Dialect,
    /// Rows before the first value.
    skip: usize,
    /// The position of the column, and the number of columns.
    at: usize,
    columns: usize,
    /// Whether spaces around a value are layout: in a plain list, and under a header that is itself spaced out.
    padded: bool,
    name: String,
    len: usize,
    kind: Option<ValueKind>,
}

impl TextColumn {
    /// Finds the column `name`, and reads it once to count its values and infer their type.
    pub(crate) fn scan(input: &Input, name: &str) -> Result<Choice<Self>> {
        let mut sample = Vec::new();
        decoded(input)?.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(|cause| read_error(input.name(), cause))?;
        if sample.len() as u64 == SAMPLE_BYTES {
            sample.truncate(sample.iter().rposition(|byte| b"\r\n".contains(byte)).unwrap_or(sample.len()));
        }
        let mut column = match Self::under_header(&sample, name) {
            Some(column) => column,
            None => match Self::only_column(input.name(), &sample, name) {
                Choice::Found(column) => column,
                absent => return Ok(absent),
            },
        };
        let header = column
            .skip
            .checked_sub(1)
            .and_then(|at| column.dialect.reader(&sample[..]).into_byte_records().nth(at)?.ok());
        column.padded |= header.is_some_and(|header| header.iter().any(|cell| cell != cell.trim_ascii()));
        let (mut len, mut seen) = (0, Seen::default());
        column.for_each_text(input, &mut |text| {
            len += 1;
            seen.add(text);
            Ok(())
        })?;
        (column.len, column.kind) = (len, seen.kind());
        if let Some(doubt) = seen.doubt() {
            log::warn!("{}: a column of numbers is read as text, because {doubt}", input.name());
        }
        Ok(Choice::Found(column))
    }

    fn new(dialect: Dialect, skip: usize, at: usize, columns: usize, name: &str) -> Self {
        Self { dialect, skip, at, columns, padded: !dialect.quoting, name: name.into(), len: 0, kind: None }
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
            "" => find(&|cell| Role::Column.is_default(cell)),
            _ => find(&|cell| cell == name).or_else(|| find(&|cell| cell.eq_ignore_ascii_case(name))),
        }
    }

    /// The column of a file that has just one, with a header or without.
    fn only_column(file: &str, sample: &[u8], name: &str) -> Choice<Self> {
        let is_csv = [".csv", ".tsv"].iter().any(|extension| file.to_ascii_lowercase().ends_with(extension));
        // In a plain list a quote is part of its value, unless every line is quoted.
        let lines = Dialect { delimiter: UNSPLIT, quoting: false }.rows(sample);
        let quoted = |line: &Vec<String>| line[0].len() > 1 && line[0].starts_with('"') && line[0].ends_with('"');
        let mut dialect = Dialect { delimiter: UNSPLIT, quoting: is_csv || lines.iter().all(quoted) };
        let skip = usize::from(lines.first().is_some_and(|line| line[0].starts_with("sep=") && line[0].len() <= 5));
        let (mut at, mut columns) = (0, 1);
        for delimiter in DELIMITERS {
            let table = Dialect { delimiter, quoting: true };
            let rows = table.rows(sample).split_off(skip.min(lines.len()));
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
        let mut cells = rows.iter().skip(skip).map(|row| row.get(at).map_or("", String::as_str));
        let first = cells.next().unwrap_or_default();
        let is_header = if name.is_empty() || Role::Column.is_default(name) {
            let numbers_follow = rows.len() > skip + 1 && cells.all(|cell| parse_int(cell).is_some());
            let worded = first.chars().all(|c| !c.is_ascii_digit()) && !first.is_empty();
            let last_word = first.rsplit(['_', ' ', '-']).next().unwrap_or_default();
            worded && (Role::Column.is_default(last_word) || is_csv && numbers_follow)
        } else {
            first.eq_ignore_ascii_case(name)
        };
        Choice::Found(Self::new(
            dialect,
            skip + usize::from(is_header),
            at,
            columns,
            if is_header { first } else { "" },
        ))
    }

    /// The column's header, which is empty if it has none.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn kind(&self) -> Option<ValueKind> {
        self.kind
    }

    /// Streams the values as `kind`, which must be the inferred one or a wider one.
    pub(crate) fn cells(&self, input: &Input, kind: Option<ValueKind>, sink: CellSink<'_>) -> Result<()> {
        self.for_each_text(input, &mut |text| {
            let bare = text.trim();
            let cell = match kind {
                _ if bare.is_empty() => Some(Cell::Null),
                Some(ValueKind::Int) => parse_int(bare).map(Cell::Int),
                Some(ValueKind::Float) => bare.parse().ok().map(Cell::Float),
                Some(ValueKind::Bool) => parse_bool(bare).map(Cell::Bool),
                // Spaces around a number are never meant, but in a table those around other text may be.
                _ => Some(Cell::Text(if self.padded || plain_u64(bare).is_some() { bare } else { text })),
            };
            sink(cell.ok_or_else(|| invalid!("{}: changed while it was being read", input.name()))?)
        })
    }

    fn for_each_text(&self, input: &Input, sink: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let file = input.name();
        let text = Rationed { text: BufReader::new(decoded(input)?).chain(LAST_ROW), left: 0, ended: false };
        let mut reader = self.dialect.reader(text);
        let (mut row, mut blank_rows) = (csv::ByteRecord::new(), 0);
        for number in 0.. {
            reader.get_mut().left = MAX_TEXT;
            let more = reader.read_byte_record(&mut row).map_err(|cause| match cause.into_kind() {
                csv::ErrorKind::Io(cause) => read_error(file, cause),
                other => input.damaged(format_args!("{other:?}")),
            })?;
            let line = row.position().map_or(0, csv::Position::line);
            if row.as_slice() == b"\0" {
                break;
            } else if reader.get_ref().left == 0 {
                return Err(invalid!(
                    "{file}: the row at line {line} is over the limit of 1 MiB; is a quote left open?"
                ));
            } else if !more || reader.get_ref().ended && row.as_slice().ends_with(LAST_ROW) {
                return Err(invalid!("{file}: a quote in the row at line {line} is never closed; close it"));
            } else if number < self.skip || row.len() == 1 && !row[0].is_empty() && row[0].trim_ascii().is_empty() {
                continue;
            } else if row.as_slice().trim_ascii().is_empty() {
                // Blank rows count as nulls only if values follow them.
                blank_rows += 1;
                continue;
            }
            let cell = row
                .get(self.at)
                .filter(|_| row.len() >= self.columns && row.iter().skip(self.columns).all(<[u8]>::is_empty));
            let cell = cell.filter(|_| self.columns > 1 || row.len() == 1);
            let cell = match cell {
                None if self.columns > 1 => {
                    let (found, columns) = (row.len(), self.columns);
                    return Err(invalid!(
                        "{file}: line {line} has {found} cells, not {columns}; complete or remove it, and quote values that hold the delimiter"
                    ));
                }
                cell => cell.and_then(|cell| std::str::from_utf8(cell).ok()).filter(|cell| !cell.contains('\0')),
            };
            let cell = cell.ok_or_else(|| invalid!("{file}: line {line} is not UTF-8 text; save the file as UTF-8"))?;
            (0..std::mem::take(&mut blank_rows)).try_for_each(|_| sink(""))?;
            sink(cell)?;
        }
        Ok(())
    }
}

fn no_such_column(file: &str, name: &str, header: &[String]) -> EcpError {
    let columns = listing(
        &header.iter().map(|cell| format!("{:?}", cell.chars().take(60).collect::<String>())).collect::<Vec<_>>(),
    );
    EcpError::NotFound(match name {
        "" => format!("{file}: has several columns and none is called id; name one with --ids: {columns}"),
        _ => format!("{file}: has no column named {name:?}; its first row has {columns}"),
    })
}

/// Ends after `left` bytes, so that a quote left open cannot draw a whole file into one row.
struct Rationed<R> {
    text: R,
    left: u64,
    ended: bool,
}

impl<R: BufRead> Read for Rationed<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.text.by_ref().take(self.left).read(out)?;
        self.left -= len as u64;
        self.ended = self.text.fill_buf()?.is_empty();
        Ok(len)
    }
}

/// The kinds of value that a column has shown.
#[derive(Default)]
struct Seen {
    numbers: usize,
    floats: bool,
    /// `nan` or `inf`, which are floats only among numbers.
    non_finite: bool,
    bools: bool,
    texts: usize,
    /// Those of the texts that are numbers but for their commas, which could mark decimals or thousands.
    with_commas: usize,
    last_text: String,
}

impl Seen {
    fn add(&mut self, text: &str) {
        let text = text.trim();
        if self.texts > 2 || text.is_empty() {
            return;
        }
        let digits = text.trim_start_matches(['-', '+']).as_bytes();
        let is_code = digits.iter().all(u8::is_ascii_digit) || matches!(digits, [b'0', b'0'..=b'9', ..]);
        match text.parse::<f64>() {
            _ if parse_int(text).is_some() => self.numbers += 1,
            Ok(number) if !is_code && number.is_finite() => (self.numbers, self.floats) = (self.numbers + 1, true),
            Ok(_) if digits[0].is_ascii_alphabetic() => self.non_finite = true,
            _ if parse_bool(text).is_some() => self.bools = true,
            _ => {
                (self.texts, self.last_text) = (self.texts + 1, text.chars().take(60).collect());
                let numeric = digits.iter().all(|byte| b"0123456789.,".contains(byte));
                self.with_commas += usize::from(numeric && digits.contains(&b',') && digits[0] != b',');
            }
        }
    }

    /// Why the column is text, if it was probably meant as numbers.
    fn doubt(&self) -> Option<String> {
        let example = &self.last_text;
        match self.texts {
            0 => None,
            texts if texts == self.with_commas => Some(format!("{example:?} has a comma; write numbers like 1234.5")),
            texts => (texts <= 2 && self.numbers > texts).then(|| format!("it also holds {example:?}")),
        }
    }

    fn kind(&self) -> Option<ValueKind> {
        match (self.numbers > 0, self.bools) {
            _ if self.texts > 0 => Some(ValueKind::Text),
            (true, false) => Some(if self.floats || self.non_finite { ValueKind::Float } else { ValueKind::Int }),
            (false, bools) if !self.non_finite => bools.then_some(ValueKind::Bool),
            _ => Some(ValueKind::Text),
        }
    }
}

/// The integer that `text` spells plainly: `7` or `-7`, but not `007` or `+7`.
fn parse_int(text: &str) -> Option<i128> {
    match text.strip_prefix('-') {
        Some(digits) => plain_u64(digits).filter(|number| (1..=1 << 63).contains(number)).map(|n| -i128::from(n)),
        None => plain_u64(text).map(i128::from),
    }
}

fn parse_bool(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|value| text.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}

/// Whether `head`, the start of a file, is text in an encoding that is read.
/// In a file that is `named_as_text`, a value may hold any control character but zero.
pub(super) fn looks_like_text(head: &[u8], named_as_text: bool) -> bool {
    let is_binary =
        |unit: u16| unit == 0 || (!named_as_text && unit < 0x20 && !matches!(unit, 0x09..=0x0d | 0x1a | 0x1b));
    match Encoding::of(head) {
        (Encoding::Utf8, _) => !head.iter().any(|byte| is_binary((*byte).into())),
        (encoding, _) => !head.as_chunks().0.iter().any(|pair| is_binary(encoding.unit(*pair))),
    }
}
