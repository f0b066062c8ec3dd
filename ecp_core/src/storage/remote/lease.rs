//! The right to write an index in a bucket: a small file that its holder keeps renewing by conditional puts.
//!
//! A lease only keeps writers from wasting each other's work. One that is paused can outlive its lease without knowing,
//! so no commit's safety rests on it; `store/sweep.rs` says what it rests on.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::future::join;
use rustix::io::Errno;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::client::{Client, mode_of};
use super::engine::{Pending, PerProcess};
use super::failure::is_changed;
use crate::error::EcpError;
use crate::storage::backend::Ledger;

/// Renewals within one lease, so that several may fail before it ends.
const RENEWALS: u32 = 5;

/// The contents of the file. One that is empty, as a local index's is, or unreadable, is free.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    holder: Option<Holder>,
    /// Makes each version of the file differ from all others, and so its ETag.
    nonce: u64,
    #[serde(flatten)]
    ledger: Ledger,
}

#[derive(Clone, Serialize, Deserialize)]
struct Holder {
    id: u64,
    /// In seconds since 1970, by the server's clock.
    until: i64,
    /// A hash that is equal where process numbers mean the same.
    host: Option<u64>,
    process: u32,
}

fn this_host() -> Option<u64> {
    let (boot, processes) = (std::fs::read("/proc/sys/kernel/random/boot_id"), std::fs::read_link("/proc/self/ns/pid"));
    Some(xxhash_rust::xxh3::xxh3_64(format!("{:?} {:?}", boot.ok()?, processes.ok()?).as_bytes()))
}

/// Lists a holder among this process's, from before it asks for the lease until it is dropped.
struct Alive(u64);

impl Alive {
    fn all() -> io::Result<&'static parking_lot::Mutex<HashSet<u64>>> {
        static ALL: PerProcess<parking_lot::Mutex<HashSet<u64>>> = PerProcess::new();
        ALL.get(|| Ok(Default::default()))
    }

    fn new() -> io::Result<Self> {
        let id = unique();
        Self::all()?.lock().insert(id);
        Ok(Self(id))
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        let _ = Self::all().map(|all| all.lock().remove(&self.0));
    }
}

impl Holder {
    /// The end of a holder on this host is known at once.
    fn is_gone(&self, now: i64) -> bool {
        let has_ended = || match i32::try_from(self.process).ok().and_then(Pid::from_raw) {
            _ if self.process == std::process::id() => Alive::all().is_ok_and(|all| !all.lock().contains(&self.id)),
            process => process.is_some_and(|process| rustix::process::test_kill_process(process) == Err(Errno::SRCH)),
        };
        now > self.until || (self.host.is_some() && self.host == this_host() && has_ended())
    }
}

/// A number that no other process will choose, not even a forked child, which inherits the state of any generator.
pub(super) fn unique() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

struct State {
    record: Record,
    /// `None` once the lease is lost or released.
    etag: Option<String>,
}

/// The file, as its holder last wrote it.
#[derive(Clone)]
struct Tenure {
    client: Client,
    key: Arc<str>,
    id: u64,
    state: Arc<Mutex<State>>,
}

impl Tenure {
    /// Renews the lease, with the changes of `edit`. Returns whether it was still held.
    async fn write(&self, edit: impl FnOnce(&mut Record)) -> io::Result<bool> {
        let mut state = self.state.lock().await;
        let mut record = state.record.clone();
        edit(&mut record);
        while let Some(etag) = state.etag.clone() {
            let until = self.client.now()? + self.client.patience().lease.as_secs_f64().ceil() as i64;
            record.holder.iter_mut().for_each(|holder| holder.until = until);
            record.nonce = unique();
            if let Some(etag) = self.client.replace(&self.key, serde_json::to_vec(&record)?.into(), Some(etag)).await? {
                *state = State { etag: record.holder.is_some().then_some(etag), record };
                return Ok(true);
            }
            // An earlier write that was given up on may have arrived after all.
            let (found, etag) = read(&self.client, &self.key).await?;
            let is_ours = found.holder.is_some_and(|holder| holder.id == self.id) && etag != state.etag;
            state.etag = etag.filter(|_| is_ours);
        }
        Ok(false)
    }
}

async fn read(client: &Client, key: &str) -> io::Result<(Record, Option<String>)> {
    match client.fetch(key, None, None).await {
        Ok((text, meta)) => Ok((serde_json::from_slice(&text).unwrap_or_default(), meta.etag)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Default::default()),
        Err(error) => Err(error),
    }
}

thread_local! {
    /// The URLs whose leases this thread holds, with the process that took each.
    static CLAIMS: RefCell<Vec<Weak<(u32, String)>>> = const { RefCell::new(Vec::new()) };
}

fn claim_of(client: &Client) -> (u32, String) {
    (std::process::id(), client.name().to_string_lossy().into_owned())
}

