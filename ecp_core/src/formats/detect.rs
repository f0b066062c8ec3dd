//! Finds a file's format from its content, and opens it with that format's reader.

#[cfg(feature = "zip")]
pub(crate) mod archive;
pub(crate) mod array;
pub(crate) mod batches;
#[allow(dead_code)]
mod choice;
pub(crate) mod file;
pub(crate) mod gguf;
pub(crate) mod guard;
#[cfg(feature = "hdf5")]
pub(crate) mod hdf5;
pub(crate) mod item;
pub(crate) mod json;
pub(crate) mod npy;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
pub(crate) mod raw;
pub(crate) mod safetensors;
pub(crate) mod scalar;
pub(crate) mod strided;
pub(crate) mod text;
pub(crate) mod times;
pub(crate) mod torch;
#[cfg(feature = "zarr")]
pub(crate) mod zarr;

use std::path::Path;

use crate::error::{EcpError, Result, invalid};
#[allow(unused_imports)]
pub(crate) use {
    array::{Array, BadRow, CellSink, Chunking, Container, Details, Entry, Metadata, PIECE, ReadCost},
    array::{refuse_bad_rows, split},
    choice::{Choice, ID_NAMES, listing},
    file::{InputFile, damaged, open_error, zeroed},
    guard::guard,
    item::VALID_SUFFIX,
    scalar::Scalar,
    strided::Grid,
    text::spelling::{Seen, is_missing_word, spelled},
    text::{TextColumn, column_names, names_ids},
};

const ZARR_METADATA: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
const HDF5_MAGIC: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
/// The number that torch's older format pickles first.
const TORCH_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Hdf5,
    Zarr,
    Torch,
    Safetensors,
    Gguf,
    Npy,
    Npz,
    Parquet,
    /// One of [`raw::NAMES`].
    Raw(&'static str),
    Text,
}

/// What the first bytes of a file show.
enum Signature {
    Of(Format),
    /// Torch, npz or zarr: its directory tells which.
    Zip,
    SafetensorsIndex,
}

impl Format {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Hdf5 => "hdf5",
            Self::Zarr => "zarr",
            Self::Torch => "torch",
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Parquet => "parquet",
            Self::Raw(name) => name,
            Self::Text => "text",
        }
    }

    /// The format of the file or zarr folder at `path`.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        if is_zarr_folder(path) {
            return Ok(Self::Zarr);
        }
        let input = InputFile::open(path)?;
        match signature(&input, path)? {
            Signature::Of(format) => Ok(format),
            Signature::Zip => open_zip(input).map(|(format, _)| format),
            Signature::SafetensorsIndex => Ok(Self::Safetensors),
        }
    }
}

pub(crate) type Opened = (Format, Box<dyn Container>);

/// Opens the file or zarr folder at `path`.
pub(crate) fn open(path: &Path) -> Result<Opened> {
    if is_zarr_folder(path) {
        #[cfg(feature = "zarr")]
        return Ok((Format::Zarr, Box::new(zarr::Zarr::folder(path))));
        #[cfg(not(feature = "zarr"))]
        return Err(disabled(&path.to_string_lossy(), "zarr"));
    }
    open_input(InputFile::open(path)?, path)
}

/// Opens `input`, which holds the bytes of the file at `path`.
pub(crate) fn open_input(input: InputFile, path: &Path) -> Result<Opened> {
    let format = match signature(&input, path)? {
        Signature::Of(format) => format,
        Signature::Zip => return open_zip(input),
        Signature::SafetensorsIndex => {
            return Ok((Format::Safetensors, Box::new(safetensors::Index::parse(&input, path)?)));
        }
    };
    let container: Box<dyn Container> = match format {
        Format::Npy => Box::new(npy::Npy::parse(input)?),
        Format::Raw(name) => Box::new(raw::Raw::parse(&input, name)?),
        #[cfg(feature = "hdf5")]
        Format::Hdf5 => Box::new(hdf5::Hdf5::open(path)?),
        #[cfg(feature = "parquet")]
        Format::Parquet => Box::new(parquet::Parquet::parse(input)?),
        Format::Safetensors => Box::new(safetensors::Safetensors::parse(&input)?),
        Format::Gguf => Box::new(gguf::Gguf::parse(input)?),
        Format::Torch => Box::new(torch::Torch::of_stream(input)?),
        Format::Text if input.len() == 0 => return Err(empty(&input)),
        Format::Text => {
            return Err(invalid!("{}: is text, which can hold ids but not vectors; {FORMATS}", input.name()));
        }
        other => return Err(disabled(input.name(), other.name())),
    };
    Ok((format, container))
}

