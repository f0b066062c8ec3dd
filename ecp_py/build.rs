//! Lets plain `cargo build` link the module on macOS too, where Python's symbols must be left for the loader.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
