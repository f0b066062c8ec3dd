//! npy headers, and the zip members of npz.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ecp_core::internals::fuzz_file("input.npy", bytes));
