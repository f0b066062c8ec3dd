//! Chooses the types in which attributes go to Parquet and Arrow, which fix them before the first row.

use crate::error::Result;
use crate::formats::{Scalar, TimeRange};
use crate::index::Index;
use crate::kernel::AlignedBytes;
use crate::value::ValueKind;

/// The type of the attribute `name`. Times get the unit that suits all that `survey` adds.
pub(super) fn scalar_of(
    name: &str,
    kind: Option<ValueKind>,
    survey: impl FnOnce(&mut TimeRange) -> Result<()>,
) -> Result<Scalar> {
    let mut scalar = Scalar::from(kind);
    if let Scalar::Time(tick) = &mut scalar {
        let mut range = TimeRange::default();
        survey(&mut range)?;
        *tick = range.tick(name)?;
    }
    Ok(scalar)
}

/// The type that holds the attribute at `place` in all of `rows`.
pub(super) fn stored_scalar(index: &Index, place: usize, mut rows: impl Iterator<Item = u32>) -> Result<Scalar> {
    let (attribute, snapshot, mut buffer) = (&index.attributes()[place], index.snapshot(), AlignedBytes::default());
    scalar_of(&attribute.name, attribute.kind, |range| {
        rows.try_for_each(|row| snapshot.table_of(row).cell(place, row, &mut buffer).map(|cell| range.add(cell)))
    })
}
