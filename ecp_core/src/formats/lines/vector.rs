//! Reads one vector from text, as programs print them: a list of numbers in any brackets, or base64 of f32.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::{memchr, memchr_iter};

use crate::value::is_missing_word;

/// Why a line holds no vector. It completes "line 3 ...".
pub(super) type Fault = String;

pub(super) const CUT_SHORT: &str =
    "has a vector that was cut short with \"...\" when it was printed (save vectors whole, as with .tolist())";
pub(super) const NO_VECTOR: &str = "has no vector";
/// The characters of a value that a message quotes.
const SHOWN: usize = 24;

/// How a vector was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    Numbers,
    Base64,
}

/// Replaces `out` with the values of `text`.
pub(super) fn parse(text: &str, out: &mut Vec<f32>) -> Result<Spelling, Fault> {
    out.clear();
    let text = text.trim();
    let list = unwrapped(text);
    let parsed = match list.len() < text.len() {
        true => numbers(list, out).map(|()| Spelling::Numbers),
        false if is_missing_word(text) => Err(NO_VECTOR.into()),
        false if opens(text) => Err("has a vector whose bracket is never closed".into()),
        false if base64(text, out) => all_finite(out).map(|()| Spelling::Base64),
        false => numbers(list, out).map(|()| Spelling::Numbers),
    };
    match parsed {
        Err(_) if has_ellipsis(text) => Err(CUT_SHORT.into()),
        Ok(_) if out.is_empty() => Err("has an empty vector".into()),
        parsed => parsed,
    }
}

pub(super) fn has_ellipsis(text: &str) -> bool {
    text.contains("...") || text.contains('…')
}

fn opens(text: &str) -> bool {
    text.starts_with(['[', '{', '('])
}

/// Whether `text` begins as a vector in brackets does, whatever follows.
pub(super) fn starts_like_one(text: &str) -> bool {
    let (text, brackets) = (text.trim(), ['[', '{', '(', ' ']);
    let list = unwrapped(text);
    let first = list.trim_start_matches(brackets).split([',', ' ', '\n', '\t']).next().unwrap_or_default();
    (list.len() < text.len() || opens(text)) && number(first.trim_end_matches("...")).is_ok()
}

/// What follows the name in a call such as `array(...)` or `np.float32(...)`.
fn arguments(text: &str) -> Option<&str> {
    let name = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '_';
    text.starts_with(|c: char| c.is_ascii_alphabetic()).then(|| text.trim_start_matches(name).strip_prefix('('))?
}

/// The list within the brackets of Python and Postgres, `array([...], dtype=float32)`, or a printed polars series.
fn unwrapped(text: &str) -> &str {
    let series = text.strip_prefix("shape: (").and_then(|rest| rest.find("\n[").map(|at| &rest[at + 1..]));
    let call = arguments(text).and_then(|rest| rest.rfind(']').map(|at| &rest[..=at]));
    let mut list = series.or(call).unwrap_or(text);
    while let [b'[', .., b']'] | [b'{', .., b'}'] | [b'(', .., b')'] = list.as_bytes() {
        list = list[1..list.len() - 1].trim();
    }
    list
}

fn base64(text: &str, out: &mut Vec<f32>) -> bool {
    let could_be =
        text.len().is_multiple_of(4) && text.parse::<f32>().is_err() && memchr(b'.', text.as_bytes()).is_none();
    let bytes = could_be.then(|| STANDARD.decode(text).ok()).flatten().filter(|bytes| bytes.len() % 4 == 0);
    bytes.map(|bytes| extend_from_bytes(out, &bytes)).is_some()
}

pub(super) fn extend_from_bytes(out: &mut Vec<f32>, little_endian: &[u8]) {
    out.extend(little_endian.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value)));
}

pub(super) fn all_finite(values: &[f32]) -> Result<(), Fault> {
    match values.iter().fold(true, |all, value| all & value.is_finite()) {
        true => Ok(()),
        false => Err("holds NaN or infinity".into()),
    }
}

fn numbers(list: &str, out: &mut Vec<f32>) -> Result<(), Fault> {
    match [b',', b';', b'|'].into_iter().find(|mark| memchr(*mark, list.as_bytes()).is_some()) {
        None => extend(out, || list.split_ascii_whitespace()),
        Some(mark) => extend(out, || {
            let ends = memchr_iter(mark, list.as_bytes()).chain([list.len()]);
            ends.scan(0, |start, end| Some(list[std::mem::replace(start, end + 1)..end].trim_ascii()))
        }),
    }
}

/// Appends the values of the `tokens`, which are gone through again if they all seem to be zero.
pub(super) fn extend<T: AsRef<str>, I: Iterator<Item = T>>(
    out: &mut Vec<f32>,
    tokens: impl Fn() -> I,
) -> Result<(), Fault> {
    for token in tokens() {
        out.push(match token.as_ref().parse::<f32>() {
            Ok(value) if value.is_finite() => value,
            _ => number(token.as_ref())?,
        });
    }
    let is_tiny = |token: T| token.as_ref().parse::<f64>().is_ok_and(|value| value != 0.0);
    match out.iter().all(|value| *value == 0.0) && tokens().any(is_tiny) {
        true => Err("has only values too small for f32".into()),
        false => Ok(()),
    }
}

/// A finite number, which may stand in quotes or in a call such as `np.float32(0.5)`.
fn number(token: &str) -> Result<f32, Fault> {
    let bare =
        arguments(token).and_then(|rest| rest.strip_suffix(')')).unwrap_or(token).trim().trim_matches(['"', '\'']);
    let shown = || token.chars().take(SHOWN).collect::<String>();
    match bare.replace('−', "-").parse::<f32>() {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(value) if value.is_infinite() => Err(format!("holds {}, which is infinite in f32", shown())),
        _ if has_ellipsis(bare) => Err(CUT_SHORT.into()),
        _ if is_missing_word(bare) => Err("has a value that is missing, null or NaN".into()),
        _ => Err(format!("holds {:?}, which is not a number", shown())),
    }
}
