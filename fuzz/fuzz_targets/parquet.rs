//! The pages, levels and dictionaries of Parquet columns.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ecp_core::fuzz_file("input.parquet", bytes));
