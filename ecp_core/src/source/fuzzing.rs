//! Drives the parsers over bytes in memory, for the fuzz targets.

use std::path::Path;

use crate::error::{EcpError, Result};
use crate::formats::{self, Choice, Container, Entry, InputFile, Purpose, TextColumn};

/// Parses `bytes` as the file `name` and reads some of each array. Errors are expected; a panic is a finding.
pub fn fuzz_file(name: &str, bytes: &[u8]) {
    let input = InputFile::new(name, bytes.to_vec(), bytes.len() as u64);
    if formats::has_text_extension(Path::new(name)) {
        for column in ["", "lang"].map(|name| TextColumn::scan(&input, name)) {
            let Ok(Choice::Found(column)) = column else { continue };
            let mut count = 0;
            let counted = column.cells(&input, column.kind(), &mut |_| {
                count += 1;
                Ok(())
            });
            assert!(counted.is_ok() && count == column.len(), "a second pass differs from the first");
        }
    }
    if let Ok((_, container)) = formats::open_input(input, Path::new(name), Purpose::Vectors("")) {
        container.metadata();
        for entry in container.entries().unwrap_or_default().iter().take(8) {
            container.details(entry);
            read_some(container.as_ref(), entry).ok();
        }
    }
}

fn read_some(container: &dyn Container, entry: &Entry) -> Result<()> {
    const ENOUGH: usize = 1 << 20;
    entry.checked_bytes(container.name())?;
    if entry.scalar.kind().is_none() || entry.row_bytes() > ENOUGH {
        return Ok(());
    }
    if entry.scalar.size() > 0 && !container.has_cells_only(entry) {
        let (array, rows) = (container.open(entry)?, entry.rows());
        // A job is refused if its memory cap cannot hold these.
        if array.access().scratch > 64 * ENOUGH
            || array.chunking().largest_piece(1).saturating_mul(entry.row_bytes()) > 64 * ENOUGH
        {
            return Ok(());
        }
        for start in [rows / 3, rows.saturating_sub(2)].into_iter().filter(|_| entry.row_bytes() > 0) {
            let end = rows.min(start + 5);
            array.read(start..end, &mut vec![0; (end - start) * entry.row_bytes()], &mut Vec::new())?;
        }
    }
    let mut left = 2000u32;
    container.cells(entry, &mut |_| left.checked_sub(1).map(|fewer| left = fewer).ok_or(EcpError::Cancelled))
}
