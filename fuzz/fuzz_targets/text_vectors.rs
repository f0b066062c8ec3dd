//! Vectors in JSON lines, CSV and word vector files, which are told apart by their content.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ecp_core::internals::fuzz_file("input", bytes));
