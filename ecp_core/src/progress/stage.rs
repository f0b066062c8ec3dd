//! The stages of a long job, as its caller is told of them.

use crate::names::named_enum;

/// A step of a long job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// Storing and checking ids and attributes. Counts values.
    Ids,
    /// Reading the training sample. Counts rows.
    Sample,
    /// Clustering the sample. Counts leaves.
    Train,
    /// Storing rows and filing them under leaves. Counts rows.
    Encode,
    /// Sorting codes by leaf. Counts codes.
    Merge,
    /// Measuring recall against effort. Counts queries.
    Calibrate,
    /// Answering queries. Counts queries.
    Search,
    /// Copying rows to another file. Counts rows.
    Copy,
    /// Reading checksums. Counts bytes.
    Verify,
    /// Reading files that a sync cannot otherwise tell from those that are stored. Counts rows.
    Compare,
    /// Parsing a large text file. Counts bytes.
    Parse,
    /// Copying an index's files to another folder. Counts bytes.
    Transfer,
    /// Searching for each row's neighbours, to optimize an index. Counts rows.
    Neighbours,
    /// Choosing and coding each row's links. Counts rows.
    Link,
}

named_enum!(Stage, "stage");

/// How far a stage has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The stage that is running.
    pub stage: Stage,
    /// Units finished.
    pub done: u64,
    /// Units in the stage.
    pub total: u64,
}
