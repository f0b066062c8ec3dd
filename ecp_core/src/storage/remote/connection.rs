//! The way to one bucket or web server. Clients with the same settings share its sockets and its credentials.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use parking_lot::Mutex;
use reqwest::Certificate;
use reqwest::redirect::Policy;
use tokio::sync::Semaphore;
use url::{Host, Url};

use super::credentials::Credentials;
use super::engine::PerProcess;
use super::failure::{Failure, chain};
use super::settings::{Layer, Patience, Profile};
use super::transport::{Transport, clock};

/// Requests that run at once: a cold query's whole wave.
const MOST_REQUESTS: u64 = 256;
/// A socket that has carried a long reply keeps a buffer of about 400 KiB, so a cap allows one for each so many bytes.
const CAP_PER_REQUEST: u64 = 4 << 20;
/// So many fit in the memory that every job counts for the network.
const LEAST_REQUESTS: u64 = 12;
/// Connections that are remembered. More are left only by credentials that keep changing.
const MOST_CONNECTIONS: usize = 16;
/// S3 closes a socket that has been idle for about 20 seconds.
const KEEP_IDLE: Duration = Duration::from_secs(15);

/// All that a connection is made from.
pub(super) struct Route {
    /// Absent for a web server.
    bucket: Option<(String, Credentials)>,
    /// Absent for Amazon's own.
    endpoint: Option<Url>,
    options: Layer,
    pub(super) patience: Patience,
    /// The requests that may run at once.
    requests: u64,
    /// A hash of the rest.
    id: u128,
    /// When a request was last given up on, in seconds since 1970, or 0 if one has succeeded since.
    pub(super) failed_at: AtomicI64,
}

impl Route {
    pub(super) fn to_bucket(bucket: &str, given: &Layer) -> Result<Self, String> {
        let environment = Layer::environment();
        let profile = Profile::read(given.get("profile").or(environment.get("profile")))?;
        let options = given.over(&environment).over(&profile.options);
        let credentials = Credentials::choose(given, &environment, &profile, &options)?;
        let parse = |text: &str| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.filter(|url| url.username().is_empty() && url.password().is_none() && url.query().is_none())
                .ok_or("the endpoint must be a plain URL, such as https://storage.example.com")
        };
        let is_plain = |region: &str| region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !options.get("region").is_none_or(is_plain) {
            return Err("the region must be a name such as us-east-1".into());
        }
        Self::new(Some((bucket.into(), credentials)), options.get("endpoint_url").map(parse).transpose()?, options)
    }

    pub(super) fn to_server(url: &Url, given: &Layer) -> Result<Self, String> {
        Self::new(None, url.origin().ascii_serialization().parse().ok(), given.over(&Layer::environment()))
    }

    fn new(bucket: Option<(String, Credentials)>, endpoint: Option<Url>, options: Layer) -> Result<Self, String> {
        if options.switch("allow_http")? == Some(false) && endpoint.as_ref().is_some_and(|url| url.scheme() == "http") {
            return Err("allow_http is false, and the server is at http://; use https://".into());
        }
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        (&bucket, &endpoint, &options).hash(&mut hasher);
        Ok(Self {
            patience: Patience::of(&options)?,
            bucket,
            endpoint,
            options,
            requests: MOST_REQUESTS,
            id: hasher.digest128(),
            failed_at: AtomicI64::new(0),
        })
    }

    /// The same, with no more sockets than fit in a memory cap of `cap` bytes.
    pub(super) fn within(self, cap: Option<u64>) -> Self {
        let requests = cap.map_or(MOST_REQUESTS, |cap| (cap / CAP_PER_REQUEST).clamp(LEAST_REQUESTS, MOST_REQUESTS));
        Self { requests, id: self.id ^ u128::from(requests), ..self }
    }

    pub(super) fn connect(&self) -> io::Result<Arc<Connection>> {
        static OPEN: PerProcess<Mutex<HashMap<u128, Arc<Connection>>>> = PerProcess::new();
        let mut open = OPEN.get(|| Ok(Mutex::default()))?.lock();
        if let Some(connection) = open.get(&self.id) {
            return Ok(connection.clone());
        } else if open.len() == MOST_CONNECTIONS {
            open.clear();
        }
        let connection = Arc::new(Connection::new(self)?);
        open.insert(self.id, connection.clone());
        Ok(connection)
    }

    /// For requests to `server`. No proxy is used for one on this host, or if it must be reached `directly`.
    fn transport(&self, server: Option<&Url>, directly: bool) -> io::Result<Transport> {
        // The program that this library is part of may have chosen its own.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds wherever a C compiler is")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("ecp/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            .pool_idle_timeout(KEEP_IDLE)
            .redirect(if self.bucket.is_some() { Policy::none() } else { Policy::default() })
            .referer(false);
        let is_here = server.and_then(Url::host).is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        });
        if is_here || directly {
            http = http.no_proxy();
        }
        if self.bucket.is_some() && server.is_some_and(|url| url.scheme() == "http") {
            // Loading the system's certificates takes longer than a request.
            http = http.tls_certs_only([]);
        } else if let Some(path) = self.options.get("ca_bundle") {
            let unreadable =
                |cause: String| io::Error::other(format!("the certificates in {path} cannot be read: {cause}"));
            let text = std::fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
            http = http
                .tls_certs_merge(Certificate::from_pem_bundle(&text).map_err(|cause| unreadable(cause.to_string()))?);
        }
        let http = http
            .build()
            .map_err(|error| io::Error::other(chain(&error).last().map(ToString::to_string).unwrap_or_default()))?;
        Ok(Transport {
            http,
            timeout: self.patience.timeout,
            skew: Arc::default(),
            lends_credentials: false,
            body: None,
        })
    }

    /// A builder that has everything but credentials and a transport.
    fn builder(&self, bucket: &str) -> io::Result<AmazonS3Builder> {
        let switch = |name| self.options.switch(name).map(|on| on == Some(true)).map_err(io::Error::other);
        let virtual_host = switch("virtual_hosted_style_request")?;
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(self.options.get("region").unwrap_or("us-east-1"))
            .with_virtual_hosted_style_request(virtual_host)
            .with_request_payer(self.options.get("request_payer") == Some("requester") || switch("request_payer")?)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        if let Some(mut endpoint) = self.endpoint.clone() {
            let host = endpoint.domain().filter(|host| virtual_host && !host.starts_with(&format!("{bucket}.")));
            if let Some(host) = host.map(|host| format!("{bucket}.{host}")) {
                endpoint.set_host(Some(&host)).map_err(io::Error::other)?;
            }
            builder = builder.with_endpoint(endpoint.as_str().trim_end_matches('/'));
        }
        for name in ["server_side_encryption", "sse_kms_key_id"] {
            if let Some(value) = self.options.get(name) {
                builder = builder.with_config(name.parse::<AmazonS3ConfigKey>()?, value);
            }
        }
        Ok(builder)
    }
}

