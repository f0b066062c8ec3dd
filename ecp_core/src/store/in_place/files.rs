//! Reads the rows of an in-place index's source, by position and with no check.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::{Located, Offsets, Record, StoredRun, home_of};
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result};
use crate::flags::RELINK;
use crate::formats::{NO_TILE, Scalar, Tiles, Tiling};
use crate::storage::{Access, ForeignFile, ForeignFiles, ReadFile, Root};
use crate::store::layout::arrays;
use crate::store::manifest::Manifest;
use crate::store::unit::Unit;

/// The most that a read takes in a buffer of its own, beyond one row.
const WINDOW_BYTES: u64 = 128 << 10;
/// The memory of a run for each byte of its record: as text while it is parsed, and then as fields.
const BYTES_PER_RECORDED: usize = 3;
/// More rows than a file holds, and few enough that no count of tiles overflows.
const MOST_GRID_ROWS: u64 = 1 << 40;

struct Run {
    stored: StoredRun,
    scalar: Scalar,
    /// Its rows among the source's.
    rows: Range<u64>,
    /// The tiles that a row lies in.
    across: u64,
    /// The number of its first file.
    first_file: u64,
    /// Whether each row lies in one piece, and needs no conversion.
    is_plain: bool,
}

pub(crate) struct SourceFiles {
    pub(super) unit: Unit,
    pub(crate) dataset: String,
    index: PathBuf,
    home: Option<PathBuf>,
    dim: usize,
    dtype: EmbeddingDtype,
    runs: Vec<Run>,
    offsets: ReadFile,
    files: ForeignFiles,
}

impl SourceFiles {
    /// Reads the record in `unit`. No file of the source is opened until its rows are needed.
    pub(crate) fn open(root: &Root, unit: &Unit, manifest: &Manifest, access: &Access) -> Result<Self> {
        let damaged = |cause: &dyn Display| root.corrupt(&format!("{}/{}", unit.name, arrays::FILES), cause);
        // A server is not to choose which of this machine's files are read.
        if root.is_remote() {
            return Err(EcpError::Unsupported(format!(
                "{root}: is an in-place index, which is read only from a local folder; upload it with `ecp copy`, which adds its rows"
            )));
        }
        if !manifest.row_format().is_plain() {
            return Err(damaged(&"rows that are read in place cannot be encoded"));
        }
        let Record { dataset, runs: stored } =
            serde_json::from_slice(&unit.read::<u8>(root, arrays::FILES)?).map_err(|cause| damaged(&cause))?;
        let (dim, mut runs, mut files) = (manifest.dim, Vec::<Run>::with_capacity(stored.len()), 0u64);
        for stored in stored {
            let Tiling { rows, height, width, chunks, .. } = &stored.tiling;
            let is_sound = (rows.start < rows.end && rows.end < MOST_GRID_ROWS && *height > 0)
                && (1..=dim).contains(width)
                && chunks.as_ref().is_none_or(|chunks| !chunks.tiles.contains(&0));
            let scalar =
                stored.scalar().filter(|_| is_sound).ok_or_else(|| damaged(&"it describes no possible rows"))?;
            let (first, across) = (runs.last().map_or(0, |last| last.rows.end), dim.div_ceil(*width) as u64);
            let first_file =
                runs.last().filter(|last| last.stored.path == stored.path).map_or(files, |last| last.first_file);
            let own =
                chunks.as_ref().map_or(1, |chunks| (chunks.file_of([(rows.end - 1) / height, 0])[0] + 1) * across);
            files = files.max(first_file.saturating_add(own));
            let rows = first..first.saturating_add(rows.end - rows.start);
            let is_plain = across == 1 && scalar == manifest.row_format().dtype().into() && !stored.tiling.big_endian;
            runs.push(Run { stored, scalar, rows, across, first_file, is_plain });
        }
        Ok(Self {
            unit: unit.clone(),
            dataset,
            index: root.name().into(),
            home: home_of(root),
            dim,
            dtype: manifest.row_format().dtype(),
            runs,
            offsets: unit.open(root, arrays::OFFSETS, access)?,
            files: ForeignFiles::new(files),
        })
    }

    pub(super) fn resident_bytes(&self) -> usize {
        BYTES_PER_RECORDED * self.unit.rows(arrays::FILES) as usize
            + self.files.resident_bytes()
            + self.offsets.resident_bytes()
    }

