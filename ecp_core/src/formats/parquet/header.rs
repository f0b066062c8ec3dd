//! Finds a page's sizes in its header, since the crate allocates them without giving them.
//!
//! A header is a struct in Thrift's compact protocol. The crate takes the last value of a field that comes twice, and
//! reads a known field as its own type whatever the file calls it. A header that could be read in two ways is refused.

use std::io::{self, Read};

// The types of fields that a header may have.
const STOP: u8 = 0;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const I32: u8 = 5;
const I64: u8 = 6;
const BINARY: u8 = 8;
const STRUCT: u8 = 12;

/// A header holds that of its kind of page, which holds statistics.
const MAX_DEPTH: usize = 2;

/// A page's size decompressed and as stored, or `None` if its header is not sound.
pub(super) fn page_sizes(header: impl Read) -> Option<[usize; 2]> {
    let (mut header, mut last, mut sizes) = (Thrift(header), 0, [None; 2]);
    loop {
        let (id, kind) = header.field(last)?;
        match (id, kind) {
            (_, STOP) => return Some([sizes[0]?, sizes[1]?]),
            _ if id <= last => return None,
            (2 | 3, I32) => sizes[id - 2] = Some(header.size()?),
            (1 | 4, I32) | (9.., _) => header.skip(kind, 0, MAX_DEPTH)?,
            // The headers of a data page, an index, a dictionary, and a data page of version 2.
            (5..=8, STRUCT) => header.skip(kind, [4, 0, 2, 6][id - 5], MAX_DEPTH)?,
            _ => return None,
        }
        last = id;
    }
}

struct Thrift<R>(R);

impl<R: Read> Thrift<R> {
    fn byte(&mut self) -> Option<u8> {
        let mut byte = [0];
        self.0.read_exact(&mut byte).ok().map(|()| byte[0])
    }

    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// An i32 that is not negative. Its lowest bit is its sign.
    fn size(&mut self) -> Option<usize> {
        u32::try_from(self.varint()?).ok().filter(|zigzag| zigzag & 1 == 0).map(|zigzag| zigzag as usize / 2)
    }

    /// The id and the type of the field after the one with the id `last`.
    fn field(&mut self, last: usize) -> Option<(usize, u8)> {
        let byte = self.byte()?;
        match (usize::from(byte >> 4), byte & 0xf) {
            (0, kind) if kind != STOP => self.size().filter(|id| i16::try_from(*id).is_ok()).map(|id| (id, kind)),
            (step, kind) => Some((last + step, kind)),
        }
    }

    /// Moves past a value. If it is a struct, its fields from 1 to `integers` must be i32.
    fn skip(&mut self, kind: u8, integers: usize, depth: usize) -> Option<()> {
        match kind {
            TRUE | FALSE => Some(()),
            I32 | I64 => self.varint().map(drop),
            BINARY => {
                let len = self.varint()?;
                (io::copy(&mut self.0.by_ref().take(len), &mut io::sink()).ok()? == len).then_some(())
            }
            STRUCT if depth > 0 => {
                let mut last = 0;
                loop {
                    let (id, kind) = self.field(last)?;
                    if kind == STOP {
                        return Some(());
                    } else if (1..=integers).contains(&id) && kind != I32 {
                        return None;
                    }
                    self.skip(kind, 0, depth - 1)?;
                    last = id;
                }
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A data page of 100 bytes that is stored in 20.
    const SIZES: &[u8] = b"\x15\x00\x15\xc8\x01\x15\x28";
    /// Its own header, with statistics of a text, a count and a flag.
    const DATA: &[u8] = b"\x2c\x15\x02\x15\x00\x15\x06\x15\x06\x1c\x18\x02ab\x26\x00\x41\x00\x00";
    /// The size decompressed once more, as 2 GiB less a byte.
    const AGAIN: &[u8] = b"\x05\x04\xfe\xff\xff\xff\x0f";

    fn sizes(parts: &[&[u8]]) -> Option<[usize; 2]> {
        page_sizes(parts.concat().as_slice())
    }

    #[test]
    fn a_sound_header_gives_its_sizes() {
        assert_eq!(sizes(&[SIZES, DATA, &[STOP]]), Some([100, 20]));
    }

    #[test]
    fn a_header_that_is_cut_or_could_be_read_in_two_ways_is_refused() {
        assert_eq!(sizes(&[SIZES, DATA]), None);
        assert_eq!(sizes(&[SIZES, AGAIN, &[STOP]]), None);
        assert_eq!(sizes(&[SIZES, DATA, AGAIN, &[STOP]]), None);
        // The checksum is called bytes, within which the crate would find the second size.
        assert_eq!(sizes(&[SIZES, b"\x18\x07", AGAIN, &[STOP]]), None);
        assert_eq!(sizes(&[SIZES, b"\x2c\x18\x08\x00", AGAIN, &[STOP, STOP]]), None);
    }
}
