//! Takes many columns from each file in turn, where taking each from every file would read the files again for each.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::last_file::LastFile;
use super::part::Part;
use super::spooled::{ColumnSpill, SpooledColumn};
use super::{Column, Values};
use crate::error::{EcpError, Result, invalid};
use crate::formats::{Choice, Format, InputFile, TextColumn, guard};
use crate::source::Stamp;
use crate::source::files::FileFind;
use crate::storage::Spill;
use crate::value::ValueKind;

/// Fewer columns than this cost little more when they are taken one by one.
const LEAST_COLUMNS: usize = 4;
/// Reading a column's entry in a file's header takes about as long as spilling this many values.
const VALUES_PER_ENTRY: usize = 32;
/// Rows of a table read between checks for cancellation, which then comes within a second even for a wide one.
const CHECK_ROWS: usize = 1024;

/// What each file holds of the columns that are about to be asked for.
#[derive(Default)]
pub(super) struct Lookahead {
    names: Vec<String>,
    places: HashMap<String, usize>,
    files: HashMap<PathBuf, Vec<Looked>>,
}

#[derive(Default)]
enum Looked {
    #[default]
    NotYet,
    Absent,
    Found(Box<FileFind<Part>>),
}

impl Lookahead {
    pub(super) fn new(names: Vec<String>) -> Self {
        let places = names.iter().cloned().zip(0..).filter(|_| names.len() >= LEAST_COLUMNS).collect();
        Self { names, places, files: HashMap::new() }
    }

    pub(super) fn expects(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    /// As [`Part::look`], but the first look at a file for a name may give no reason why that is absent.
    pub(super) fn look(&mut self, last: &mut LastFile, path: &Path, name: &str) -> Result<Choice<FileFind<Part>>> {
        let Some(&place) = self.places.get(name) else { return Part::look(last, path, name) };
        if !self.files.contains_key(path) {
            // A fault is met again, and reported, when the column that has it is looked for alone.
            self.files.insert(path.to_owned(), self.look_at_all(last, path).unwrap_or_default());
        }
        match self.files.get_mut(path).and_then(|all| all.get_mut(place)).map(std::mem::take).unwrap_or_default() {
            Looked::NotYet => Part::look(last, path, name),
            Looked::Absent => Ok(Choice::Absent(EcpError::NotFound(String::new()))),
            Looked::Found(found) => Ok(Choice::Found(*found)),
        }
    }

    fn look_at_all(&self, last: &mut LastFile, path: &Path) -> Result<Vec<Looked>> {
        let mut all: Vec<Looked> = self.names.iter().map(|_| Looked::NotYet).collect();
        // Saying why a name is absent lists all the others, which is not worth it to learn that `NAME:TYPE` is.
        let entries = last.open(path)?.map(|file| file.container.entries()).transpose()?.unwrap_or_default();
        let no_colons = entries.len() > 1 && entries.iter().all(|entry| !entry.name.contains(':'));
        for (place, name) in self.names.iter().enumerate() {
            let is_typed = matches!(ValueKind::split_from(name), Ok((_, Some(_))));
            let choice = (!no_colons || !is_typed).then(|| Part::look(last, path, name)).transpose()?;
            let Some(Choice::Found(found)) = choice else {
                all[place] = Looked::Absent;
                continue;
            };
            let beside = found.value.text().map(|text| text.scan_beside(&InputFile::open(path)?, &self.names));
            let beside = beside.transpose()?.unwrap_or_default();
            let is_table = !beside.is_empty();
            for (place, column) in beside {
                let part = |column: TextColumn| FileFind {
                    is_boolean: false,
                    format: Format::Text,
                    name: column.name().to_owned(),
                    value: found.value.beside(column),
                };
                all[place] = column.map_or(Looked::Absent, |column| Looked::Found(part(column).into()));
            }
            all[place] = Looked::Found(found.into());
            if is_table {
                break;
            }
        }
        Ok(all)
    }
}

impl Column {
    /// The most columns that [`Self::read_ahead`] may be given, for it to take at most `bytes`.
    pub(crate) fn most_read_ahead(bytes: usize) -> usize {
        (bytes / SpooledColumn::RESIDENT_BYTES).max(LEAST_COLUMNS)
    }

    /// Reads `columns`, which are to be stored as these types, file by file into a spill, if that saves time. The
    /// result then streams them from there.
    pub(crate) fn read_ahead(
        columns: &[(&Self, ValueKind)],
        spill: impl FnOnce() -> Result<Spill>,
        check: impl Fn() -> Result<()>,
    ) -> Result<LastFile> {
        let gains = |(column, _): &&(&Self, ValueKind)| match column.parts() {
            [first, ..] if first.text().is_some() => true,
            parts @ [_, _, ..] => column.len() < parts.len() * columns.len() * VALUES_PER_ENTRY,
            _ => false,
        };
        let (columns, mut last) = (Vec::from_iter(columns.iter().filter(gains)), LastFile::default());
        if columns.len() < LEAST_COLUMNS {
            return Ok(last);
        }
        let spill = ColumnSpill::from(spill()?);
        let mut spools: Vec<_> =
            columns.iter().map(|(own, _)| SpooledColumn::new(spill.clone(), own.name().into())).collect();
        // For each shard's number and file: the columns that have a part there.
        let mut files = BTreeMap::<(usize, &Path), Vec<usize>>::new();
        for (place, (column, _)) in columns.iter().enumerate() {
            for (shard, part) in column.parts().iter().enumerate() {
                files.entry((shard, &part.path)).or_default().push(place);
            }
        }
        let firsts = Vec::from_iter(files.iter().map(|((shard, _), places)| &columns[places[0]].0.parts()[*shard]));
        for (at, ((shard, path), places)) in files.into_iter().enumerate() {
            Part::scout(at, firsts[at..].iter().copied());
            let wanted = |place: usize| columns[place].0.given_kind().unwrap_or(columns[place].1);
            let (first, mut in_table) = (&columns[places[0]].0.parts()[shard], Vec::new());
            for place in places {
                check()?;
                let (part, ticks) =
                    (&columns[place].0.parts()[shard], columns[place].0.given_kind() == Some(ValueKind::Int));
                match part.text().filter(|text| first.text().is_some_and(|first| first.is_beside(text))) {
                    Some(text) => in_table.push((place, (text, wanted(place)))),
                    None => part.cells(&mut last, wanted(place), ticks, &mut |cell| spools[place].push(cell))?,
                }
            }
            let Some(table) = first.text() else { continue };
            let ((places, texts), mut count): ((Vec<usize>, Vec<_>), usize) = (in_table.into_iter().unzip(), 0);
            let streamed = guard(&path.to_string_lossy(), || {
                table.cells_beside(&first.stamp.reopening(|| InputFile::open(path))?, &texts, &mut |at, cell| {
                    count += usize::from(at == 0);
                    if at == 0 && count.is_multiple_of(CHECK_ROWS) {
                        check()?;
                    }
                    spools[places[at]].push(cell)
                })
            });
            first.stamp.check_reads().and(streamed)?;
            if count != first.len() {
                return Err(invalid!(
                    "{}: does not hold the {} values it had when it was opened",
                    path.display(),
                    first.len()
                ));
            }
        }
        Stamp::check_all(firsts.iter().map(|part| &part.stamp).filter(|stamp| stamp.survey().is_some()))?;
        for ((column, _), spool) in columns.into_iter().zip(spools) {
            if let Values::Memory(stream) = &spool.column().0.values {
                last.read_ahead.insert(column.address(), stream.clone());
            }
        }
        Ok(last)
    }
}
