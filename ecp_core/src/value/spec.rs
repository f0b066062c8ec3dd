//! Reads `NAME:TYPE`, as it declares an attribute.

use super::types::ValueKind;
use crate::error::Result;

impl ValueKind {
    /// The name in `spec`, and the type after its last colon if it has one. So a name with a colon needs its type.
    pub(crate) fn split_from(spec: &str) -> Result<(&str, Option<Self>)> {
        spec.rsplit_once(':').map_or(Ok((spec, None)), |(name, kind)| Ok((name, Some(kind.parse()?))))
    }
}
