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
    /// The number of bits that differ. Rows are packed eight bits to a byte, as u8 or as i8 that are 128 less, or else
    /// have a 0 or a 1 for each bit.
    Hamming,
}

impl Metric {
    /// The metric that gives the same distances between rows of floats. Bits are floats of 0 and 1.
    pub(crate) fn of_floats(self) -> Self {
        if self == Self::Hamming { Self::L2 } else { self }
    }
}

named_enum!(Metric, "metric");
