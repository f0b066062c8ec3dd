//! Finds stored rows by their ids.

use super::handle::Index;
use crate::error::{EcpError, Result};
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::search::Row;
use crate::store::Attribute;

impl Index {
    pub(super) fn row_of(&self, id: &Id) -> Result<u32> {
        let missing =
            || EcpError::NotFound(format!("{}: no row has the id {:?}", self.path().display(), id.to_string()));
        self.snapshot().fetch_ids(std::slice::from_ref(id), Some(&[]))?;
        self.snapshot().finder().row_of(id)?.ok_or_else(missing)
    }

    /// The stored row with this id, if there is one.
    pub fn get(&self, id: impl Into<Id>) -> Result<Option<Row>> {
        Ok(self.get_many(&[id.into()])?.pop().flatten())
    }

    /// The same for each of `ids`. For an index at a URL, they share their round trips.
    pub fn get_many(&self, ids: &[Id]) -> Result<Vec<Option<Row>>> {
        let _memory = self.reserve(0, "read this index")?;
        let (snapshot, fields) = (self.snapshot(), Vec::from_iter(0..self.attributes().len()));
        let (mut finder, mut rows) = (snapshot.finder(), Vec::with_capacity(ids.len()));
        // A few fields take as many bytes to fetch as a lookup does.
        for ids in ids.chunks(snapshot.lookups_per_wave().div_ceil(1 + fields.len() / 4)) {
            snapshot.fetch_ids(ids, Some(&fields))?;
            for id in ids {
                rows.push(finder.row_of(id)?.map(|row| self.stored_row(row)).transpose()?);
            }
        }
        Ok(rows)
    }

    fn stored_row(&self, row: u32) -> Result<Row> {
        let (snapshot, mut buffer) = (self.snapshot(), AlignedBytes::default());
        let table = snapshot.table_of(row);
        let attribute = |(place, attribute): (usize, &Attribute)| {
            Ok((attribute.name.clone(), table.value(place, row, &mut buffer)?))
        };
        let attributes = self.attributes().iter().enumerate().map(attribute).collect::<Result<_>>()?;
        Ok(Row {
            id: table.id(row, &mut buffer)?,
            vector: snapshot.manifest.row_format().shown(snapshot.vector(row)?),
            attributes,
        })
    }

    /// `id` as the index holds it: a number if text spells one of its numbers, and the reverse.
    #[doc(hidden)]
    pub fn stored_id(&self, id: impl Into<Id>) -> Result<Id> {
        let row = self.row_of(&id.into())?;
        self.snapshot().table_of(row).id(row, &mut AlignedBytes::default())
    }
}
