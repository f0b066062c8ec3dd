//! Sends local files to a bucket, straight from the disk, so that a file of any size takes little memory.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::signer::{SignedUrlOptions, Signer};
use object_store::{ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use reqwest::{Method, Request};

use super::client::Client;
use super::failure::Failure;
use super::transport::elements;

/// A larger file goes in parts, which are sent side by side and retried alone.
const PART_BYTES: u64 = 16 << 20;
/// S3's limit.
const MOST_PARTS: u64 = 10_000;
/// Each holds about half a megabyte of buffers.
const PARTS_AT_ONCE: usize = 6;

impl Client {
    /// Writes the whole of `file` to `key`, where it appears whole or not at all.
    pub(crate) fn upload(&self, key: &str, file: &File) -> io::Result<()> {
        let (key, file, begun) = (self.key(key)?, Arc::new(file.try_clone()?), Arc::new(Mutex::new(None)));
        let attempt = || {
            let (key, file, begun) = (key.clone(), file.clone(), begun.clone());
            self.start(|client| async move { client.send_file(&key, &file, &begun).await }).wait()
        };
        // If the reply to the last step was lost, its retry finds no upload, and cannot tell what became of it.
        let sent = attempt().or_else(|error| if error.kind() == ErrorKind::NotFound { attempt() } else { Err(error) });
        let unfinished = begun.lock().take().filter(|_| sent.is_err());
        let _ = unfinished.map(|id| self.abort(key, id));
        sent
    }

    /// Notes in `begun` the upload that has to be aborted if this fails or is abandoned.
    pub(super) async fn send_file(&self, key: &Key, file: &Arc<File>, begun: &Mutex<Option<String>>) -> io::Result<()> {
        let len = file.metadata()?.len();
        if len <= PART_BYTES {
            let put = self.retrying(|connection| async move {
                Ok(connection.sending(file.clone(), 0..len)?.put(key, PutPayload::new()).await?)
            });
            return put.await.map(drop);
        }
        let id =
            &self.retrying(|connection| async move { Ok(connection.store()?.create_multipart(key).await?) }).await?;
        *begun.lock() = Some(id.clone());
        let size = PART_BYTES.max(len.div_ceil(MOST_PARTS));
        let send = |part: u64| {
            self.retrying(move |connection| async move {
                let store = connection.sending(file.clone(), part * size..len.min((part + 1) * size))?;
                Ok(store.put_part(key, id, part as usize, PutPayload::new()).await?)
            })
        };
        let parts: &Vec<_> =
            &stream::iter(0..len.div_ceil(size)).map(send).buffered(PARTS_AT_ONCE).try_collect().await?;
        self.retrying(
            |connection| async move { Ok(connection.store()?.complete_multipart(key, id, parts.clone()).await?) },
        )
        .await
        .map(drop)
    }

    fn abort(&self, key: Key, id: String) -> io::Result<()> {
        let abort = self.start(|client| async move {
            let (key, id) = (&key, &id);
            client.retrying(|connection| async move { Ok(connection.store()?.abort_multipart(key, id).await?) }).await
        });
        abort.wait()
    }

    /// Aborts the uploads to `key` that a dead writer left. Their parts take up room, and no listing of files shows them.
    pub(super) fn abort_uploads(&self, key: &str) -> io::Result<()> {
        let key = self.key(key)?;
        let query = SignedUrlOptions::new().with_query([("uploads", ""), ("prefix", key.as_ref())]);
        let listed = self.start(|client| async move {
            let query = &query;
            let list = client.retrying(|connection| async move {
                let (root, lifetime) = (Key::default(), Duration::from_secs(900));
                let url = connection.store()?.signed_url_opts(Method::GET, &root, lifetime, query).await?;
                Ok::<_, Failure>(connection.transport.exchange(Request::new(Method::GET, url)).await?.body)
            });
            list.await
        });
        // An upload to a longer key is safe, since an abort must name the key too.
        let text = String::from_utf8_lossy(&listed.wait()?).into_owned();
        elements(&text, "UploadId").into_iter().try_for_each(|id| self.abort(key.clone(), id.into()))
    }
}
