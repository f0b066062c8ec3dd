//! The requests that inputs and outputs make of a store. Without the `remote` feature, no connection can be made.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use crate::error::Result;
use crate::progress::Resources;

/// What tells one content of a remote file from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version {
    pub(super) len: u64,
    /// A hash of its entity tag, or else of its time, if the server gives either.
    pub(super) tag: Option<u64>,
}

pub(crate) struct Reply {
    pub(super) bytes: Vec<u8>,
    pub(super) version: Version,
}

/// The files and the folders in a folder, by their names from there.
pub(super) type Names = (Vec<(String, Version)>, Vec<String>);

#[cfg(feature = "remote")]
mod online {
    use super::*;
    use crate::storage::{Client, Meta, Pending};

    /// One URL, with its credentials.
    #[derive(Clone)]
    pub(crate) struct Link(Client);

    pub(crate) struct Request(Pending<(Vec<u8>, Meta)>);

    fn version(meta: &Meta) -> Version {
        // Listings and replies do not always quote a tag alike.
        let etag = meta.etag.as_deref().map(|etag| xxhash_rust::xxh3::xxh3_64(etag.trim_matches('"').as_bytes()));
        Version { len: meta.len, tag: etag.or(meta.modified.map(i64::cast_unsigned)) }
    }

    impl Request {
        /// `None` in a child that was forked since it was made.
        pub(crate) fn wait(self) -> Option<io::Result<Reply>> {
            let reply = |(bytes, meta)| Reply { bytes, version: version(&meta) };
            self.0.is_ours().then(|| self.0.wait().map(reply))
        }
    }

    impl Link {
        pub(crate) fn new(url: &Path, resources: &Resources) -> Result<Self> {
            Client::new(url, resources).map(Self)
        }

        pub(crate) fn at(&self, key: &str) -> Self {
            Self(self.0.at(key))
        }

        pub(crate) fn ask(&self, range: Range<u64>) -> Request {
            Request(self.0.start_get("", Some(range), None))
        }

        /// The whole of a file that is too short for any range.
        pub(crate) fn empty(&self) -> io::Result<Reply> {
            self.0.get("", None, None).map(|(bytes, meta)| Reply { bytes, version: version(&meta) })
        }

        pub(crate) fn list(&self, deep: bool) -> io::Result<Names> {
            let found = self.0.list("", deep)?;
            Ok((found.files.into_iter().map(|(name, meta)| (name, version(&meta))).collect(), found.folders))
        }

        pub(crate) fn upload(&self, file: &File) -> io::Result<()> {
            self.0.upload("", file).map(drop)
        }

        pub(crate) fn copy(&self, from: &str, to: &str) -> io::Result<()> {
            self.0.copy(from, to)
        }

        pub(crate) fn delete(&self) -> io::Result<()> {
            self.0.delete(&[""])
        }
    }
}
#[cfg(feature = "remote")]
pub(super) use online::{Link, Request};

#[cfg(not(feature = "remote"))]
#[derive(Clone)]
pub(super) enum Link {}

#[cfg(not(feature = "remote"))]
pub(super) enum Request {}

#[cfg(not(feature = "remote"))]
impl Request {
    pub(super) fn wait(self) -> Option<io::Result<Reply>> {
        match self {}
    }
}

#[cfg(not(feature = "remote"))]
impl Link {
    pub(super) fn new(url: &Path, _: &Resources) -> Result<Self> {
        Err(crate::storage::needs_remote(url))
    }

    pub(super) fn at(&self, _: &str) -> Self {
        match *self {}
    }

    pub(super) fn ask(&self, _: Range<u64>) -> Request {
        match *self {}
    }

    pub(super) fn empty(&self) -> io::Result<Reply> {
        match *self {}
    }

    pub(super) fn list(&self, _: bool) -> io::Result<Names> {
        match *self {}
    }

    pub(super) fn upload(&self, _: &File) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn copy(&self, _: &str, _: &str) -> io::Result<()> {
        match *self {}
    }

    pub(super) fn delete(&self) -> io::Result<()> {
        match *self {}
    }
}
