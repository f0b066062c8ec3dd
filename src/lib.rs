//! Holds the tests, benchmarks and examples that span the ecp crates. The library is `ecp_core`.
