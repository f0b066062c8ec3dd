//! Distances from many 7-bit rows to many 8-bit centroids, as an integer matrix product.

use super::prefetch::Line;
use super::simd::{AlignedBytes, LANES, ROUND_TO_BYTE, Simd, TILE_ROWS};
use super::transform::quantise;
use super::{Kernels, dispatch};

/// Panels whose columns can be told apart by the low byte of a float.
const GROUP: usize = 16;
/// The most units in a coarsely rounded vector: 181 squared fits an i16.
const COARSE_LENGTH: f32 = 180.9;
/// Wider rows of that length would be mostly zeros.
const WIDEST_COARSE: usize = 4096;

/// How finely rows and centroids are rounded. Both sides of a product must agree.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rounding {
    /// To vectors so short that every dot product fits an i16, which AVX2 multiplies nearly twice as fast. The error is
    /// a few percent of the spread of the products, which is enough to choose among centroids.
    #[default]
    Coarse,
    /// To all seven or eight bits.
    Fine,
}

impl Rounding {
    /// The most units that a vector may be long before it is rounded, if there is a limit.
    fn longest(self, width: usize) -> Option<f32> {
        // Rounding moves each value by at most a half.
        (self == Self::Coarse && width <= WIDEST_COARSE).then(|| COARSE_LENGTH - 0.5 * (width as f32).sqrt())
    }
}

/// Rows in 7 bits a value, each with its own unit.
#[derive(Default)]
pub struct QuantRows {
    rounding: Rounding,
    longest: f32,
    width: usize,
    bytes: AlignedBytes,
    /// For each row: its unit, and its squared length before rounding.
    factors: Vec<(f32, f32)>,
}

impl QuantRows {
    /// An empty buffer.
    pub fn new(rounding: Rounding) -> Self {
        Self { rounding, ..Self::default() }
    }

    /// Empties the buffer, and makes room for `rows` rows of `width` values.
    pub fn reset(&mut self, width: usize, rows: usize) {
        (self.width, self.longest) = (width, self.rounding.longest(width).unwrap_or(f32::INFINITY));
        self.bytes.resize(width * rows);
        self.factors.clear();
    }

    /// Appends `row - centre`.
    pub fn push(&mut self, kernels: Kernels, row: &[f32], centre: &[f32]) {
        let out = &mut self.bytes[self.factors.len() * self.width..][..self.width];
        self.factors.push(dispatch!(kernels, s => quantise(s, row, centre, self.longest, out)));
    }

    /// Rows held.
    pub fn count(&self) -> usize {
        self.factors.len()
    }

    /// A row's values, which are offset by 64, and its unit.
    pub fn row(&self, row: usize) -> (&[u8], f32) {
        (&self.bytes[row * self.width..][..self.width], self.factors[row].0)
    }

    /// The four rows from `first`, repeating the last if they run out.
    #[inline(always)]
    fn tile(&self, first: usize) -> [&[[u8; 4]]; TILE_ROWS] {
        std::array::from_fn(|i| self.row((first + i).min(self.count() - 1)).0.as_chunks().0)
    }
}

/// What turns a panel's integer products into distances.
#[derive(Clone, Copy)]
struct Terms {
    /// -2 times each column's unit.
    weight: [f32; LANES],
    square: [f32; LANES],
}

/// Centroids packed sixteen to a panel.
#[derive(Default)]
pub struct Panels {
    rounding: Rounding,
    short: bool,
    steps: usize,
    lines: AlignedBytes,
    terms: Vec<Terms>,
    /// What the rows' offset of 64 adds to each product.
    excess: Vec<[i32; LANES]>,
}

impl Panels {
    /// The squared length given to the columns that pad the last panel. It is finite, so it survives tagging.
    const PADDING: f32 = 1e38;

    /// No centroids.
    pub fn new(rounding: Rounding) -> Self {
        Self { rounding, ..Self::default() }
    }

