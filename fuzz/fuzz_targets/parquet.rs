//! The pages, levels and dictionaries of Parquet columns.

#![no_main]

/// The parquet crate panics on some damaged files, and ecp reports that as an error. Any other panic is a finding.
fn let_the_crate_panic() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|at| at.file().contains("/parquet-") || at.file().contains("/bytes-")) {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: let_the_crate_panic(), |bytes: &[u8]| {
    std::panic::catch_unwind(|| ecp_core::internals::fuzz_file("input.parquet", bytes)).ok();
});
