//! What a searcher holds while it scouts.

use foldhash::HashMap;

use crate::storage::Wave;

#[derive(Clone, Default)]
pub(super) struct Scout {
    pub(super) wave: Wave,
    /// The standard error of each scanned row's estimate.
    pub(super) errors: HashMap<u32, f32>,
    /// The attribute that groups are made by, and how many more rows the search may lack.
    pub(super) grouped: Option<(usize, usize)>,
}

impl Scout {
    pub(super) fn has_given_up(&self) -> bool {
        self.grouped.is_some_and(|(_, may_lack)| may_lack == 0)
    }
}
