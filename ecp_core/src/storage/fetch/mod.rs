//! Reads an index's arrays from a server, where each request costs a round trip and so must be worth one.
//!
//! Ranges are asked for in waves, merged where they lie close, and read ahead where reads follow one another. What
//! arrives is kept in bounded memory, and in a cache folder if there is one.

mod extents;
mod fetcher;
mod folder;
mod joining;
mod pieces;
mod reader;
mod source;

pub(crate) use fetcher::{Fetcher, Wave};
pub(super) use folder::CacheFolder;
pub(crate) use joining::Leeway;
pub(super) use reader::{Fault, Fetched, ROUND_TRIP_BYTES};
