//! Guards for the JSON in headers, whose values take far more memory parsed than written.

use super::array::PIECE;
use super::file::{InputFile, past_limit, read_error};
use super::scalar::Scalar;
use crate::error::{EcpError, Result};

/// The most values in JSON that is parsed with no fixed shape.
pub(crate) const MAX_VALUES: usize = 300_000;

/// Fails, without parsing it, if `json` holds more than `values` values, or more than `texts` keys whose value is text.
pub(crate) fn check_counts(json: &InputFile, values: usize, texts: usize) -> Result<()> {
    if json.len() <= values.min(texts) as u64 {
        return Ok(());
    }
    let (mut counts, mut quoted, mut escaped, mut after_key) = ([0, 0], false, false, false);
    for at in (0..json.len()).step_by(PIECE) {
        for byte in json.vec_at(at, (json.len() - at).min(PIECE as u64))? {
            if quoted {
                (quoted, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\');
            } else if !byte.is_ascii_whitespace() {
                quoted = byte == b'"';
                counts[0] += usize::from(matches!(byte, b',' | b'[' | b'{'));
                counts[1] += usize::from(quoted && after_key);
                after_key = byte == b':';
            }
        }
        if let Some((_, limit)) = counts.iter().zip([values, texts]).find(|(count, limit)| **count > *limit) {
            return Err(past_limit(json.name(), "its JSON holds too many values", limit));
        }
    }
    Ok(())
}

/// Puts quotes round the bare `NaN` and `Infinity` that Python writes into JSON.
#[cfg(feature = "zarr")]
pub(crate) fn quote_non_finite(json: &[u8]) -> Vec<u8> {
    replace_non_finite(json, ["\"NaN\"", "\"Infinity\"", "\"-Infinity\""])
}

/// Writes `others` for the bare `NaN`, `Infinity` and `-Infinity` in `json`.
pub(crate) fn replace_non_finite(mut json: &[u8], others: [&str; 3]) -> Vec<u8> {
    let (mut out, mut quoted, mut escaped) = (Vec::with_capacity(json.len()), false, false);
    while let [byte, rest @ ..] = json {
        let words: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
        if let Some((word, other)) = words.into_iter().zip(others).find(|(word, _)| !quoted && json.starts_with(word)) {
            out.extend(other.bytes());
            json = &json[word.len()..];
            continue;
        }
        (quoted, escaped) = (quoted != (*byte == b'"' && !escaped), quoted && !escaped && *byte == b'\\');
        out.push(*byte);
        json = rest;
    }
    out
}

/// What stands in metadata for a list that is too long to show.
pub(crate) fn summarise(len: u64, scalar: &Scalar) -> Option<serde_json::Value> {
    /// Shapes and small tables are shown; vocabularies are not.
    const LONGEST_SHOWN: u64 = 64;
    (len > LONGEST_SHOWN).then(|| format!("<{len} values of {scalar}>").into())
}

pub(crate) fn json_error(input: &InputFile, cause: serde_json::Error) -> EcpError {
    match cause.classify() {
        serde_json::error::Category::Io => read_error(input.name(), cause.into()),
        serde_json::error::Category::Eof => input.cut_short("its JSON ends early"),
        _ => input.damaged(format_args!("its JSON is wrong: {:.200}", cause.to_string())),
    }
}
