//! Flags that take one of a few names.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ecp_core::EcpError;

/// A flag that takes one of the library's names, which help and completion then list.
pub(crate) fn named<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = EcpError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

pub(super) const STORED_TYPES: &[&str] = &["f32", "f16", "bf16"];
pub(crate) const STORES: &[&str] = &["f32", "f16", "bf16", "q8", "q6", "q4"];
pub(crate) const METRICS: &[&str] = &["l2", "ip", "cosine", "hamming"];
