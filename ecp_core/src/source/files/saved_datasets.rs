//! The files of a folder that Hugging Face's `datasets` has saved.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::formats::InputFile;

#[derive(Deserialize)]
struct State {
    _data_files: Vec<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    filename: String,
}

#[derive(Deserialize)]
struct Splits {
    splits: Vec<String>,
}

/// The shards of a dataset, or the folders of its splits. Caches of the same rows, mapped or shuffled, lie beside them.
pub(super) fn saved_dataset(folder: &Path) -> Option<Vec<PathBuf>> {
    fn parsed<T: for<'de> Deserialize<'de>>(path: PathBuf) -> Option<T> {
        serde_json::from_reader(BufReader::new(InputFile::open(&path).ok()?.stream(0))).ok()
    }
    let names = match parsed::<State>(folder.join("state.json")) {
        Some(state) => state._data_files.into_iter().map(|file| file.filename).collect(),
        None => parsed::<Splits>(folder.join("dataset_dict.json"))?.splits,
    };
    names.iter().map(|name| Some(folder.join(Path::new(name).file_name()?))).collect()
}
