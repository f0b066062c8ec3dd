//! Bytes that were stored as UTF-8 text with one character for each, read at any offset.

use std::io::{self, BufReader, ErrorKind, Read};

use crate::error::Result;
use crate::formats::array::PIECE;
use crate::formats::file::{InputFile, ReadAt};

/// Characters between marks. A read decodes up to this many in vain, and the longest pickle has 1 MiB of marks.
const STEP: u64 = 4096;

pub(crate) struct Latin1 {
    text: InputFile,
    /// Where every [`STEP`]th character starts.
    marks: Vec<u64>,
}

impl Latin1 {
    pub(crate) fn decode(text: InputFile) -> Result<InputFile> {
        let (mut marks, mut len, mut pending) = (Vec::new(), 0, false);
        for start in (0..text.len()).step_by(PIECE) {
            for (at, byte) in (start..).zip(text.vec_at(start, (text.len() - start).min(PIECE as u64))?) {
                if !matches!((pending, byte), (false, ..0x80 | 0xc2 | 0xc3) | (true, 0x80..0xc0)) {
                    return Err(text.damaged("the bytes of a NumPy array are not Latin-1"));
                }
                if !pending && len % STEP == 0 {
                    marks.push(at);
                }
                (len, pending) = (len + u64::from(!pending), byte >= 0xc0);
            }
        }
        Ok(InputFile::new(text.name(), Self { text: text.clone(), marks }, len))
    }
}

impl ReadAt for Latin1 {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        let start = self.marks.get((at / STEP) as usize).copied().unwrap_or(self.text.len());
        let mut text = BufReader::new(self.text.stream(start)).bytes();
        let mut byte = || text.next().unwrap_or_else(|| Err(ErrorKind::UnexpectedEof.into()));
        let mut character = || match byte()? {
            lead @ 0x80.. => io::Result::Ok(lead << 6 | byte()? & 0x3f),
            ascii => Ok(ascii),
        };
        (0..at % STEP).try_for_each(|_| character().map(drop))?;
        out.iter_mut().try_for_each(|out| character().map(|value| *out = value))
    }
}
