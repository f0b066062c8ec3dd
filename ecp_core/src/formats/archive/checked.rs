//! Checks the CRC of a stored zip member that is read by position, mostly from the bytes that are read anyway.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crc32fast::Hasher;
use parking_lot::Mutex;

use crate::budget::MIB;
use crate::formats::file::{InputFile, ReadAt};

/// A member up to this size is checked by its first read, which takes about a millisecond.
const SMALL_MEMBER: u64 = 4 * MIB as u64;
/// Shorter reads are samples or strided lines, and seldom join up.
const SHORTEST_RUN: usize = 64 << 10;
/// Bounds the memory. A pass in order leaves about one run for each thread.
const MOST_RUNS: usize = 1024;

/// A stored member. The read that reaches its last byte hashes whatever earlier reads have not, and gives the verdict.
pub(crate) struct Checked {
    name: String,
    stored: InputFile,
    crc: u32,
    /// Shared by all readers of the member.
    passed: Arc<AtomicBool>,
    /// The end and the hash of runs of bytes, by their start.
    runs: Mutex<BTreeMap<u64, (u64, Hasher)>>,
}

impl Checked {
    pub(crate) fn new(name: &str, stored: InputFile, crc: u32, passed: Arc<AtomicBool>) -> Self {
        Self { name: name.into(), stored, crc, passed, runs: Mutex::default() }
    }

    fn record(&self, at: u64, bytes: &[u8]) {
        let (mut end, mut hash) = (at + bytes.len() as u64, Hasher::new());
        hash.update(bytes);
        let mut runs = self.runs.lock();
        if let Some((next_end, next)) = runs.remove(&end) {
            hash.combine(&next);
            end = next_end;
        }
        if let Some((_, before)) = runs.range_mut(..at).next_back().filter(|(_, (end, _))| *end == at) {
            before.0 = end;
            before.1.combine(&hash);
        } else if runs.len() < MOST_RUNS {
            runs.insert(at, (end, hash));
        }
    }

    fn verify(&self) -> io::Result<()> {
        let (runs, mut whole, mut at) = (self.runs.lock(), Hasher::new(), 0);
        let mut buffer = vec![0; self.stored.len().min(SHORTEST_RUN as u64) as usize];
        while at < self.stored.len() {
            match runs.range(at..).next() {
                Some((start, (end, hash))) if *start == at => {
                    whole.combine(hash);
                    at = *end;
                }
                next => {
                    let gap = next.map_or(self.stored.len(), |(start, _)| *start) - at;
                    let piece = &mut buffer[..gap.min(SHORTEST_RUN as u64) as usize];
                    self.stored.stream(at).read_exact(piece)?;
                    whole.update(piece);
                    at += piece.len() as u64;
                }
            }
        }
        compare(&self.name, whole, self.crc).map(|()| self.passed.store(true, Ordering::Relaxed))
    }
}

impl ReadAt for Checked {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.stored.stream(at).read_exact(out)?;
        if self.passed.load(Ordering::Relaxed) {
            return Ok(());
        }
        if out.len() >= SHORTEST_RUN {
            self.record(at, out);
        }
        let due = at + out.len() as u64 == self.stored.len() || self.stored.len() <= SMALL_MEMBER;
        if due { self.verify() } else { Ok(()) }
    }

    fn expect(&self, range: std::ops::Range<u64>) {
        self.stored.expect(range);
    }

    fn offset_in_file(&self) -> Option<u64> {
        self.stored.offset_in_file()
    }
}

/// Fails unless `hash`, of the whole member `name`, is `crc`.
pub(crate) fn compare(name: &str, hash: Hasher, crc: u32) -> io::Result<()> {
    if hash.finalize() == crc { Ok(()) } else { Err(io::Error::other(format!("its member {name} fails its checksum"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_byte_gives_the_verdict_whatever_was_read_before() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut sound = vec![0; 5 * MIB];
        random.fill(&mut sound);
        for round in 0..20 {
            let mut bytes = sound.clone();
            bytes[random.usize(..sound.len())] ^= round % 2;
            let stored = InputFile::new("e.npz", bytes, sound.len() as u64);
            let member = Checked::new("v.npy", stored, crc32fast::hash(&sound), Arc::default());
            for _ in 0..random.usize(..150) {
                let (at, len) = (random.usize(..70) * SHORTEST_RUN, random.usize(1..6) * SHORTEST_RUN / 2);
                member.fill_at(at as u64, &mut vec![0; len]).unwrap();
            }
            assert_eq!(member.fill_at(sound.len() as u64 - 1, &mut [0]).is_ok(), round % 2 == 0);
        }
    }
}
