//! CSV files and lists of ids.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ["input.csv", "input.txt"]
    .iter()
    .for_each(|name| ecp_core::internals::fuzz_file(name, bytes)));
