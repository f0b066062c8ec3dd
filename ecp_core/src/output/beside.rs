//! The files of an output in a format that holds one array: the matrix, and a file beside it for each column.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use super::claim::Claim;
use super::file::OutputFile;
use super::layout::OutputLayout;
use super::options::WriteOptions;
use super::undo::Undo;
use crate::error::Result;
use crate::formats::{Entry, Item, Place, Scalar, VALID_SUFFIX, WriteFile, WriteJob};
use crate::source::describe_file;

/// One for each column, and one for the companion that it may have.
pub(super) struct FilesBeside(Vec<(String, Claim)>);

impl FilesBeside {
    /// Claims `output` for the matrix, or else the last essential column, and the files beside it for the rest.
    ///
    /// The caller did not name those, so one is replaced only as part of an earlier output, whose rows it has.
    pub(super) fn claim(layout: &OutputLayout, output: &Path, options: &WriteOptions) -> Result<(Claim, Self)> {
        let (arrays, beside) = (&layout.arrays, |column: &str| beside(output, column, layout.format.extension));
        let last = layout.essential.checked_sub(1).unwrap_or(usize::MAX).min(arrays.len() - 1);
        let main = arrays.iter().position(|array| array.shape.len() == 2).unwrap_or(last);
        let alone = |array: &Entry, essential: bool| OutputLayout {
            format: layout.format,
            arrays: vec![Entry { name: String::new(), ..array.clone() }],
            essential: essential.into(),
        };
        let columns = || arrays.iter().enumerate().filter(|(place, _)| *place != main);
        let essential = columns().find(|(place, _)| *place < layout.essential);
        let (whole, sibling) = (alone(&arrays[main], true), essential.map(|(_, ids)| beside(&ids.name)));
        let rows = |path: &Path| describe_file(path).ok()?.arrays.first()?.shape.first().copied();
        // A matrix that comes without ids would leave those of an earlier export beside rows that are not theirs.
        let (ids, new_rows) = (sibling.is_none().then(|| beside("ids")), arrays[main].shape.first().copied());
        let claim = Claim::file(output, options, move |path| {
            let absent = sibling.as_ref().filter(|sibling| !Place(sibling).exists());
            let lone = |sibling: &PathBuf| format!("exists without {}, so is no earlier output", sibling.display());
            let parted =
                ids.as_ref().filter(|ids| Place(ids).is_file() && rows(ids) == rows(path) && rows(path) != new_rows);
            let paired = |ids: &PathBuf| format!("holds the rows of {}, which this output would lose", ids.display());
            whole.objection(path).or_else(|| absent.map(lone)).or_else(|| parted.map(paired))
        })?;
        let earlier_rows =
            claim.looking(|| Ok(Place(claim.target()).is_file().then(|| rows(claim.target())).flatten()))?;
        let mut files = Vec::new();
        let own = columns().map(|(place, column)| (column.clone(), place < layout.essential));
        let companions = arrays.iter().filter(|array| array.shape.len() == 1).map(|column| {
            (Entry { name: column.name.clone() + VALID_SUFFIX, scalar: Scalar::Bool, ..column.clone() }, true)
        });
        for (column, essential) in own.chain(companions) {
            if files.iter().any(|(name, _)| *name == column.name) {
                continue;
            }
            let stranger = format!("exists, and is not part of an earlier output to {}", output.display());
            let part = alone(&column, essential);
            let objection = move |path: &Path| {
                let belongs = earlier_rows.is_some() && rows(path) == earlier_rows && part.objection(path).is_none();
                (!belongs).then(|| stranger.clone())
            };
            files.push((column.name.clone(), Claim::file(&beside(&column.name), options, objection)?));
        }
        Ok((claim, Self(files)))
    }

    /// Writes every item, all or none, and adds the paths of those beside `main` to `files`.
    pub(super) fn write(
        &self,
        write: WriteFile,
        job: &WriteJob<'_>,
        items: &[Item<'_>],
        main: &Claim,
        files: &mut Vec<PathBuf>,
    ) -> Result<u64> {
        let (mut outputs, mut bytes) = (Vec::new(), 0);
        for item in items {
            let side = self.0.iter().find(|(name, _)| *name == item.entry.name).map(|(_, claim)| claim);
            files.extend(side.map(|claim| claim.path().to_owned()));
            let mut output = OutputFile::open(side.unwrap_or(main))?;
            write(job, std::slice::from_ref(item), &[], &mut output)?;
            bytes += output.prepare()?;
            outputs.push((side.is_none(), output));
        }
        // An earlier companion would mark nulls in a column that now has none.
        let unused = self.0.iter().filter(|(name, _)| items.iter().all(|item| item.entry.name != *name));
        let unused = main.looking(|| Ok(Vec::from_iter(unused.filter(|(_, claim)| Place(claim.path()).exists()))))?;
        let removed = unused.into_iter().map(|(_, claim)| Undo::remove(claim));
        // The main file goes last, so that once it is there, so are the others.
        outputs.sort_by_key(|(is_main, _)| *is_main);
        let last = outputs.pop();
        let done = removed.chain(outputs.into_iter().map(|(_, output)| output.place())).collect::<Result<Vec<_>>>()?;
        last.map_or(Ok(()), |(_, output)| output.rename())?;
        done.into_iter().for_each(Undo::dismiss);
        Ok(bytes)
    }
}

/// `out.npy` and `lang` give `out.lang.npy`.
fn beside(main: &Path, column: &str, ending: &str) -> PathBuf {
    let mut extension = String::new();
    for c in column.chars() {
        match c {
            '/' | '\\' | '%' | '\0'..' ' => write!(extension, "%{:02X}", u32::from(c)).unwrap_or_default(),
            _ => extension.push(c),
        }
    }
    main.with_extension(extension + "." + ending)
}
