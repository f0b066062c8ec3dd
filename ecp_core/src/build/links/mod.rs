//! Links each row to its neighbours, which is what optimizing an index does.
//!
//! First every row is searched for (`neighbours`). Then each row chooses among its own neighbours and the rows whose
//! neighbour it is (`chosen`), and codes the chosen ones against itself (`coder`).
//!
//! Invariant: the units depend only on the index, and not on threads, memory or interruptions.

mod chosen;
mod coder;
mod job;
mod neighbours;

pub(crate) use job::Resume;
