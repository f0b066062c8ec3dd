//! The index of a pandas frame, where Parquet's footer holds it in place of a column.

use parquet::file::metadata::FileMetaData;
use serde::Deserialize;

/// A `RangeIndex` that has a name.
#[derive(Deserialize)]
pub(super) struct RangeIndex {
    pub(super) name: String,
    start: i64,
    stop: i64,
    step: i64,
}

impl RangeIndex {
    /// `None` also if it does not have `rows` values, as when the file holds only some rows of the frame.
    pub(super) fn of(footer: &FileMetaData, rows: u64) -> Option<Self> {
        #[derive(Deserialize)]
        struct Frame {
            index_columns: [RangeIndex; 1],
        }
        let json = footer.key_value_metadata()?.iter().find(|pair| pair.key == "pandas")?.value.as_ref()?;
        let Frame { index_columns: [index] } = serde_json::from_str(json).ok()?;
        let (span, step) = (i128::from(index.stop) - i128::from(index.start), i128::from(index.step));
        let len = (span + step - step.signum()).checked_div(step)?.max(0);
        (len == i128::from(rows)).then_some(index)
    }

    pub(super) fn value(&self, row: u64) -> i128 {
        i128::from(self.start) + i128::from(row) * i128::from(self.step)
    }
}
