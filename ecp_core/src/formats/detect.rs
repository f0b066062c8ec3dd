//! Finds a file's format from its content, and opens it with that format's reader.

use std::path::{Path, PathBuf};

use super::array::Container;
use super::choice::listing;
use super::file::{InputFile, extension};
use super::guard::guard;
use super::lines::{self, Purpose};
use super::place::Survey;
use super::raw::{self, Raw};
use super::registry::{FORMATS, Format};
use super::spec::{Archive, Candidate, disabled};
use super::text::looks_like_text;
use super::zarr::{self, is_zarr_folder};
use crate::error::{EcpError, Result, invalid};

/// The bytes that a format is told from: enough for a tar header, and for some lines of text.
const HEAD: u64 = 1024;
/// A few of an unknown archive's members tell what it is.
const MEMBERS_SHOWN: usize = 5;
/// The characters of a file's first line that a message quotes, so that it fits a terminal.
const LINE_SHOWN: usize = 60;

/// The footer of a table with a few columns and row groups is shorter.
const USUAL_FOOTER: u64 = 16 << 10;

type Opened = (Format, Box<dyn Container>);

impl Format {
    /// The format of the file or zarr folder at `path`.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        if is_zarr_folder(path) {
            return Ok(Self::Zarr);
        }
        let file = examine(InputFile::open(path)?, path)?;
        // The name of a member is weak evidence, so an archive must also open.
        if file.archive.is_some() { open_candidate(file).map(|(format, _)| format) } else { detect(&file) }
    }
}

/// Opens the file or zarr folder at `path`. Text opens only if it is JSON lines, or is open for its vectors already.
pub(crate) fn open(path: &Path) -> Result<Opened> {
    open_for(path, Purpose::Columns)
}

/// As [`open`], but any text that has what `purpose` needs opens too.
pub(crate) fn open_for(path: &Path, purpose: Purpose<'_>) -> Result<Opened> {
    if is_zarr_folder(path) {
        let open = zarr::OPEN_FOLDER.map_err(|feature| disabled(&path.to_string_lossy(), feature))?;
        return Ok((Format::Zarr, open(path)));
    }
    open_input(InputFile::open(path)?, path, purpose)
}

/// Opens `input`, which holds the bytes of the file at `path`.
pub(crate) fn open_input(input: InputFile, path: &Path, purpose: Purpose<'_>) -> Result<Opened> {
    let file = examine(input, path)?;
    let could_be_text = match detect(&file) {
        Ok(Format::Lines(_)) => true,
        _ if purpose == Purpose::Columns => false,
        Ok(Format::Text) => true,
        // Binary word vectors, and gzipped text, have no format until they are opened for vectors.
        Err(_) => !file.is_text && file.archive.is_none() && !has_array_extension(path),
        Ok(_) => false,
    };
    match could_be_text.then(|| lines::open(&file, purpose)).transpose()?.flatten() {
        Some((name, container)) => Ok((Format::Lines(name), container)),
        None => open_candidate(file),
    }
}

/// Fetches the header of the file at the URL `path`, and opens it unless it is text, which would be parsed whole.
pub(crate) fn scout(path: &Path) -> Result<Box<dyn Container>> {
    guard(&path.to_string_lossy(), || open_unless_text(path))
}

/// For a loop over `files` that has come to number `at`. Every so often it fetches the next few headers from their URLs.
pub(crate) fn scout_headers(files: &[PathBuf], at: usize) {
    Survey::scout_from(at, files[at..].iter().map(PathBuf::as_path), |path| scout(path).map(drop));
}

fn open_unless_text(path: &Path) -> Result<Box<dyn Container>> {
    if !is_zarr_folder(path) {
        let input = InputFile::open(path)?;
        if has_footer(path) {
            input.expect(input.len().saturating_sub(USUAL_FOOTER)..input.len());
        }
        if detect(&examine(input, path)?)?.is_text() {
            return Err(invalid!("{}: is text", path.display()));
        }
    }
    open(path).map(|(_, container)| container)
}

fn has_footer(path: &Path) -> bool {
    ["parquet", "pq", "arrow", "feather"].contains(&extension(path).as_str())
}

/// Whether the first records of the file at `path` are text that holds vectors.
pub(crate) fn shows_text_vectors(path: &Path) -> bool {
    InputFile::open(path).and_then(|input| examine(input, path)).is_ok_and(|file| lines::shows_vectors(&file))
}

fn examine(input: InputFile, path: &Path) -> Result<Candidate<'_>> {
    let head = input.head(HEAD)?;
    let is_zip = matches!(head[..], [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]);
    let archive = is_zip.then(|| Archive::parse(input.clone())).transpose()?;
    Ok(Candidate { path, input, is_text: looks_like_text(&head, has_text_extension(path)), head, archive })
}