pub(super) struct Connection {
    pub(super) transport: Transport,
    /// Absent for a web server. The builder has the credentials.
    store: Option<(AmazonS3, AmazonS3Builder)>,
    pub(super) turns: Semaphore,
}

impl Connection {
    fn new(route: &Route) -> io::Result<Self> {
        let (transport, mut store) = (route.transport(route.endpoint.as_ref(), false)?, None);
        if let Some((bucket, credentials)) = &route.bucket {
            let lender = match credentials {
                Credentials::Anonymous | Credentials::Keys { .. } => transport.clone(),
                Credentials::WebIdentity { endpoint, .. } => {
                    route.transport(endpoint.as_deref().and_then(|url| url.parse().ok()).as_ref(), false)?
                }
                // These are at addresses on this host's own link, which no proxy can reach.
                _ => route.transport(None, true)?,
            };
            // The providers of credentials are private, but a store lends its own.
            let lender = Transport { lends_credentials: true, ..lender };
            let lent = credentials.configure(route.builder(bucket)?).with_http_connector(lender).build()?;
            let builder = (route.builder(bucket)?.with_credentials(lent.credentials().clone()))
                .with_skip_signature(matches!(credentials, Credentials::Anonymous));
            store = Some((builder.clone().with_http_connector(transport.clone()).build()?, builder));
        }
        // Each request holds a descriptor, and most of those must be left to files.
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let turns = descriptors.map_or(route.requests, |limit| (limit / 4).clamp(1, route.requests));
        Ok(Self { transport, store, turns: Semaphore::new(turns as usize) })
    }

    fn parts(&self) -> Result<&(AmazonS3, AmazonS3Builder), Failure> {
        let cause = "a web server's files can only be read, and only by name; use an s3:// URL";
        self.store.as_ref().ok_or_else(|| io::Error::other(cause).into())
    }

    pub(super) fn store(&self) -> Result<&AmazonS3, Failure> {
        Ok(&self.parts()?.0)
    }

    /// A store whose every request has these bytes as its body. The signature does not cover them.
    pub(super) fn sending(&self, file: Arc<File>, range: Range<u64>) -> Result<AmazonS3, Failure> {
        let transport = Transport { body: Some((file, range)), ..self.transport.clone() };
        Ok(self.parts()?.1.clone().with_unsigned_payload(true).with_http_connector(transport).build()?)
    }

    /// The server's time, in seconds since 1970, so that writers need not agree on a clock.
    pub(super) fn now(&self) -> i64 {
        clock() + self.transport.skew.load(Ordering::Relaxed)
    }
}
