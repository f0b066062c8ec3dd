//! The distances that an index can use.

use crate::names::named_enum;

/// How rows are compared. For every metric, a smaller distance is nearer.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Default, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum Metric {
    /// Squared Euclidean distance.
    #[default]
    L2,
    /// The inner product, negated.
    Ip,
    /// One minus the cosine. A vector of zeros is at distance 1 from everything.
    Cosine,
}

named_enum!(Metric, "metric");
