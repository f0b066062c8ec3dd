//! Writes safetensors.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use super::read::{DTYPES, METADATA_KEY, Safetensors, ShardedModel, TEXT_BYTES, TEXT_OFFSETS};
use crate::error::{Result, invalid};
use crate::formats::array::Metadata;
use crate::formats::file::{InputFile, MAX_HEADER};
use crate::formats::scalar::Scalar;
use crate::formats::write::batches::WriteJob;
use crate::formats::write::item::Item;
use crate::formats::write::{CopiedBytes, Destination, Pairs, WriteSpec, Writes};

pub(super) const WRITER: WriteSpec = WriteSpec {
    nearest: |scalar, _| if matches!(scalar, Scalar::Time(_)) { Scalar::Text } else { scalar },
    rewrite: Some(rewrite),
    ..WriteSpec::new(Writes::File(write))
};

/// A header whose tensors lie one after another.
struct HeaderWriter {
    json: Metadata,
    end: u64,
}

impl HeaderWriter {
    fn new() -> Self {
        Self { json: [(METADATA_KEY.to_owned(), json!({}))].into_iter().collect(), end: 0 }
    }

    fn add(&mut self, output: &dyn Destination, name: &str, dtype: &str, shape: &[u64], len: u64) -> Result<()> {
        let tensor = json!({"dtype": dtype, "shape": shape, "data_offsets": [self.end, self.end + len]});
        self.end += len;
        match self.json.insert(name.into(), tensor) {
            Some(_) => Err(invalid!("{}: the name {name:?} is taken; rename the array", output.path().display())),
            None => Ok(()),
        }
    }

    fn write(mut self, metadata: BTreeMap<String, String>, output: &mut dyn Destination) -> Result<()> {
        self.json[METADATA_KEY] = json!(metadata);
        self.json.retain(|key, _| key != METADATA_KEY || !metadata.is_empty());
        let mut text = json!(self.json).to_string().into_bytes();
        text.resize(text.len().next_multiple_of(8), b' ');
        if text.len() as u64 > MAX_HEADER {
            return Err(invalid!(
                "{}: the header would pass its limit of 16 MiB; write fewer tensors",
                output.path().display()
            ));
        }
        output.put(&(text.len() as u64).to_le_bytes())?;
        output.put(&text)
    }
}

/// What one tensor holds of an item.
#[derive(Clone, Copy)]
enum Share {
    Values,
    TextOffsets,
    TextBytes,
}

fn write(job: &WriteJob<'_>, items: &[Item<'_>], metadata: &Pairs, output: &mut dyn Destination) -> Result<()> {
    let (mut header, mut tensors) = (HeaderWriter::new(), Vec::new());
    for item in items {
        match item.is_text() {
            true => tensors.extend([(8, item, Share::TextOffsets), (1, item, Share::TextBytes)]),
            false => tensors.push((item.entry.scalar.size(), item, Share::Values)),
        }
    }
    // The widest types go first, so that every tensor is aligned with no gap before it.
    tensors.sort_by_key(|(size, ..)| Reverse(*size));
    for (_, item, share) in &tensors {
        let (entry, offsets) = (&item.entry, item.entry.rows() as u64 + 1);
        match share {
            Share::Values => {
                let dtype = DTYPES.iter().find(|(_, scalar)| *scalar == entry.scalar).map(|(dtype, _)| *dtype);
                let dtype =
                    dtype.ok_or_else(|| invalid!("{}: safetensors cannot hold {entry}", output.path().display()))?;
                header.add(output, &entry.name, dtype, &entry.shape, item.len())?;
            }
            Share::TextOffsets => {
                header.add(output, &(entry.name.clone() + TEXT_OFFSETS), "I64", &[offsets], 8 * offsets)?
            }
            Share::TextBytes => {
                let len = item.text_sizes(job)?.text_bytes;
                header.add(output, &(entry.name.clone() + TEXT_BYTES), "U8", &[len], len)?;
            }
        }
    }
    header.write(metadata.iter().cloned().collect(), output)?;
    for (_, item, share) in tensors {
        match share {
            Share::Values => item.bytes(job, &mut |bytes| output.put(bytes))?,
            Share::TextBytes => item.texts(job, &mut |text| output.put(text.as_bytes()))?,
            Share::TextOffsets => {
                let mut end = 0u64;
                output.put(&end.to_le_bytes())?;
                item.texts(job, &mut |text| {
                    end += text.len() as u64;
                    output.put(&end.to_le_bytes())
                })?;
            }
        }
    }
    Ok(())
}

/// A sharded model becomes one file.
fn rewrite(path: &Path, extra: &Pairs, output: &mut dyn Destination) -> Result<(Vec<String>, Vec<CopiedBytes>)> {
    let input = InputFile::open(path)?;
    // Only a file of tensors has a zero among its first bytes.
    let files =
        if input.head(8)?.contains(&0) { vec![path.to_owned()] } else { ShardedModel::parse(&input, path)?.files() };
    let (mut metadata, mut tensors) = (BTreeMap::new(), Vec::new());
    for path in files {
        let input = InputFile::open(&path)?;
        let file = Safetensors::parse(&input)?;
        let start = input.len() - file.data.len();
        metadata.extend(file.metadata);
        tensors.extend(file.tensors.into_iter().map(|(name, tensor)| {
            let [from, to] = tensor.data_offsets;
            (name, tensor, CopiedBytes { path: path.clone(), bytes: start + from..start + to })
        }));
    }
    tensors.sort_by_key(|(_, tensor, _)| {
        Reverse(DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype).map(|(_, scalar)| scalar.size()))
    });
    let mut header = HeaderWriter::new();
    for (name, tensor, part) in &tensors {
        header.add(output, name, &tensor.dtype, &tensor.shape, part.bytes.end - part.bytes.start)?;
    }
    metadata.extend(extra.iter().cloned());
    header.write(metadata, output)?;
    Ok(tensors.into_iter().map(|(name, _, part)| (name, part)).unzip())
}
