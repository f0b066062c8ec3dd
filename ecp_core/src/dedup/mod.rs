//! Groups near-duplicates: in row order, a row joins the earliest kept row within the radius, or else is kept itself.
//!
//! Close rows nearly always share a leaf, so a row is compared with the earlier rows of its own two leaves, and of as
//! many more as a sample shows that the recall needs. Invariant: which rows a row can meet depends only on the index
//! and the options, so threads and memory never change the result.

mod duplicates;
mod effort;
mod finder;
mod greedy;
mod groups;
mod options;
mod slots;

pub use duplicates::{DedupSummary, DuplicateGroup, DuplicateRow, Duplicates};
pub use options::DedupOptions;
