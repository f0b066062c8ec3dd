//! Reads rows and columns from the files that people have.
