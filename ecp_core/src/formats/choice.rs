//! What looking for an array in one file found, and how a message lists what the file holds instead.

use crate::error::{EcpError, Result};

/// The columns that are taken for ids when several fit and none is named.
pub(crate) const ID_NAMES: [&str; 2] = ["id", "ids"];

/// What looking in one file found.
pub(crate) enum Choice<T> {
    Found(T),
    /// The file is sound, but holds something else. In a folder, that need not be a fault.
    Absent(EcpError),
}

impl<T> Choice<T> {
    pub(crate) fn required(self) -> Result<T> {
        match self {
            Self::Found(found) => Ok(found),
            Self::Absent(error) => Err(error),
        }
    }
}

/// The first of `items`, and a count of the rest.
pub(crate) fn listing(items: &[impl ToString]) -> String {
    /// Enough for the columns of most tables, in a message of a few lines.
    const SHOWN: usize = 24;
    let shown = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len() {
        0 => "no arrays".into(),
        1..=SHOWN => shown,
        all => format!("{shown} and {} more (`ecp info` lists them)", all - SHOWN),
    }
}
