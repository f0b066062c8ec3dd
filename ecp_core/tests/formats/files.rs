//! Makes small input files.

use std::io::Write;
use std::path::{Path, PathBuf};

use ecp_core::ndarray::Array2;
use ecp_core::{EcpError, EmbeddingsSource, Result, WriteOptions, convert};

pub const WRITTEN: [&str; 7] = ["npy", "npz", "safetensors", "gguf", "zarr", "h5", "parquet"];

/// Distinct values, starting from `first`.
pub fn matrix(rows: usize, dim: usize, first: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, dim), |(row, at)| (first + row * dim + at) as f32)
}

pub fn read(path: impl AsRef<Path>, dataset: &str) -> Result<Array2<f32>> {
    let source = EmbeddingsSource::open(path, dataset)?;
    source.read_vecs(0, source.shape()?.0)
}

/// The message of an error that blames the input, and not the system.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T>) -> String {
    match result {
        Err(EcpError::InvalidInput(message) | EcpError::NotFound(message) | EcpError::Unsupported(message)) => message,
        other => panic!("expected a refusal, but got {other:?}"),
    }
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub fn save(&self, name: &str, rows: &Array2<f32>) -> PathBuf {
        convert(&rows.view().into(), self.path(name), &WriteOptions::new().resources(one_thread())).unwrap();
        self.path(name)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.path().read_dir().unwrap().map(|child| child.unwrap().file_name().into_string().unwrap()).collect()
    }
}

fn one_thread() -> ecp_core::Resources {
    ecp_core::Resources::new().threads(1)
}

pub fn bytes_of(rows: &Array2<f32>) -> Vec<u8> {
    rows.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn npy(descr: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let dict = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(dict.len() as u16).to_le_bytes(), dict.as_bytes(), values].concat()
}

pub fn zip(members: &[(&str, &[u8])], method: zip::CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The opcodes that push a view of the float storage "0".
pub fn pickled_tensor(offset: u8, shape: [u8; 2], strides: [u8; 2]) -> Vec<u8> {
    let storage = b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x00tQ";
    let pair = |[a, b]: [u8; 2]| [b'K', a, b'K', b, 0x86];
    [&storage[..], &[b'K', offset], &pair(shape), &pair(strides), b"\x89NtR"].concat()
}

/// A checkpoint whose object is built by `opcodes`.
pub fn torch(opcodes: &[u8], storage: &[u8]) -> Vec<u8> {
    let pickle = [b"\x80\x02", opcodes, b"."].concat();
    zip(&[("e/data.pkl", &pickle), ("e/data/0", storage)], zip::CompressionMethod::STORE)
}

pub fn old_torch(opcodes: &[u8], storage: &[u8]) -> Vec<u8> {
    let preamble = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02";
    [preamble, opcodes, b".\x80\x02]U\x010a.", &(storage.len() as u64 / 4).to_le_bytes(), storage].concat()
}

/// `rows` in every format that is one file.
pub fn every_file(rows: &Array2<f32>) -> Vec<(&'static str, Vec<u8>)> {
    let (folder, values, (len, dim)) = (Folder::new(), bytes_of(rows), rows.dim());
    let word = |number: usize| (number as u32).to_le_bytes();
    let tensor = pickled_tensor(0, [len as u8, dim as u8], [dim as u8, 1]);
    let store = folder.save("e.zarr", rows).join("embeddings");
    let [header, chunk] = ["zarr.json", "c/0/0"].map(|key| std::fs::read(store.join(key)).unwrap());
    let mut files = vec![
        ("pt", torch(&tensor, &values)),
        ("pth", old_torch(&tensor, &values)),
        ("fvecs", values.chunks(4 * dim).flat_map(|row| [&word(dim), row].concat()).collect()),
        ("fbin", [&word(len), &word(dim), &values[..]].concat()),
        ("npz", zip(&[("v.npy", &npy("<f4", &format!("{len}, {dim}"), &values))], zip::CompressionMethod::DEFLATE)),
        ("zip", zip(&[("e.zarr/zarr.json", &header), ("e.zarr/c/0/0", &chunk)], zip::CompressionMethod::STORE)),
    ];
    for extension in WRITTEN.into_iter().filter(|extension| *extension != "zarr") {
        files.push((extension, std::fs::read(folder.save(&format!("e.{extension}"), rows)).unwrap()));
    }
    files
}
