//! Writes a zarr v3 group of uncompressed arrays, chunked by rows.

use serde_json::{Value as Json, json};

use crate::budget::MIB;
use crate::error::Result;
use crate::formats::array::Metadata;
use crate::formats::batches::Job;
use crate::formats::item::Item;
use crate::formats::scalar::Scalar;
use crate::formats::times::numpy_unit;
use crate::output::claim::Claim;
use crate::output::file::OutputFolder;
use crate::output::target::{Pairs, groups};

const CHUNK: usize = 4 * MIB;

pub(crate) fn write(job: &Job<'_>, items: &[Item<'_>], metadata: &Pairs, claim: &Claim) -> Result<u64> {
    let mut folder = OutputFolder::open(claim)?;
    let group = |attributes: Metadata| json!({"zarr_format": 3, "node_type": "group", "attributes": attributes});
    let attributes = metadata.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
    folder.put("zarr.json", format!("{:#}\n", group(attributes)).as_bytes())?;
    for name in groups(claim.path(), items)? {
        folder.put(&format!("{name}/zarr.json"), format!("{:#}\n", group(Metadata::new())).as_bytes())?;
    }
    items.iter().try_for_each(|item| write_array(job, item, &axis_names(item, items), &mut folder))?;
    folder.commit()
}

/// The names that xarray needs. Axes of one name must have one length, so those unlike the first array's carry theirs.
fn axis_names(item: &Item<'_>, items: &[Item<'_>]) -> Vec<String> {
    let name = |(axis, len): (usize, &u64)| {
        let mut name = ["row", "dim"].get(axis).map_or_else(|| format!("axis{axis}"), |name| (*name).to_owned());
        if items[0].entry.shape.get(axis) != Some(len) {
            name = format!("{name}_{len}");
        }
        // An array with the name of an axis would be taken for its labels.
        while items.iter().any(|other| other.entry.name.rsplit('/').next() == Some(&name)) {
            name.push('_');
        }
        name
    };
    item.entry.shape.iter().enumerate().map(name).collect()
}

fn write_array(job: &Job<'_>, item: &Item<'_>, axes: &[String], folder: &mut OutputFolder) -> Result<()> {
    let entry = &item.entry;
    let row_bytes = if item.is_text() { 4 + 4 * item.survey(job)?.longest } else { entry.row_bytes().max(1) };
    // Chunks of one size, as the last is padded to it.
    let rows = entry.rows().div_ceil(entry.rows().div_ceil((CHUNK / row_bytes).max(1)).max(1)).max(1);
    folder
        .put(&format!("{}/zarr.json", entry.name), format!("{:#}\n", describe(item, axes, rows as u64)).as_bytes())?;
    let mut chunks = 0..;
    let mut flush = |chunk: &mut Vec<u8>| {
        let indices = [chunks.next().unwrap_or(0u64)].into_iter().chain(std::iter::repeat(0)).take(entry.shape.len());
        let key: String = indices.map(|index| format!("/{index}")).collect();
        folder.put(&format!("{}/c{key}", entry.name), chunk).map(|()| chunk.clear())
    };
    let mut chunk = Vec::with_capacity(rows * row_bytes + 4);
    if item.is_text() {
        let mut count = 0;
        let mut add = |text: &str| {
            if count % rows == 0 {
                chunk.extend((rows as u32).to_le_bytes());
            }
            chunk.extend((text.len() as u32).to_le_bytes().iter().chain(text.as_bytes()));
            count += 1;
            if count % rows == 0 { flush(&mut chunk) } else { Ok(()) }
        };
        item.texts(job, &mut add)?;
        return (entry.rows()..entry.rows().next_multiple_of(rows)).try_for_each(|_| add(""));
    }
    item.bytes(job, &mut |mut bytes| {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(rows * row_bytes - chunk.len()));
            chunk.extend_from_slice(part);
            bytes = rest;
            if chunk.len() == rows * row_bytes {
                flush(&mut chunk)?;
            }
        }
        Ok(())
    })?;
    if !chunk.is_empty() {
        chunk.resize(rows * row_bytes, 0);
        flush(&mut chunk)?;
    }
    Ok(())
}

/// The metadata of an array whose chunks have `rows` rows.
fn describe(item: &Item<'_>, axes: &[String], rows: u64) -> Json {
    let (entry, bits) = (&item.entry, 8 * item.entry.scalar.size());
    let (data_type, fill_value) = match entry.scalar {
        Scalar::Text => (json!("string"), json!("")),
        Scalar::Bool => (json!("bool"), json!(false)),
        Scalar::Int(_) => (json!(format!("int{bits}")), json!(0)),
        Scalar::UInt(_) => (json!(format!("uint{bits}")), json!(0)),
        Scalar::Time(tick) => {
            let configuration = json!({"unit": numpy_unit(tick), "scale_factor": 1});
            (json!({"name": "numpy.datetime64", "configuration": configuration}), json!(i64::MIN))
        }
        _ => (json!(format!("float{bits}")), json!(0.0)),
    };
    let codec = match item.is_text() {
        true => json!({"name": "vlen-utf8", "configuration": {}}),
        false => json!({"name": "bytes", "configuration": {"endian": "little"}}),
    };
    let chunk: Vec<_> =
        entry.shape.iter().enumerate().map(|(axis, len)| if axis == 0 { rows } else { *len.max(&1) }).collect();
    json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": entry.shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill_value,
        "codecs": [codec],
        "dimension_names": axes,
    })
}