#[cfg(feature = "zip")]
fn open_zip(input: InputFile) -> Result<Opened> {
    let name = input.name().to_owned();
    let archive = archive::Archive::parse(input)?;
    let outermost = |folder_of: fn(&str) -> Option<&str>| {
        archive.names().filter_map(folder_of).min_by_key(|folder| folder.len()).map(str::to_owned)
    };
    if let Some(root) = outermost(|name| folder_holding(name, &["data.pkl"])) {
        return Ok((Format::Torch, Box::new(torch::Torch::of_archive(archive, root)?)));
    }
    match outermost(|name| folder_holding(name, &ZARR_METADATA)) {
        #[cfg(feature = "zarr")]
        Some(root) => Ok((Format::Zarr, Box::new(zarr::Zarr::local(&name, zarr::store::Store::Zip(archive, root))))),
        #[cfg(not(feature = "zarr"))]
        Some(_) => Err(disabled(&name, "zarr")),
        None if archive.names().next().is_none() || archive.names().any(|name| name.ends_with(".npy")) => {
            Ok((Format::Npz, Box::new(npy::npz::Npz(archive))))
        }
        None => {
            let members = listing(&archive.names().take(5).collect::<Vec<_>>());
            Err(invalid!("{name}: is a zip archive of other files ({members}); unpack it, or save a sheet as CSV"))
        }
    }
}

/// The folder of the archive member `path`, with its closing slash, if the member has one of these names.
#[cfg(feature = "zip")]
fn folder_holding<'p>(path: &'p str, names: &[&str]) -> Option<&'p str> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    names.contains(&name).then_some(folder)
}

#[cfg(not(feature = "zip"))]
fn open_zip(input: InputFile) -> Result<Opened> {
    Err(disabled(input.name(), "zip"))
}

const FORMATS: &str = "save them as npy, npz, HDF5, zarr, Parquet, safetensors, GGUF, torch, fvecs or fbin";

fn signature(input: &InputFile, path: &Path) -> Result<Signature> {
    let head = input.head(1024)?;
    let pickled_torch = head.starts_with(b"\x80") && head.windows(TORCH_MAGIC.len()).take(12).any(|w| w == TORCH_MAGIC);
    // A user block of 512 bytes, or a power of two above that, may come first.
    let is_hdf5 = || {
        (9..40)
            .map(|power| 1 << power)
            .take_while(|at| at + 8 <= input.len())
            .any(|at| input.array_at(at).is_ok_and(|found| found == HDF5_MAGIC))
    };
    // A list of ids may begin with any letters.
    let is_text = text::looks_like_text(&head, has_text_extension(path));
    Ok(Signature::Of(match &head[..] {
        _ if head.starts_with(npy::MAGIC) => Format::Npy,
        _ if head.starts_with(&HDF5_MAGIC) => Format::Hdf5,
        _ if pickled_torch => Format::Torch,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => return Ok(Signature::Zip),
        [b'G', b'G', b'U', b'F', ..] if !is_text => Format::Gguf,
        [b'P', b'A', b'R', b'1' | b'E', ..] if !is_text => Format::Parquet,
        _ if is_hdf5() => Format::Hdf5,
        // The high half of a header's length is zero, where a `*bin` file has its dimension.
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"' | b'}' | b' ' | b'\n', ..] => Format::Safetensors,
        _ if is_text => return text_signature(input, path, &head),
        _ => match raw::Raw::detect(input, &extension(path))? {
            Some(name) => Format::Raw(name),
            None if extension(path) == "safetensors" && foreign(&head).is_none() => Format::Safetensors,
            None => return Err(unknown(input, &head)),
        },
    }))
}

