//! Tests of the readers and writers, in one binary because linking is slow.
//!
//! These make their own files. `tests/python` checks the same formats against their official libraries.

#![cfg(all(feature = "hdf5", feature = "zarr", feature = "parquet"))]

mod damage;
mod files;
mod folders;
mod id_lists;
mod memory;
mod record_batches;
mod shared_cases;
mod writing;
