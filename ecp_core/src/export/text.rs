//! Keeps users' text as text, in a terminal, a spreadsheet or JSON.

use std::borrow::Cow;

use serde::Serialize;

use crate::value::Value;

/// Whether a terminal would act on the character, or reorder the line around it, instead of showing it.
fn is_hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}')
}

fn replace_hidden(text: &str, hidden: impl Fn(char) -> bool, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&hidden) {
        return text.into();
    }
    text.chars().map(|c| if hidden(c) { escape(c) } else { c.to_string() }).collect::<String>().into()
}

/// `text` with line breaks, escape codes and other control characters spelled out, so that it is safe to print.
///
/// ```
/// assert_eq!(ecp_core::printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    replace_hidden(text, is_hidden, |c| c.escape_default().to_string())
}

/// `json` with the control characters that JSON allows in strings escaped too. It parses to the same value.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    replace_hidden(json, |c| c > ' ' && is_hidden(c), |c| format!("\\u{:04x}", u32::from(c)))
}

/// JSON has no word for infinity, but parsers read a number beyond the largest float as that.
pub(super) fn json_float<F: Serialize + Into<f64> + Copy>(value: F) -> String {
    match value.into() {
        f64::INFINITY => "1e999".to_owned(),
        f64::NEG_INFINITY => "-1e999".to_owned(),
        _ => json(&value),
    }
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

impl Value {
    /// The value as JSON, where infinity is `1e999` and NaN is null. `serde_json` would write null for both.
    #[doc(hidden)]
    pub fn to_json(&self) -> String {
        if let Self::Float(value) = self { json_float(*value) } else { json(self) }
    }
}

/// `text` with a leading apostrophe, if a spreadsheet would run it as a formula.
pub(super) fn defused(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

/// A CSV field of text, [`defused`].
pub(super) fn csv_field(text: &str) -> Cow<'_, str> {
    let defused = defused(text);
    if defused == text && !text.is_empty() && !text.contains([',', '"', '\n', '\r']) {
        return text.into();
    }
    format!("\"{}\"", defused.replace('"', "\"\"")).into()
}
