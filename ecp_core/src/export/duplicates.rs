//! Near-duplicates as a table of every row, and as a list of the ids to drop.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use super::earlier::jsonl_names;
use super::table::{HitsFormat, TableKind, TableWriter};
use crate::dedup::{DuplicateRow, Duplicates};
use crate::error::{Result, invalid};
use crate::formats::{InputFile, Scalar, extension, names_ids, npy_header};
use crate::id::{Id, IdKind};
use crate::index::Index;
use crate::output::{Claim, OutputFile, WriteOptions};
use crate::progress::Resources;
use crate::source::describe_file;
use crate::value::Cell;

const GROUPS: TableKind = TableKind {
    rows: "duplicates",
    extensions: ".parquet, .csv or .jsonl",
    columns: &["id", "group", "keep"],
    distances: None,
    jsonl_names,
};
const DROPPED: TableKind =
    TableKind { rows: "ids", extensions: ".txt, .npy, .parquet, .csv or .jsonl", columns: &["id"], ..GROUPS };
/// The start of a file that is examined to tell whether it is a list of ids.
const SAMPLE_BYTES: u64 = 4096;

fn cells(row: &DuplicateRow) -> impl Iterator<Item = Cell<'_>> {
    [row.id.cell(), row.group.cell(), Cell::Bool(row.keep)].into_iter()
}

fn types(index: &Index) -> Vec<Scalar> {
    vec![index.id_kind().into(), index.id_kind().into(), Scalar::Bool]
}

#[cfg(feature = "arrow")]
impl Duplicates {
    /// The columns `id`, `group` and `keep` as Arrow's record batches, which are made as they are asked for.
    pub fn to_arrow(&self) -> Result<super::arrow::ArrowStream> {
        let mut rows = self.rows();
        super::arrow::ArrowStream::new(GROUPS.header(&[]), types(&self.index), move |out| {
            let Some(row) = rows.next().transpose()? else { return Ok(false) };
            out.push(cells(&row)).map(|()| true)
        })
    }
}

enum DroppedFile {
    Table(Box<TableWriter>),
    Npy(OutputFile),
    Lines(OutputFile),
}

/// Writes the result of [`Index::dedup`]. It is set up first, so that a path that cannot be written wastes no work.
///
/// Files appear whole or not at all. Unless [forced](WriteOptions::force), each replaces only a file of its own kind.
pub struct DuplicatesWriter {
    index: Index,
    table: Option<TableWriter>,
    dropped: Option<DroppedFile>,
}

impl DuplicatesWriter {
    /// A writer for the duplicates of `index`, with no outputs yet.
    pub fn new(index: &Index) -> Self {
        Self { index: index.clone(), table: None, dropped: None }
    }

    /// Sends the table of `id`, `group` and `keep` to `stream`. If it is a `terminal`, CSV is made printable too.
    pub fn stream(self, stream: impl Write + Send + 'static, terminal: bool, format: HitsFormat) -> Result<Self> {
        Ok(Self { table: Some(TableWriter::to_stream(Box::new(stream), terminal, format, &GROUPS, &[])?), ..self })
    }

    /// Sends that table to a file. `.parquet`, `.csv` and `.jsonl` name their formats; any other needs `format`.
    pub fn file(self, path: impl AsRef<Path>, format: Option<HitsFormat>, options: &WriteOptions) -> Result<Self> {
        let options = &options.clone().index(&self.index)?;
        let table = TableWriter::to_file(path.as_ref(), format, &GROUPS, &[], || Ok(types(&self.index)), options)?;
        Ok(Self { table: Some(table), ..self })
    }

