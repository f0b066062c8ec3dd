//! The values that a condition compares with, and what they are in an attribute's type.

use std::borrow::Cow;

use half::{bf16, f16};

use crate::dtype::EmbeddingDtype;
use crate::value::{Cell, Time, Value, ValueKind};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Operand {
    /// Given to a constructor, with a type of its own.
    Typed(Value),
    /// Written in a condition, and still to be read as the attribute's type.
    Bare(String),
    /// The same, in quotes.
    Quoted(String),
}

/// A place in the order of an attribute's values.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Key<'a> {
    pub(super) cell: Cell<'a>,
    /// Whether it lies between `cell` and the next value of the type, as 2.5 does among integers.
    pub(super) above: bool,
}

impl Operand {
    /// The same text, however the value was given.
    pub(super) fn spelling(&self) -> Cow<'_, str> {
        match self {
            Self::Bare(text) | Self::Quoted(text) | Self::Typed(Value::Text(text)) => text.into(),
            Self::Typed(Value::Float(float)) => float.to_string().into(),
            Self::Typed(value) => value.cell().to_string().into(),
        }
    }

    pub(super) fn is_bare_number(&self) -> bool {
        // `nan` and `inf` are also words.
        matches!(self, Self::Bare(text) if text.parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit()))
    }

    /// As a message shows it.
    pub(super) fn cell(&self) -> Cell<'_> {
        match self {
            Self::Typed(value) => value.cell(),
            Self::Bare(text) | Self::Quoted(text) => Cell::Text(text),
        }
    }

    /// Its exact place among values of `kind`, if it has one.
    pub(super) fn key(&self, kind: ValueKind) -> Option<Key<'_>> {
        let written = !matches!(self, Self::Typed(_));
        match (kind, self.cell()) {
            (ValueKind::Bool, cell @ Cell::Bool(_))
            | (ValueKind::Int, cell @ Cell::Int(_))
            | (ValueKind::Float, cell @ Cell::Float(_))
            | (ValueKind::Text, cell @ Cell::Text(_))
            | (ValueKind::Time, cell @ Cell::Time(_)) => Some(Key::at(cell)),
            (ValueKind::Int, Cell::Float(float)) => Some(Key::among_integers(float)),
            (ValueKind::Float, Cell::Int(int)) => Some(Key::among_floats(int)),
            (ValueKind::Time, Cell::Text(text)) => Time::parse(text).map(Cell::Time).map(Key::at),
            (ValueKind::Bool, Cell::Text(text)) if written => {
                text.to_ascii_lowercase().parse().ok().map(Cell::Bool).map(Key::at)
            }
            (ValueKind::Int, Cell::Text(text)) if written => Key::decimal_among_integers(text),
            (ValueKind::Float, Cell::Text(text)) if written => match text.parse::<i64>() {
                Ok(int) => Some(Key::among_floats(int.into())),
                Err(_) => parse_float(text).map(Cell::Float).map(Key::at),
            },
            _ => None,
        }
    }
}

fn parse_float(text: &str) -> Option<f64> {
    text.parse().ok().filter(|float: &f64| !float.is_nan())
}

/// The nearest value of that precision.
pub(super) fn round(float: f64, precision: EmbeddingDtype) -> f64 {
    match precision {
        EmbeddingDtype::F16 => f16::from_f64(float).to_f64(),
        EmbeddingDtype::Bf16 => bf16::from_f64(float).to_f64(),
        _ => f64::from(float as f32),
    }
}

impl<'a> Key<'a> {
    pub(super) fn at(cell: Cell<'a>) -> Self {
        Self { cell, above: false }
    }

    fn among_integers(float: f64) -> Self {
        Self { cell: Cell::Int(float.floor() as i128), above: float != float.floor() }
    }

    fn among_floats(int: i128) -> Self {
        let nearest = int as f64;
        let floor = if nearest as i128 > int { nearest.next_down() } else { nearest };
        Self { cell: Cell::Float(floor), above: floor as i128 != int }
    }

    /// Reads the digits themselves, since a float keeps only 16 of an integer's 19.
    fn decimal_among_integers(text: &str) -> Option<Self> {
        /// No stored integer is this long, so a float places anything longer.
        const MOST_DIGITS: usize = 20;
        let float = parse_float(text)?;
        if !(1.0..10f64.powi(MOST_DIGITS as i32)).contains(&float.abs()) {
            return Some(Self::among_integers(float));
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let mantissa = mantissa.trim_start_matches(['+', '-']);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let point = whole.len().checked_add_signed(exponent.parse().ok()?)?.min(text.len() + MOST_DIGITS);
        let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
        let size =
            (0..point).try_fold(0i128, |size, _| size.checked_mul(10)?.checked_add(digits.next().unwrap_or(0)))?;
        let above = digits.any(|digit| digit != 0);
        Some(Self { cell: Cell::Int(if float < 0.0 { -size - i128::from(above) } else { size }), above })
    }

    /// As a column of that precision would hold it. A number out of its range stays apart from zero and infinity.
    pub(super) fn rounded(self, precision: EmbeddingDtype) -> Self {
        let Cell::Float(float) = self.cell else { return self };
        let rounded = round(float, precision);
        if rounded.is_finite() && rounded != 0.0 { Self::at(Cell::Float(rounded)) } else { self }
    }
}
