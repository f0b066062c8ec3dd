//! The steps of a build that stores no rows: recording where they lie, and a checksum for each.

use std::ops::Range;
use std::path::Path;

use super::encode::Coding;
use super::input::{Input, Vectors};
use super::options::IndexBuilder;
use super::row_source::RowSource;
use super::steps::Steps;
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{IN_PLACE, STORE};
use crate::formats::{BY_COLUMN, BadRow, NO_TILE, ReadCost, Tiling, is_stdin, not_in_place};
use crate::metric::Metric;
use crate::progress::Meter;
use crate::source::EmbeddingsSource;
use crate::storage::Access;
use crate::store::{
    ArrayWriter, Located, Manifest, SourceFiles, UnitWriter, ZarrType, arrays, sum_of, write_rows, write_source,
};

/// The command that writes the rows of `source` in a form that can be read in place.
fn convert_command(source: &EmbeddingsSource<'_>) -> String {
    let quoted = |word: &str| match word.chars().all(|c| c.is_alphanumeric() || "/._-:=".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    /// More paths would bury the message.
    const MOST_SHOWN: usize = 4;
    let input = match source.given_paths() {
        paths if paths.is_empty() || paths.len() > MOST_SHOWN => "FILES".to_owned(),
        paths => Vec::from_iter(paths.iter().map(|path| quoted(&path.to_string_lossy()))).join(" "),
    };
    let dataset =
        Some(source.dataset()).filter(|name| !name.is_empty()).map(|name| format!(" --dataset {}", quoted(name)));
    let extension = if source.dtype() == EmbeddingDtype::Bf16 { "safetensors" } else { "npy" };
    // A file that an earlier such command wrote may by now be another index's source.
    let mut output = format!("plain-rows.{extension}");
    for number in 2.. {
        if !Path::new(&output).exists() {
            break;
        }
        output = format!("plain-rows-{number}.{extension}");
    }
    format!("`ecp convert --input {input}{} --output {output}`", dataset.unwrap_or_default())
}

fn refusal(source: &EmbeddingsSource<'_>, file: &Path, reason: &str) -> EcpError {
    let (file, command) = (file.display(), convert_command(source));
    invalid!("{file}: its rows cannot be read in place, as {reason}; run {command}, and give that file instead")
}

fn not_in_files(name: &str) -> EcpError {
    invalid!(
        "{name}: {IN_PLACE} needs rows that are in a file; save them as npy, safetensors or HDF5, and give its path"
    )
}

/// Where the rows of `source` lie, in order, unless some cannot be read there.
pub(crate) fn locate(source: &EmbeddingsSource<'_>) -> impl Iterator<Item = Result<Located>> {
    source.tiles().flat_map(move |(path, scalar, tiles)| {
        let usable = tiles.and_then(|all| {
            if all.iter().any(|tiles| tiles.tiling.width == 1 && source.dim() > 1) {
                return Err(not_in_place(BY_COLUMN));
            }
            let is_named = all.iter().all(|tiles| Path::new(&tiles.path).exists());
            if is_named { Ok(all) } else { Err(not_in_place("the path of their file is not UTF-8")) }
        });
        match usable {
            _ if path.as_os_str().is_empty() => vec![Err(not_in_files(source.name()))],
            _ if is_stdin(path) || !path.exists() => vec![Err(refusal(source, path, "they are not in a local file"))],
            Ok(all) => all.into_iter().map(|tiles| Ok(Located { scalar: scalar.clone(), tiles })).collect(),
            Err(EcpError::Unsupported(reason)) => vec![Err(refusal(source, path, &reason))],
            Err(other) => vec![Err(other)],
        }
    })
}

/// The rows of a run that show whether its tiles are read as its format means them: one from near each end, and one from
/// each stretch that lacks some of its tiles.
fn rows_to_compare(run: &Located, dim: usize) -> impl Iterator<Item = u64> {
    let Tiling { rows, height, width, .. } = &run.tiles.tiling;
    let bands = (0..).zip(run.tiles.offsets.chunks(dim.div_ceil(*width)));
    let lacking = bands.filter(|(_, band)| band.contains(&NO_TILE) && band.iter().any(|offset| *offset != NO_TILE));
    let firsts = lacking.map(move |(band, _)| band * height).filter(|row| rows.contains(row));
    // Reading the very last would check the whole of a zip member.
    [0, run.rows().saturating_sub(2)].into_iter().chain(firsts.map(|row| row - rows.start))
}

impl IndexBuilder {
    /// Stores no rows. The index reads them from the input's own files, and checks each against a checksum.
    ///
    /// The files must be local and uncompressed, and must stay as they are. They can move together with the index, and
    /// [`IndexWriter::relink`](crate::IndexWriter::relink) follows any other move. Rows that are added later are stored.
    #[must_use]
    pub fn in_place(mut self, in_place: bool) -> Self {
        self.in_place = in_place;
        self
    }

    /// The files that the index is to read its rows from, if it is to be in place.
    pub(super) fn source_in_place<'a>(
        &self,
        input: &Input<'a>,
        manifest: &Manifest,
    ) -> Result<Option<&'a EmbeddingsSource<'a>>> {
        match input.vectors {
            _ if !self.in_place => Ok(None),
            _ if manifest.metric == Metric::Hamming => Err(invalid!(
                "packed bits are smaller than their codes, so {IN_PLACE} would save little under this metric; leave it out"
            )),
            Vectors::Source(source) if self.store.is_some_and(|store| store != source.dtype().into()) => Err(invalid!(
                "{IN_PLACE} stores no rows, so {STORE} cannot change their type; leave one of them out, or convert the file first"
            )),
            Vectors::Source(source) => Ok(Some(source)),
            Vectors::Spool(_) => Err(not_in_files("the batches")),
        }
    }
}

