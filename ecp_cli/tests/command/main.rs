//! Tests of the real `ecp` binary. Those of millions of rows run with `--ignored`.

mod crashes;
mod ids;
mod manual;
mod memory;
mod output;
#[path = "../../../tests/support/rows.rs"]
mod rows;
mod shell;
mod stages;
mod system;
