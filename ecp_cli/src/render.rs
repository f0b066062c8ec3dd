//! Tables, JSON and YAML, in which users' text stays text.
//!
//! No crate writes these. `tabwriter` pads every row to the longest cell, however long. `serde-saphyr` cannot be made to
//! quote a key, so a right-to-left override in one reaches the terminal, and `serde_norway` leaves `no` and dates bare.

use std::io::Write;
use std::path::Path;

use ecp_core::{printable, printable_json};
use serde::Serialize;
use serde_json::Value;

use crate::failure::{Failure, Outcome};

pub(crate) fn print(text: &str) -> Outcome {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .map_err(|error| Failure::io("write", Path::new("stdout"), &error))
}

/// Prints what a command says before it commits, so that it has changed nothing if that fails. A reader that has closed
/// the pipe does not call off the commit.
pub(crate) fn print_before_commit(text: &str) -> Outcome {
    print(text).or_else(|failure| if failure.is_closed_pipe() { Ok(()) } else { Err(failure) })
}

/// A cell wider than a terminal sticks out, so that it does not push every other row off the screen.
const WIDEST_COLUMN: usize = 80;

/// Aligned columns.
pub(crate) fn table<S: AsRef<str>>(rows: impl IntoIterator<Item = impl IntoIterator<Item = S>>) -> String {
    let rows: Vec<Vec<String>> = rows
        .into_iter()
        .map(|row| row.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
            .min(WIDEST_COLUMN)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

pub(crate) fn json(value: &impl Serialize) -> String {
    printable_json(&serde_json::to_string_pretty(value).unwrap_or_default()).into_owned() + "\n"
}

/// Block style, with every string quoted as in JSON, so that no parser takes one for a number, a date or a boolean.
pub(crate) fn yaml(value: &impl Serialize) -> String {
    fn scalar(value: &Value) -> String {
        let text = value.to_string();
        match text.split_once('e').filter(|_| value.is_f64()) {
            // YAML 1.1 wants a point in the digits, and a sign in the exponent.
            Some((digits, power)) => {
                format!("{digits}{}e{:+}", if digits.contains('.') { "" } else { ".0" }, power.parse().unwrap_or(0))
            }
            None => printable_json(&text).into_owned(),
        }
    }
    fn key(name: &str) -> String {
        const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
        let plain = !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            && !WORDS.contains(&name);
        let key = if plain { name.to_owned() } else { scalar(&name.into()) };
        // A key of more than 1,024 characters must be marked as one.
        if key.len() > 1000 { format!("? {key}\n:") } else { key + ":" }
    }
    fn block(value: &Value, indent: &str, out: &mut String) {
        let entries: Vec<(String, &Value)> = match value {
            Value::Object(map) => map.iter().map(|(name, value)| (key(name), value)).collect(),
            Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
            _ => Vec::new(),
        };
        if entries.is_empty() {
            out.extend([" ", &scalar(value)]);
        }
        for (lead, value) in entries {
            out.extend(lead.lines().flat_map(|line| ["\n", indent, line]));
            block(value, &format!("{indent}  "), out);
        }
    }
    let mut out = String::new();
    block(&serde_json::json!(value), "", &mut out);
    out.trim_start().to_owned() + "\n"
}