    /// Packs `columns`: signed bytes of `width` values, each with its unit.
    pub fn pack<'a>(&mut self, width: usize, columns: impl ExactSizeIterator<Item = (&'a [u8], f32)>) {
        let panels = columns.len().div_ceil(LANES);
        let (longest, mut rounded) = (self.rounding.longest(width), vec![0; width]);
        (self.steps, self.short) = (width / 4, longest.is_some());
        self.lines.resize(panels * LANES * width);
        self.terms.clear();
        self.terms.resize(panels, Terms { weight: [0.0; LANES], square: [Self::PADDING; LANES] });
        self.excess.clear();
        self.excess.resize(panels, [0; LANES]);
        let lines: &mut [[[u8; 4]; LANES]] = bytemuck::cast_slice_mut(&mut self.lines);
        for (column, (bytes, unit)) in columns.enumerate() {
            let (panel, lane) = (column / LANES, column % LANES);
            let square = bytes.iter().map(|byte| i32::from(*byte as i8).pow(2)).sum::<i32>() as f32;
            let shrink = longest.map_or(1.0, |longest| (longest / square.sqrt()).min(1.0));
            for (out, byte) in rounded.iter_mut().zip(bytes) {
                *out = (f32::from(*byte as i8) * shrink + (ROUND_TO_BYTE - 64.0)).to_bits() as u8;
            }
            for (line, quad) in lines[panel * self.steps..].iter_mut().zip(rounded.as_chunks().0) {
                line[lane] = *quad;
            }
            self.excess[panel][lane] = 64 * rounded.iter().map(|byte| i32::from(*byte as i8)).sum::<i32>();
            let terms = &mut self.terms[panel];
            terms.weight[lane] = -2.0 * unit / shrink;
            terms.square[lane] = square * unit * unit;
        }
    }

    /// Multiplies a tile of `rows` by the group of panels from `first`, and returns that group's terms.
    #[inline(always)]
    fn multiply<S: Simd>(&self, s: S, rows: [&[[u8; 4]]; TILE_ROWS], first: usize, out: &mut Products) -> &[Terms] {
        let terms = &self.terms[first..self.terms.len().min(first + GROUP)];
        let lines: &[Line] = self.lines.as_chunks().0;
        let (lines, out) = (&lines[first * self.steps..][..terms.len() * self.steps], &mut out.0[..terms.len()]);
        if self.short {
            s.short_products(rows, lines, &self.excess[first..], out)
        } else {
            s.products(rows, lines, out)
        }
        for (out, excess) in out.iter_mut().zip(&self.excess[first..]) {
            for products in out {
                *products = std::array::from_fn(|lane| products[lane].wrapping_sub(excess[lane]));
            }
        }
        terms
    }
}

#[repr(align(64))]
struct Products([[[i32; LANES]; TILE_ROWS]; GROUP]);

#[inline(always)]
fn distances<S: Simd>(s: S, products: &[i32; LANES], terms: &Terms, (unit, square): (f32, f32)) -> S::V {
    let dot = s.mul(s.widen_i32(products), s.splat(unit));
    s.mul_add(dot, s.load(&terms.weight), s.add(s.load(&terms.square), s.splat(square)))
}

/// The few nearest centroids seen so far for one row, nearest first.
#[derive(Debug, Clone, Copy)]
pub struct Nearest {
    found: [(f32, u32); Self::MOST],
    len: u8,
    wanted: u8,
}

impl Nearest {
    /// The most centroids that can be kept.
    pub const MOST: usize = 8;

    /// Keeps the `wanted` nearest.
    pub fn new(wanted: usize) -> Self {
        Self { found: [(Panels::PADDING / 2.0, 0); Self::MOST], len: 0, wanted: wanted.clamp(1, Self::MOST) as u8 }
    }

    /// Squared distances and centroid numbers.
    pub fn found(&self) -> &[(f32, u32)] {
        &self.found[..usize::from(self.len)]
    }

    /// Keeps the centroid if it is near enough, and says whether the list could still take a farther one.
    #[inline(always)]
    fn offer(&mut self, distance: f32, centroid: u32) -> bool {
        let last = usize::from(self.wanted) - 1;
        if distance < self.found[last].0 {
            let mut place = last.min(usize::from(self.len));
            while place > 0 && distance < self.found[place - 1].0 {
                self.found[place] = self.found[place - 1];
                place -= 1;
            }
            self.found[place] = (distance, centroid);
            self.len = self.wanted.min(self.len + 1);
            return place < last;
        }
        false
    }
}

