//! Tests of the readers and writers, in one binary because linking is slow.

#![cfg(all(feature = "hdf5", feature = "zarr", feature = "parquet"))]

mod shared_cases;
