//! Appends rows, and retires those that they replace.

use std::sync::Arc;

use serde::Serialize;

use super::continuation::with_known_columns;
use super::held_files::refuse_held_files;
use super::writer::IndexWriter;
use crate::build::warn_of_skipped;
use crate::build::{Allowance, Coding, Input, OnDuplicate, Recipe, RowSource, adopt_model, centre_on_rows};
use crate::error::{Result, invalid};
use crate::flags::{IDS, IDS_FILE, REPLACE};
use crate::kernel::AlignedBytes;
use crate::model::Filer;
use crate::store::{MAX_ROWS, Manifest, Snapshot, Table};

/// Says whether a row of the input replaces the stored row that has its id, or is left out.
pub(super) type Referee<'a> = &'a dyn Fn(&Snapshot, u64, u32) -> Result<bool>;

/// What [`IndexWriter::add`] or [`IndexWriter::upsert`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AddSummary {
    /// Rows stored, counting those that replaced another.
    pub added: u64,
    /// Rows that were replaced.
    pub replaced: u64,
    /// Invalid rows that were skipped.
    pub skipped: u64,
    /// Rows left out because another in the input had the same id.
    pub duplicates: u64,
    /// If no ids were given: that of the first row. The rest count up from it.
    pub first_id: Option<u64>,
}