    #[inline]
    pub(super) fn row_bytes(&self) -> usize {
        self.dim * self.dtype.size()
    }

    /// The source's rows that each run has.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.runs.iter().map(|run| run.rows.clone())
    }

    #[inline]
    fn run_of(&self, row: u64) -> Result<&Run> {
        let run = self.runs.get(self.runs.partition_point(|run| run.rows.end <= row));
        run.ok_or_else(|| EcpError::corrupt(&self.index, format_args!("its source has no row {row}")))
    }

    /// The places in which the file or folder of `row` is looked for.
    pub(super) fn places_of(&self, row: u64) -> Result<impl Iterator<Item = PathBuf>> {
        Ok(self.run_of(row)?.stored.places(self.home.as_deref()))
    }

    /// Where a run is now, or else where it was.
    fn find(&self, run: &Run) -> PathBuf {
        run.stored
            .places(self.home.as_deref())
            .find(|place| place.exists())
            .unwrap_or_else(|| run.stored.path.clone().into())
    }

    /// The same for the run that has `row`.
    pub(crate) fn path_of(&self, row: u64) -> Result<PathBuf> {
        self.run_of(row).map(|run| self.find(run))
    }

    /// The run that has `row`, as it would be recorded again.
    pub(crate) fn located(&self, row: u64) -> Result<Located> {
        let run = self.run_of(row)?;
        let tiling = run.stored.tiling.clone();
        let offsets = Arc::new(self.offsets_of(run, 0..tiling.rows.end.div_ceil(tiling.height))?);
        let path = self.find(run).to_string_lossy().into_owned();
        Ok(Located { scalar: run.scalar.clone(), tiles: Tiles { path, tiling, offsets } })
    }

    /// The offsets of the tiles in these rows of the grid.
    fn offsets_of(&self, run: &Run, bands: Range<u64>) -> Result<Vec<u64>> {
        let first = match run.stored.offsets {
            Offsets::One(offset) => return Ok(vec![offset]),
            Offsets::Listed(first) => first.saturating_add(bands.start * run.across),
        };
        let (at, count) = (first.saturating_mul(8), (bands.end - bands.start) * run.across);
        if at.saturating_add(8 * count) > self.offsets.len() {
            return Err(self.offsets.corrupt("it lists too few tiles"));
        }
        let mut offsets = vec![0; count as usize];
        self.offsets.read_into(at, bytemuck::cast_slice_mut(&mut offsets)).map(|()| offsets)
    }

    /// Reads one row, as a search does. For most layouts it allocates nothing, so that the system's read is all it costs.
    #[inline]
    pub(super) fn read_one(&self, row: u64, out: &mut [u8]) -> Result<()> {
        let run = self.run_of(row)?;
        let Tiling { rows, height, stride, .. } = &run.stored.tiling;
        let (first, mut word) = (rows.start + row - run.rows.start, [0; 8]);
        let (band, offset) = match run.stored.offsets {
            _ if !run.is_plain => (0, NO_TILE),
            Offsets::One(offset) => (0, offset),
            Offsets::Listed(tile) => {
                self.offsets.read_into(tile.saturating_add(first / height).saturating_mul(8), &mut word)?;
                (first / height, u64::from_le_bytes(word))
            }
        };
        if offset == NO_TILE {
            return self.read(row, out, None);
        }
        let at = offset.saturating_add((first - band * height).saturating_mul(*stride));
        self.with_file(run, [band, 0], None, |file| file.read_at(at, out))
    }

    /// Fills `out` with the source's rows from `row`. With a `place`, their file is opened afresh there.
    pub(crate) fn read(&self, mut row: u64, mut out: &mut [u8], place: Option<&Path>) -> Result<()> {
        let (row_bytes, mut stored) = (self.row_bytes(), Vec::new());
        while !out.is_empty() {
            let run = self.run_of(row)?;
            let (tiling, stored_bytes) = (&run.stored.tiling, self.dim * run.scalar.size());
            let first = tiling.rows.start + row - run.rows.start;
            let count = (WINDOW_BYTES / tiling.stride.max(stored_bytes as u64))
                .clamp(1, (out.len() / row_bytes) as u64)
                .min(run.rows.end - row)
                .min(tiling.height - first % tiling.height);
            let now;
            (now, out) = out.split_at_mut(count as usize * row_bytes);
            if run.scalar == self.dtype.into() {
                self.read_band(run, first, now, place)?;
            } else {
                stored.resize(count as usize * stored_bytes, 0);
                self.read_band(run, first, &mut stored, place)?;
                let mut values = vec![0.0; count as usize * self.dim];
                run.scalar.widen(&stored, &mut values);
                self.dtype.narrow(&values, now);
            }
            row += count;
        }
        Ok(())
    }

    /// Reads rows from the grid's row `first`, all in the same tiles, in their own type. An absent tile holds zeros.
    fn read_band(&self, run: &Run, first: u64, out: &mut [u8], place: Option<&Path>) -> Result<()> {
        let Tiling { height, width, stride, big_endian, .. } = run.stored.tiling;
        let (band, pitch, mut buffer) = (first / height, self.dim * run.scalar.size(), Vec::new());
        let rows = out.len() / pitch;
        for (column, offset) in self.offsets_of(run, band..band + 1)?.into_iter().enumerate() {
            let start = column * width * run.scalar.size();
            let (len, out) = ((width * run.scalar.size()).min(pitch - start), &mut out[start..]);
            let read = |out: &mut [u8]| {
                let at = offset.saturating_add((first % height).saturating_mul(stride));
                self.with_file(run, [band, column as u64], place, |file| file.read_at(at, out))
            };
            if offset == NO_TILE {
                out.chunks_mut(pitch).for_each(|row| row[..len].fill(0));
            } else if rows == 1 || (len == pitch && stride == pitch as u64) {
                read(&mut out[..rows * len])?;
            } else {
                buffer.resize((rows - 1) * stride as usize + len, 0);
                read(&mut buffer)?;
                for (row, out) in out.chunks_mut(pitch).enumerate() {
                    out[..len].copy_from_slice(&buffer[row * stride as usize..][..len]);
                }
            }
        }
        if big_endian {
            run.scalar.swap_bytes(out);
        }
        Ok(())
    }

    /// Asks the system to start fetching a row.
    pub(super) fn request(&self, row: u64) -> Result<()> {
        let run = self.run_of(row)?;
        let Tiling { rows, height, width, stride, .. } = &run.stored.tiling;
        let (first, len) = (rows.start + row - run.rows.start, (width * run.scalar.size()) as u64);
        let tiles = (0..).zip(self.offsets_of(run, first / height..first / height + 1)?);
        tiles.filter(|(_, offset)| *offset != NO_TILE).try_for_each(|(column, offset)| {
            let at = offset.saturating_add((first % height).saturating_mul(*stride));
            self.with_file(run, [first / height, column], None, |file| file.request(at, len))
        })
    }

    #[inline]
    fn with_file(
        &self,
        run: &Run,
        tile: [u64; 2],
        place: Option<&Path>,
        work: impl FnOnce(&ForeignFile) -> io::Result<()>,
    ) -> Result<()> {
        let chunks = run.stored.tiling.chunks.as_ref();
        let [down, along] = chunks.map_or([0, 0], |chunks| chunks.file_of(tile));
        let number = place.is_none().then_some(run.first_file.wrapping_add(down * run.across + along));
        let path = || {
            let path = place.map_or_else(|| self.find(run), Path::to_owned);
            chunks.iter().fold(path, |folder, chunks| folder.join(chunks.name_of(tile)))
        };
        self.files.with(number, path, work).map_err(|cause| self.failure(&path(), cause))
    }

    #[cold]
    fn failure(&self, path: &Path, cause: io::Error) -> EcpError {
        match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => self.lost(path, "the file is missing"),
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput => {
                self.lost(path, "the file is cut short or has changed")
            }
            _ => EcpError::io("read", path, cause),
        }
    }

    /// The error for a row whose bytes are not those that were indexed.
    pub(super) fn changed(&self, row: u64, place: &Path) -> EcpError {
        self.lost(place, format_args!("it has changed, as row {row} of the input does not match its checksum"))
    }

    fn lost(&self, path: &Path, cause: impl Display) -> EcpError {
        EcpError::Corrupt(format!(
            "{}: {cause}; {} reads its rows in place from there, so put the original back, point to it with {RELINK}, or build the index again",
            path.display(),
            self.index.display()
        ))
    }
}
