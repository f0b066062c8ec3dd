//! The columns of a table, on their way to another file beside its vectors.

use std::path::{Path, PathBuf};

use super::Column;
use super::named::ColumnFiles;
use super::part::Part;
use super::spooled::{ColumnSpill, SpooledColumn};
use crate::budget::Reservation;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::{Holds, Item, Scalar};
use crate::plural::counted;
use crate::progress::Resources;
use crate::source::embeddings::EmbeddingsSource;
use crate::source::shards::Carried;
use crate::value::{Cell, ValueKind};

/// Values between checks for cancellation, so that the check costs nothing beside them.
const CELLS_PER_CHECK: usize = 1 << 14;

impl EmbeddingsSource<'_> {
    /// Whether a conversion carries the other columns to an output that `holds` so much.
    pub(crate) fn carries_to(&self, holds: Holds) -> bool {
        matches!(
            (self.carried(), holds),
            (Carried::Always, Holds::Table | Holds::Arrays) | (Carried::ToTables, Holds::Table)
        )
    }

    /// The names of the columns that a conversion to a table would carry.
    pub(crate) fn carried_names(&self) -> Result<Vec<String>> {
        let paths: Vec<&Path> = match self.carried() {
            Carried::Never => return Ok(Vec::new()),
            // One footer stands for those of the other shards.
            Carried::ToTables => self.paths().take(1).collect(),
            Carried::Always => self.given_paths().iter().map(PathBuf::as_path).collect(),
        };
        let mut names = ColumnFiles::new(&paths).within(self.tables()).names_but(&[], self.dataset())?;
        names.retain(|name| Some(name.as_str()) != self.own_ids_name());
        Ok(self.own_ids_name().map(str::to_owned).into_iter().chain(names).collect())
    }

    /// Those columns, with the memory that they hold. They wait in a spill, since a writer may ask for any range of rows.
    pub(crate) fn carried_items<'i>(&self, resources: &Resources) -> Result<(Vec<Item<'i>>, Reservation)> {
        let (mut items, mut memory) = (Vec::new(), resources.pool().hold(0));
        let ids = self.own_ids()?;
        let mut files = ColumnFiles::new(self.given_paths()).within(self.tables());
        let others = files.all_but(&Vec::from_iter(&ids), self.dataset(), self.rows())?;
        let spill = ColumnSpill::in_folder(&crate::formats::scratch_folder(resources))?;
        for (name, column) in self.own_ids_name().map(str::to_owned).zip(ids).into_iter().chain(others) {
            if column.len() != self.rows() {
                // A note or a log may lie in the folder of the shards.
                let is_in_shard = |part: &Part| self.paths().any(|shard| shard == part.path);
                if self.tables().is_none() && !column.parts().iter().any(is_in_shard) {
                    continue;
                }
                let (values, rows) = (counted(column.len(), "value"), counted(self.rows(), "row"));
                return Err(invalid!("{}: has {values} for {rows}; give only the shards", column.name()));
            }
            let _reading = resources.pool().reserve(column.reading_bytes(), format!("read {}", column.name()))?;
            memory.grow(SpooledColumn::RESIDENT_BYTES, "carry the columns")?;
            items.push(column.spilled(name, spill.clone(), resources)?);
        }
        Ok((items, memory))
    }
}

impl Column {
    fn spilled<'i>(&self, name: String, spill: ColumnSpill, resources: &Resources) -> Result<Item<'i>> {
        let kind = self.kind().unwrap_or(ValueKind::Text);
        let mut spooled = SpooledColumn::new(spill, self.name().to_owned());
        let (mut row, mut nullable, mut unsigned) = (0usize, false, false);
        self.stream(kind, &mut |cell| {
            let is_own = ValueKind::of(cell).is_none_or(|own| own == kind);
            let Some(cell) = is_own.then_some(cell).or_else(|| kind.losslessly(cell, self.precision())) else {
                let (place, fault) = (self.place(row as u64), kind.fault(cell).0);
                return Err(invalid!("{}: {place} is {cell}, {fault}; correct it, or write .npy", self.name()));
            };
            nullable |= cell == Cell::Null;
            unsigned |= matches!(cell, Cell::Int(number) if number > i64::MAX.into());
            row += 1;
            if row.is_multiple_of(CELLS_PER_CHECK) {
                resources.check_cancelled()?;
            }
            spooled.push(cell)
        })?;
        let scalar = match self.precision() {
            Some(EmbeddingDtype::F32) => Scalar::F32,
            _ if unsigned => Scalar::UInt(8),
            _ => Some(kind).into(),
        };
        Ok(Item::column(name, self.len(), scalar, nullable, move |rows, sink| spooled.read(rows, sink)))
    }
}
