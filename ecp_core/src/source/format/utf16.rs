//! Presents a text file as UTF-8 with no byte-order mark, whether it is that or UTF-16.

use std::io::{self, BufRead, BufReader, Read};

use crate::error::Result;
use crate::source::input::{Input, Stream};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The encoding of a file that starts with `head`, and the length of its byte-order mark.
    pub(super) fn of(head: &[u8]) -> (Self, u64) {
        match head {
            [0xef, 0xbb, 0xbf, ..] => (Self::Utf8, 3),
            [0xff, 0xfe, ..] => (Self::Utf16Le, 2),
            [0xfe, 0xff, ..] => (Self::Utf16Be, 2),
            [1..=127, 0, 1..=127, 0, ..] => (Self::Utf16Le, 0),
            [0, 1..=127, 0, 1..=127, ..] => (Self::Utf16Be, 0),
            _ => (Self::Utf8, 0),
        }
    }

    pub(super) fn unit(self, pair: [u8; 2]) -> u16 {
        if self == Self::Utf16Be { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) }
    }
}

/// The text of `input`.
pub(super) fn decoded(input: &Input) -> Result<Box<dyn Read>> {
    Ok(match Encoding::of(&input.head(4)?) {
        (Encoding::Utf8, mark) => Box::new(input.stream(mark)),
        (encoding, mark) => {
            Box::new(Transcoder { units: BufReader::new(input.stream(mark)), encoding, text: io::Cursor::default() })
        }
    })
}

struct Transcoder {
    units: BufReader<Stream>,
    encoding: Encoding,
    text: io::Cursor<String>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.text.fill_buf()?.is_empty() {
            let mut units: Vec<u16> = Vec::new();
            let splits_pair = |units: &[u16]| units.len() == 4096 && (0xd800..0xdc00).contains(&units[4095]);
            while (units.len() < 4096 || splits_pair(&units)) && !self.units.fill_buf()?.is_empty() {
                let mut pair = [0; 2];
                self.units.read_exact(&mut pair)?;
                units.push(self.encoding.unit(pair));
            }
            self.text = io::Cursor::new(String::from_utf16(&units).map_err(io::Error::other)?);
        }
        self.text.read(out)
    }
}
