//! Object storage: a blocking [`Client`] for `s3://` and `https://`, and over it the back end for an index in a bucket.

mod bucket;
mod client;
mod connection;
mod credentials;
mod engine;
mod failure;
mod lease;
mod meta;
mod object;
mod settings;
mod transport;
mod upload;
mod workspace;

pub(super) use bucket::Bucket;
pub(crate) use client::Client;
pub(crate) use engine::Pending;
pub(crate) use meta::Meta;
