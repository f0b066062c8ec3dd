//! Requests for the files at and under one URL. Each is retried with backoff, and its errors hold no secret.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use url::Url;

use super::connection::{Connection, Route};
use super::engine::Pending;
use super::failure::{Backoff, Failure, Fault, is_changed};
use super::meta::{Listing, Meta};
use super::settings::{Layer, Patience};
use super::transport::{clock, header, seconds_of};
use crate::error::Result;
use crate::progress::Resources;
use crate::storage::url::{redacted, refused};

/// Small requests of one call that run at once.
pub(super) const SIDE_BY_SIDE: usize = 32;
/// After a request has been given up on, others get one short try each for this long, or until one is answered. A job
/// that has failed then does not wait as long again for each step of clearing up.
const DOWN_SECONDS: i64 = 20;
const TRY_WHILE_DOWN: Duration = Duration::from_secs(2);

/// Keys are relative to the client's URL and are taken literally. The empty key is that URL itself.
#[derive(Clone)]
pub(crate) struct Client {
    route: Arc<Route>,
    place: Arc<Place>,
    pub(in crate::storage) resources: Resources,
}

struct Place {
    /// The URL without its secrets.
    name: PathBuf,
    address: Address,
}

enum Address {
    /// A key in the route's bucket.
    Bucket(String),
    Web(Url),
}

fn joined(folder: &str, key: &str) -> String {
    if folder.is_empty() || key.is_empty() { format!("{folder}{key}") } else { format!("{folder}/{key}") }
}

impl Client {
    /// Finds the settings and the source of the credentials. It makes no request.
    pub(crate) fn new(url: &Path, resources: &Resources) -> Result<Self> {
        let (route, address) = Self::parse(&url.to_string_lossy(), resources).map_err(|cause| refused(url, cause))?;
        let name = redacted(url).to_string_lossy().trim_end_matches('/').into();
        let route = Arc::new(route.within(resources.memory_cap()));
        Ok(Self { route, place: Arc::new(Place { name, address }), resources: resources.clone() })
    }

