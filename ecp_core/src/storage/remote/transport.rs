//! One HTTP exchange, with a limit on silence. `object_store` builds and signs the requests, and sends them through here.

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::header::{CONTENT_LENGTH, DATE, HeaderMap, RANGE};
use reqwest::{Body, Request, StatusCode};

use super::failure::{Failure, Fault, chain};

/// Bytes of a file that are read at once while it is sent.
const PIECE_BYTES: usize = 64 << 10;
/// The most of a refusal's body that is read, and of its message that is shown.
const MOST_REFUSAL_BYTES: usize = 16 << 10;
const MOST_MESSAGE_LETTERS: usize = 300;

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Transport {
    pub(super) http: reqwest::Client,
    pub(super) timeout: Duration,
    /// How many seconds the server's clock is ahead of ours.
    pub(super) skew: Arc<AtomicI64>,
    /// Whether it fetches credentials. What that server says is never shown, since it may quote a token.
    pub(super) lends_credentials: bool,
    /// Bytes that are sent as the body. `object_store` would have to hold them in memory.
    pub(super) body: Option<(Arc<File>, Range<u64>)>,
}

/// Seconds since 1970.
pub(super) fn clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64)
}

pub(super) fn header(headers: &HeaderMap, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn seconds_of(date: &str) -> Option<i64> {
    chrono::DateTime::parse_from_rfc2822(date).ok().map(|date| date.timestamp())
}

/// The text of each element called `name`.
pub(super) fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    xml.split(&open).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0)).collect()
}

fn broken(error: reqwest::Error) -> Failure {
    let host = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let error = error.without_url();
    let cause = chain(&error).last().map(ToString::to_string).unwrap_or_default();
    let lasting = error.is_builder() || error.is_redirect() || chain(&error).any(|cause| cause.is::<rustls::Error>());
    let fault = if lasting { Fault::Lasting(ErrorKind::Other) } else { Fault::Passing };
    match error.is_connect() {
        true => Failure::new(fault, format!("no connection to {host}: {cause}")),
        false => Failure::new(fault, format!("the connection broke: {cause}")),
    }
}

impl Transport {
    /// Awaits `step` for as long as `moved` is set again within each timeout.
    async fn patiently<T>(
        &self,
        moved: &AtomicBool,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let mut step = std::pin::pin!(step);
        loop {
            match tokio::time::timeout(self.timeout, &mut step).await {
                Ok(result) => return result.map_err(broken),
                Err(_) if moved.swap(false, Ordering::Relaxed) => {}
                Err(_) => {
                    return Err(Failure::new(
                        Fault::Silent,
                        format!("timed out, with no reply for {:?}", self.timeout),
                    ));
                }
            }
        }
    }

