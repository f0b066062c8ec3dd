//! What an input says of where it comes from: its files, their states, and its model.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::input::{Input, Vectors};
use super::picked::Picked;
use crate::error::Result;
use crate::source::{Column, MODEL_KEY, SourceFile};
use crate::storage::is_url;
use crate::store::{Manifest, StoredFile, column_key};

impl Input<'_> {
    /// The ids, and then each attribute under its name.
    pub(crate) fn all_columns(&self) -> impl Iterator<Item = (Option<&str>, &Column)> {
        let attributes = self.attributes.iter().map(|(name, column)| (Some(name.as_str()), column));
        self.ids.iter().map(|ids| (None, ids)).chain(attributes)
    }

    /// A record of each file, with its rows numbered within the input. It opens none.
    pub(crate) fn origins(&self) -> Vec<StoredFile> {
        let source = match (self.vectors, &self.picked) {
            (_, Some(picked)) => return picked.files.clone(),
            (Vectors::Source(source), _) => source,
            (Vectors::Spool(_), _) => return Vec::new(),
        };
        let (files, mut states) = (source.files(), HashMap::new());
        let seed = xxh3_64(source.dataset().as_bytes());
        let mut stamps: Vec<u64> = source.states().map(|state| xxh3_64_with_seed(&state.to_le_bytes(), seed)).collect();
        for (name, column) in self.all_columns() {
            let how = xxh3_64(format!("{:?} {:?}", column.name_in_file(), column.given_kind()).as_bytes());
            for (path, rows) in column.stretches() {
                let state = *states.entry(path).or_insert_with(|| column.state_of(path));
                let first = files.partition_point(|file| file.first_row + file.rows <= rows.start as u64);
                let sharing = files[first..].iter().take_while(|file| file.first_row < rows.end as u64);
                for (file, stamp) in sharing.zip(&mut stamps[first..]) {
                    let words = [column_key(name), how, state, file.first_row.wrapping_sub(rows.start as u64)];
                    *stamp = stamp.wrapping_add(xxh3_64(bytemuck::cast_slice(&words)));
                }
            }
        }
        let here = std::env::current_dir().unwrap_or_default();
        let record = |(file, stamp): (SourceFile, u64)| {
            let absolute =
                if is_url(file.path.as_ref()) { file.path.clone() } else { absolute(&here.join(&file.path)) };
            // Renaming a Hive partition changes an attribute, and no file.
            let keys: String = absolute.split('/').filter(|part| part.contains('=')).collect();
            StoredFile {
                first_id: None,
                stored: None,
                stamp: Some(xxh3_64_with_seed(keys.as_bytes(), stamp)),
                absolute: Some(absolute).filter(|absolute| *absolute != file.path),
                vectors: None,
                columns: Some(Vec::new()),
                file,
            }
        };
        files.into_iter().zip(stamps).map(record).collect()
    }

    /// Only these of its [`origins`](Self::origins), which are in order and have rows.
    pub(crate) fn pick<'f>(&self, files: impl Iterator<Item = &'f StoredFile>) -> Self {
        let (mut files, mut rows, mut next): (Vec<_>, Vec<Range<usize>>, _) = (files.cloned().collect(), Vec::new(), 0);
        for StoredFile { file, .. } in &mut files {
            rows.push(file.first_row as usize..(file.first_row + file.rows) as usize);
            (file.first_row, next) = (next, next + file.rows);
        }
        let pick = |column: &Column| if column.len() as u64 == next { column.clone() } else { column.pick(&rows) };
        let ids = self.ids.as_ref().map(pick);
        let attributes = self.attributes.iter().map(|(name, column)| (name.clone(), pick(column))).collect();
        Self { ids, attributes, picked: Some(Arc::new(Picked { files, rows })), ..self.clone() }
    }

    /// Records the model that the files name, or refuses it. Indexes also pass on their other keys.
    pub(crate) fn pass_meta_to(&self, manifest: &mut Manifest) -> Result<()> {
        let Vectors::Source(source) = self.vectors else { return Ok(()) };
        source.named_model()?.map_or(Ok(()), |(model, file)| manifest.set_meta(MODEL_KEY, model, file))?;
        let indexes = source.tables().filter(|tables| tables.whole).into_iter().flat_map(|tables| &tables.all);
        for (key, value) in indexes.flat_map(|index| index.container.metadata()).filter(|(key, _)| key != "metric") {
            manifest.meta.entry(key).or_insert_with(|| value.as_str().unwrap_or_default().to_owned());
        }
        Ok(())
    }
}

/// Links are kept, since one may be pointed at newer files. A `..` is resolved, since the folder before it may go.
fn absolute(path: &Path) -> String {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let resolved = climbs.then(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))).flatten();
    resolved.unwrap_or_else(|| path.components().collect()).to_string_lossy().into_owned()
}
