//! Turns what the user names into an open folder. This is where a back end is chosen.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Storage;
use super::local::Local;
#[cfg(feature = "remote")]
use super::remote::{Bucket, Client};
use super::root::{Root, no_such_index, not_an_index};
use super::url::is_url;
use crate::budget::Reservation;
use crate::error::{EcpError, IoContext, Result};
use crate::progress::Resources;

/// Where an index is, or is to be.
#[derive(Clone)]
pub struct Location {
    /// As the user gave it, for messages. A URL is without its secrets.
    name: PathBuf,
    /// The same place after a change of working directory.
    absolute: PathBuf,
    #[cfg(feature = "remote")]
    client: Option<Client>,
    #[cfg(feature = "internals")]
    hook: Option<super::faults::Hook>,
}

// A panic in a callback leaves nothing here half changed.
impl std::panic::UnwindSafe for Location {}
impl std::panic::RefUnwindSafe for Location {}

impl Location {
    /// A URL is reached with the storage options of `resources`, and work on it spills where they say.
    pub(crate) fn new(path: impl AsRef<Path>, resources: &Resources) -> Result<Self> {
        let name = path.as_ref().to_owned();
        let local = Self {
            absolute: if is_url(&name) { PathBuf::new() } else { std::path::absolute(&name).doing("find", &name)? },
            name,
            #[cfg(feature = "remote")]
            client: None,
            #[cfg(feature = "internals")]
            hook: None,
        };
        if is_url(&local.name) { local.into_remote(resources) } else { Ok(local) }
    }

    #[cfg(feature = "remote")]
    fn into_remote(self, resources: &Resources) -> Result<Self> {
        if let Some(folder) =
            [resources.cache_dir(), resources.spill_dir()].into_iter().flatten().find(|folder| is_url(folder))
        {
            return Err(super::url::refused(folder, "a cache or a spill folder must be on a local disk; give a path"));
        }
        let client = Client::new(&self.name, resources)?;
        Ok(Self { name: client.name().into(), absolute: client.name().into(), client: Some(client), ..self })
    }

    #[cfg(not(feature = "remote"))]
    fn into_remote(self, _: &Resources) -> Result<Self> {
        Err(super::url::needs_remote(&self.name))
    }

    /// A location that calls `hook` before each change. If it returns an error, the change fails with it.
    #[cfg(feature = "internals")]
    pub fn watched(
        path: &Path,
        hook: impl Fn(super::Op<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self { hook: Some(Arc::new(hook)), ..Self::new(path, &Resources::new())? })
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    pub(crate) fn absolute(&self) -> &Path {
        &self.absolute
    }

    /// See [`Root::hold_fetching`].
    pub(crate) fn hold_fetching(&self, resources: &Resources) -> Option<Reservation> {
        is_url(&self.name).then(|| self.open().ok()).flatten().map(|root| root.hold_fetching(resources))
    }

    fn root_of(&self, storage: Arc<dyn Storage>) -> Root {
        #[cfg(feature = "internals")]
        if let Some(hook) = self.hook.clone() {
            return Root::new(Arc::new(super::faults::Watched { inner: storage, hook }));
        }
        Root::new(storage)
    }

    fn hold(&self, path: &Path, name: &Path) -> io::Result<Root> {
        Ok(self.root_of(Arc::new(Local::open(path, name)?)))
    }

    /// Holds the folder that is there now. A URL opens with no request, whatever is there.
    pub(crate) fn open(&self) -> Result<Root> {
        #[cfg(feature = "remote")]
        if let Some(client) = &self.client {
            // A job must see the bytes that the server has now, so it has no cache folder.
            let fetcher = super::Fetcher::for_job(&client.resources, None);
            return Ok(self.root_of(Bucket::open(client.clone())).with_fetcher(Some(Arc::new(fetcher))));
        }
        self.hold(&self.absolute, &self.name).map_err(|error| match error.kind() {
            ErrorKind::NotFound => no_such_index(&self.name),
            ErrorKind::NotADirectory => not_an_index(&self.name),
            _ => EcpError::io("open", &self.name, error),
        })
    }

    /// The same, after making the folder and its parents, durably, where they are missing.
    pub(crate) fn create(&self) -> Result<Root> {
        if is_url(&self.name) {
            return self.open();
        }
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