    /// Any status but a success is a failure.
    pub(super) async fn exchange(&self, mut request: Request) -> Result<Reply, Failure> {
        let moved = Arc::new(AtomicBool::new(false));
        if let Some((file, range)) = self.body.clone() {
            let (moved, end) = (moved.clone(), range.end);
            request.headers_mut().insert(CONTENT_LENGTH, (end - range.start).into());
            let pieces = range.step_by(PIECE_BYTES).map(move |start| {
                moved.store(true, Ordering::Relaxed);
                let mut piece = vec![0; (end - start).min(PIECE_BYTES as u64) as usize];
                file.read_exact_at(&mut piece, start).map(|()| piece)
            });
            *request.body_mut() = Some(Body::wrap_stream(futures_util::stream::iter(pieces)));
        }
        let range_end =
            header(request.headers(), RANGE).and_then(|range| range.rsplit('-').next()?.parse::<u64>().ok());
        let mut response = self.patiently(&moved, self.http.execute(request)).await?;
        let (status, len) = (response.status(), response.content_length());
        let (headers, mut body) = (std::mem::take(response.headers_mut()), Vec::new());
        if let Some(now) = header(&headers, DATE).and_then(seconds_of) {
            self.skew.store(now - clock(), Ordering::Relaxed);
        }
        if status.is_success()
            && range_end.is_some_and(|last| len.map_or(status == StatusCode::OK, |len| len > last + 1))
        {
            let cause =
                "the server does not answer requests for ranges; serve the files with one that does, or download them";
            return Err(Failure::new(Fault::Lasting(ErrorKind::Unsupported), cause));
        }
        let too_large = |_| Failure::new(Fault::Lasting(ErrorKind::OutOfMemory), "the reply does not fit in memory");
        if status.is_success() {
            body.try_reserve_exact(len.unwrap_or(0) as usize).map_err(too_large)?;
        }
        while status.is_success() || body.len() < MOST_REFUSAL_BYTES {
            let Some(piece) = self.patiently(&moved, response.chunk()).await? else { break };
            body.try_reserve(piece.len()).map_err(too_large)?;
            body.extend_from_slice(&piece);
        }
        let reply = Reply { status, headers, body };
        if status.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    /// Only the code and the message are shown. The rest of S3's answer may quote the request, with its token.
    fn refusal(&self, Reply { status, headers, body }: &Reply) -> Failure {
        let body = String::from_utf8_lossy(body);
        let first = |name| elements(&body, name).first().copied().unwrap_or_default();
        let code: String = first("Code").chars().take_while(char::is_ascii_alphanumeric).take(60).collect();
        let mut cause = format!("the server answered {status}");
        if !code.is_empty() {
            cause += &format!(" ({code})");
        }
        let fault = match (status.as_u16(), &*code) {
            (408 | 429 | 500 | 502..=599, _)
            | (_, "RequestTimeout" | "ConditionalRequestConflict" | "OperationAborted") => Fault::Passing,
            _ if self.lends_credentials => Fault::Lasting(ErrorKind::PermissionDenied),
            (_, "NoSuchBucket") => {
                return Failure::new(
                    Fault::Lasting(ErrorKind::Other),
                    "there is no such bucket; make it, or check its name and the endpoint",
                );
            }
            (304 | 412, _) => return Failure::changed(),
            (404 | 410, _) => Fault::Lasting(ErrorKind::NotFound),
            (401 | 403, _) => Fault::Lasting(ErrorKind::PermissionDenied),
            (416, _) => Fault::Lasting(ErrorKind::UnexpectedEof),
            (501, _) => Fault::Lasting(ErrorKind::Unsupported),
            _ => Fault::Lasting(ErrorKind::Other),
        };
        let region = header(headers, "x-amz-bucket-region").filter(|_| matches!(status.as_u16(), 301 | 307 | 400));
        if let Some(region) = region {
            cause += &format!("; the bucket is in {region}, so set AWS_REGION={region}");
        } else if fault == Fault::Lasting(ErrorKind::PermissionDenied) {
            cause += "; check the credentials, and what they are allowed";
        } else if !self.lends_credentials && !first("Message").is_empty() && !first("Message").contains('=') {
            cause += ": ";
            cause.extend(first("Message").chars().filter(|letter| !letter.is_control()).take(MOST_MESSAGE_LETTERS));
        }
        Failure::new(fault, cause)
    }

    async fn serve(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        let (parts, body) = request.into_parts();
        let bad =
            |cause| Failure::new(Fault::Lasting(ErrorKind::InvalidInput), format!("the endpoint is no URL: {cause}"));
        let mut request = Request::new(parts.method, parts.uri.to_string().parse::<url::Url>().map_err(bad)?);
        (*request.headers_mut(), *request.body_mut()) = (parts.headers, Some(Body::wrap(body)));
        let reply = self.exchange(request).await?;
        let mut response = HttpResponse::new(reply.body.into());
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        Ok(response)
    }
}

impl HttpService for Transport {
    fn call<'a: 'b, 'b>(&'a self, request: HttpRequest) -> BoxFuture<'b, Result<HttpResponse, HttpError>>
    where
        Self: 'b,
    {
        Box::pin(async move {
            self.serve(request).await.map_err(|mut failure| {
                if self.lends_credentials {
                    failure.cause.insert_str(0, "no credentials could be fetched: ");
                }
                HttpError::new(HttpErrorKind::Unknown, failure)
            })
        })
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}
