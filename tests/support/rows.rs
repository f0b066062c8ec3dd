//! Seeded rows and brute force in f64, for the tests of the library and of the command.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use ecp_core::{EmbeddingsSource, Hits, Index, Metric, Resources, SearchOptions};
use fastrand::Rng;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const METRICS: [Metric; 3] = [Metric::L2, Metric::Ip, Metric::Cosine];

#[derive(Clone)]
pub struct Rows {
    pub values: Vec<f32>,
    pub dim: usize,
}

/// Bell-shaped, with mean 0 and variance 1.
pub fn bell(rng: &mut Rng) -> f32 {
    let sum: f32 = rng.u32(..).to_le_bytes().into_iter().map(f32::from).sum();
    (sum - 510.5 + rng.f32()) / 147.8
}

impl Rows {
    pub fn from_fn(count: usize, dim: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        Self { values: (0..count * dim).map(|place| value(place / dim, place % dim)).collect(), dim }
    }

    pub fn noise(seed: u64, count: usize, dim: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self::from_fn(count, dim, |_, _| bell(&mut rng))
    }

    /// Overlapping blobs, dealt in turn: row `r` belongs to blob `r % blobs`.
    pub fn blobs(seed: u64, count: usize, dim: usize, blobs: usize) -> Self {
        let centres = Self::noise(!seed, blobs, dim);
        Self::noise(seed, count, dim).map(|row, column, value| centres.row(row % blobs)[column] + 0.6 * value)
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.dim..][..self.dim]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.dim)
    }

    pub fn map(&self, mut value: impl FnMut(usize, usize, f32) -> f32) -> Self {
        Self::from_fn(self.len(), self.dim, |row, column| value(row, column, self.row(row)[column]))
    }

    pub fn pick(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        Self { values: rows.into_iter().flat_map(|row| self.row(row)).copied().collect(), dim: self.dim }
    }

    /// Splits off the last `count` rows, as queries.
    pub fn hold_out(mut self, count: usize) -> (Self, Self) {
        let values = self.values.split_off(self.values.len() - count * self.dim);
        let queries = Self { values, dim: self.dim };
        (self, queries)
    }

    pub fn source(&self) -> EmbeddingsSource<'_> {
        EmbeddingsSource::from_slice(&self.values, self.dim).unwrap()
    }

    pub fn save(&self, path: impl AsRef<Path>) {
        let mut bytes = npy_header("<f4", &format!("{}, {}", self.len(), self.dim));
        bytes.extend(self.values.iter().flat_map(|value| value.to_le_bytes()));
        std::fs::write(path, bytes).unwrap();
    }

    /// The `k` nearest of the rows that are `eligible`, as (distance, row).
    pub fn nearest(
        &self,
        metric: Metric,
        query: &[f32],
        k: usize,
        eligible: impl Fn(usize) -> bool,
    ) -> Vec<(f64, u64)> {
        let rows = (0..self.len()).filter(|row| eligible(*row));
        let mut all: Vec<_> = rows.map(|row| (distance(metric, query, self.row(row)), row as u64)).collect();
        let order = |a: &(f64, u64), b: &(f64, u64)| a.partial_cmp(b).unwrap();
        if k < all.len() {
            all.select_nth_unstable_by(k, order);
            all.truncate(k);
        }
        all.sort_by(order);
        all
    }

    pub fn truth(&self, metric: Metric, queries: &Self, k: usize) -> Vec<Vec<(f64, u64)>> {
        queries.iter().map(|query| self.nearest(metric, query, k, |_| true)).collect()
    }
}

pub fn npy_header(dtype: &str, shape: &str) -> Vec<u8> {
    let mut bytes = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    let fields = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    writeln!(bytes, "{fields:117}").unwrap();
    bytes
}

pub fn distance(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>();
    match metric {
        Metric::L2 => a.iter().zip(b).map(|(a, b)| (f64::from(*a) - f64::from(*b)).powi(2)).sum(),
        Metric::Ip => -dot(a, b),
        _ if dot(a, a) * dot(b, b) == 0.0 => 1.0,
        _ => 1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt(),
    }
}

pub fn close(found: f32, expected: f64) -> bool {
    (f64::from(found) - expected).abs() <= 1e-4 * expected.abs() + 1e-5
}

pub fn numbers(hits: &Hits) -> Vec<u64> {
    hits.ids().iter().map(|id| id.as_u64().unwrap()).collect()
}

/// The hits are the true ones, but for the order of rows that rounding cannot tell apart.
#[track_caller]
pub fn assert_exact(hits: &Hits, truth: &[(f64, u64)]) {
    assert_eq!(hits.len(), truth.len());
    for ((id, found), (expected, _)) in numbers(hits).into_iter().zip(hits.distances()).zip(truth) {
        let own = truth.iter().find(|(_, row)| *row == id).unwrap_or(&truth[truth.len() - 1]).0;
        assert!(close(*found, *expected) && close(*found, own), "id {id} at {found}, not {expected} or {own}");
    }
}

