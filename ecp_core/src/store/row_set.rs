//! Stores sets of rows, such as the deleted ones.

use roaring::RoaringBitmap;

use super::array::ZarrType;
use super::arrays;
use super::unit::{Unit, UnitWriter};
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::storage::{Access, Root};

/// Writes a set of rows into a unit.
pub(crate) fn write_rows(unit: &mut UnitWriter, rows: impl IntoIterator<Item = u32>) -> Result<()> {
    let mut array = unit.appender(arrays::ROWS, ZarrType::Uint32, None)?;
    rows.into_iter().try_for_each(|row| array.push(&row.to_le_bytes()))?;
    unit.close_appender(array)
}

/// The union of the rows that `units` list.
pub(crate) fn read_dead<'a>(root: &Root, units: impl IntoIterator<Item = &'a Unit>) -> Result<RoaringBitmap> {
    /// Bytes read at once, so that a long list takes little more memory than its set.
    const WINDOW: u64 = 256 << 10;
    let (mut dead, mut buffer) = (RoaringBitmap::new(), AlignedBytes::default());
    for unit in units.into_iter().filter(|unit| unit.has(arrays::ROWS)) {
        let file = unit.open(root, arrays::ROWS, &Access::Direct)?;
        for start in (0..file.len()).step_by(WINDOW as usize) {
            let bytes = file.read(start, (file.len() - start).min(WINDOW) as usize, &mut buffer)?;
            dead.extend(bytes.as_chunks().0.iter().map(|row| u32::from_le_bytes(*row)));
        }
    }
    Ok(dead)
}
