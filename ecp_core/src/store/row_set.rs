//! Stores sets of rows, such as the deleted ones: as a list, and if that is long also as a bitmap, which loads faster.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::array::ZarrType;
use super::arrays;
use super::sieve::from_sorted;
use super::unit::{Unit, UnitWriter};
use crate::error::{Result, invalid};
use crate::kernel::AlignedBytes;
use crate::storage::{Access, ReadFile, Root};

/// A shorter list loads in about the time that opening another file takes.
const LEAST_FOR_BITMAP: u64 = 4096;
/// Bytes read at once, so that a long list takes little more memory than its set.
const WINDOW_BYTES: u64 = 256 << 10;

fn bitmap_name(name: &str) -> String {
    format!("{name}_bitmap")
}

/// Writes a set of rows as the array `name`.
pub(super) fn write_set(unit: &mut UnitWriter, name: &str, rows: &RoaringBitmap) -> Result<()> {
    let mut array = unit.appender(name, ZarrType::Uint32, None)?;
    rows.iter().try_for_each(|row| array.push(&row.to_le_bytes()))?;
    unit.close_appender(array)?;
    if rows.len() < LEAST_FOR_BITMAP {
        return Ok(());
    }
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes).map_err(|cause| invalid!("a set of rows cannot be stored: {cause}"))?;
    unit.put(&bitmap_name(name), ZarrType::Uint8, None, &bytes)
}

/// Reads the set called `name`, if `open` finds its array.
pub(super) fn read_set(
    name: &str,
    mut open: impl FnMut(&str) -> Result<Option<Arc<ReadFile>>>,
) -> Result<Option<RoaringBitmap>> {
    let Some(list) = open(name)? else { return Ok(None) };
    let rows = match open(&bitmap_name(name))? {
        Some(bitmap) => {
            RoaringBitmap::deserialize_from(bitmap.read(0, bitmap.len() as usize, &mut AlignedBytes::default())?)
                .map_err(|cause| bitmap.corrupt(cause))?
        }
        None => read_rows(&list, 0..list.len() / 4)?,
    };
    if rows.len() * 4 == list.len() { Ok(Some(rows)) } else { Err(list.corrupt("the rows differ from their bitmap")) }
}

/// The rows at `places` in an array of them, where they must be in order.
pub(super) fn read_rows(list: &ReadFile, places: std::ops::Range<u64>) -> Result<RoaringBitmap> {
    let (mut rows, mut buffer, end) = (RoaringBitmap::new(), AlignedBytes::default(), places.end.saturating_mul(4));
    for start in (places.start.saturating_mul(4)..end).step_by(WINDOW_BYTES as usize) {
        let bytes = list.read(start, (end - start).min(WINDOW_BYTES) as usize, &mut buffer)?;
        let more = bytemuck::try_cast_slice(bytes).ok().and_then(from_sorted);
        rows |= more.ok_or_else(|| list.corrupt("the rows are out of order"))?;
    }
    Ok(rows)
}

/// Writes a set of rows into a unit.
pub(crate) fn write_rows(unit: &mut UnitWriter, rows: &RoaringBitmap) -> Result<()> {
    write_set(unit, arrays::ROWS, rows)
}

/// The union of the disjoint sets that `units` list, given that of some `earlier` units.
pub(super) fn read_dead_since(
    root: &Root,
    units: &[Unit],
    (earlier, dead): (&[Unit], &RoaringBitmap),
) -> Result<RoaringBitmap> {
    let (shared, newer) = units.split_at(units.iter().zip(earlier).take_while(|(unit, old)| unit == old).count());
    let rows = read_dead(root, newer)?;
    // The counts agree only if the newer units hold every row of those that they replaced, as they do after a merge.
    let merged = rows.union_len(dead) == units.iter().map(|unit| unit.rows(arrays::ROWS)).sum::<u64>();
    Ok(if merged { rows | dead } else { rows | read_dead(root, shared)? })
}

/// The union of the rows that `units` list.
pub(crate) fn read_dead<'a>(root: &Root, units: impl IntoIterator<Item = &'a Unit>) -> Result<RoaringBitmap> {
    let mut dead = RoaringBitmap::new();
    for unit in units {
        let open = |array: &str| unit.has(array).then(|| unit.open(root, array, &Access::Direct).map(Arc::new));
        dead |= read_set(arrays::ROWS, |array| open(array).transpose())?.unwrap_or_default();
    }
    Ok(dead)
}
