//! Writes rows in other formats.