fn open_candidate(file: Candidate<'_>) -> Result<Opened> {
    let (format, input) = (detect(&file)?, &file.input);
    let container = match (format, FORMATS.iter().find(|(listed, _)| *listed == format)) {
        (_, Some((_, spec))) => spec.open.map_err(|feature| disabled(input.name(), feature))?(file)?,
        (Format::Raw(name), _) => Box::new(Raw::parse(input, name)?),
        _ if input.len() == 0 => return Err(empty(input)),
        _ => {
            return Err(invalid!(
                "{}: is text with no vectors in its first rows, so it can hold only ids and attributes; give each \
                 dimension a column, or put each vector in one quoted cell, like \"[0.1, 0.2]\"",
                input.name()
            ));
        }
    };
    Ok((format, container))
}

fn detect(file: &Candidate<'_>) -> Result<Format> {
    if let Some((format, _)) = FORMATS.iter().find(|(_, spec)| (spec.recognise)(file)) {
        return Ok(*format);
    }
    if let Some(archive) = &file.archive {
        let (name, members) = (file.input.name(), listing(&archive.names().take(MEMBERS_SHOWN).collect::<Vec<_>>()));
        return Err(invalid!("{name}: is a zip archive of other files ({members}); unpack it, or save a sheet as CSV"));
    }
    if let Some(name) = (!has_array_extension(file.path)).then(|| lines::recognise(file)).transpose()?.flatten() {
        return Ok(Format::Lines(name));
    }
    if file.is_text {
        return check_text(file).map(|()| Format::Text);
    }
    match Raw::detect(&file.input, &extension(file.path))? {
        Some(name) => Ok(Format::Raw(name)),
        // It has no true signature, so its reader can best say what is wrong.
        None if extension(file.path) == "safetensors" && foreign(&file.head).is_none() => Ok(Format::Safetensors),
        None => Err(unknown(file)),
    }
}

/// Fails if a text file is something other than a list or a table.
fn check_text(file: &Candidate<'_>) -> Result<()> {
    let (Candidate { path, input, head, .. }, name, start) = (file, file.input.name(), file.opening_text());
    if start.starts_with("version https://git-lfs") {
        Err(invalid!("{name}: is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"))
    } else if ["<!doctype html", "<html", "<head", "<?xml"].iter().any(|tag| start.starts_with(tag)) {
        Err(invalid!(
            "{name}: is a web page (HTML or XML), not the file it is named for; download it by its direct link"
        ))
    } else if start.starts_with("{\"") {
        Err(invalid!("{name}: is JSON, not the format it is named for; download it again, or name it .jsonl"))
    } else if has_array_extension(path) && head.len() < 8 {
        Err(if head.is_empty() { empty(input) } else { input.cut_short(format_args!("it has {} bytes", head.len())) })
    } else if has_array_extension(path) {
        let line: String =
            String::from_utf8_lossy(head).lines().next().unwrap_or_default().chars().take(LINE_SHOWN).collect();
        Err(invalid!("{name}: is text that starts {line:?}, not the format it is named for; download or save it again"))
    } else {
        Ok(())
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
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => ("netCDF-3", "save it as netCDF-4"),
        [0xba, 0x16, 0x4f, 0x2f, ..] => ("a fastText model", "give its .vec file"),
        _ if head.starts_with(b"MATLAB 5.0") => ("an older MATLAB file", "save it with -v7.3"),
        _ if head.starts_with(b"SQLite format") => ("an SQLite database", "export it as Parquet"),
        _ if head.len() >= 8 && head.iter().all(|byte| *byte == 0) => {
            ("blank at its start", "download or save it again")
        }
        _ => return None,
    })
}

fn unknown(Candidate { path, input, head, .. }: &Candidate<'_>) -> EcpError {
    let name = input.name();
    match foreign(head) {
        Some((what, fix)) => invalid!("{name}: is {what}; {fix}"),
        None if has_text_extension(path) => {
            invalid!("{name}: holds zero bytes, so it is not UTF-8 text; save it as UTF-8")
        }
        None if head.len() < 16 => input.cut_short(format_args!("it has {} bytes", head.len())),
        None => {
            let start = head[..8].escape_ascii();
            invalid!("{name}: is in no known format (it starts \"{start}\"); if it holds vectors, {}", advice())
        }
    }
}

fn advice() -> String {
    let names: Vec<_> = FORMATS.iter().map(|(_, spec)| spec.name).collect();
    format!("save them as {}, fvecs, fbin, JSON lines or CSV", names.join(", "))
}

fn empty(input: &InputFile) -> EcpError {
    invalid!("{}: the file is empty (0 bytes); download or save it again", input.name())
}

/// Whether `path` is named like a file of arrays, so that it is an error if it is not one.
pub(crate) fn has_array_extension(path: &Path) -> bool {
    let extension = extension(path);
    FORMATS.iter().flat_map(|(_, spec)| spec.extensions).chain(&raw::NAMES).any(|known| *known == extension)
}

pub(crate) fn has_text_extension(path: &Path) -> bool {
    ["csv", "tsv", "txt"].contains(&extension(path).as_str())
}
