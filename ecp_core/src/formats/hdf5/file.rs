//! An open HDF5 file, its links, and the other files that it names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rust_hdf5::{H5Dataset, H5File, Hdf5Error, LinkClass};

use crate::error::{EcpError, Result, invalid};
use crate::formats::array::MAX_ARRAYS;
use crate::formats::file::{cut_short, damaged, past_limit, read_error};
use crate::formats::place::Place;

/// The most links on the way to a dataset, as in the HDF5 library.
const MAX_LINKS: usize = 16;

pub(super) struct File {
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) handle: H5File,
}

/// Where a dataset really is.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) path: PathBuf,
    pub(super) dataset: String,
}

impl File {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().into_owned();
        let path = Place(path).local_copy()?;
        // A notebook that wrote the file often still holds its lock, and many network file systems have no locks.
        let handle = H5File::options().no_locking().open(&path).map_err(|cause| failure(&name, cause))?;
        Ok(Self { name, path, handle })
    }

    pub(super) fn dataset(&self, name: &str) -> Result<H5Dataset> {
        self.handle.dataset(name).map_err(|cause| failure(&self.name, cause))
    }

    /// The soft and external links in all groups, with the file that each external one leads to.
    pub(super) fn links(&self) -> Vec<(String, Option<String>)> {
        let (mut links, mut groups, mut budget) =
            (Vec::new(), vec![(String::new(), self.handle.root_group())], MAX_ARRAYS);
        while let Some((prefix, group)) = groups.pop() {
            let subgroups: HashSet<_> = group.group_names().unwrap_or_default().into_iter().collect();
            for name in group.link_names().unwrap_or_default().into_iter().take(budget) {
                budget -= 1;
                let path = format!("{prefix}{name}");
                match group.link_class(&name) {
                    Ok(LinkClass::Soft { .. }) => links.push((path, None)),
                    Ok(LinkClass::External { file, .. }) => links.push((path, Some(file))),
                    _ if subgroups.contains(&name) && path.len() < 256 => {
                        groups.extend(group.group(&name).map(|inner| (path + "/", inner)))
                    }
                    _ => {}
                }
            }
        }
        links
    }

    /// Follows the links on the way to the dataset `name`, and adds each further file on that way to `passed`.
    pub(super) fn follow(&self, name: &str, passed: &mut Vec<PathBuf>) -> Result<Address> {
        let (mut name, mut other) = (name.trim_start_matches('/').to_owned(), None);
        for _ in 0..=MAX_LINKS {
            let file: &Self = other.as_ref().unwrap_or(self);
            let (root, mut ends) =
                (file.handle.root_group(), name.match_indices('/').map(|(at, _)| at).chain([name.len()]));
            let link = ends.find_map(|end| match root.link_class(&name[..end]) {
                Ok(LinkClass::Soft { path }) if !path.starts_with('/') => {
                    Some((None, format!("{}/{path}{}", parent(&name[..end]), &name[end..])))
                }
                Ok(LinkClass::Soft { path }) => Some((None, path + &name[end..])),
                Ok(LinkClass::External { file, path }) => Some((Some(file), path + &name[end..])),
                _ => None,
            });
            let Some((linked, target)) = link else { return Ok(Address { path: file.path.clone(), dataset: name }) };
            if let Some(linked) = linked {
                let path = locate(&file.path, &linked, "HDF5_EXT_PREFIX").unwrap_or_else(|missing| missing);
                if crate::storage::is_url(self.name.as_ref()) {
                    return Err(elsewhere(&self.name, linked.as_ref()));
                }
                other = Some(Self::open(&path)?);
                passed.push(path);
            }
            name = target.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/");
        }
        Err(past_limit(&self.name, "its links lead on too far", MAX_LINKS))
    }
}

/// The error for a file at a URL that names an `other`, which the crate would look for on this machine.
pub(super) fn elsewhere(url: &str, other: &Path) -> EcpError {
    let other = other.file_name().unwrap_or_default().display();
    invalid!("{url}: keeps values in {other}; download both, or give the files that hold the values")
}

/// The group that holds `name`.
pub(super) fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(group, _)| group)
}

/// Finds a file that the file at `from` names, or else says where it belongs.
///
/// These are the places in which the HDF5 library and the crate look, in their order. To look anywhere else would be to
/// find a source that the crate then reads as the fill value.
pub(super) fn locate(from: &Path, named: &str, prefix_variable: &str) -> Result<PathBuf, PathBuf> {
    let absolute = Some(Path::new(named)).filter(|named| named.is_absolute());
    let relative = absolute.and_then(Path::file_name).map_or(Path::new(named), Path::new);
    let folder = |path: &Path| path.parent().unwrap_or(Path::new("")).to_owned();
    let real = folder(&from.canonicalize().unwrap_or_default());
    let prefixes = std::env::var(prefix_variable).unwrap_or_default();
    let origin = prefixes.strip_prefix("${ORIGIN}").map(|rest| real.join(rest.trim_start_matches('/')));
    let prefixes = prefixes.split(':').filter(|prefix| !prefix.is_empty()).map(PathBuf::from);
    let folders = prefixes.chain(origin).chain([folder(from), PathBuf::new(), real]);
    let mut places = absolute.map(Path::to_owned).into_iter().chain(folders.map(|folder| folder.join(relative)));
    places.find(|place| place.is_file()).ok_or_else(|| folder(from).join(named))
}

pub(super) fn failure(name: &str, cause: Hdf5Error) -> EcpError {
    let text = cause.to_string();
    match cause {
        _ if text.contains("truncated") || text.contains("buffer too short") => cut_short(name, text),
        // An address beyond what the system can seek to comes from the file.
        Hdf5Error::Io(cause) if cause.kind() != std::io::ErrorKind::InvalidInput => read_error(name, cause),
        Hdf5Error::NotFound(_) | Hdf5Error::DanglingLink { .. } | Hdf5Error::ExternalFileNotFound { .. } => {
            EcpError::NotFound(format!("{name}: {text}"))
        }
        Hdf5Error::Unsupported(_) => EcpError::Unsupported(format!("{name}: {text}")),
        _ => damaged(name, text),
    }
}
