//! Counts rows without searching them.

use super::Index;
use crate::error::Result;
use crate::filter::Filter;

impl Index {
    /// How many live rows pass `filter`. They are the ones that a delete with it would remove from this commit.
    pub fn count(&self, filter: &Filter) -> Result<u64> {
        Ok(filter.select(self.snapshot(), false)?.count)
    }
}
