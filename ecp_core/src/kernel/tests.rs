//! Every backend against plain arithmetic, and against the portable twin bit for bit.

use super::*;
use crate::dtype::EmbeddingDtype;
use crate::metric::Metric;

const DTYPES: [EmbeddingDtype; 5] =
    [EmbeddingDtype::F32, EmbeddingDtype::F16, EmbeddingDtype::Bf16, EmbeddingDtype::UInt8, EmbeddingDtype::Int8];

fn noise(seed: u64, len: usize, size: f32) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| (rng.f32() * 2.0 - 1.0) * size).collect()
}

/// Runs `work` on every backend, checks that all agree exactly, and returns the result.
fn agreed<T: PartialEq + std::fmt::Debug>(work: impl Fn(Kernels) -> T) -> T {
    let backends = Kernels::available();
    let twin = work(backends[0]);
    for kernels in &backends[1..] {
        assert_eq!(work(*kernels), twin, "{} differs from the portable twin", kernels.name());
    }
    twin
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

#[test]
fn the_backends_under_test_are_reported() {
    let names: Vec<_> = Kernels::available().into_iter().map(Kernels::name).collect();
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("backends: {names:?}\n").as_bytes());
    assert_eq!(names[0], "portable");
}

#[test]
fn distances_match_f64_at_every_tail_length() {
    for dim in (1..=67).chain([100, 531, 1043]) {
        for dtype in DTYPES {
            let mut row = vec![0; dim * dtype.size()];
            dtype.narrow(&noise(1, dim, 100.0), &mut row);
            let mut values = vec![0.0; dim];
            dtype.widen(&row, &mut values);
            let mut query = noise(2, dim, 100.0);
            query.resize(dim.next_multiple_of(32), 0.0);
            let (qq, xx, qx) = (dot(&query, &query), dot(&values, &values), dot(&query, &values));
            let cosine = if xx > 0.0 { 1.0 - qx / (qq * xx).sqrt() } else { 1.0 };
            let cases =
                [(Metric::L2, qq + xx - 2.0 * qx, qq + xx), (Metric::Ip, -qx, qq + xx), (Metric::Cosine, cosine, 1.0)];
            for (metric, expected, size) in cases {
                let got = agreed(|k| k.distance(metric, dtype, &query, k.square(&query), &row));
                assert!(
                    (f64::from(got) - expected).abs() <= 1e-6 * size,
                    "{metric} {dtype} {dim}: {got} for {expected}"
                );
            }
            let widened = agreed(|k| {
                let mut out = vec![9.0; query.len()];
                k.widen(dtype, &row, &mut out);
                out
            });
            values.resize(query.len(), 0.0);
            assert_eq!(widened, values);
        }
    }
}

#[test]
fn every_half_widens_exactly() {
    let halves: Vec<u16> = (0..=u16::MAX).collect();
    for kernels in Kernels::available() {
        let mut out = vec![0.0; halves.len()];
        kernels.widen(EmbeddingDtype::F16, bytemuck::cast_slice(&halves), &mut out);
        for (bits, got) in halves.iter().zip(out) {
            let expected = half::f16::from_bits(*bits).to_f32();
            assert!(got == expected || (got.is_nan() && expected.is_nan()), "{} {bits:#x}", kernels.name());
        }
    }
}

#[test]
fn hadamard_matches_its_definition() {
    for len in [32, 64, 128, 256, 512] {
        let (values, factors) = (noise(3, len, 1.0), noise(4, len, 1.0));
        let got = agreed(|k| {
            let mut values = values.clone();
            k.hadamard(&mut values, &factors);
            values
        });
        for (i, got) in got.into_iter().enumerate() {
            let sign = |j: usize| if (i & j).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
            let expected: f32 = (0..len).map(|j| sign(j) * values[j] * factors[j]).sum();
            assert!((got - expected).abs() < 1e-4, "length {len}, place {i}");
        }
    }
}

#[test]
fn code_sums_match_plain_arithmetic() {
    let (row, parent) = (noise(5, 96, 1.0), noise(6, 96, 1.0));
    let (offset, step) = agreed(|k| {
        let mut offset = vec![0; 96];
        let step = k.quantise_signed(&noise(7, 96, 0.5), &mut offset);
        (offset, step)
    });
    let centroid = Centroid { parent: &parent, offset: &offset, step };
    let centre: Vec<f32> = parent.iter().zip(&offset).map(|(p, o)| f32::from(*o as i8) * step + p).collect();
    let (sums, residual, code) = agreed(|k| {
        let (mut residual, mut code) = (vec![0.0; 96], vec![0; 12]);
        (k.code(&row, centroid, &mut residual, &mut code), residual, code)
    });
    for i in 0..96 {
        assert!((centre[i] - parent[i] - noise(7, 96, 0.5)[i]).abs() <= 0.51 * step);
        assert_eq!(residual[i], row[i] - centre[i]);
        assert_eq!(code[i / 8] >> (i % 8) & 1 == 1, residual[i] >= 0.0);
    }
    let signs: Vec<f32> = residual.iter().map(|r| r.signum()).collect();
    let (square, along) = agreed(|k| k.residual_along(&row, centroid, &parent));
    assert_eq!(square, sums.square);
    let pairs = [(sums.square, &residual, &residual), (sums.magnitude, &signs, &residual)];
    for (got, a, b) in pairs.into_iter().chain([(sums.signed_centroid, &signs, &centre), (along, &residual, &parent)]) {
        assert!((f64::from(got) - dot(a, b)).abs() < 1e-4);
    }
}