    fn parse(text: &str, resources: &Resources) -> Result<(Route, Address), String> {
        let given = Layer::given(resources.given_storage_options())?;
        let (scheme, rest) =
            text.split_once("://").ok_or("a URL needs two slashes; pass it as text, and not as a path object")?;
        match &*scheme.to_ascii_lowercase() {
            "s3" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
                    return Err("this names no bucket; write s3://BUCKET/KEY, and give credentials apart from the URL".into());
                }
                let key = key.trim_end_matches('/');
                if key.starts_with('/') || Key::parse(key).is_err() {
                    return Err("a key cannot have an empty part, a part that is . or .., or a control character".into());
                }
                Ok((Route::to_bucket(bucket, &given)?, Address::Bucket(key.into())))
            }
            "http" | "https" => {
                let url = Url::parse(text).map_err(|cause| format!("this is no URL: {cause}"))?;
                Ok((Route::to_server(&url, &given)?, Address::Web(url)))
            }
            _ => Err("only s3:// and https:// URLs can be opened; for another store with S3's interface, use s3:// and set AWS_ENDPOINT_URL".into()),
        }
    }

    /// A client for a file or a folder below this one's.
    pub(crate) fn at(&self, key: &str) -> Self {
        let address = match &self.place.address {
            Address::Bucket(folder) => Address::Bucket(joined(folder, key)),
            Address::Web(url) => Address::Web(below(url, key)),
        };
        Self { place: Arc::new(Place { name: self.name_of(key), address }), ..self.clone() }
    }

    /// What messages call the URL.
    pub(crate) fn name(&self) -> &Path {
        &self.place.name
    }

    pub(crate) fn name_of(&self, key: &str) -> PathBuf {
        if key.is_empty() { self.name().to_owned() } else { self.name().join(key) }
    }

    /// Whether this is a bucket. A web server can be neither listed nor written.
    pub(crate) fn can_list(&self) -> bool {
        matches!(self.place.address, Address::Bucket(_))
    }

    pub(super) fn patience(&self) -> Patience {
        self.route.patience
    }

    /// The server's time, in seconds since 1970.
    pub(super) fn now(&self) -> io::Result<i64> {
        Ok(self.route.connect()?.now())
    }

    /// The key within the bucket.
    pub(super) fn key(&self, key: &str) -> io::Result<Key> {
        let folder = if let Address::Bucket(folder) = &self.place.address { folder } else { "" };
        Key::parse(joined(folder, key)).map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))
    }

    pub(super) fn start<T: Send + 'static, F>(&self, work: impl FnOnce(Self) -> F) -> Pending<T>
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
    {
        Pending::start(&self.resources, work(self.clone()))
    }

    /// Makes a request until it succeeds, fails for good, or has been tried enough.
    pub(super) async fn retrying<T, F>(&self, mut request: impl FnMut(Arc<Connection>) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (connection, failed_at) = (self.route.connect()?, &self.route.failed_at);
        let is_down = clock() - failed_at.load(Ordering::Relaxed) < DOWN_SECONDS;
        let mut backoff = Backoff::new(if is_down { 0 } else { self.patience().retries });
        loop {
            let turn = connection.turns.acquire().await;
            let limit = if is_down { TRY_WHILE_DOWN } else { Duration::MAX };
            let silence = |_| Err(Failure::new(Fault::Silent, "timed out, as an earlier request did"));
            let failure = match tokio::time::timeout(limit, request(connection.clone())).await.unwrap_or_else(silence) {
                Err(failure) if failure.may_pass() => failure,
                answer => {
                    failed_at.store(0, Ordering::Relaxed);
                    return Ok(answer?);
                }
            };
            drop(turn);
            backoff.after(failure).await.inspect_err(|_| {
                if !is_down {
                    failed_at.store(clock(), Ordering::Relaxed);
                }
            })?;
        }
    }

    pub(crate) fn head(&self, key: &str) -> io::Result<Meta> {
        // A signed URL is good for one method, and a refusal of HEAD has no body to give its cause.
        match self.get(key, Some(0..1), None) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.get(key, None, None),
            other => other,
        }
        .map(|(_, meta)| meta)
    }

    /// A whole file, or a range of it, which is cut at the file's end. The file must still be `same_as` that version.
    pub(crate) fn get(
        &self,
        key: &str,
        range: Option<Range<u64>>,
        same_as: Option<&Meta>,
    ) -> io::Result<(Vec<u8>, Meta)> {
        self.start_get(key, range, same_as).wait()
    }

    /// The same, without waiting.
    pub(crate) fn start_get(
        &self,
        key: &str,
        range: Option<Range<u64>>,
        same_as: Option<&Meta>,
    ) -> Pending<(Vec<u8>, Meta)> {
        let (key, same_as) = (key.to_owned(), same_as.cloned());
        self.start(|client| async move { client.fetch(&key, range, same_as.as_ref()).await })
    }

    pub(super) async fn fetch(
        &self,
        key: &str,
        range: Option<Range<u64>>,
        same_as: Option<&Meta>,
    ) -> io::Result<(Vec<u8>, Meta)> {
        if let Some(meta) =
            same_as.filter(|meta| range.as_ref().is_some_and(|range| range.start >= range.end.min(meta.len)))
        {
            return Ok((Vec::new(), meta.clone()));
        }
        let (range, in_bucket) = (&range, &self.key(if self.can_list() { key } else { "" })?);
        let fetched = self.retrying(|connection| async move {
            match &self.place.address {
                Address::Bucket(_) => from_bucket(&connection, in_bucket, range.clone()).await,
                Address::Web(url) => from_web(&connection, below(url, key), range.clone()).await,
            }
        });
        match (fetched.await, same_as) {
            (Ok((_, meta)), Some(known)) if !known.matches(&meta) => Err(Failure::changed().into()),
            (Err(error), Some(_)) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound) => {
                Err(Failure::changed().into())
            }
            (other, _) => other,
        }
    }

    /// What is in `folder`, or with `recursive` all that is under it.
    pub(crate) fn list(&self, folder: &str, recursive: bool) -> io::Result<Listing> {
        self.list_some(folder, recursive, usize::MAX)
    }

    /// The same, but it may stop once it has `enough` files.
    pub(super) fn list_some(&self, folder: &str, recursive: bool, enough: usize) -> io::Result<Listing> {
        let folder = self.key(folder)?;
        let prefix = if folder.as_ref().is_empty() { String::new() } else { format!("{folder}/") };
        let (mut listing, mut page_token) = (Listing::default(), None);
        loop {
            let options =
                PaginatedListOptions { delimiter: (!recursive).then(|| "/".into()), page_token, ..Default::default() };
            let asked = Some(prefix.clone()).filter(|prefix| !prefix.is_empty());
            let page = self.start(|client| async move {
                let (asked, options) = (asked.as_deref(), &options);
                client
                    .retrying(|connection| async move {
                        Ok(connection.store()?.list_paginated(asked, options.clone()).await?)
                    })
                    .await
            });
            let page = page.wait()?;
            let name =
                |key: &Key| key.as_ref().strip_prefix(&prefix).filter(|name| !name.is_empty()).map(str::to_owned);
            listing.folders.extend(page.result.common_prefixes.iter().filter_map(name));
            listing
                .files
                .extend(page.result.objects.into_iter().filter_map(|meta| Some((name(&meta.location)?, meta.into()))));
            page_token = page.page_token.filter(|token| !token.is_empty() && listing.files.len() < enough);
            if page_token.is_none() {
                break;
            }
            self.resources.check_wait().map_err(io::Error::other)?;
        }
        // Some tools mark a folder with an empty file whose key ends in a slash, and the slash is lost by now.
        listing.files.sort_by(|left, right| left.0.cmp(&right.0));
        let names: Vec<String> = listing.files.iter().map(|(name, _)| name.clone()).collect();
        listing.files.retain(|(name, meta)| {
            let is_folder = |inside: String| {
                names.get(names.partition_point(|name| *name < inside)).is_some_and(|name| name.starts_with(&inside))
            };
            meta.len > 0 || !is_folder(format!("{name}/"))
        });
        Ok(listing)
    }

    pub(super) async fn send(&self, key: &Key, bytes: Bytes, mode: PutMode) -> io::Result<Option<String>> {
        let (bytes, mode) = (&bytes, &mode);
        self.retrying(|connection| async move {
            Ok(connection.store()?.put_opts(key, bytes.clone().into(), mode.clone().into()).await?.e_tag)
        })
        .await
    }

    /// Writes the file if it still has this ETag, or with none if it is not there. Returns the new ETag if the file now
    /// holds `bytes`, and `None` if it holds something else.
    pub(super) fn put_if(&self, key: &str, bytes: Vec<u8>, etag: Option<&str>) -> io::Result<Option<String>> {
        let (key, etag) = (key.to_owned(), etag.map(str::to_owned));
        self.start(|client| async move { client.replace(&key, bytes.into(), etag).await }).wait()
    }

    pub(super) async fn replace(&self, key: &str, bytes: Bytes, etag: Option<String>) -> io::Result<Option<String>> {
        let error = match self.send(&self.key(key)?, bytes.clone(), mode_of(etag)).await {
            Ok(etag) => return Ok(Some(etag.unwrap_or_default())),
            Err(error) => error,
        };
        // If a reply was lost, the put may have failed against its own success.
        let refused = is_changed(&error) || error.kind() == ErrorKind::NotFound;
        match self.fetch(key, None, None).await {
            Ok((found, meta)) if found == bytes => Ok(Some(meta.etag.unwrap_or_default())),
            Err(unread) if refused && unread.kind() != ErrorKind::NotFound => Err(unread),
            _ if refused => Ok(None),
            _ => Err(error),
        }
    }

    /// A key that is not there counts as deleted.
    pub(crate) fn delete(&self, keys: &[impl AsRef<str>]) -> io::Result<()> {
        let keys = keys.iter().map(|key| self.key(key.as_ref())).collect::<io::Result<Vec<_>>>()?;
        let delete = |client: Self, key: Key| async move {
            let key = &key;
            match client.retrying(|connection| async move { Ok(connection.store()?.delete(key).await?) }).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                other => other,
            }
        };
        let all = |client: Self| {
            stream::iter(keys).map(move |key| delete(client.clone(), key)).buffer_unordered(SIDE_BY_SIDE).try_collect()
        };
        self.start(all).wait()
    }

    /// Copies a file of up to 5 GiB within the bucket.
    pub(crate) fn copy(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, to) = (self.key(from)?, self.key(to)?);
        let copy = self.start(|client| async move {
            let (from, to) = (&from, &to);
            client.retrying(|connection| async move { Ok(connection.store()?.copy(from, to).await?) }).await
        });
        copy.wait()
    }
}

