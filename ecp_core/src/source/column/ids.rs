//! Reads a column as ids.

use super::Column;
use super::part::Part;
use crate::error::{EcpError, Result, invalid};
use crate::flags::IDS;
use crate::id::{Id, IdKind, is_rounded, plain_u64, whole_u64};
use crate::source::files::SourceFile;
use crate::value::{Cell, CellSink, ValueKind, is_missing_word, whole};

impl Column {
    /// Reads the whole column as ids. Those of a text or CSV file are numbers only if each is written as a whole one,
    /// such as `101` or `101.0`.
    ///
    /// For ids that an index is to look up, an [`IdList`](crate::IdList) also checks that they suit it.
    pub fn read_ids(&self) -> Result<Vec<Id>> {
        self.read_ids_as(if self.is_in_table() { self.id_kind() } else { self.spelled_kind() }?)
    }

    pub(crate) fn read_ids_as(&self, kind: IdKind) -> Result<Vec<Id>> {
        let mut ids = Vec::new();
        self.each_id(kind, &mut |id| {
            match id {
                Cell::Int(number) => ids.push(Id::U64(number as u64)),
                Cell::Text(text) => ids.push(text.into()),
                _ => {}
            }
            Ok(())
        })?;
        Ok(ids)
    }

    /// The kind of ids that a new index gets. Text in memory is the caller's choice.
    pub(crate) fn id_kind(&self) -> Result<IdKind> {
        match self.parts().first() {
            None if self.kind() == Some(ValueKind::Text) => Ok(IdKind::Text),
            None => Ok(IdKind::U64),
            Some(_) => self.spelled_kind(),
        }
    }

    /// Numbers, unless some text is not one. A rounded or missing number does not turn the others into text.
    fn spelled_kind(&self) -> Result<IdKind> {
        if let Some(given) = self.given_kind() {
            return Ok(if given == ValueKind::Text { IdKind::Text } else { IdKind::U64 });
        }
        let (untyped, mut numbers, mut words) = (self.parts().iter().any(Part::is_untyped), false, false);
        let scanned = self.stream(ValueKind::Text, &mut |id| {
            match id {
                Cell::Text(text) if plain_u64(text).is_some() => numbers = true,
                Cell::Text(text) if untyped && (whole_u64(text).is_some() || is_rounded(text)) => numbers = true,
                Cell::Text(text) if untyped && is_missing_word(text) && text.contains(char::is_alphabetic) => {
                    words = true
                }
                Cell::Text(_) => return Err(EcpError::Cancelled),
                _ => {}
            }
            Ok(())
        });
        match scanned {
            Err(EcpError::Cancelled) => Ok(IdKind::Text),
            other => other.map(|()| if words && !numbers { IdKind::Text } else { IdKind::U64 }),
        }
    }

    /// Streams the values as ids of this `kind`, or says which row cannot be one.
    pub(crate) fn each_id(&self, kind: IdKind, sink: CellSink<'_>) -> Result<()> {
        self.each_id_or_null(kind, &mut |_| Ok(false), sink)
    }

    /// As [`each_id`](Self::each_id), but the rows that `may_lack` one can be null.
    pub(crate) fn each_id_or_null(
        &self,
        kind: IdKind,
        may_lack: &mut dyn FnMut(u64) -> Result<bool>,
        sink: CellSink<'_>,
    ) -> Result<()> {
        let (mut rows, mut text, given) = (0u64.., String::new(), self.given_kind());
        self.stream(ValueKind::Text, &mut |cell| {
            let row = rows.next().unwrap_or(0);
            let given = given.or(matches!(cell, Cell::List(_)).then_some(ValueKind::Int));
            let id = given.and_then(|given| given.as_asked(cell, self.0.precision, &mut text)).unwrap_or(cell);
            let number = match id {
                Cell::Text(_) if kind == IdKind::Text => return sink(id),
                Cell::Null if may_lack(row)? => return sink(id),
                Cell::Text(text) => whole_u64(text),
                Cell::Int(number) => number.try_into().ok(),
                Cell::Float(value) => whole(value, self.0.precision).and_then(|number| number.try_into().ok()),
                _ => None,
            };
            match (number.ok_or_else(|| self.not_an_id(row, id))?, kind) {
                (number, IdKind::Text) => sink(Cell::Text(&number.to_string())),
                (number, IdKind::U64) => sink(Cell::Int(number.into())),
            }
        })
    }

    fn not_an_id(&self, row: u64, cell: Cell<'_>) -> EcpError {
        const ROUNDED: &str = ", a float that may have lost digits; save the ids as integers or as text";
        let (name, own) = (self.name(), self.name_in_file().unwrap_or_default());
        match cell {
            Cell::Text(text) if is_rounded(text) => invalid!("{name}: row {row} is {cell}{ROUNDED}"),
            Cell::Float(value) if value > 0.0 && value.fract() == 0.0 => {
                invalid!("{name}: row {row} is {cell}{ROUNDED}")
            }
            Cell::Text(text) if is_missing_word(text) => invalid!(
                "{name}: row {row} is {cell}, but the ids are numbers; give it an id, or build with {}",
                IDS.with(format!("{own}:text"))
            ),
            Cell::Text(_) => invalid!(
                "{name}: row {row} has the id {cell}, but the index's ids are numbers (u64); correct or remove it"
            ),
            Cell::Time(_) => invalid!("{name}: row {row} is the time {cell}; ask for {own}:int or {own}:text"),
            Cell::Null => invalid!("{name}: {} is empty; an id is text or an integer from 0", self.place(row)),
            _ => invalid!("{name}: row {row} is {cell}; an id is text or an integer from 0"),
        }
    }

    /// The lines at the top of each list that were taken for its titles and header, with the list's path.
    pub(crate) fn header_lines(&self) -> impl Iterator<Item = (&std::path::Path, &str)> {
        self.parts().iter().flat_map(|part| {
            part.text().into_iter().flat_map(|text| text.head()).map(|line| (part.path.as_path(), line.as_str()))
        })
    }

    /// The ids of `rows` vectors in `shards`. A first line that only looks like a header is an id if the count says so.
    pub(crate) fn fitted(self, shards: &[SourceFile], rows: usize) -> Result<Self> {
        let (parts, doubtful) = (self.parts(), |part: &Part| part.text().map_or(0, |text| text.doubtful_lines()));
        if self.len() >= rows || parts.is_empty() {
            return Ok(self);
        }
        let all_count = self.len() + parts.iter().map(doubtful).sum::<usize>() == rows;
        let fit = |(at, part): (usize, &Part)| {
            let shard = shards.get(at).filter(|_| shards.len() == parts.len());
            let counts = shard.map_or(all_count, |shard| (part.len() + doubtful(part)) as u64 == shard.rows);
            if counts { part.without_header() } else { Ok(part.clone()) }
        };
        Self::stack(parts.iter().enumerate().map(fit).collect::<Result<_>>()?, self.given_kind())
    }
}
