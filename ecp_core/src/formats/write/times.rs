//! Chooses the unit in which a column of times is counted.

use crate::error::{Result, invalid};
use crate::formats::scalar::MICROSECOND;
use crate::value::{Cell, Time};

/// What the times of a column need.
#[derive(Default)]
pub(crate) struct TimeRange {
    /// One that has a fraction of a microsecond.
    fine: Option<Time>,
    /// One too far from 1970 to count in nanoseconds.
    far: Option<Time>,
}

impl TimeRange {
    pub(crate) fn add(&mut self, cell: Cell<'_>) {
        if let Cell::Time(time) = cell {
            self.fine = self.fine.or(ticks(time, MICROSECOND).is_none().then_some(time));
            self.far = self.far.or(ticks(time, 1).is_none().then_some(time));
        }
    }

    /// Nanoseconds in the unit that holds every time of the column `name` exactly.
    pub(crate) fn tick(&self, name: &str) -> Result<u64> {
        match (self.fine, self.far) {
            (None, _) => Ok(MICROSECOND),
            (_, None) => Ok(1),
            (Some(fine), Some(far)) => Err(invalid!(
                "{name:?} holds both {fine} and {far}, which no 64-bit timestamp can; write times as text, with \
                 .safetensors or .gguf for arrays and .csv or .jsonl for hits"
            )),
        }
    }
}

/// `time` in units of `tick` nanoseconds since 1970, if that is exact. The lowest count stands for null.
pub(crate) fn ticks(time: Time, tick: u64) -> Option<i64> {
    let (nanos, tick) = (time.unix_nanos(), i128::from(tick));
    i64::try_from(nanos / tick).ok().filter(|count| nanos % tick == 0 && *count != i64::MIN)
}
