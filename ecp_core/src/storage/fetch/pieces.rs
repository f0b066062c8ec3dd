//! A file of the cache folder that holds some of the pages of one region of a remote file.
//!
//! It begins with an entry for each page of the region: the page's place in the file, or 0, and a checksum of its bytes,
//! its name and that place. Pages follow in the order of their arrival. So a write that was cut short, or any other
//! damage, only makes a page absent.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::source::PAGE;

type Entry = [u32; 2];

/// The entries of a region fill a page.
pub(super) const REGION: u64 = PAGE / size_of::<Entry>() as u64 * PAGE;

/// Cuts a range where regions end.
pub(super) fn by_region(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let regions = range.start / REGION..range.end.div_ceil(REGION);
    regions.map(move |region| range.start.max(region * REGION)..range.end.min((region + 1) * REGION))
}

/// The pages from `offset` on, in the remote file `id`. They lie within one region.
pub(super) struct Pages {
    pub(super) id: u128,
    pub(super) offset: u64,
}

impl Pages {
    fn entry(&self, page: usize, place: u32, bytes: &[u8]) -> Entry {
        let seed = self.id as u64 ^ (self.offset + page as u64 * PAGE) ^ u64::from(place).rotate_right(16);
        [place, xxh3_64_with_seed(bytes, seed) as u32]
    }

    fn entries_offset(&self) -> u64 {
        self.offset % REGION / PAGE * size_of::<Entry>() as u64
    }

    fn entries(&self, file: &File, len: usize) -> io::Result<Vec<Entry>> {
        let mut entries = vec![[0; 2]; len.div_ceil(PAGE as usize)];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut entries), self.entries_offset()).map(|()| entries)
    }

    /// `None` unless the file has them all, and sound.
    pub(super) fn read(&self, file: &File, out: &mut [u8]) -> Option<()> {
        let entries = self.entries(file, out.len()).ok().filter(|entries| entries.iter().all(|entry| entry[0] > 0))?;
        let mut rest = &mut *out;
        for run in entries.chunk_by(|a, b| a[0].wrapping_add(1) == b[0]) {
            let (now, later) = rest.split_at_mut(rest.len().min(run.len() * PAGE as usize));
            file.read_exact_at(now, u64::from(run[0][0]) * PAGE).ok()?;
            rest = later;
        }
        let mut pages = out.chunks(PAGE as usize).zip(entries).enumerate();
        pages.all(|(page, (bytes, entry))| self.entry(page, entry[0], bytes) == entry).then_some(())
    }

    /// The most that [`write`](Self::write) adds to a file, for `len` bytes.
    pub(super) fn most_growth(len: usize) -> u64 {
        len as u64 + PAGE
    }

    /// A page that the file has had before goes back to its place, and others go at the end.
    pub(super) fn write(&self, file: &File, bytes: &[u8]) -> io::Result<()> {
        let mut end = file.metadata()?.len().div_ceil(PAGE).max(1) as u32;
        let mut all = Self { id: self.id, offset: 0 }.entries(file, REGION as usize).unwrap_or_default();
        all.resize((REGION / PAGE) as usize, [0; 2]);
        // In a file that was cut short, other pages are about to take those places.
        all.iter_mut().filter(|entry| entry[0] >= end).for_each(|entry| *entry = [0; 2]);
        let entries = &mut all[(self.offset % REGION / PAGE) as usize..][..bytes.len().div_ceil(PAGE as usize)];
        for (page, (bytes, entry)) in bytes.chunks(PAGE as usize).zip(&mut *entries).enumerate() {
            if entry[0] == 0 || self.entry(page, entry[0], bytes) != *entry {
                (*entry, end) = (self.entry(page, end, bytes), end + 1);
            }
        }
        let mut rest = bytes;
        for run in entries.chunk_by(|a, b| a[0] + 1 == b[0]) {
            let (now, later) = rest.split_at(rest.len().min(run.len() * PAGE as usize));
            file.write_all_at(now, u64::from(run[0][0]) * PAGE)?;
            rest = later;
        }
        file.write_all_at(bytemuck::cast_slice(&all), 0)
    }
}
