//! Instants, stored as the seconds since 1970 and the nanoseconds after those.

use crate::dtype::EmbeddingDtype;
use crate::value::cell::Cell;
use crate::value::rules::{Key, Remedy, StoredAs, TypeRules, Word};
use crate::value::time::Time;

pub(super) struct TimeRules;

impl TypeRules for TimeRules {
    fn parse<'c>(&self, text: &'c str) -> Option<Cell<'c>> {
        Time::parse(text).map(Cell::Time)
    }

    fn exactly<'c>(&self, cell: Cell<'c>, _: Option<EmbeddingDtype>) -> Option<Cell<'c>> {
        match cell {
            Cell::Text(text) => self.parse(text.trim()),
            _ => matches!(cell, Cell::Time(_)).then_some(cell),
        }
    }

    fn fault(&self, _: Cell<'_>, clash: String) -> (String, Remedy) {
        (format!("{clash}, which is written like 2024-01-31T09:30:00Z"), Remedy::None)
    }

    fn key<'c>(&self, operand: Cell<'c>, _: bool) -> Option<Key<'c>> {
        if let Cell::Text(text) = operand { self.parse(text) } else { self.exactly(operand, None) }.map(Key::at)
    }

    fn operand_advice(&self) -> &'static str {
        "; write a time like 2024-01-05 or 2024-01-05T12:30:00Z"
    }

    fn stored_as(&self) -> StoredAs {
        StoredAs::Fixed(Word::I64, 2)
    }

    fn encode(&self, cell: Cell<'_>, bytes: &mut Vec<u8>) {
        if let Cell::Time(time) = cell {
            let nanos = time.unix_nanos();
            bytes.extend((nanos.div_euclid(Time::NANOS_PER_SECOND) as i64).to_le_bytes());
            bytes.extend((nanos.rem_euclid(Time::NANOS_PER_SECOND) as i64).to_le_bytes());
        }
    }

    #[inline]
    fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cell<'b>> {
        let [seconds, nanos] = bytemuck::try_pod_read_unaligned::<[i64; 2]>(bytes).ok()?;
        Time::from_unix_nanos(i128::from(seconds) * Time::NANOS_PER_SECOND + i128::from(nanos)).map(Cell::Time)
    }
}