#[test]
fn second_bits_cut_the_error_of_an_estimate_to_what_theory_gives() {
    const WIDTH: usize = 128;
    // Sums of three even draws are near enough to normal.
    let normal =
        |seed: u64| -> Vec<f32> { noise(seed, 3 * WIDTH, 1.0).chunks(3).map(|draws| draws.iter().sum()).collect() };
    let (parent, offset, query) = (normal(1), [0; WIDTH], normal(2));
    let centroid = Centroid { parent: &parent, offset: &offset, step: 1.0 };
    for (bits, across) in [(WIDTH, 0.363), (2 * WIDTH, 0.105)] {
        let (layout, mut squares) = (BlockLayout::new(bits), 0.0);
        for seed in 10..410 {
            let row: Vec<f32> = normal(seed).iter().zip(&parent).map(|(r, c)| r + c).collect();
            let (sums, residual, code, score) = agreed(|k| {
                let (mut residual, mut code) = (vec![0.0; WIDTH], vec![0; bits / 8]);
                let sums = k.code(&row, centroid, &mut residual, &mut code);
                let sums = k.refine(&residual, centroid, sums, &mut code[WIDTH / 8..]);
                let (mut block, mut lut, mut found) = (vec![0; layout.bytes()], Lut::default(), Found::default());
                layout.clear(&mut block);
                layout.put(&mut block, 0, [0, (-1f32).to_bits(), 0], &code);
                k.build_lut(&query, bits, &mut lut);
                assert_eq!(lut.has_two_bits(), bits > WIDTH);
                let params = ScanParams { base: 0.0, margin: 0.0, limit: f32::MAX, masks: &[] };
                k.scan(&lut, &block, &params, &mut found);
                (sums, residual, code, f64::from(found.keys()[0]))
            });
            let sign = |bit: usize| code.get(bit / 8).map_or(0.0, |byte| f32::from(byte >> (bit % 8) & 1) * 2.0 - 1.0);
            let levels: Vec<f32> = (0..WIDTH).map(|i| sign(i) + 0.5 * sign(WIDTH + i)).collect();
            assert!((f64::from(sums.magnitude) - dot(&levels, &residual)).abs() < 1e-3);
            assert!((f64::from(sums.signed_centroid) - dot(&levels, &parent)).abs() < 1e-3);
            assert!((score - dot(&levels, &query)).abs() < 1.5, "{score} for {}", dot(&levels, &query));
            squares += (score - dot(&residual, &query) * f64::from(sums.magnitude / sums.square)).powi(2);
        }
        let share = squares / 400.0 / dot(&query, &query);
        assert!((0.75..1.2).contains(&(share / across)), "{bits} bits: {share}");
    }
}

#[test]
fn code_scores_equal_a_64_bit_sum_even_at_the_largest_entries() {
    for width in [32, 96, 1024, 1536, 2048, 2080, 4096, 16384] {
        let layout = BlockLayout::new(width);
        let mut rng = fastrand::Rng::with_seed(width as u64);
        let mut codes: Vec<Vec<u8>> = (0..11).map(|_| (0..width / 8).map(|_| rng.u8(..)).collect()).collect();
        codes.extend([vec![255; width / 8], vec![0; width / 8]]);
        let mut block = vec![0; layout.bytes()];
        layout.clear(&mut block);
        for (slot, code) in codes.iter().enumerate() {
            layout.put(&mut block, slot, [0, (-1f32).to_bits(), slot as u32], code);
        }
        // Whole numbers whose largest group sums to 63 make a table with a unit of 1 and no rounding.
        let extreme = [15.0, 16.0, 16.0, 16.0].repeat(width / 4);
        let mut mixed: Vec<f32> = (0..width).map(|_| f32::from(rng.i8(-15..=15))).collect();
        mixed[..4].copy_from_slice(&extreme[..4]);
        for query in [extreme, mixed] {
            let got = agreed(|k| {
                let (mut lut, mut found) = (Lut::default(), Found::default());
                k.build_lut(&query, width, &mut lut);
                let params = ScanParams { base: 0.0, margin: 0.0, limit: f32::MAX, masks: &[] };
                // Blocks are scanned two at a time, and then one.
                k.scan(&lut, &block.repeat(3), &params, &mut found);
                assert_eq!(found.rows(), (0..13).collect::<Vec<_>>().repeat(3));
                found.keys().iter().map(|key| *key as i64).collect::<Vec<_>>()
            });
            let term = |code: &[u8], i: usize| query[i] as i64 * (i64::from(code[i / 8] >> (i % 8) & 1) * 2 - 1);
            let expected: Vec<i64> = codes.iter().map(|code| (0..width).map(|i| term(code, i)).sum()).collect();
            assert_eq!(got, expected.repeat(3), "width {width}");
        }
    }
}

