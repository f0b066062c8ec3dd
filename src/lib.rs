//! Holds the tests, benchmarks and examples that span the ecp crates.

/// The code in the Rust manual runs.
#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