impl IndexWriter {
    /// Appends rows. It is an error if the index has any of their ids.
    ///
    /// Ids and attributes that the input does not give are read from its files, if they have the columns that the index
    /// was built from. Rows are numbered only in an index whose first rows were, and there a file is not taken twice.
    pub fn add<'a>(&mut self, input: impl Into<Input<'a>>) -> Result<AddSummary> {
        self.append(input.into(), false)
    }

    /// Appends rows, each replacing the row that has its id and keeping those of its attributes that the input
    /// does not give. The last write to an id wins. Columns are found as for [`add`](Self::add), and ids are needed.
    pub fn upsert<'a>(&mut self, input: impl Into<Input<'a>>) -> Result<AddSummary> {
        let mut input = input.into();
        input.on_duplicate.get_or_insert(OnDuplicate::Last);
        self.append(input, true)
    }

    fn append(&mut self, input: Input<'_>, replace: bool) -> Result<AddSummary> {
        let row_source = input.rows_for(self.pending.manifest.row_format(), &self.resources)?;
        self.pending.require_dim(row_source.name(), row_source.dim())?;
        if row_source.rows() == 0 {
            return input.check_columns(&*row_source).map(|()| AddSummary::default());
        }
        let input = with_known_columns(input, &self.pending.manifest, (row_source.name(), row_source.rows()), replace)?;
        input.check_columns(&*row_source)?;
        if replace && input.ids.is_none() {
            return Err(invalid!(
                "{}: rows with no ids can replace none; say which rows they are with {IDS} or {IDS_FILE}",
                row_source.name()
            ));
        }
        let _columns = input.hold_columns(&self.resources);
        self.store(&input, &*row_source, replace, None)
    }

    /// Appends rows whose columns are complete. A sync, which knows its files, passes a `referee`.
    pub(super) fn store(
        &mut self,
        input: &Input<'_>,
        row_source: &dyn RowSource,
        replace: bool,
        referee: Option<Referee<'_>>,
    ) -> Result<AddSummary> {
        if self.pending.manifest.stored_rows().saturating_add(row_source.rows() as u64) > MAX_ROWS {
            return Err(invalid!(
                "{}: the index would pass its limit of {MAX_ROWS} stored rows; compact it, or start another",
                row_source.name()
            ));
        }
        self.change(|writer| writer.appended(input, row_source, replace, referee))
    }

    fn appended(
        &mut self,
        input: &Input<'_>,
        row_source: &dyn RowSource,
        replace: bool,
        referee: Option<Referee<'_>>,
    ) -> Result<(Manifest, AddSummary)> {
        let (mut manifest, count) = (self.pending.manifest.clone(), row_source.rows());
        input.pass_meta_to(&mut manifest)?;
        let rows = manifest.stored_rows()..manifest.stored_rows() + count as u64;
        let recipe = manifest
            .model
            .is_none()
            .then(|| Recipe::new(manifest.options, manifest.dim, count, count, None))
            .transpose()?;
        let leaves = recipe.map_or(self.pending.leaves(), |recipe| recipe.shape.leaves);
        let allowance = Allowance::new(&self.resources, row_source, leaves, recipe.as_ref())?;
        if input.ids.is_none() && referee.is_none() {
            refuse_held_files(&self.pending, &input.files(), row_source, &self.resources)?;
        }
        let steps = self.steps();
        steps.require_space(&manifest, count, true)?;

        let table = steps.table(rows.clone(), allowance.spare);
        let draft = table.begin(input, &mut manifest)?;
        let mut clashes = self.clashes(&draft.open(self.root(), &manifest)?, replace, input)?;
        let (table, mut dead) = draft.finish(&mut manifest, Some((&self.pending, &clashes)))?;
        for (referee, (new, old)) in referee.into_iter().cycle().zip(&clashes) {
            if !referee(&self.pending, u64::from(*new) - rows.start, *old)? {
                dead.insert(*new);
            }
        }
        let mut summary = AddSummary { duplicates: dead.len(), first_id: table.first_id, ..AddSummary::default() };
        manifest.tables.push(table);

        let model = match &recipe {
            Some(recipe) => {
                let (model, unit) = steps.train(&manifest, (row_source, &dead), recipe, &allowance)?;
                adopt_model(&mut manifest, unit, recipe, count as u64 - dead.len());
                model
            }
            None => self.pending.model.clone().ok_or_else(|| invalid!("the index has no model"))?,
        };
        let trained_rows = manifest.model.as_ref().map_or(1, |model| model.trained_rows);
        centre_on_rows(&mut manifest.format, row_source, (&model.space, trained_rows))?;
        let filer = self
            .filer
            .take()
            .filter(|filer| Arc::ptr_eq(&filer.model, &model))
            .unwrap_or_else(|| Filer::unchecked(model));
        let (leaf_size, first_row, skip_invalid) = (manifest.leaf_size(), rows.start, input.skip_invalid);
        let coding = Coding {
            row_source,
            format: manifest.format.clone(),
            filer: &filer,
            leaf_size,
            first_row,
            first_unseen: recipe.is_none().then_some(first_row),
            dead: &dead,
            skip_invalid,
            allowance: &allowance,
        };
        let skipped = self.encode_into(&mut manifest, &coding, true)?;
        self.filer = Some(filer);
        if recipe.is_some() {
            self.steps().even_out(&mut manifest)?;
        }

        summary.skipped = skipped.len();
        warn_of_skipped(summary.skipped);
        dead |= skipped;
        // A row that was skipped replaces nothing.
        clashes.retain(|(new, _)| !dead.contains(*new));
        (summary.added, summary.replaced) = (count as u64 - dead.len(), clashes.len() as u64);
        dead.extend(clashes.into_iter().map(|(_, old)| old));
        self.steps().bury(&mut manifest, 0, &dead)?;
        Ok((self.tidied(manifest)?, summary))
    }

    /// Each new row whose id a live row has, in order, with that row. Without `replace`, any such row is an error.
    fn clashes(&self, table: &Table, replace: bool, input: &Input<'_>) -> Result<Vec<(u32, u32)>> {
        let Some(ids) = input.ids.as_ref().filter(|_| !self.pending.tables.is_empty()) else { return Ok(Vec::new()) };
        let mut clashes = Vec::new();
        self.pending.finder().each_shared(table, |new, old| {
            clashes.push((new, old));
            self.resources.check_cancelled()
        })?;
        clashes.sort_unstable();
        match clashes.first().filter(|_| !replace) {
            None => Ok(clashes),
            Some((new, _)) => Err(invalid!(
                "{}: the id {:?} (row {}) exists already in {}; pass {REPLACE} to replace such rows",
                ids.name(),
                table.id(*new, &mut AlignedBytes::default())?.to_string(),
                u64::from(*new) - table.rows.start,
                self.root()
            )),
        }
    }
}