#[test]
fn nearest_centroids_match_brute_force() {
    for (width, columns) in [(32, 1), (64, 5), (96, 17), (32, 80), (64, 100), (32, 300)] {
        let (rows, centres) = (noise(8, 7 * width, 1.0), noise(9, columns * width, 1.0));
        let nearest = |k: Kernels, rounding| {
            let mut bytes = vec![0; centres.len()];
            let pairs = centres.chunks(width).zip(bytes.chunks_mut(width));
            let units: Vec<f32> = pairs.map(|(centre, out)| k.quantise_signed(centre, out)).collect();
            let (mut panels, mut quantised) = (Panels::new(rounding), QuantRows::new(rounding));
            panels.pack(width, bytes.chunks(width).zip(units));
            quantised.reset(width, 7);
            rows.chunks(width).for_each(|row| quantised.push(k, row, &vec![0.0; width]));
            let mut nearest = [Nearest::new(3); 7];
            k.nearest(&quantised, &panels, 10, &mut nearest, |row| row);
            nearest.map(|nearest| nearest.found().to_vec())
        };
        let got = [(Rounding::Fine, 0.2), (Rounding::Coarse, 0.45)]
            .map(|(rounding, error)| agreed(|k| nearest(k, rounding)).map(|found| (found, error)));
        for (row, (found, error)) in rows.chunks(width).cycle().zip(got.concat()) {
            let exact: Vec<f64> =
                centres.chunks(width).map(|c| dot(row, row) + dot(c, c) - 2.0 * dot(row, c)).collect();
            let mut sorted = exact.clone();
            sorted.sort_by(f64::total_cmp);
            assert_eq!(found.len(), columns.min(3));
            for ((distance, column), best) in found.into_iter().zip(sorted) {
                assert!(
                    (f64::from(distance) - best).abs() < error
                        && (exact[column as usize - 10] - best).abs() < 1.5 * error
                );
            }
        }
    }
}

#[test]
fn coarse_products_do_not_overflow_for_parallel_or_opposite_rows() {
    for width in [32, 128, 1024, 4096, 4128] {
        // Equal magnitudes give the longest vectors, and all round the same way.
        for row in
            [vec![1.0; width], noise(1, width, 1.0).iter().map(|value| value.signum()).collect(), noise(2, width, 1.0)]
        {
            let opposite: Vec<f32> = row.iter().map(|value| -value).collect();
            let found = agreed(|k| {
                let (mut bytes, mut panels, mut rows) = (vec![0; width], Panels::default(), QuantRows::default());
                let unit = k.quantise_signed(&row, &mut bytes);
                panels.pack(width, [(&bytes[..], unit)].into_iter());
                rows.reset(width, 2);
                [&row, &opposite].iter().for_each(|row| rows.push(k, row, &vec![0.0; width]));
                let mut nearest = [Nearest::new(1); 2];
                k.nearest(&rows, &panels, 0, &mut nearest, |row| row);
                nearest.map(|nearest| f64::from(nearest.found()[0].0) / dot(&row, &row))
            });
            assert!(found[0].abs() < 0.8 && (found[1] - 4.0).abs() < 0.8, "width {width}: {found:?}");
        }
    }
}

#[test]
fn word_products_do_not_overflow_at_any_width() {
    for width in [32, 800, crate::MAX_DIM] {
        for (values, byte) in [(vec![3.0; width], 127), (vec![-3.0; width], -128), (noise(3, width, 3.0), 127i8)] {
            let found = agreed(|k| {
                let mut words = vec![0; width];
                k.quantise_words(&values, &mut words) * k.dot_words(&words, &vec![byte as u8; width]) as f32
            });
            let expected = dot(&values, &vec![f32::from(byte); width]);
            assert!((f64::from(found) - expected).abs() < width as f64, "width {width}: {found} for {expected}");
        }
    }
}

#[test]
fn selection_takes_the_smallest_and_keeps_the_rest_under_the_limit() {
    for (len, wanted) in [(0, 3), (5, 9), (16, 4), (100, 10), (1001, 200)] {
        let keys = noise(len as u64, len, 50.0);
        let (cutoff, taken, kept) = agreed(|k| {
            let (mut found, mut taken) = (Found::default(), Found::default());
            keys.iter().zip(0..).for_each(|(key, row)| found.push(*key, row));
            let cutoff = k.cutoff(&mut found, wanted);
            k.take_up_to(&mut found, cutoff, 20.0, &mut taken);
            (cutoff, taken.rows().to_vec(), found.rows().to_vec())
        });
        let rows_within = |low: f32, high: f32| -> Vec<u32> {
            keys.iter().zip(0..).filter(|(key, _)| low < **key && **key <= high).map(|(_, row)| row).collect()
        };
        assert!((wanted.min(len)..=wanted + wanted / 8).contains(&rows_within(f32::MIN, cutoff).len()));
        assert_eq!(taken, rows_within(f32::MIN, cutoff.min(20.0)));
        assert_eq!(kept, rows_within(cutoff, 20.0));
    }
}
