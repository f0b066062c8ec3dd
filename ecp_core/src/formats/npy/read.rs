//! Reads an npy file, or one member of an npz archive.

use crate::error::{EcpError, Result};
use crate::formats::array::{Array, Container, Details, Entry, MAX_RANK, several_saves};
use crate::formats::file::{FieldReader, InputFile};
use crate::formats::scalar::Scalar;
use crate::formats::strided::Strided;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// Far more than any header needs but that of records with thousands of fields.
const MAX_HEADER: u64 = 1 << 20;

pub(super) struct Npy {
    pub(super) input: InputFile,
    pub(super) entry: Entry,
    data: u64,
    big_endian: bool,
    fortran: bool,
}

impl Npy {
    pub(super) fn parse(input: InputFile) -> Result<Self> {
        let mut cursor = FieldReader::new(&input, 0);
        let len = match cursor.array::<8>()? {
            start if !start.starts_with(MAGIC) => return Err(input.damaged("it does not start like an npy array")),
            [.., 1, _] => cursor.uint(2)?,
            [.., 2 | 3, _] => cursor.uint(4)?,
            [.., major, minor] => {
                let name = input.name();
                return Err(EcpError::Unsupported(format!(
                    "{name}: npy version {major}.{minor} is not read; 1 to 3 are"
                )));
            }
        };
        let header = cursor.bytes("the npy header", len, MAX_HEADER)?;
        let (scalar, big_endian, fortran, shape) = parse_header(&String::from_utf8_lossy(&header))
            .ok_or_else(|| input.damaged("its npy header lacks a sound descr, fortran_order or shape"))?;
        let (entry, data) = (Entry::new("", shape, scalar, 0), cursor.position());
        let len = entry.checked_bytes(input.name())?;
        input.require(data, len)?;
        if entry.scalar.size() > 0 && input.len() > data + len {
            return Err(several_saves(input.name()));
        }
        Ok(Self { input, entry, data, big_endian, fortran })
    }
}

fn parse_header(header: &str) -> Option<(Scalar, bool, bool, Vec<u64>)> {
    // The last match, because the fields of a structured type come first and may have any name.
    let value = |key: &str| {
        let after = ['\'', '"'].iter().find_map(|quote| header.rsplit_once(&format!("{quote}{key}{quote}")));
        Some(after?.1.trim_start().strip_prefix(':')?.trim_start())
    };
    let (scalar, big_endian) = match value("descr").and_then(|descr| descr.strip_prefix(['\'', '"'])) {
        Some(descr) => Scalar::from_numpy(descr.split_once(['\'', '"'])?.0),
        None => header.contains('[').then(|| (Scalar::Other("structured records".into()), false))?,
    };
    let order = value("fortran_order")?;
    let fortran = order.starts_with("True");
    let axes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    // Python 2 wrote `100L`.
    let axes = axes.take(MAX_RANK + 1).map(|axis| axis.trim().trim_end_matches('L').parse().ok());
    let shape = axes.collect::<Option<Vec<u64>>>()?;
    (shape.len() <= MAX_RANK && (fortran || order.starts_with("False"))).then_some((scalar, big_endian, fortran, shape))
}

impl Container for Npy {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        Ok(vec![self.entry.clone()])
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        Ok(Box::new(Strided::in_order(&self.input, self.data, entry, self.fortran, self.big_endian)?))
    }

    fn details(&self, _: &Entry) -> Details {
        let order = self.fortran.then(|| ("order".to_owned(), "F".into()));
        Details { metadata: order.into_iter().collect(), ..Details::default() }
    }
}
