//! Writes search results as an npz of `ids`, `distances` and `counts`.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::file::OutputFile;
use super::layout::OutputLayout;
use super::options::WriteOptions;
use crate::budget::MIB;
use crate::error::{IoContext, Result};
use crate::formats::{ByteSink, Entry, NpzWriter, Scalar, WrittenFormat, npy_header, pad_text};
use crate::id::{Id, IdKind};

/// The buffers of the spill, the archive and the file.
const BUFFER_BYTES: usize = 2 * MIB;

/// Takes the hits of one query after another. They wait in an unnamed file until the arrays' width is known.
///
/// Short rows are padded with the distance infinity, and the id `u64::MAX` or empty text.
pub(crate) struct HitsNpz {
    output: OutputFile,
    spill: HitsSpill,
    kind: IdKind,
    /// Characters in the longest id.
    longest: usize,
}

/// For each query its count, then for each hit its distance, the length of its id, and the id.
struct HitsSpill {
    folder: PathBuf,
    file: BufWriter<File>,
    queries: u64,
    width: usize,
}

impl HitsNpz {
    /// The arrays get `k` columns, or more if a query has more hits.
    pub(crate) fn create(path: &Path, kind: IdKind, k: usize, options: &WriteOptions) -> Result<Self> {
        let arrays = [("ids", 2, Scalar::UInt(8)), ("distances", 2, Scalar::F32), ("counts", 1, Scalar::Int(8))];
        let arrays = Vec::from(arrays.map(|(name, rank, scalar)| Entry::new(name, vec![0; rank], scalar, 0)));
        let claim = OutputLayout { format: WrittenFormat::named("npz", path)?, essential: arrays.len(), arrays }
            .claim(path, options)?;
        let (output, folder) = (
            OutputFile::open(&claim)?.holding(options.resources.pool().hold(BUFFER_BYTES)),
            options.resources.spill_dir().unwrap_or(claim.folder()).to_owned(),
        );
        let file = BufWriter::new(tempfile::tempfile_in(&folder).doing("spill", &folder)?);
        Ok(Self { output, spill: HitsSpill { folder, file, queries: 0, width: k }, kind, longest: 1 })
    }

    pub(crate) fn push(&mut self, ids: &[Id], distances: &[f32]) -> Result<()> {
        assert_eq!(ids.len(), distances.len(), "each hit has an id and a distance");
        let HitsSpill { folder, file, queries, width } = &mut self.spill;
        (*queries, *width) = (*queries + 1, ids.len().max(*width));
        file.write_all(&(ids.len() as u64).to_le_bytes()).doing("spill", folder)?;
        for (id, distance) in ids.iter().zip(distances) {
            let number = id.as_u64().unwrap_or_default().to_le_bytes();
            let bytes = id.as_str().map_or(&number[..], str::as_bytes);
            self.longest = self.longest.max(id.as_str().map_or(0, |text| text.chars().count()));
            let fields = [&distance.to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), bytes];
            fields.iter().try_for_each(|field| file.write_all(field)).doing("spill", folder)?;
        }
        Ok(())
    }

    /// Writes the archive, which is then ready to commit.
    pub(crate) fn finish(mut self) -> Result<OutputFile> {
        let (mut archive, shape) = (NpzWriter::new(&mut self.output), [self.spill.queries, self.spill.width as u64]);
        let (size, mut padded) = (4 * self.longest, Vec::new());
        archive.add("ids", |sink| {
            sink(&npy_header(
                &if self.kind == IdKind::Text { Scalar::PaddedUtf32(size) } else { Scalar::UInt(8) },
                &shape,
            ))?;
            self.spill.replay(&mut |_| Ok(()), &mut |hit| match (self.kind, hit.map(|(_, id)| id)) {
                (IdKind::Text, id) => {
                    sink(pad_text(&String::from_utf8_lossy(id.unwrap_or_default()), size, &mut padded))
                }
                (IdKind::U64, id) => sink(id.unwrap_or(&[0xff; 8])),
            })
        })?;
        archive.add("distances", |sink| {
            sink(&npy_header(&Scalar::F32, &shape))?;
            self.spill.replay(&mut |_| Ok(()), &mut |hit| {
                sink(hit.map_or(&f32::INFINITY.to_le_bytes(), |(distance, _)| distance))
            })
        })?;
        archive.add("counts", |sink| {
            sink(&npy_header(&Scalar::Int(8), &shape[..1]))?;
            self.spill.replay(sink, &mut |_| Ok(()))
        })?;
        archive.finish()?;
        Ok(self.output)
    }
}

/// Takes the bytes of a hit's distance and id, or `None` for padding.
type HitSink<'s> = &'s mut dyn FnMut(Option<(&[u8], &[u8])>) -> Result<()>;

impl HitsSpill {
    fn replay(&mut self, counts: ByteSink<'_>, hits: HitSink<'_>) -> Result<()> {
        self.file.rewind().doing("spill", &self.folder)?;
        let mut reader = BufReader::new(self.file.get_ref());
        let mut read = |out: &mut [u8]| reader.read_exact(out).doing("read back a spill", &self.folder);
        let (mut count, mut distance, mut len, mut id) = ([0; 8], [0; 4], [0; 4], Vec::new());
        for _ in 0..self.queries {
            read(&mut count).and_then(|()| counts(&count))?;
            for _ in 0..u64::from_le_bytes(count) {
                read(&mut distance).and_then(|()| read(&mut len))?;
                id.resize(u32::from_le_bytes(len) as usize, 0);
                read(&mut id).and_then(|()| hits(Some((&distance, &id))))?;
            }
            (u64::from_le_bytes(count)..self.width as u64).try_for_each(|_| hits(None))?;
        }
        Ok(())
    }
}
