//! Writes an index's contents, and the results of searches, for other programs to read.

mod contents;
mod earlier;
mod results;
mod text;

pub use contents::Export;
pub use results::{HitsFormat, HitsWriter};
pub use text::{printable, printable_json};
