//! Names a row of a column for a message.

use super::Column;
use crate::formats;

impl Column {
    /// `row 3`, with its line if it is in a text file of vectors.
    pub(super) fn place(&self, row: u64) -> String {
        let mut local = row as usize;
        let part = self.parts().iter().find(|part| local.checked_sub(part.len()).map(|rest| local = rest).is_none());
        let line = part.and_then(|part| {
            let line = part.stamp.reopening(|| formats::open(&part.path)).ok()?.1.locate(local)?;
            Some(if self.parts().len() > 1 { format!("{line} of {}", part.path.display()) } else { line })
        });
        line.map_or_else(|| format!("row {row}"), |line| format!("row {row} ({line})"))
    }
}