pub(super) fn mode_of(etag: Option<String>) -> PutMode {
    etag.map_or(PutMode::Create, |etag| PutMode::Update(UpdateVersion { e_tag: Some(etag), version: None }))
}

/// The query stays, since it may be what grants access to the whole folder.
fn below(folder: &Url, key: &str) -> Url {
    let mut url = folder.clone();
    if let Some(mut segments) = url.path_segments_mut().ok().filter(|_| !key.is_empty()) {
        segments.pop_if_empty().extend(key.split('/'));
    }
    url
}

async fn from_bucket(
    connection: &Connection,
    key: &Key,
    range: Option<Range<u64>>,
) -> Result<(Vec<u8>, Meta), Failure> {
    let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
    let reply = connection.store()?.get_opts(key, options).await?;
    let (meta, len) = (reply.meta.clone().into(), reply.range.end - reply.range.start);
    whole(reply.bytes().await?.into(), len, meta)
}

async fn from_web(connection: &Connection, url: Url, range: Option<Range<u64>>) -> Result<(Vec<u8>, Meta), Failure> {
    let lasting = |cause: &str| Failure::new(Fault::Lasting(ErrorKind::InvalidData), cause);
    let mut request = connection.transport.http.get(url).header(ACCEPT_ENCODING, "identity");
    if let Some(range) = &range {
        request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end.saturating_sub(1)));
    }
    let mut reply = connection.transport.exchange(request.build().map_err(|_| lasting("this is no URL"))?).await?;
    let text = |name| header(&reply.headers, name);
    if text(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err(lasting("the server sends the file compressed; make it send files as they are"));
    }
    let partial = || {
        let (span, len) = text(CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
        Some((span.split_once('-')?.0.parse().ok()?, len.parse().ok()?))
    };
    let (start, len): (u64, u64) = match reply.status.as_u16() {
        206 => partial().ok_or_else(|| lasting("the server does not give the file's length"))?,
        _ => (0, reply.body.len() as u64),
    };
    let meta = Meta { len, etag: text(ETAG).map(str::to_owned), modified: text(LAST_MODIFIED).and_then(seconds_of) };
    let wanted = range.map_or(0..len, |range| range.start.min(len)..range.end.min(len));
    // A server may answer with the whole of a short file.
    let before =
        wanted.start.checked_sub(start).ok_or_else(|| lasting("the server sent another range than was asked for"))?;
    reply.body.drain(..reply.body.len().min(before as usize));
    whole(reply.body, wanted.end - wanted.start, meta)
}

fn whole(body: Vec<u8>, len: u64, meta: Meta) -> Result<(Vec<u8>, Meta), Failure> {
    match body.len() as u64 == len {
        true => Ok((body, meta)),
        false => Err(Failure::new(Fault::Passing, format!("the server sent {} bytes in place of {len}", body.len()))),
    }
}
