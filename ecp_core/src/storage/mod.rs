//! Where an index's files live. No other module of the index touches a file system, or follows a path.
//!
//! A [`Location`] is what the user names. Opening it gives a [`Root`], which stays with that folder wherever it is moved
//! and whatever takes its name. Files are named by keys within the root, such as `part-1-b0/vectors/c.0.0`.

mod backend;
mod cache;
mod checksums;
#[cfg(feature = "internals")]
mod faults;
mod local;
mod location;
mod read;
mod root;
mod spill;

pub(crate) use backend::Lock;
pub(crate) use cache::ReadCache;
pub(crate) use checksums::{BlockSums, Checksums};
#[cfg(feature = "internals")]
pub use faults::Op;
pub use local::leave_locks_to_parent;
pub use location::Location;
pub(crate) use location::not_an_index;
pub(crate) use read::{Access, ReadFile};
pub(crate) use root::{NewFile, Root, is_staging_name, staging_name};
pub(crate) use spill::{Arena, Spill};