    /// Writes the ids that are not kept as an [`IdList`](crate::IdList) reads them: `.txt` with one a line, `.npy` if they
    /// are numbers, or a table with the column `id`.
    pub fn dropped(self, path: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        let (path, kind, options) = (path.as_ref(), self.index.id_kind(), &options.clone().index(&self.index)?);
        let open = |is_earlier: fn(&Path) -> bool| {
            let objection =
                move |path: &Path| (!is_earlier(path)).then(|| "exists, and is not a list of ids".to_owned());
            OutputFile::open(&Claim::file(path, options, objection)?)
        };
        let dropped = match extension(path).as_str() {
            "npy" if kind == IdKind::Text => {
                return Err(invalid!("{}: the ids are text; end the name in .txt, .csv or .parquet", path.display()));
            }
            "npy" => DroppedFile::Npy(open(is_array_of_ids)?),
            "txt" | "" => DroppedFile::Lines(open(is_list)?),
            _ => DroppedFile::Table(
                TableWriter::to_file(path, None, &DROPPED, &[], || Ok(vec![kind.into()]), options)?.into(),
            ),
        };
        Ok(Self { dropped: Some(dropped), ..self })
    }

    /// Writes every output. No file is put in place until all are complete.
    pub fn write(self, duplicates: &Duplicates, resources: &Resources) -> Result<()> {
        let mut files = Vec::new();
        if let Some(dropped) = self.dropped {
            files.extend(dropped.fill(duplicates, resources)?);
        }
        if let Some(mut table) = self.table {
            duplicates.rows().try_for_each(|row| table.push(cells(&resources.check_cancelled().and(row)?)))?;
            files.extend(table.close()?);
        }
        files.iter_mut().try_for_each(|file| file.prepare().map(drop))?;
        files.into_iter().try_for_each(|file| file.commit().map(drop))
    }
}

impl DroppedFile {
    fn fill(self, duplicates: &Duplicates, resources: &Resources) -> Result<Option<OutputFile>> {
        let mut ids = duplicates.dropped().map(|id| resources.check_cancelled().and(id));
        match self {
            Self::Table(mut table) => {
                ids.try_for_each(|id| table.push([id?.cell()].into_iter())).and_then(|()| table.close())
            }
            Self::Npy(mut file) => {
                file.put(&npy_header(&Scalar::UInt(8), &[duplicates.summary().dropped]))?;
                ids.try_for_each(|id| file.put(&id?.as_u64().unwrap_or_default().to_le_bytes())).map(|()| Some(file))
            }
            Self::Lines(mut file) => {
                // A list takes quotes for part of an id, unless every line has them.
                let is_awkward = |id: &str| !is_plain(id) || names_ids(id);
                let quoted = duplicates.dropped().flatten().any(|id| id.as_str().is_some_and(is_awkward));
                for id in quoted.then(|| Ok(Id::from("id"))).into_iter().chain(ids) {
                    let id = id?.to_string();
                    if id.contains(['\n', '\r', '\0']) {
                        return Err(invalid!(
                            "the id {id:?} does not fit on a line; write the dropped ids as .parquet"
                        ));
                    }
                    let line = if quoted { format!("\"{}\"\n", id.replace('"', "\"\"")) } else { id + "\n" };
                    file.put(line.as_bytes())?;
                }
                Ok(Some(file))
            }
        }
    }
}

/// Whether a line that holds just `id` could be taken for nothing else, such as a row of a table or a sentence.
fn is_plain(id: &str) -> bool {
    !id.is_empty() && !id.contains(|c: char| c.is_whitespace() || c.is_control() || ",;|\"".contains(c))
}

fn is_list(path: &Path) -> bool {
    let Ok(file) = InputFile::open(path) else { return false };
    let lines: Vec<_> = BufReader::new(file.stream(0).take(SAMPLE_BYTES)).split(b'\n').flatten().collect();
    lines.first().is_some_and(|line| line == b"\"id\"")
        || lines.iter().all(|line| is_plain(&String::from_utf8_lossy(line)))
}

fn is_array_of_ids(path: &Path) -> bool {
    describe_file(path)
        .is_ok_and(|file| matches!(&file.arrays[..], [ids] if ids.shape.len() == 1 && ids.dtype == "u64"))
}

impl fmt::Debug for DuplicatesWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DuplicatesWriter").field("index", &self.index).finish_non_exhaustive()
    }
}
