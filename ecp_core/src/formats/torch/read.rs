//! Reads the tensors of a checkpoint from the storages that they view.

use std::collections::HashMap;

use super::checkpoint::{Payload, Walker};
use crate::error::{EcpError, Result};
#[cfg(feature = "zip")]
use crate::formats::archive::{Archive, verify};
use crate::formats::array::{Array, Container, Entry, MAX_ARRAYS, fixed_cells, several_saves};
use crate::formats::file::{InputFile, past_limit};
use crate::formats::pickle::{Form, Pickle};
use crate::formats::strided::Strided;
use crate::value::CellSink;

/// The member of an archive that describes the rest.
pub(super) const PICKLE: &str = "data.pkl";
/// A generous bound on the memory that a tensor takes once it is listed.
const TENSOR_BYTES: usize = 1024;

/// Finds the bytes of the storage with a key, for a reader that goes no further than an offset.
type Storages = Box<dyn Fn(&str, u64) -> Result<Option<InputFile>>>;

pub(super) struct Torch {
    input: InputFile,
    pickle: Pickle,
    arrays: Vec<(Entry, Payload)>,
    storages: Storages,
    big_endian: bool,
}

impl Torch {
    /// Reads an archive whose members lie in the folder `root`.
    #[cfg(feature = "zip")]
    pub(super) fn of_archive(archive: Archive, root: String) -> Result<Self> {
        let input = archive.input.clone();
        let mut data = archive.member(&format!("{root}{PICKLE}"))?.ok_or_else(|| input.damaged("it has no pickle"))?;
        input.limit("the pickle", data.len(), crate::formats::pickle::MAX_PICKLE)?;
        // Text is read back at random, which a deflated stream is too slow for.
        if data.sequential() {
            input.limit("the deflated pickle", data.len(), crate::formats::file::MAX_HEADER)?;
            data = InputFile::new(input.name(), data.vec_at(0, data.len())?, data.len());
        }
        verify(&data)?;
        let order = archive.member(&format!("{root}byteorder"))?.map(|order| order.head(3)).transpose()?;
        let pickle = Pickle::parse(&data, 0)?;
        let arrays = Walker::new(&input, &pickle).arrays()?;
        let storages = Box::new(move |key: &str, reach| {
            let storage = archive.member(&format!("{root}data/{key}"))?;
            storage.iter().filter(|storage| reach < storage.len()).try_for_each(verify).map(|()| storage)
        });
        Ok(Self { input, pickle, arrays, storages, big_endian: order.is_some_and(|order| order == b"big") })
    }

    /// Reads the format from before torch 1.6: three pickles about the format, the object, a list of the storages' keys,
    /// and then each storage as its length and its values.
    pub(super) fn of_stream(input: InputFile) -> Result<Self> {
        let start = (0..3).try_fold(0, |at, _| Pickle::parse(&input, at).map(|pickle| pickle.end))?;
        let pickle = Pickle::parse(&input, start)?;
        let mut walker = Walker::new(&input, &pickle);
        let mut sizes = HashMap::new();
        for (count, id) in pickle.persistent_ids().enumerate() {
            if count == MAX_ARRAYS {
                return Err(past_limit(input.name(), "it holds too many tensors", MAX_ARRAYS));
            }
            sizes.extend(walker.storage(id).map(|storage| (storage.key, storage.size)));
        }
        let arrays = walker.arrays()?;
        let keys = Pickle::parse(&input.window(pickle.end, input.len() - pickle.end)?, 0)?;
        let (mut literals, mut at, mut storages) = (keys.literals(), pickle.end + keys.end, HashMap::new());
        for key in
            keys.items(keys.root, Form::Sequence).ok_or_else(|| input.damaged("it does not list its storages"))?
        {
            let known = literals.text(*key).and_then(|key| sizes.remove_entry(&key)).filter(|(_, size)| *size > 0);
            let (key, size) = known.ok_or_else(|| input.damaged("it lists a storage of no known type"))?;
            let storage = input.window(at + 8, u64::from_le_bytes(input.array_at(at)?).saturating_mul(size))?;
            at += 8 + storage.len();
            storages.insert(key, storage);
        }
        if at < input.len() {
            return Err(several_saves(input.name()));
        }
        let storages = Box::new(move |key: &str, _| Ok(storages.get(key).cloned()));
        Ok(Self { input, pickle, arrays, storages, big_endian: false })
    }
}

impl Container for Torch {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        Ok(self.arrays.iter().map(|(entry, _)| entry.clone()).collect())
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        if let Payload::Numpy(array) = &self.arrays[entry.key].1 {
            let bytes = self.pickle.bytes(array.values)?;
            return Ok(Box::new(Strided::in_order(&bytes, 0, entry, array.fortran, array.big_endian)?));
        }
        let Payload::Tensor { storage, offset, strides } = &self.arrays[entry.key].1 else {
            return Err(EcpError::Unsupported(format!(
                "{}: {entry} is not a dense tensor; save it as one, with torch.stack, to_dense or dequantize",
                self.name()
            )));
        };
        let steps = entry.shape.iter().zip(strides).map(|(len, stride)| len.saturating_sub(1).saturating_mul(*stride));
        let reach =
            steps.fold(offset.saturating_add(1), u64::saturating_add).saturating_mul(entry.scalar.size() as u64);
        let data = (self.storages)(storage, reach)?
            .ok_or_else(|| self.input.damaged(format_args!("the values of {entry} are missing")))?;
        let at = offset.saturating_mul(entry.scalar.size() as u64);
        Ok(Box::new(Strided::new(&data, at, entry, strides, self.big_endian)?))
    }

    fn header_bytes(&self) -> usize {
        self.pickle.bytes + TENSOR_BYTES * self.arrays.len()
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        matches!(self.arrays[entry.key].1, Payload::List(_))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let Payload::List(list) = self.arrays[entry.key].1 else {
            return fixed_cells(self.name(), entry, self.open(entry)?.as_ref(), sink);
        };
        let mut literals = self.pickle.literals();
        let items = self.pickle.items(list, Form::Sequence).unwrap_or_default();
        items.iter().try_for_each(|item| self.pickle.cell(*item, &mut literals, &mut *sink))
    }
}