pub(super) fn is_held_by_this_thread(client: &Client) -> bool {
    let wanted = claim_of(client);
    CLAIMS.try_with(|claims| claims.borrow().iter().filter_map(Weak::upgrade).any(|claim| *claim == wanted)) == Ok(true)
}

/// Marks the calling thread as the holder, for as long as the result lives.
pub(super) fn claim_for_this_thread(client: &Client) -> Arc<(u32, String)> {
    let claim = Arc::new(claim_of(client));
    let _ = CLAIMS.try_with(|claims| {
        claims.borrow_mut().retain(|claim| claim.strong_count() > 0);
        claims.borrow_mut().push(Arc::downgrade(&claim));
    });
    claim
}

/// A lease that is renewed in the background until it is released.
pub(super) struct Held {
    tenure: Tenure,
    _alive: Alive,
    ledger: parking_lot::Mutex<Ledger>,
    _renewal: parking_lot::Mutex<Pending<()>>,
}

impl Held {
    /// Takes the lease, or returns `None` if another holds it.
    pub(super) fn take(client: &Client, key: &str) -> io::Result<Option<Self>> {
        let alive = Alive::new()?;
        let (id, key) = (alive.0, Arc::<str>::from(key));
        let name = key.clone();
        let taken = client.start(|client| async move {
            let (mut record, etag) = read(&client, &name).await?;
            let now = client.now()?;
            if record.holder.as_ref().is_some_and(|holder| !holder.is_gone(now)) {
                return Ok(None);
            }
            let until = now + client.patience().lease.as_secs_f64().ceil() as i64;
            record.holder = Some(Holder { id, until, host: this_host(), process: std::process::id() });
            let text = Bytes::from(serde_json::to_vec(&record)?);
            let etag = client.replace(&name, text.clone(), etag).await.map_err(|error| match error.kind() {
                ErrorKind::Unsupported => unconditional(&client),
                _ => error,
            })?;
            Ok(etag.map(|etag| (State { record, etag: Some(etag) }, text)))
        });
        let Some((state, text)) = taken.wait()? else { return Ok(None) };
        let ledger = parking_lot::Mutex::new(state.record.ledger.clone());
        let tenure = Tenure { client: client.clone(), key, id, state: Arc::new(Mutex::new(state)) };
        let renewed = tenure.clone();
        let renewal = client.start(|client| async move {
            loop {
                tokio::time::sleep(client.patience().lease / RENEWALS).await;
                if renewed.write(|_| {}).await.is_ok_and(|held| !held) {
                    return Ok(());
                }
            }
        });
        let held = Self { tenure, _alive: alive, ledger, _renewal: renewal.into() };
        held.probe(text).inspect_err(|_| held.release())?;
        Ok(Some(held))
    }

    /// Makes two puts that must be refused. They hold what the file holds, so a store that takes them loses nothing.
    fn probe(&self, text: Bytes) -> io::Result<()> {
        let key = self.tenure.client.key(&self.tenure.key)?;
        let probe = self.tenure.client.start(|client| async move {
            let put = |etag: Option<&str>| client.send(&key, text.clone(), mode_of(etag.map(str::to_owned)));
            let (create, update) = join(put(None), put(Some("\"00000000000000000000000000000000\""))).await;
            [create, update].into_iter().try_for_each(|result| match result {
                Err(error) if is_changed(&error) => Ok(()),
                Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
                _ => Err(unconditional(&client)),
            })
        });
        probe.wait()
    }

    pub(super) fn ledger(&self) -> Ledger {
        self.ledger.lock().clone()
    }

    /// Stores `ledger`, and fails unless the lease has been held without a break.
    pub(super) fn record(&self, ledger: Ledger) -> io::Result<()> {
        let (tenure, stored) = (self.tenure.clone(), ledger.clone());
        if self.tenure.client.start(|_| async move { tenure.write(|record| record.ledger = stored).await }).wait()? {
            *self.ledger.lock() = ledger;
            return Ok(());
        }
        Err(io::Error::other(EcpError::Locked(format!(
            "{}: this writer's lease ran out and another writer took the index, so nothing was committed; run the command again",
            self.tenure.client.name().display()
        ))))
    }

    /// If this fails, the lease ends by itself.
    pub(super) fn release(&self) {
        let tenure = self.tenure.clone();
        let released =
            self.tenure.client.start(|_| async move { tenure.write(|record| record.holder = None).await }).wait();
        let _ = released.inspect_err(|cause| log::debug!("the lease was not released: {cause}"));
    }
}

fn unconditional(client: &Client) -> io::Error {
    io::Error::other(EcpError::Unsupported(format!(
        "{}: this store ignores or refuses conditional puts (If-Match and If-None-Match), so two writers could lose a commit; use a store that has them, or write the index on a disk and upload its folder with another tool",
        client.name().display()
    )))
}
