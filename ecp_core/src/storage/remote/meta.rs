//! What a store says of its files.

use object_store::ObjectMeta;

/// One version of a file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Meta {
    pub(crate) len: u64,
    pub(crate) etag: Option<String>,
    /// In seconds since 1970.
    pub(crate) modified: Option<i64>,
}

impl Meta {
    /// Whether nothing shows `other` to be another version.
    pub(super) fn matches(&self, other: &Self) -> bool {
        let tags = self.etag.as_ref().zip(other.etag.as_ref());
        let same_time = self.modified.zip(other.modified).is_none_or(|(ours, theirs)| ours == theirs);
        self.len == other.len
            && tags.map_or(same_time, |(ours, theirs)| ours.trim_matches('"') == theirs.trim_matches('"'))
    }
}

impl From<ObjectMeta> for Meta {
    fn from(meta: ObjectMeta) -> Self {
        Self { len: meta.size, etag: meta.e_tag, modified: Some(meta.last_modified.timestamp()) }
    }
}

/// What lies under a folder, by names relative to it, in order.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) files: Vec<(String, Meta)>,
    /// Empty if the listing is recursive.
    pub(crate) folders: Vec<String>,
}
