//! Reads an index's files from a bucket or a web server.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use xxhash_rust::xxh3::xxh3_64;

use super::client::Client;
use super::meta::Meta;
use crate::error::EcpError;
use crate::storage::backend::{METADATA, Object, Pending};

/// What the files of one open index share.
pub(super) struct Reader {
    pub(super) client: Client,
    /// A hash of the manifest that was last read or written.
    manifest: AtomicU64,
}

impl Reader {
    pub(super) fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, manifest: AtomicU64::new(0) })
    }

    pub(super) fn note_manifest(&self, text: &[u8]) {
        self.manifest.store(xxh3_64(text), Ordering::Relaxed);
    }

    /// A file that should be `len` bytes long. Nothing is asked until it is read.
    pub(super) fn open(self: &Arc<Self>, key: &str, len: u64) -> Box<dyn Object> {
        Box::new(RemoteFile { reader: self.clone(), key: key.into(), len })
    }

    /// The error for a file that is not as its manifest says: it was swept after a later commit, or else is damaged.
    pub(super) fn explain(&self, key: &str, fault: &str) -> io::Error {
        let replaced = match self.client.get(METADATA, None, None) {
            Ok((text, _)) => ![0, xxh3_64(&text)].contains(&self.manifest.load(Ordering::Relaxed)),
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(error) => return error,
        };
        io::Error::other(match replaced {
            true => EcpError::NotFound(format!(
                "{}: the commit that was opened has been replaced, and its grace period is over; refresh the index, or run the command again",
                self.client.name().display()
            )),
            false => EcpError::corrupt(&self.client.name_of(key), fault),
        })
    }
}

#[derive(Clone)]
struct RemoteFile {
    reader: Arc<Reader>,
    key: Arc<str>,
    len: u64,
}

impl RemoteFile {
    /// The bytes of a reply, if it is from the file that the manifest describes.
    fn checked(&self, reply: io::Result<(Vec<u8>, Meta)>) -> io::Result<Vec<u8>> {
        let fault = match reply {
            Ok((bytes, meta)) if meta.len == self.len => return Ok(bytes),
            Ok((_, Meta { len, .. })) => {
                let fault = if len < self.len { "truncated" } else { "too long" };
                format!("the file is {fault}: its length is {len} bytes, not {}", self.len)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => "the file is missing".into(),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => "the file is truncated".into(),
            Err(error) => return Err(error),
        };
        Err(self.reader.explain(&self.key, &fault))
    }
}

impl Object for RemoteFile {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if !out.is_empty() {
            let bytes = self.start(offset..offset + out.len() as u64)()?;
            out.copy_from_slice(bytes.get(..out.len()).ok_or(ErrorKind::UnexpectedEof)?);
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn start(&self, range: Range<u64>) -> Pending {
        let (file, reply) = (self.clone(), self.reader.client.start_get(&self.key, Some(range), None));
        Box::new(move || file.checked(reply.wait()))
    }

    fn into_kept(self: Box<Self>) -> Box<dyn Object> {
        self
    }
}
