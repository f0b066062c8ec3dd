//! Where an index's files live. No other module of the index touches a file system, or follows a path.
//!
//! A [`Location`] is what the user names. Opening it gives a [`Root`], which stays with that folder wherever it is moved
//! and whatever takes its name. Files are named by keys within the root, such as `part-1-b0/vectors/c.0.0`.

mod backend;
mod cache;
mod checksums;
mod copies;
#[cfg(feature = "internals")]
mod faults;
mod fetch;
mod foreign;
mod local;
mod location;
mod read;
#[cfg(feature = "remote")]
mod remote;
mod root;
mod spill;
mod url;

pub(crate) use backend::{Checkpoint, Lease, Lock, METADATA, Object, SHARD_FILES};
pub(crate) use cache::ReadCache;
pub(crate) use checksums::{BlockSums, Checksums};
#[cfg(feature = "internals")]
pub use faults::Op;
pub(crate) use fetch::{Fetcher, Leeway, Wave};
pub(crate) use foreign::{ForeignFile, ForeignFiles};
pub use local::leave_locks_to_parent;
pub use location::Location;
pub(crate) use read::{Access, ReadFile};
#[cfg(feature = "remote")]
pub(crate) use remote::{Client, Meta, Pending};
pub(crate) use root::{NewFile, Root, is_staging_name, staging_name};
pub(crate) use spill::{Arena, Spill};
pub(crate) use url::is_url;
#[cfg(not(feature = "remote"))]
pub(crate) use url::needs_remote;
pub use url::redacted;
