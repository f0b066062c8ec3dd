//! Counts an input's ids and attributes against the cap, before and after their files are opened.

use std::path::Path;

use super::allowance::Allowance;
use super::input::Input;
use super::recipe::Recipe;
use crate::budget::Reservation;
use crate::error::Result;
use crate::progress::Resources;
use crate::source::{Column, opened_bytes};
use crate::store::IndexOptions;

impl Input<'_> {
    /// Refuses [`columns`](Self::columns) that the cap of `resources` could not hold, before it opens them. Each column of
    /// each file takes a few hundred bytes, which tells only with thousands of files.
    #[must_use]
    #[doc(hidden)]
    pub fn within(mut self, resources: &Resources) -> Self {
        self.resources = Some(resources.clone());
        self
    }

    /// Counts the open columns, and the reading of one of them.
    pub(crate) fn hold_columns(&self, resources: &Resources) -> Reservation {
        let columns = || self.ids.iter().chain(self.attributes.iter().map(|(_, column)| column));
        let reading = columns().map(Column::reading_bytes).max().unwrap_or(0);
        resources.pool().hold(reading.saturating_add(columns().map(Column::resident_bytes).sum()))
    }

    /// Refuses to open `named` columns of `paths`, or with `all` every one, unless they fit.
    pub(super) fn check_room(&self, paths: &[&Path], named: usize, all: bool) -> Result<()> {
        let Some(pool) = self.resources.as_ref().and_then(Resources::capped_pool).filter(|_| named > 0 || all) else {
            return Ok(());
        };
        let (bytes, rows) = (opened_bytes(paths, named, all), self.row_source(None)?);
        if bytes == 0 || bytes.saturating_add(rows.access(1).resident) <= pool.free() {
            return Ok(());
        }
        // The cap that is named must also cover the work that follows, which is at most a build of these rows.
        let resources = self.resources.clone().unwrap_or_default().shared();
        let _columns = resources.pool().hold(bytes);
        let recipe = Recipe::new(IndexOptions::default(), rows.dim(), rows.rows(), rows.rows(), None)?;
        Allowance::new(&resources, &*rows, recipe.shape.leaves, Some(&recipe)).map(drop)
    }
}
