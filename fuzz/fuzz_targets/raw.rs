//! The vecs and bin formats.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ["input.fvecs", "input.u8bin", "input"]
    .iter()
    .for_each(|name| ecp_core::internals::fuzz_file(name, bytes)));
