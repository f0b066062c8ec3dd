//! The values that text spells, and the type that a column of it has.

use chrono::NaiveDate;

use crate::id::plain_u64;
use crate::value::{Cell, Time, ValueKind};

/// What R, pandas, databases, spreadsheets and people write for a value that is missing.
const MISSING: [&str; 27] = [
    "na",
    "n/a",
    "n.a.",
    "<na>",
    "nan",
    "-nan",
    "+nan",
    "nat",
    "null",
    "(null)",
    "none",
    "nil",
    "missing",
    "undefined",
    "\\n",
    "#na",
    "#n/a",
    "#null!",
    "#div/0!",
    "#value!",
    "#num!",
    "-",
    "--",
    "\u{2013}",
    "\u{2014}",
    "?",
    ".",
];

/// Whether `text` stands for null in a column that is not text.
pub(crate) fn is_missing_word(text: &str) -> bool {
    let text = text.trim();
    text.is_empty() || MISSING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The value of type `kind` that `text` spells, or else the text. An integer stays one, so that it keeps its digits.
pub(crate) fn spelled(text: &str, kind: ValueKind) -> Cell<'_> {
    let bare = text.trim();
    let cell = match kind {
        ValueKind::Int | ValueKind::Float => {
            parse_whole(bare).map(Cell::Int).or_else(|| bare.parse().ok().map(Cell::Float))
        }
        ValueKind::Bool => parse_bool(bare).map(Cell::Bool),
        ValueKind::Time => Time::parse(bare).map(Cell::Time),
        ValueKind::Text => None,
    };
    cell.unwrap_or(Cell::Text(text))
}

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
            _ if parse_bool(text).is_some() => self.bools = true,
            _ if Time::parse(text).is_some() => self.times = true,
            _ if is_local_date(text) => _ = self.local_date.get_or_insert_with(|| text.chars().take(60).collect()),
            _ => self.texts = true,
        }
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

/// The integer that `text` spells with or without a fraction of zeros. `-0.0` is left to be a float.
fn parse_whole(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    fraction.bytes().all(|digit| digit == b'0').then(|| whole.parse().ok())?.filter(|_| whole != "-0")
}

fn parse_bool(text: &str) -> Option<bool> {
    [false, true].into_iter().find(|value| text.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}
