//! Writes GGUF, version 3.

use std::path::Path;

use super::ggml::tensor_type;
use super::read::{ALIGNMENT_KEY, ARRAY, DEFAULT_ALIGNMENT, Gguf, MAGIC, MAX_METADATA, STRING, value_type};
use crate::error::{IoContext, Result, invalid};
use crate::flags::META;
use crate::formats::array::{Container, PIECE};
use crate::formats::file::InputFile;
use crate::formats::scalar::Scalar;
use crate::formats::write::batches::WriteJob;
use crate::formats::write::item::Item;
use crate::formats::write::{CopiedBytes, Destination, Pairs, WriteSpec, Writes};

pub(super) const WRITER: WriteSpec = WriteSpec {
    nearest: |scalar, rank| match scalar {
        Scalar::UInt(1) if rank != 1 => Scalar::F16,
        Scalar::Time(_) => Scalar::Text,
        held => held,
    },
    rewrite: Some(rewrite),
    retypes: false,
    ..WriteSpec::new(Writes::File(write))
};

const VERSION: u32 = 3;
const ARCHITECTURE_KEY: &str = "general.architecture";

fn put_text(output: &mut dyn Destination, text: &str) -> Result<()> {
    output.put(&(text.len() as u64).to_le_bytes())?;
    output.put(text.as_bytes())
}

fn put_counts(output: &mut dyn Destination, tensors: usize, keys: usize) -> Result<()> {
    output.put(
        &[&MAGIC[..], &VERSION.to_le_bytes(), &(tensors as u64).to_le_bytes(), &(keys as u64).to_le_bytes()].concat(),
    )
}

fn put_pairs(output: &mut dyn Destination, pairs: &Pairs) -> Result<()> {
    for (key, value) in pairs {
        if key == ALIGNMENT_KEY {
            return Err(invalid!(
                "{}: {key} describes the file's layout; drop it from {META}",
                output.path().display()
            ));
        }
        put_text(output, key)?;
        output.put(&STRING.to_le_bytes())?;
        put_text(output, value)?;
    }
    Ok(())
}

fn position(output: &mut dyn Destination) -> Result<u64> {
    output.stream_position().doing("write", output.path())
}

fn align(output: &mut dyn Destination, alignment: u64) -> Result<()> {
    let at = position(output)?;
    (at..at.next_multiple_of(alignment)).try_for_each(|_| output.put(&[0]))
}

fn tensor_number(scalar: &Scalar) -> Option<u32> {
    (0..=30).find(|number| tensor_type(*number).is_some_and(|kind| kind.scalar == *scalar))
}

/// Writes as tensors the items whose type tensors have, and the other columns as lists in the metadata.
fn write(job: &WriteJob<'_>, items: &[Item<'_>], metadata: &Pairs, output: &mut dyn Destination) -> Result<()> {
    let (mut pairs, name) = (metadata.to_vec(), output.path().display().to_string());
    if pairs.iter().all(|(key, _)| key != ARCHITECTURE_KEY) {
        pairs.insert(0, (ARCHITECTURE_KEY.into(), "embeddings".into()));
    }
    let tensors: Vec<_> = items.iter().filter_map(|item| Some((item, tensor_number(&item.entry.scalar)?))).collect();
    let lists: Vec<_> = items.iter().filter(|item| tensor_number(&item.entry.scalar).is_none()).collect();
    put_counts(output, tensors.len(), pairs.len() + lists.len())?;
    put_pairs(output, &pairs)?;
    for item in lists {
        let entry = &item.entry;
        let kind = (0..=12u32).find(|kind| value_type(*kind).as_ref() == Some(&entry.scalar) && entry.shape.len() == 1);
        let kind = kind.ok_or_else(|| invalid!("{name}: GGUF cannot hold {entry}; write .safetensors"))?;
        if entry.name == ALIGNMENT_KEY || pairs.iter().any(|(key, _)| *key == entry.name) {
            return Err(invalid!("{name}: {:?} is both a column and a metadata key; rename one", entry.name));
        }
        put_text(output, &entry.name)?;
        output.put(&[&ARRAY.to_le_bytes()[..], &kind.to_le_bytes(), &entry.shape[0].to_le_bytes()].concat())?;
        match item.is_text() {
            true => item.texts(job, &mut |text| put_text(output, text))?,
            false => item.bytes(job, &mut |bytes| output.put(bytes))?,
        }
        if position(output)? > MAX_METADATA {
            return Err(invalid!("{name}: {entry} takes the metadata past its limit of 256 MiB; write .parquet"));
        }
    }
    let mut offset = 0u64;
    for (item, kind) in &tensors {
        // GGUF has no tensor without axes.
        let shape = if item.entry.shape.is_empty() { &[1][..] } else { &item.entry.shape };
        put_text(output, &item.entry.name)?;
        output.put(&(shape.len() as u32).to_le_bytes())?;
        shape.iter().rev().try_for_each(|axis| output.put(&axis.to_le_bytes()))?;
        output.put(&[&kind.to_le_bytes()[..], &offset.to_le_bytes()].concat())?;
        offset += item.len().next_multiple_of(DEFAULT_ALIGNMENT);
    }
    align(output, DEFAULT_ALIGNMENT)?;
    for (item, _) in tensors {
        item.bytes(job, &mut |bytes| output.put(bytes))?;
        align(output, DEFAULT_ALIGNMENT)?;
    }
    Ok(())
}

/// Keys, the table of tensors and their data are copied as bytes, so types that are not understood are kept too.
fn rewrite(path: &Path, extra: &Pairs, output: &mut dyn Destination) -> Result<(Vec<String>, Vec<CopiedBytes>)> {
    let file = Gguf::parse(InputFile::open(path)?)?;
    let copy = |output: &mut dyn Destination, span: &std::ops::Range<u64>| {
        span.clone()
            .step_by(PIECE)
            .try_for_each(|at| output.put(&file.input.vec_at(at, (span.end - at).min(PIECE as u64))?))
    };
    let kept: Vec<_> = file.fields.iter().filter(|field| extra.iter().all(|(key, _)| *key != field.key)).collect();
    put_counts(output, file.tensors, kept.len() + extra.len())?;
    kept.iter().try_for_each(|field| copy(output, &field.span))?;
    put_pairs(output, extra)?;
    copy(output, &file.table)?;
    let data = file.table.end.next_multiple_of(file.alignment);
    if data <= file.input.len() {
        align(output, file.alignment)?;
    }
    let names = file.entries()?.into_iter().take(file.tensors).map(|entry| entry.name).collect();
    Ok((names, vec![CopiedBytes { path: path.into(), bytes: data.min(file.input.len())..file.input.len() }]))
}
