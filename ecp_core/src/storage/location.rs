//! Turns what the user names into an open folder. This is where a back end is chosen.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Storage;
use super::local::Local;
use super::root::Root;
use crate::error::{EcpError, IoContext, Result, invalid};
use crate::flags::BUILD;

/// Where an index is, or is to be.
#[derive(Clone)]
pub struct Location {
    /// As the user gave it, for messages.
    name: PathBuf,
    /// The same place after a change of working directory.
    absolute: PathBuf,
    #[cfg(feature = "internals")]
    hook: Option<super::faults::Hook>,
}

pub(crate) fn not_an_index(name: &Path) -> EcpError {
    invalid!("{}: this is not an ecp index; make one with {BUILD}", name.display())
}

impl Location {
    pub(crate) fn new(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().to_owned();
        let absolute = std::path::absolute(&name).doing("find", &name)?;
        Ok(Self {
            name,
            absolute,
            #[cfg(feature = "internals")]
            hook: None,
        })
    }

    /// A location that calls `hook` before each change. If it returns an error, the change fails with it.
    #[cfg(feature = "internals")]
    pub fn watched(
        path: &Path,
        hook: impl Fn(super::Op<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self { hook: Some(Arc::new(hook)), ..Self::new(path)? })
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    pub(crate) fn absolute(&self) -> &Path {
        &self.absolute
    }

    fn hold(&self, path: &Path, name: &Path) -> io::Result<Root> {
        let storage: Arc<dyn Storage> = Arc::new(Local::open(path, name)?);
        #[cfg(feature = "internals")]
        if let Some(hook) = self.hook.clone() {
            return Ok(Root::new(Arc::new(super::faults::Watched { inner: storage, hook })));
        }
        Ok(Root::new(storage))
    }

    /// Holds the folder that is there now.
    pub(crate) fn open(&self) -> Result<Root> {
        self.hold(&self.absolute, &self.name).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                EcpError::NotFound(format!("{}: no such index; make one with {BUILD}", self.name.display()))
            }
            ErrorKind::NotADirectory => not_an_index(&self.name),
            _ => EcpError::io("open", &self.name, error),
        })
    }

    /// The same, after making the folder and its parents, durably, where they are missing.
    pub(crate) fn create(&self) -> Result<Root> {
        let missing: Vec<&Path> = self.absolute.ancestors().take_while(|path| !path.exists()).collect();
        for folder in missing.into_iter().rev() {
            let Some((parent, name)) = folder.parent().zip(folder.file_name()) else { continue };
            let parent = self.hold(parent, parent).doing("create", folder)?;
            parent.stage_folder(name).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
            parent.sync("")?;
        }
        self.open()
    }
}