impl Steps<'_> {
    /// Records where the rows of `source` lie, and checks on some that they are then read as `row_source` reads them.
    pub(super) fn record_source(
        &self,
        manifest: &mut Manifest,
        source: &EmbeddingsSource<'_>,
        row_source: &dyn RowSource,
    ) -> Result<()> {
        let (mut compared, mut first, mut pieces) = (Vec::new(), 0, 1);
        let runs = locate(source).map(|run| {
            let run = self.resources.check_cancelled().and(run)?;
            self.resources.pool().require(size_of_val(&run.tiles.offsets[..]), "list the input's chunks")?;
            compared.extend(rows_to_compare(&run, source.dim()).map(|row| first + row));
            (first, pieces) = (first + run.rows(), pieces.max(source.dim().div_ceil(run.tiles.tiling.width)));
            Ok(run)
        });
        let unit = self.unit("source", 0, |unit| write_source(unit, self.root, source.dataset(), runs))?;
        let files = SourceFiles::open(self.root, &unit, manifest, &Access::Direct)?;
        let [mut expected, mut found] = [0; 2].map(|byte| vec![byte; row_source.row_bytes()]);
        for row in compared {
            self.resources.check_cancelled()?;
            let (path, rows, mut bad) = (files.path_of(row)?, row as usize..row as usize + 1, Vec::new());
            row_source.read(rows.clone(), &mut expected, &mut bad)?;
            if bad.is_empty() && (files.read(row, &mut found, Some(&path)).is_err() || found != expected) {
                row_source.check_unchanged(rows)?;
                return Err(refusal(source, &path, "their values are not simply those in the file"));
            }
        }
        if pieces > 1 {
            let (name, command) = (source.name(), convert_command(source));
            log::warn!(
                "{name}: its chunks cut each row into {pieces} pieces, which slows a search; {command} joins them"
            );
        }
        manifest.set_source(Some(unit));
        manifest.built_in_place = true;
        Ok(())
    }

    /// As [`encode`](Self::encode), but the part gets the rows' checksums instead of the rows.
    pub(super) fn encode_in_place(
        &self,
        coding: &Coding<'_>,
        rows: Range<usize>,
        task: usize,
        meter: &Meter<'_>,
    ) -> Result<()> {
        let fill = |part: &mut UnitWriter| {
            let sums = part.array(arrays::SUMS, ZarrType::Uint32, None)?;
            let row_source = &Summed { rows: coding.row_source, sums: &sums, first: rows.start };
            let skipped = self
                .encode(
                    &Coding { row_source, format: coding.format.clone(), ..*coding },
                    rows.clone(),
                    task,
                    false,
                    meter,
                )?
                .skipped;
            part.close(sums, rows.len() as u64)?;
            if skipped.is_empty() { Ok(()) } else { write_rows(part, &skipped) }
        };
        self.unit("part", task, fill).map(drop)
    }
}

/// Rows that are each read once, and whose checksums are written as they pass.
struct Summed<'a> {
    rows: &'a dyn RowSource,
    sums: &'a ArrayWriter,
    /// The row whose checksum comes first.
    first: usize,
}

impl RowSource for Summed<'_> {
    fn name(&self) -> &str {
        self.rows.name()
    }

    fn rows(&self) -> usize {
        self.rows.rows()
    }

    fn dim(&self) -> usize {
        self.rows.dim()
    }

    fn dtype(&self) -> EmbeddingDtype {
        self.rows.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        self.rows.read(rows.clone(), out, bad)?;
        let sums: Vec<u32> = out.chunks_exact(self.row_bytes()).map(sum_of).collect();
        self.sums.write_at((size_of::<u32>() * (rows.start - self.first)) as u64, bytemuck::cast_slice(&sums))
    }

    fn access(&self, rows: usize) -> ReadCost {
        self.rows.access(rows)
    }

    fn batch_end(&self, start: usize, rows: usize) -> usize {
        self.rows.batch_end(start, rows)
    }

    fn check_unchanged(&self, rows: Range<usize>) -> Result<()> {
        self.rows.check_unchanged(rows)
    }

    fn locate(&self, row: usize) -> String {
        self.rows.locate(row)
    }
}
