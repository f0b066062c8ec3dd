//! Tests of `ecp_core` through its public interface. Those of millions of rows run with `--ignored`.

mod build;
mod damage;
mod disk;
mod faults;
mod filters;
mod fixtures;
mod folders;
mod model;
mod paging;
mod recall;
#[path = "../support/rows.rs"]
mod rows;
mod scratch;
mod search;
mod service;
mod stores;
mod update;
