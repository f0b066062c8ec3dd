//! The record of the files that a table's rows were read from.

use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};
use crate::source::SourceFile;
use crate::store::array::ZarrType;
use crate::store::layout::arrays;
use crate::store::unit::UnitWriter;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    #[serde(flatten)]
    pub(crate) file: SourceFile,
    /// The id that its first row got, if its rows came with none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_id: Option<u64>,
}

pub(crate) fn write_files(unit: &mut UnitWriter, files: &[StoredFile]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    // Straight to text, since a tree of values for 10,000 files would take megabytes.
    let text = serde_json::to_vec(files).map_err(|cause| invalid!("the input files cannot be recorded: {cause}"))?;
    unit.put(arrays::FILES, ZarrType::Uint8, None, &text)
}
