//! What training produces, and its two uses: filing rows under leaves, and probing for the leaves of a query.

mod bytes;
mod filing;
mod probe;
mod tree;

pub(crate) use bytes::TreeBytes;
pub(crate) use filing::{Encoder, Filer};
pub(crate) use probe::{Probe, Probed};
pub(crate) use tree::{Model, TreeArrays};