/// The share of the first `k` true neighbours that searches find.
pub fn recall(index: &Index, queries: &Rows, truth: &[Vec<(f64, u64)>], options: &SearchOptions) -> f64 {
    let (mut found, mut sought, k) = (0, 0, options.limit().unwrap());
    for (query, truth) in queries.iter().zip(truth) {
        let (ids, truth) = (numbers(&index.search(query, options).unwrap()), &truth[..k.min(truth.len())]);
        assert_eq!(ids.len(), truth.len(), "a search returns k rows whenever k are eligible");
        found += truth.iter().filter(|(_, row)| ids.contains(row)).count();
        sought += truth.len();
    }
    found as f64 / sought as f64
}

/// What searches delivered, on average.
#[derive(Debug, Clone, Copy, Default)]
pub struct Delivered {
    pub recall: f64,
    pub expected: f64,
    /// An exact pass counts as the leaves that would hold its rows.
    pub leaves: f64,
    /// Codes, and the rows of an exact pass.
    pub scanned: f64,
}

/// Searches with `options(number of the query)`, and compares the hits with the first `k` of the truth.
pub fn delivered(
    index: &Index,
    queries: &Rows,
    truth: &[Vec<(f64, u64)>],
    options: impl Fn(usize) -> SearchOptions,
) -> Delivered {
    let (mut mean, each) = (Delivered::default(), 1.0 / queries.len() as f64);
    let leaves_per_row = index.info().unwrap().leaves as f64 / index.len() as f64;
    for (number, (query, truth)) in queries.iter().zip(truth).enumerate() {
        let hits = index.search(query, &options(number)).unwrap();
        let (ids, truth) = (numbers(&hits), &truth[..options(number).limit().unwrap().min(truth.len())]);
        assert_eq!(ids.len(), truth.len(), "a search returns k rows whenever k are eligible");
        let missed = truth.iter().filter(|(_, row)| !ids.contains(row)).count();
        mean.recall += each * (1.0 - missed as f64 / truth.len().max(1) as f64);
        mean.expected += each * f64::from(hits.expected_recall());
        let passed =
            if hits.expected_recall() == 1.0 { hits.stats().rows_reranked as f64 * leaves_per_row } else { 0.0 };
        mean.scanned += each * hits.stats().rows_scanned as f64;
        mean.leaves += each * passed.max(hits.stats().leaves as f64);
    }
    mean
}

/// What is wrong with searches for `target`, if anything. Their recall may be short by `slack`, and they must not expect
/// much more than they find. They may scan `waste` times as much as the least effort that reaches the target.
pub fn shortfall(
    index: &Index,
    (queries, truth): (&Rows, &[Vec<(f64, u64)>]),
    options: impl Fn(usize) -> SearchOptions,
    [target, slack, waste]: [f64; 3],
) -> Option<String> {
    let got = delivered(index, queries, truth, |number| options(number).recall(target));
    // An effort is a whole number, so the least one that could show waste is rounded down.
    let effort = (got.leaves / waste) as usize;
    let cheaper = (effort > 0).then(|| delivered(index, queries, truth, |number| options(number).effort(effort)));
    let wasteful = cheaper.filter(|cheaper| cheaper.recall >= target && cheaper.scanned * waste < got.scanned);
    (got.recall < target - slack || got.expected > got.recall + 0.03 || wasteful.is_some())
        .then(|| format!("k={:?} at {target}: {got:.3?}, beside {cheaper:.3?}", options(0).limit()))
}

/// Opens an index that passes verification.
#[track_caller]
pub fn verified(path: impl AsRef<Path>) -> Index {
    ecp_core::verify(&path, &Resources::new().threads(1)).unwrap();
    Index::open(path).unwrap()
}

/// Every file under `root`, by its relative path.
pub fn files(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else {
                found.insert(path.strip_prefix(root).unwrap().to_owned(), std::fs::read(&path).unwrap());
            }
        }
    }
    found
}

/// The names in a folder, sorted.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// What an index's folder holds that its manifest does not name.
pub fn strays(root: &Path) -> Vec<String> {
    let manifest = std::fs::read_to_string(root.join("zarr.json")).unwrap();
    let wanted = |name: &String| {
        ["zarr.json", ".ecp-lock", ".ecp-sync.json"].contains(&&**name) || manifest.contains(&format!("{name:?}"))
    };
    names(root).into_iter().filter(|name| !wanted(name)).collect()
}

#[track_caller]
pub fn assert_same_files(a: &Path, b: &Path) {
    let (a, b) = (files(a), files(b));
    assert_eq!(a.keys().collect::<Vec<_>>(), b.keys().collect::<Vec<_>>());
    let differing: Vec<_> = a.keys().filter(|path| a[*path] != b[*path]).collect();
    assert!(differing.is_empty(), "{differing:?} differ");
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, pieces: &[&str]) {
    let text = text.to_string();
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in: {text}");
    }
}
