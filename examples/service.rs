//! A small HTTP retrieval service: search within a tenant, a page at a time.
//!
//! ```text
//! ecp build --input docs.parquet --ids id --attrs tenant
//! cargo run --release --example service -- docs.ecp [127.0.0.1:8080]
//! curl 127.0.0.1:8080/tenants/acme/search -d '{"vector": [0.1, 0.2, 0.3], "k": 5}'
//! ```
//!
//! A reply is `{"ids": [...], "distances": [...], "cursor": "..."}`. Post `{"cursor": "..."}` for the next page; the
//! last page's cursor is null. The service does not authenticate anyone, so put it behind something that does.

use std::error::Error;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use ecp_core::{EcpError, Filter, Index, SearchOptions, ValueKind};
use serde::Deserialize;
use serde_json::{Value, json};

const LARGEST_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    vector: Option<Vec<f32>>,
    cursor: Option<String>,
    k: Option<usize>,
}

/// The last commit that a request saw.
type Latest = Arc<Mutex<Index>>;

fn page(latest: &Latest, tenant: &str, body: &[u8]) -> Result<Value, EcpError> {
    let wrong = EcpError::InvalidInput;
    let request: Request = serde_json::from_slice(body).map_err(|error| wrong(error.to_string()))?;
    let k = request.k.unwrap_or(10);
    if !(1..=LARGEST_PAGE).contains(&k) {
        return Err(wrong(format!("k must be from 1 to {LARGEST_PAGE}")));
    }
    // If nothing has been committed since, a refresh reads one small file.
    let index = {
        let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = latest.refresh()?;
        latest.clone()
    };
    // The filter comes from the path on every page, and a cursor that was made under another is refused.
    let options = SearchOptions::default().filter(Filter::eq("tenant", tenant));
    let mut cursor = match (request.vector, request.cursor) {
        (Some(vector), None) => index.cursor(&vector, &options),
        (None, Some(saved)) => index.resume(saved.as_bytes(), &options),
        _ => Err(wrong("give either a vector or a cursor".to_owned())),
    }
    .map_err(|error| match error {
        EcpError::InvalidInput(message) => wrong(message.replace(&*index.path().to_string_lossy(), "the index")),
        other => other,
    })?;
    let hits = cursor.next_page(k)?;
    let saved = (!cursor.is_done()).then(|| String::from_utf8_lossy(&cursor.save()).into_owned());
    Ok(json!({"ids": hits.ids(), "distances": hits.distances(), "cursor": saved}))
}

async fn search(State(latest): State<Latest>, Path(tenant): Path<String>, body: Bytes) -> impl IntoResponse {
    // A search may wait for the disk, so it stays off the thread that serves connections.
    let (status, reply) = match tokio::task::spawn_blocking(move || page(&latest, &tenant, &body)).await {
        Ok(Ok(reply)) => (StatusCode::OK, reply),
        Ok(Err(EcpError::InvalidInput(message))) => (StatusCode::BAD_REQUEST, json!({"error": message})),
        failure => {
            eprintln!("search failed: {failure:?}");
            (StatusCode::INTERNAL_SERVER_ERROR, json!({"error": "the search failed"}))
        }
    };
    (status, [(header::CONTENT_TYPE, "application/json")], reply.to_string())
}

/// Answers requests until the process ends.
pub fn serve(listener: TcpListener, index: Index) -> std::io::Result<()> {
    let routes = Router::new().route("/tenants/{tenant}/search", post(search)).with_state(Arc::new(Mutex::new(index)));
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await })
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let index = Index::open(args.next().ok_or("usage: service INDEX [ADDRESS]")?)?;
    if !index.attributes().iter().any(|column| column.name == "tenant" && column.kind == Some(ValueKind::Text)) {
        return Err("the index has no text attribute called tenant; build it with --attrs tenant".into());
    }
    let listener = TcpListener::bind(args.next().as_deref().unwrap_or("127.0.0.1:8080"))?;
    eprintln!("serving {} rows on http://{}", index.len(), listener.local_addr()?);
    Ok(serve(listener, index)?)
}
