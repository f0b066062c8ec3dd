#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ecp_core::internals::fuzz_file("input.arrow", bytes));
