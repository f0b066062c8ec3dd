//! Keeps users' text as text, in a terminal, a spreadsheet or JSON.

use std::borrow::Cow;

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

/// A CSV field of text. One that a spreadsheet would run as a formula gets a leading apostrophe.
pub(super) fn csv_field(text: &str) -> Cow<'_, str> {
    let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    if !formula && !text.is_empty() && !text.contains([',', '"', '\n', '\r']) {
        return text.into();
    }
    format!("\"{}{}\"", if formula { "'" } else { "" }, text.replace('"', "\"\"")).into()
}
