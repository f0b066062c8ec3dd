//! A unit: a folder of arrays that is written once, and appears under its name whole or not at all.

use std::collections::BTreeMap;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::array::{ArrayMeta, BLOCK_BYTES, ZarrType};
use super::array_writer::{Appender, ArrayWriter};
use super::layout::{METADATA, is_our_file};
use crate::error::Result;
use crate::storage::{Access, ReadFile, Root, staging_name};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unit {
    pub(crate) name: String,
    /// The fingerprint of the plan that it was made for, or 0.
    pub(crate) plan: u64,
    pub(crate) arrays: BTreeMap<String, ArrayMeta>,
}

impl Unit {
    /// The finished unit called `name`, as its own metadata describes it. That makes the metadata a receipt.
    pub(crate) fn find(root: &Root, name: &str) -> Option<Self> {
        let mut group: Value = serde_json::from_slice(&root.read(&format!("{name}/{METADATA}")).ok()??).ok()?;
        let unit: Self = serde_json::from_value(group.get_mut("attributes")?.take()).ok()?;
        // A receipt has no checksum.
        (unit.name == name && unit.is_well_formed()).then_some(unit)
    }

    /// Whether its names stay within its folder, and its blocks have a possible size.
    pub(super) fn is_well_formed(&self) -> bool {
        let plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let sound_array = |(name, meta): (&String, &ArrayMeta)| {
            plain(name) && meta.block_bytes.is_none_or(|block| block.is_power_of_two() && block >= BLOCK_BYTES)
        };
        plain(&self.name) && self.arrays.iter().all(sound_array)
    }

    /// The bytes of the unit's own metadata file.
    fn receipt(&self) -> String {
        json!({"zarr_format": 3, "node_type": "group", "attributes": self}).to_string()
    }

    pub(crate) fn check_receipt(&self, root: &Root) -> Result<()> {
        let key = format!("{}/{METADATA}", self.name);
        match root.read(&key)? == Some(self.receipt().into_bytes()) {
            true => Ok(()),
            false => Err(root.corrupt(&key, "the file is missing, or differs from the manifest")),
        }
    }

    pub(crate) fn has(&self, array: &str) -> bool {
        self.arrays.contains_key(array)
    }

    /// The rows of an array, or 0 if the unit has no such array.
    pub(crate) fn rows(&self, array: &str) -> u64 {
        self.arrays.get(array).map_or(0, |meta| meta.rows)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.arrays.values().map(ArrayMeta::file_bytes).sum()
    }

    pub(crate) fn open(&self, root: &Root, array: &str, access: &Access) -> Result<ReadFile> {
        let folder = format!("{}/{array}", self.name);
        self.arrays
            .get(array)
            .ok_or_else(|| root.corrupt(&folder, "the manifest lacks this array"))?
            .open(root, &folder, access)
    }

    /// A whole array. Opening checks its size against the file's before anything is allocated.
    pub(crate) fn read<T: Pod>(&self, root: &Root, array: &str) -> Result<Vec<T>> {
        let file = self.open(root, array, &Access::Direct)?;
        let mut values = vec![T::zeroed(); file.len() as usize / size_of::<T>()];
        file.read_into(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Makes the contents of the unit, which is now in `folder`, durable.
    pub(super) fn sync(&self, root: &Root, folder: &str) -> Result<()> {
        for (name, meta) in &self.arrays {
            let array = format!("{folder}/{name}");
            root.sync(&format!("{array}/{}", ArrayMeta::file_name(meta.columns)))?;
            root.sync(&format!("{array}/{METADATA}"))?;
            root.sync(&array)?;
        }
        root.sync(&format!("{folder}/{METADATA}"))?;
        root.sync(folder)
    }
}

/// A unit being written, in a folder of its own that is removed if it is dropped unfinished.
pub(crate) struct UnitWriter {
    root: Root,
    staging: String,
    unit: Unit,
    durable: bool,
}

impl UnitWriter {
    /// A unit that a commit will name.
    pub(crate) fn create(root: &Root, name: String, plan: u64) -> Result<Self> {
        let staging = staging_name();
        root.stage_folder(&staging)?;
        Ok(Self { root: root.clone(), staging, unit: Unit { name, plan, arrays: BTreeMap::new() }, durable: true })
    }

    /// A unit that only this job will read, through [`Self::so_far`]. It need never reach the device.
    pub(crate) fn scratch(root: &Root) -> Result<Self> {
        let mut writer = Self::create(root, String::new(), 0)?;
        writer.durable = false;
        Ok(writer)
    }

    pub(crate) fn array(&self, name: &str, dtype: ZarrType, columns: Option<usize>) -> Result<ArrayWriter> {
        ArrayWriter::create((&self.root, &self.staging), name, dtype, columns, self.durable)
    }

    pub(crate) fn appender(&self, name: &str, dtype: ZarrType, columns: Option<usize>) -> Result<Appender> {
        self.array(name, dtype, columns).map(Appender::new)
    }

    /// Ends an array whose `rows` rows have all been written.
    pub(crate) fn close(&mut self, array: ArrayWriter, rows: u64) -> Result<()> {
        self.unit.arrays.insert(array.name.clone(), array.finish(rows)?);
        Ok(())
    }

    pub(crate) fn close_appender(&mut self, appender: Appender) -> Result<()> {
        let (array, rows) = appender.close()?;
        self.close(array, rows)
    }

    /// Lists an array whose files the caller will copy, and makes the folder for them.
    pub(super) fn adopt(&mut self, name: &str, meta: ArrayMeta) -> Result<String> {
        self.unit.arrays.insert(name.to_owned(), meta);
        let folder = format!("{}/{name}", self.staging);
        self.root.stage_folder(&folder).map(|()| folder)
    }

    /// Writes a whole array.
    pub(crate) fn put<T: Pod>(
        &mut self,
        name: &str,
        dtype: ZarrType,
        columns: Option<usize>,
        values: &[T],
    ) -> Result<()> {
        let array = self.array(name, dtype, columns)?;
        array.write_at(0, bytemuck::cast_slice(values))?;
        self.close(array, size_of_val(values) as u64 / (dtype.size() * columns.unwrap_or(1) as u64))
    }

    /// The arrays closed so far, as a unit, and the folder to open it in.
    pub(crate) fn so_far(&self) -> (Unit, &Root) {
        (Unit { name: self.staging.clone(), ..self.unit.clone() }, &self.root)
    }

    /// Puts the unit under its name. It is durable only once a commit names it.
    pub(crate) fn finish(self) -> Result<Unit> {
        self.finish_with(false)
    }

    /// Puts the unit under its name, after making it durable if `sync` is set.
    pub(crate) fn finish_with(self, sync: bool) -> Result<Unit> {
        self.root.write(&format!("{}/{METADATA}", self.staging), self.unit.receipt().as_bytes())?;
        if sync {
            self.unit.sync(&self.root, &self.staging)?;
        }
        match self.root.publish(&self.staging, &self.unit.name) {
            // The same task, run twice at once, wrote the same bytes. A bucket finds that out by itself.
            Err(_)
                if !self.root.is_remote() && Unit::find(&self.root, &self.unit.name).as_ref() == Some(&self.unit) =>
            {
                Ok(())
            }
            other => other,
        }?;
        Ok(self.unit.clone())
    }
}

impl Drop for UnitWriter {
    fn drop(&mut self) {
        if self.root.has(&self.staging) {
            // What cannot be removed now is swept by the next writer.
            let _ = self.root.remove(&self.staging, is_our_file);
        }
    }
}
