//! How far a query goes.

pub(crate) mod plan;
pub(crate) mod settling;
