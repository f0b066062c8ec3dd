//! `cargo bench`: the kernels on every backend that this CPU has, then builds and searches of synthetic rows.

#[path = "../tests/support/rows.rs"]
mod rows;

use std::fmt;
use std::sync::LazyLock;

use divan::Bencher;
use divan::counter::ItemsCount;
use ecp_core::internals::{
    AlignedBytes, BLOCK_ROWS, BlockLayout, Found, Kernels, Lut, Nearest, Panels, QuantRows, Rounding, ScanParams,
};
use ecp_core::{EmbeddingDtype, Index, IndexBuilder, Metric, SearchOptions};
use rows::Rows;
use tempfile::TempDir;

const DIM: usize = 384;

#[derive(Clone, Copy)]
struct Backend(Kernels);

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

fn backends() -> impl Iterator<Item = Backend> {
    Kernels::available().into_iter().map(Backend)
}

#[divan::bench(args = backends())]
fn kernel_scan_codes(bencher: Bencher, Backend(kernels): Backend) {
    let (layout, count, mut rng) = (BlockLayout::new(DIM), 1024, fastrand::Rng::with_seed(1));
    let (mut blocks, mut code) = (AlignedBytes::zeroed(count / BLOCK_ROWS * layout.bytes()), [0; DIM / 8]);
    for row in 0..count {
        rng.fill(&mut code);
        layout.put(
            &mut blocks[row / BLOCK_ROWS * layout.bytes()..][..layout.bytes()],
            row % BLOCK_ROWS,
            [0, 1f32.to_bits(), row as u32],
            &code,
        );
    }
    let (mut lut, mut found) = (Lut::default(), Found::default());
    kernels.build_lut(&Rows::noise(2, 1, DIM).values, DIM, &mut lut);
    // About one row in a hundred passes, as in a search.
    let params = ScanParams { base: 0.0, margin: 0.0, limit: -2.3 * (DIM as f32).sqrt(), masks: &[] };
    bencher.counter(ItemsCount::new(count)).bench_local(|| {
        found.clear();
        kernels.scan(&lut, &blocks, &params, &mut found);
    });
}

#[divan::bench(args = backends())]
fn kernel_nearest_centroids(bencher: Bencher, Backend(kernels): Backend) {
    let (rows, centres, mut bytes) = (Rows::noise(1, 256, DIM), Rows::noise(2, 96, DIM), vec![0; 96 * DIM]);
    let units: Vec<f32> =
        centres.iter().zip(bytes.chunks_mut(DIM)).map(|(row, out)| kernels.quantise_signed(row, out)).collect();
    let (mut panels, mut rounded) = (Panels::new(Rounding::Coarse), QuantRows::new(Rounding::Coarse));
    panels.pack(DIM, bytes.chunks(DIM).zip(units));
    rounded.reset(DIM, rows.len());
    rows.iter().for_each(|row| rounded.push(kernels, row, &[0.0; DIM]));
    bencher.counter(ItemsCount::new(rows.len() * centres.len())).bench_local(|| {
        let mut nearest = [Nearest::new(1); 256];
        kernels.nearest(&rounded, &panels, 0, &mut nearest, |row| row);
        nearest
    });
}

#[divan::bench(args = backends())]
fn kernel_exact_distances(bencher: Bencher, Backend(kernels): Backend) {
    let (query, rows) = (Rows::noise(1, 1, DIM).values, Rows::noise(2, 64, DIM));
    let bytes: Vec<u8> = rows.values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let distance = |row: &[u8]| kernels.distance(Metric::L2, EmbeddingDtype::F32, &query, 0.0, row);
    bencher.counter(ItemsCount::new(rows.len())).bench_local(|| bytes.chunks(4 * DIM).map(distance).sum::<f32>());
}

static DATA: LazyLock<(Rows, Rows)> = LazyLock::new(|| Rows::blobs(1, 100_200, DIM, 2000).hold_out(200));

fn built() -> (Index, TempDir) {
    let folder = TempDir::new().unwrap();
    (IndexBuilder::new().build(&DATA.0.source(), folder.path().join("bench.ecp")).unwrap(), folder)
}

#[divan::bench(sample_count = 5)]
fn build(bencher: Bencher) {
    bencher.counter(ItemsCount::new(DATA.0.len())).bench_local(built);
}

#[divan::bench(args = [4, 32], sample_count = 20)]
fn search_singly(bencher: Bencher, effort: usize) {
    let ((index, _folder), options) = (built(), SearchOptions::top(10).effort(effort));
    let search = || DATA.1.iter().map(|query| index.search(query, &options).unwrap()).collect::<Vec<_>>();
    bencher.counter(ItemsCount::new(DATA.1.len())).bench_local(search);
}

#[divan::bench(args = [4, 32], sample_count = 20)]
fn search_batch(bencher: Bencher, effort: usize) {
    let ((index, _folder), options) = (built(), SearchOptions::top(10).effort(effort).threads(1));
    bencher
        .counter(ItemsCount::new(DATA.1.len()))
        .bench_local(|| index.search_batch(&DATA.1.values, &options).unwrap());
}

fn main() {
    divan::main();
}
