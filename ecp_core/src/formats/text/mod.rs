//! Columns of CSV files, and lists with one value a line, as editors and spreadsheets save them.

mod decode;
mod layout;
pub(crate) mod spelling;
mod together;

use std::io::{self, BufRead, BufReader, Read};

use self::decode::is_converted;
pub(super) use self::decode::{decoded, looks_like_text};
use self::layout::TextLayout;
pub(crate) use self::layout::names_ids;
pub(super) use self::layout::{DELIMITERS, Dialect, TITLE_ROWS, UNSPLIT};
use self::spelling::Seen;
use super::array::MAX_TEXT;
use super::choice::Choice;
use super::file::{InputFile, read_error};
use crate::error::{Result, invalid};
use crate::id::whole_u64;
use crate::value::{Cell, CellSink, ValueKind};

/// How much of a file is examined to find its delimiter and header.
const SAMPLE_BYTES: u64 = 256 << 10;
/// Appended to the text: if it does not come back as a row of its own, a quote was never closed.
const LAST_ROW: &[u8] = b"\n\0\n";

/// The first whole lines of `input`.
fn sample(input: &InputFile) -> Result<Vec<u8>> {
    let (mut sample, mut text) = (Vec::new(), decoded(input.stream(0)).take(SAMPLE_BYTES));
    text.read_to_end(&mut sample).map_err(|cause| read_error(input.name(), cause))?;
    if sample.len() as u64 == SAMPLE_BYTES {
        sample.truncate(sample.iter().rposition(|byte| b"\r\n".contains(byte)).unwrap_or(sample.len()));
    }
    Ok(sample)
}

/// The names in the header of `input`, if it has one. `known` are some that it may have.
pub(crate) fn column_names(input: &InputFile, known: &[&str]) -> Result<Vec<String>> {
    let names = layout::names(input.name(), &sample(input)?, known);
    match names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
        true => Err(invalid!("{}: the header is not UTF-8 text; save the file as UTF-8", input.name())),
        false => Ok(names),
    }
}

/// A column of a text file, and what it holds.
#[derive(Debug, Clone)]
pub(crate) struct TextColumn {
    layout: TextLayout,
    len: usize,
    seen: Seen,
}

impl TextColumn {
    /// Finds the column `name`, and reads it once to count its values and infer their type.
    pub(crate) fn scan(input: &InputFile, name: &str) -> Result<Choice<Self>> {
        let (file, sample) = (input.name(), sample(input)?);
        match TextLayout::find(file, &sample, name) {
            Choice::Found(layout) if name.is_ascii() || !layout.name.is_empty() => {
                layout.check_unique(file, &sample)?;
                Self::read(input, layout).map(Choice::Found)
            }
            _ if !name.is_ascii() && std::str::from_utf8(&sample).is_err() => {
                Err(invalid!("{file}: is not UTF-8 text, so {name:?} cannot be found; save the file as UTF-8"))
            }
            Choice::Found(layout) => Self::read(input, layout).map(Choice::Found),
            Choice::Absent(error) => Ok(Choice::Absent(error)),
        }
    }

    fn read(input: &InputFile, layout: TextLayout) -> Result<Self> {
        let (column, mut len, mut seen) = (Self { layout, len: 0, seen: Seen::default() }, 0, Seen::default());
        column.for_each_text(input, &mut |text| {
            len += 1;
            seen.add(text);
            Ok(())
        })?;
        Ok(Self { len, seen, ..column })
    }

    /// The column's header, which is empty if it has none.
    pub(crate) fn name(&self) -> &str {
        &self.layout.name
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn seen(&self) -> &Seen {
        &self.seen
    }

    pub(crate) fn kind(&self) -> Option<ValueKind> {
        self.seen.kind()
    }

    /// The lines of a list that were taken for its titles and header.
    pub(crate) fn head(&self) -> &[String] {
        &self.layout.head
    }

    /// How many lines of the [`head`](Self::head) are values, if the count of rows says so.
    pub(crate) fn doubtful_lines(&self) -> usize {
        if self.layout.sure { 0 } else { self.head().len() }
    }

    /// The list, with its [`doubtful_lines`](Self::doubtful_lines) as values.
    pub(crate) fn without_header(&self, input: &InputFile) -> Result<Self> {
        let skip = self.layout.skip - self.doubtful_lines();
        Self::read(input, TextLayout { skip, name: String::new(), head: Vec::new(), ..self.layout.clone() })
    }

    /// Streams the values: as `kind` where they spell one, and otherwise as text.
    pub(crate) fn cells(&self, input: &InputFile, kind: Option<ValueKind>, sink: CellSink<'_>) -> Result<()> {
        self.for_each_text(input, &mut |text| sink(self.cell(text, kind)))
    }

    fn cell<'t>(&self, text: &'t str, kind: Option<ValueKind>) -> Cell<'t> {
        let (bare, number) = (text.trim_ascii(), text.trim());
        // Spaces around a number are never meant, but in a table those around other text may be.
        let is_spaced_number = number.len() < text.len() && whole_u64(number).is_some();
        let text = if self.layout.padded { bare } else { text };
        let text = if is_spaced_number { number } else { text };
        if bare.is_empty() { Cell::Null } else { kind.unwrap_or(ValueKind::Text).spelled(text) }
    }

    fn for_each_text(&self, input: &InputFile, sink: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        self.for_each_text_at(input, &[self.layout.at], &mut |_, text| sink(text))
    }

    /// Streams the cells at `places` in each row of the table, each with its number among those.
    fn for_each_text_at(
        &self,
        input: &InputFile,
        places: &[usize],
        sink: &mut dyn FnMut(usize, &str) -> Result<()>,
    ) -> Result<()> {
        let (file, layout, converted) = (input.name(), &self.layout, is_converted(&input.head(4)?));
        let text = Rationed { text: BufReader::new(decoded(input.stream(0))).chain(LAST_ROW), left: 0, ended: false };
        let mut reader = layout.dialect.reader(text);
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
            } else if number < layout.skip || row.len() == 1 && !row[0].is_empty() && row[0].trim_ascii().is_empty() {
                continue;
            } else if row.as_slice().trim_ascii().is_empty() {
                // Blank rows count as nulls only if values follow them.
                blank_rows += 1;
                continue;
            }
            let (found, columns) = (row.len(), layout.columns);
            if columns > 1 && (found < columns || !row.iter().skip(columns).all(<[u8]>::is_empty)) {
                return Err(invalid!(
                    "{file}: line {line} has {found} cells, not {columns}; complete or remove it, and quote values that hold the delimiter"
                ));
            }
            let blanks = std::mem::take(&mut blank_rows);
            for (number, at) in places.iter().enumerate() {
                let cell =
                    row.get(*at).filter(|_| columns > 1 || found == 1).and_then(|cell| str::from_utf8(cell).ok());
                let cell = cell
                    .filter(|cell| !(cell.contains('\0') || converted && cell.contains(char::REPLACEMENT_CHARACTER)));
                let cell =
                    cell.ok_or_else(|| invalid!("{file}: line {line} is not UTF-8 text; save the file as UTF-8"))?;
                (0..blanks).try_for_each(|_| sink(number, ""))?;
                sink(number, cell)?;
            }
        }
        Ok(())
    }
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
