//! The type that a column of text has, by what its values spell.

use chrono::NaiveDate;

use crate::id::plain_u64;
use crate::value::{Cell, Time, ValueKind, is_missing_word};

/// The kinds of value that a column has shown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Seen {
    integers: bool,
    floats: bool,
    /// `inf`, which is a float only among numbers.
    infinities: bool,
    bools: bool,
    times: bool,
    missing_words: bool,
    /// A date such as `01/02/2024`.
    local_date: Option<String>,
    /// Anything else.
    texts: bool,
}

impl Seen {
    pub(crate) fn add(&mut self, text: &str) {
        if self.texts || text.trim_ascii().is_empty() {
            return;
        }
        let text = text.trim();
        let digits = text.trim_start_matches(['-', '+']);
        let is_code =
            digits.bytes().all(|byte| byte.is_ascii_digit()) || matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
        if parse_int(text).is_some() {
            self.integers = true;
            return;
        }
        match text.parse::<f64>() {
            Ok(number) if !is_code && (number.is_finite() || digits == "1e999") => self.floats = true,
            Ok(number) if number.is_infinite() && digits.starts_with(['i', 'I']) => self.infinities = true,
            _ if is_missing_word(text) => self.missing_words = true,
            _ if matches!(ValueKind::Bool.spelled(text), Cell::Bool(_)) => self.bools = true,
            _ if Time::parse(text).is_some() => self.times = true,
            _ if is_local_date(text) => _ = self.local_date.get_or_insert_with(|| text.chars().take(60).collect()),
            _ => self.texts = true,
        }
    }

    /// Adds what another part of the column has shown.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.integers |= other.integers;
        self.floats |= other.floats;
        self.infinities |= other.infinities;
        self.bools |= other.bools;
        self.times |= other.times;
        self.missing_words |= other.missing_words;
        self.local_date = self.local_date.take().into_iter().chain(other.local_date.clone()).min();
        self.texts |= other.texts;
    }

    /// `None` if every value is empty or a word for a missing one.
    pub(crate) fn kind(&self) -> Option<ValueKind> {
        match (self.integers || self.floats, self.infinities, self.bools, self.times) {
            _ if self.texts || self.local_date.is_some() => Some(ValueKind::Text),
            (true, false, false, false) if !self.floats => Some(ValueKind::Int),
            (true, _, false, false) => Some(ValueKind::Float),
            (false, false, true, false) => Some(ValueKind::Bool),
            (false, false, false, true) => Some(ValueKind::Time),
            (false, false, false, false) => None,
            _ => Some(ValueKind::Text),
        }
    }

    pub(crate) fn has_missing_words(&self) -> bool {
        self.missing_words
    }

    /// One of the values, if all are dates and some are not in ISO 8601.
    pub(crate) fn local_date(&self) -> Option<&str> {
        self.local_date.as_deref().filter(|_| !(self.texts || self.integers || self.floats || self.bools))
    }
}

/// Whether `text` is a date as spreadsheets save it, such as `31.01.2024` or `1/31/24 9:30`, which sorts wrongly.
fn is_local_date(text: &str) -> bool {
    const WITH_MONTH_NAMES: [&str; 3] = ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y"];
    let is_clock = |clock: &str| clock.starts_with(|c: char| c.is_ascii_digit()) && clock.contains(':');
    let is_named = |form| {
        NaiveDate::parse_and_remainder(text, form).is_ok_and(|(_, rest)| rest.is_empty() || is_clock(rest.trim_start()))
    };
    let (date, clock) = text.split_once(' ').unwrap_or((text, "0:"));
    let with = |mark: char| {
        let fields: Option<Vec<(usize, u16)>> =
            date.split(mark).map(|field| Some((field.len(), field.parse().ok()?))).collect();
        let day_and_month = |a: u16, b: u16| (1..=12).contains(&a.min(b)) && a.max(b) <= 31;
        match fields.as_deref() {
            Some(&[(..=2, a), (..=2, b), (4, 1800..=2200)]) => day_and_month(a, b),
            // With points or hyphens, these are as likely to be versions or codes.
            Some(&[(..=2, a), (..=2, b), (2, _)] | &[(4, 1800..=2200), (..=2, a), (..=2, b)]) => {
                mark == '/' && day_and_month(a, b)
            }
            _ => false,
        }
    };
    is_clock(clock) && ['/', '.', '-'].into_iter().any(with) || WITH_MONTH_NAMES.into_iter().any(is_named)
}

/// The integer that `text` spells plainly: `7` or `-7`, but not `007` or `+7`.
pub(crate) fn parse_int(text: &str) -> Option<i128> {
    match text.strip_prefix('-') {
        Some(digits) => plain_u64(digits).filter(|number| (1..=1 << 63).contains(number)).map(|n| -i128::from(n)),
        None => plain_u64(text).map(i128::from),
    }
}
