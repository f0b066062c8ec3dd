//! The true neighbours of queries, as a file gives them.

use std::path::Path;

use crate::error::{Result, invalid};
use crate::formats::{self, Survey, guard};
use crate::source::choose::{Role, choose};
use crate::value::Cell;

/// Reads a whole 2-D array of integers, such as ann-benchmarks' `neighbors`, and returns it with its width.
pub(crate) fn read_truth(path: impl AsRef<Path>, name: &str) -> Result<(Vec<i64>, usize)> {
    let survey = Survey::current();
    survey.run(|| read(&survey.admit(path.as_ref()), name))
}

fn read(path: &Path, name: &str) -> Result<(Vec<i64>, usize)> {
    let file = path.to_string_lossy();
    guard(&file, || {
        let (_, container) = formats::open(path)?;
        let entry = choose(container.as_ref(), name, Role::Truth)?.required()?;
        if entry.checked_bytes(&file)? == 0 {
            return Err(invalid!("{file}: {entry} is empty"));
        }
        let mut values = Vec::new();
        values
            .try_reserve_exact(entry.rows() * entry.width())
            .map_err(|_| invalid!("{file}: {entry} does not fit in memory"))?;
        container.cells(&entry, &mut |cell| match cell {
            // An id above i64::MAX keeps its bits.
            Cell::Int(number) => {
                values.push(number as i64);
                Ok(())
            }
            _ => Err(invalid!("{file}: {entry} holds a value that is {cell}")),
        })?;
        Ok((values, entry.width()))
    })
}