/// For a panel of queries: what decides whether a row could be among a query's nearest.
#[derive(Debug, Clone, Copy)]
pub struct Screen {
    /// Each query's squared distance to beat.
    pub limit: [f32; LANES],
    /// The error that rounding allows, for each unit of a row.
    pub per_unit: [f32; LANES],
    /// The error that rounding allows, for each unit of a row's length.
    pub per_length: [f32; LANES],
}

impl Kernels {
    /// Offers every column, numbered from `first_column`, to `nearest[owner(i)]` for each row `i`.
    pub fn nearest(
        self,
        rows: &QuantRows,
        panels: &Panels,
        first_column: u32,
        nearest: &mut [Nearest],
        owner: impl Fn(usize) -> usize,
    ) {
        assert_eq!(rows.rounding, panels.rounding);
        dispatch!(self, s => {
            let mut products = Products([[[0; LANES]; TILE_ROWS]; GROUP]);
            let mut keys = [s.splat(0.0); GROUP];
            let lanes = s.load(&std::array::from_fn::<u32, LANES, _>(|lane| lane as u32));
            for first_panel in (0..panels.terms.len()).step_by(GROUP) {
                for first_row in (0..rows.count()).step_by(TILE_ROWS) {
                    let terms = panels.multiply(s, rows.tile(first_row), first_panel, &mut products);
                    for row in first_row..rows.count().min(first_row + TILE_ROWS) {
                        // Each distance carries its column in its low byte, so a minimum names its own place.
                        let mut least = s.splat(f32::INFINITY);
                        for (panel, ((key, terms), products)) in keys.iter_mut().zip(terms).zip(&products.0).enumerate() {
                            let distance = distances(s, &products[row % TILE_ROWS], terms, rows.factors[row]);
                            let column = s.xor(lanes, s.splat(f32::from_bits((panel * LANES) as u32)));
                            *key = s.xor(s.and(distance, s.splat(f32::from_bits(!255))), column);
                            least = s.min(*key, least);
                        }
                        let nearest = &mut nearest[owner(row)];
                        loop {
                            let floor = s.least(least);
                            let key = s.store(floor)[0];
                            let column = (first_panel * LANES) as u32 + (key.to_bits() & 255);
                            if !nearest.offer(key, first_column + column) {
                                break;
                            }
                            least = s.splat(f32::INFINITY);
                            for key in &keys[..terms.len()] {
                                least = s.min(s.above(*key, floor), least);
                            }
                        }
                    }
                }
            }
        })
    }

    /// Lists the (row, column) pairs whose distance plus `extra[row]` could, but for rounding, be within the limit.
    pub fn screen(
        self,
        rows: &QuantRows,
        extra: &[f32],
        panels: &Panels,
        screens: &[Screen],
        pairs: &mut Vec<(u32, u32)>,
    ) {
        assert_eq!([rows.rounding, panels.rounding], [Rounding::Fine; 2]);
        dispatch!(self, s => {
            let mut products = Products([[[0; LANES]; TILE_ROWS]; GROUP]);
            for first_panel in (0..panels.terms.len()).step_by(GROUP) {
                for first_row in (0..rows.count()).step_by(TILE_ROWS) {
                    let terms = panels.multiply(s, rows.tile(first_row), first_panel, &mut products);
                    for (row, extra) in extra.iter().enumerate().skip(first_row).take(TILE_ROWS) {
                        let (unit, square) = rows.factors[row];
                        let length = s.splat(square.sqrt());
                        for (panel, (terms, screen)) in terms.iter().zip(&screens[first_panel..]).enumerate() {
                            let distance = distances(s, &products.0[panel][row % TILE_ROWS], terms, (unit, square + extra));
                            let limit = s.mul_add(s.load(&screen.per_unit), s.splat(unit), s.load(&screen.limit));
                            let mut mask = s.at_most(distance, s.mul_add(s.load(&screen.per_length), length, limit));
                            while mask != 0 {
                                pairs.push((row as u32, ((first_panel + panel) * LANES) as u32 + mask.trailing_zeros()));
                                mask &= mask - 1;
                            }
                        }
                    }
                }
            }
        })
    }
}
