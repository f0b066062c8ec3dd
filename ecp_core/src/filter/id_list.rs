//! Finds the rows that a file of ids names, without holding the ids.

use std::path::Path;

use roaring::RoaringBitmap;

use crate::error::{EcpError, Result, invalid};
use crate::id::{Id, IdKind, whole_u64};
use crate::source::Column;
use crate::store::Snapshot;
use crate::value::{Cell, CellSink, ValueKind};

/// A file of ids to search among, leave out or delete. As a [`Filter`](crate::Filter), it passes the rows that have one of them.
///
/// The file is read each time that the filter is evaluated. That fails where the list would silently miss its rows: if it
/// holds text and the index numbers, or the reverse, or if a first line that looks like a header is also an id of the index.
#[derive(Debug, Clone)]
pub struct IdList(pub(super) Column);

impl IdList {
    /// Opens the file as [`Column::open`] does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Column::open(&[path], "").map(Self)
    }

    /// Opens a list of rows to delete or leave out. It refuses the table of [`Index::dedup`](crate::Index::dedup), which
    /// lists the rows to keep too.
    pub fn open_unwanted(path: impl AsRef<Path>) -> Result<Self> {
        let (path, list) = (path.as_ref(), Self::open(&path)?);
        let find = |name| Column::find(&[path], name, None).ok().flatten();
        let keep = (list.0.name_in_file() == Some("id")).then(|| find("group").and_then(|_| find("keep")));
        if let Some(keep) = keep.flatten().filter(|keep| keep.kind() == Some(ValueKind::Bool)) {
            keep.each_as(&mut Default::default(), ValueKind::Bool, &mut |cell| match cell {
                Cell::Bool(true) => Err(invalid!(
                    "{}: is a table of duplicates, which lists the rows to keep too; give the file that `ecp dedup --dropped` writes",
                    crate::storage::redacted(path).display()
                )),
                _ => Ok(()),
            })?;
        }
        Ok(list)
    }

    /// The number of ids, counting repeats.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no ids.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What `hash` makes of each id. A list that cannot be read gives fewer, but has by then failed as a filter.
    pub(super) fn hashes(&self, hash: fn(&Id) -> u128) -> Vec<u128> {
        let mut hashes = Vec::with_capacity(self.len());
        let mut add = |id: Cell<'_>| {
            hashes.push(hash(&if let Cell::Text(text) = id { text.into() } else { id.to_string().into() }));
            Ok(())
        };
        let _ = self.0.id_kind().and_then(|kind| self.0.each_id(kind, &mut add));
        hashes
    }

    pub(super) fn rows(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        let (mut rows, mut finder) = (RoaringBitmap::new(), snapshot.finder());
        match snapshot.manifest.id_kind.unwrap_or_default() {
            _ if snapshot.live_rows == 0 => {}
            IdKind::U64 => self.each_fetched(snapshot, IdKind::U64, &mut |id| {
                let Cell::Int(number) = id else { return Ok(()) };
                finder.row_of(&Id::U64(number as u64)).map(|row| rows.extend(row))
            })?,
            IdKind::Text => return self.rows_of_text(snapshot),
        }
        Ok(rows)
    }

    /// Streams the ids. For an index on a server, each comes once its lookup has been sent for, along with its neighbours'.
    fn each_fetched(&self, snapshot: &Snapshot, kind: IdKind, visit: CellSink<'_>) -> Result<()> {
        if snapshot.distant().is_none() {
            return self.0.each_id(kind, visit);
        }
        let (mut waiting, most) = (Vec::new(), snapshot.lookups_per_wave());
        let mut pass_on = |ids: &mut Vec<Id>| {
            snapshot.fetch_ids(ids, None)?;
            ids.drain(..).try_for_each(|id| match id {
                Id::U64(number) => visit(Cell::Int(number.into())),
                Id::Text(text) => visit(Cell::Text(&text)),
            })
        };
        self.0.each_id(kind, &mut |id| {
            match id {
                Cell::Text(text) => waiting.push(text.into()),
                Cell::Int(number) => waiting.push(Id::U64(number as u64)),
                _ => {}
            }
            if waiting.len() < most { Ok(()) } else { pass_on(&mut waiting) }
        })?;
        pass_on(&mut waiting)
    }

    fn rows_of_text(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        let (column, mut rows, mut finder) = (&self.0, RoaringBitmap::new(), snapshot.finder());
        let (mut first, mut numerals) = (None, true);
        self.each_fetched(snapshot, IdKind::Text, &mut |id| {
            let Cell::Text(text) = id else { return Ok(()) };
            let (mut row, mut spelled) = (finder.row_of(&text.into())?, whole_u64(text).is_some());
            if let Some(plain) = unadorned(text) {
                match (row, finder.row_of(&plain)?) {
                    (None, Some(other)) => (row, spelled) = (Some(other), false),
                    (Some(_), Some(_)) if text.starts_with('\'') => {
                        return Err(invalid!(
                            "{}: {text:?} is an id of the index, and also how CSV holds its id {:?}; save the list as Parquet or npy",
                            column.name(),
                            plain.to_string()
                        ));
                    }
                    _ => {}
                }
            }
            first.get_or_insert_with(|| text.to_owned());
            numerals &= spelled;
            rows.extend(row);
            Ok(())
        })?;
        for (path, line) in column.header_lines() {
            if finder.row_of(&line.into())?.is_some_and(|row| !rows.contains(row)) {
                return Err(invalid!(
                    "{}: the line {line:?} looks like a header, but is also an id of the index; remove it if it is a header, or else put the line \"id\" at the top",
                    path.display()
                ));
            }
        }
        match first.filter(|_| numerals && rows.is_empty()) {
            Some(first) if !has_numeral(snapshot)? => Err(invalid!(
                "{}: holds only numbers, such as {first}, and no id of the index is one; list the ids that the rows were given",
                column.name()
            )),
            _ => Ok(rows),
        }
    }
}

/// Whether any text id that the index stores spells a number.
fn has_numeral(snapshot: &Snapshot) -> Result<bool> {
    let mut visit = |id: Cell<'_>| match id {
        Cell::Text(text) if whole_u64(text).is_some() => Err(EcpError::Cancelled),
        _ => Ok(()),
    };
    match snapshot.tables.iter().try_for_each(|table| table.for_each(None, &mut visit)) {
        Err(EcpError::Cancelled) => Ok(true),
        other => other.map(|()| false),
    }
}

/// The id that `text` was before a program saved it, if that could be another: `101` for `101.0`, and `-1` for `'-1`,
/// which is how CSV keeps a spreadsheet from running text as a formula.
fn unadorned(text: &str) -> Option<Id> {
    let guarded = text.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@', '\t', '\r']));
    guarded.map(str::to_owned).or_else(|| whole_u64(text).map(|n| n.to_string()).filter(|n| n != text)).map(Id::Text)
}
