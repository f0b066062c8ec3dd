//! Counts things in messages.

use std::fmt::Display;

/// `count` with the noun `one` in the right number, as in "1 row" and "2 leaves".
pub fn counted(count: impl Display, one: &str) -> String {
    match (count.to_string(), one) {
        (count, _) if count == "1" => format!("1 {one}"),
        (count, "leaf") => format!("{count} leaves"),
        (count, "query") => format!("{count} queries"),
        (count, _) => format!("{count} {one}s"),
    }
}
