//! Instants in UTC, to the nanosecond.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use serde::{Serialize, Serializer};

use crate::error::{EcpError, Result, invalid};

/// An instant, to the nanosecond. It reads and prints as ISO 8601.
///
/// A date is its midnight, and a time that names no zone is in UTC.
///
/// ```
/// let time: ecp_core::Time = "2024-01-05 12:30+01:00".parse()?;
/// assert_eq!(time.to_string(), "2024-01-05T11:30:00Z");
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(DateTime<Utc>);

impl Time {
    pub(crate) const NANOS_PER_SECOND: i128 = 1_000_000_000;

    /// The instant this long after the start of 1970, or `None` if that is over 260,000 years away.
    pub fn from_unix_nanos(nanos: i128) -> Option<Self> {
        let seconds = i64::try_from(nanos.div_euclid(Self::NANOS_PER_SECOND)).ok()?;
        DateTime::from_timestamp(seconds, nanos.rem_euclid(Self::NANOS_PER_SECOND) as u32).map(Self)
    }

    /// Nanoseconds since the start of 1970.
    pub fn unix_nanos(self) -> i128 {
        i128::from(self.0.timestamp()) * Self::NANOS_PER_SECOND + i128::from(self.0.timestamp_subsec_nanos())
    }

    /// Reads ISO 8601 with its hyphens, so that no plain number is a time.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        const CLOCKS: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];
        // chrono would also take `1-2-3`, which is more likely a code or a date in some other order.
        let shaped = |date: &&str| date.bytes().enumerate().all(|(at, byte)| (byte == b'-') == matches!(at, 4 | 7));
        let date: NaiveDate = text.get(..10).filter(shaped)?.parse().ok()?;
        if text.len() == 10 {
            return Some(Self(date.and_time(NaiveTime::MIN).and_utc()));
        }
        let text = format!("{date} {}", text[10..].strip_prefix(['T', 't', ' '])?);
        let time = CLOCKS.iter().find_map(|clock| {
            let zoned = DateTime::parse_from_str(&text, &format!("%F {clock} %#z")).map(|time| time.to_utc());
            zoned
                .or_else(|_| NaiveDateTime::parse_from_str(&text, &format!("%F {clock}")).map(|time| time.and_utc()))
                .ok()
        })?;
        // A leap second becomes the second after it, as in Unix time.
        Self::from_unix_nanos(Self(time).unix_nanos())
    }
}

impl FromStr for Time {
    type Err = EcpError;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
            .ok_or_else(|| invalid!("{text:?} is not a time; write it like 2024-01-05 or 2024-01-05T12:30:00Z"))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iso_times_are_read_and_nothing_else_is() {
        for (text, shown) in [
            ("2024-01-05", "2024-01-05T00:00:00Z"),
            ("9999-12-31 23:59:59.999999999", "9999-12-31T23:59:59.999999999Z"),
            ("1969-12-31T23:59:59.5Z", "1969-12-31T23:59:59.500Z"),
            ("2024-01-05T00:30:00+0100", "2024-01-04T23:30:00Z"),
            ("2024-01-05 00:30:00 -02", "2024-01-05T02:30:00Z"),
        ] {
            let time = Time::parse(text).unwrap();
            assert_eq!((time.to_string().as_str(), Time::from_unix_nanos(time.unix_nanos())), (shown, Some(time)));
        }
        for text in ["", "2024", "20240105", "1-2-3", "05-01-2024", "2024-13-01", "2024-01-05x", "2024-01-0é"] {
            assert_eq!(Time::parse(text), None, "{text}");
        }
    }
}