fn text_signature(input: &InputFile, path: &Path, head: &[u8]) -> Result<Signature> {
    let (name, lower) = (input.name(), String::from_utf8_lossy(head).to_ascii_lowercase());
    let start = lower.trim_start_matches('\u{feff}').trim_start();
    if start.starts_with("version https://git-lfs") {
        Err(invalid!("{name}: is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"))
    } else if ["<!doctype html", "<html", "<head", "<?xml"].iter().any(|tag| start.starts_with(tag)) {
        Err(invalid!(
            "{name}: is a web page (HTML or XML), not the file it is named for; download it by its direct link"
        ))
    } else if start.starts_with('{') && (start.contains("\"weight_map\"") || name.ends_with(".index.json")) {
        Ok(Signature::SafetensorsIndex)
    } else if start.starts_with("{\"") || start.starts_with(['{', '[']) && extension(path).starts_with("json") {
        Err(invalid!("{name}: is JSON, which is not read; save ids as CSV or one a line, and vectors as npy"))
    } else if has_array_extension(path) && head.len() < 8 {
        Err(if head.is_empty() { empty(input) } else { input.cut_short(format_args!("it has {} bytes", head.len())) })
    } else if has_array_extension(path) {
        let line: String = String::from_utf8_lossy(head).lines().next().unwrap_or_default().chars().take(60).collect();
        Err(invalid!("{name}: is text that starts {line:?}, not the format it is named for; download or save it again"))
    } else {
        Ok(Signature::Of(Format::Text))
    }
}

/// What a file is and what to do about it, if it has a well-known format that is not read.
fn foreign(head: &[u8]) -> Option<(&'static str, &'static str)> {
    const UNPACK: &str = "unpack it first";
    Some(match head {
        [0x1f, 0x8b, ..] => ("compressed with gzip", UNPACK),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", UNPACK),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", UNPACK),
        [b'B', b'Z', b'h', ..] => ("compressed with bzip2", UNPACK),
        _ if head.get(257..262) == Some(b"ustar") => ("a tar archive", UNPACK),
        [0x80, 2..=5, ..] => ("a Python pickle, which only Python can load", "save the array with numpy.save"),
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => ("Arrow data", "save it as Parquet"),
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => ("netCDF-3", "save it as netCDF-4"),
        _ if head.starts_with(b"MATLAB 5.0") => ("an older MATLAB file", "save it with -v7.3"),
        _ if head.starts_with(b"SQLite format") => ("an SQLite database", "export it as Parquet"),
        _ if head.len() >= 8 && head.iter().all(|byte| *byte == 0) => {
            ("blank at its start", "download or save it again")
        }
        _ => return None,
    })
}

fn unknown(input: &InputFile, head: &[u8]) -> EcpError {
    let name = input.name();
    match foreign(head) {
        Some((what, fix)) => invalid!("{name}: is {what}; {fix}"),
        None if has_text_extension(Path::new(name)) => {
            invalid!("{name}: holds zero bytes, so it is not UTF-8 text; save it as UTF-8")
        }
        None if head.len() < 16 => input.cut_short(format_args!("it has {} bytes", head.len())),
        None => invalid!(
            "{name}: is in no known format (it starts \"{}\"); if it holds vectors, {FORMATS}",
            head[..8].escape_ascii()
        ),
    }
}

fn empty(input: &InputFile) -> EcpError {
    invalid!("{}: the file is empty (0 bytes); download or save it again", input.name())
}

pub(crate) fn disabled(name: &str, feature: &str) -> EcpError {
    EcpError::Unsupported(format!("{name}: this format needs ecp_core's cargo feature `{feature}`, which is off"))
}

/// What stands in metadata for a list that is too long to show.
fn summarise(len: u64, scalar: &Scalar) -> Option<serde_json::Value> {
    (len > 64).then(|| format!("<{len} values of {scalar}>").into())
}

pub(crate) fn is_zarr_folder(path: &Path) -> bool {
    path.is_dir() && ZARR_METADATA.iter().any(|name| path.join(name).is_file())
}

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Whether `path` is named like a file of arrays, so that it is an error if it is not one.
pub(crate) fn has_array_extension(path: &Path) -> bool {
    const KNOWN: [&str; 13] =
        ["npy", "npz", "h5", "hdf5", "hdf", "he5", "pt", "pth", "ckpt", "safetensors", "gguf", "parquet", "pq"];
    let extension = extension(path);
    KNOWN.iter().chain(&raw::NAMES).any(|known| *known == extension)
}

pub(crate) fn has_text_extension(path: &Path) -> bool {
    ["csv", "tsv", "txt"].contains(&extension(path).as_str())
}
