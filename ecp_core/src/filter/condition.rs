//! A comparison of one attribute with values, and finding the rows that pass it.

use std::cmp::Ordering;
use std::fmt;

use bytemuck::Pod;
use roaring::RoaringBitmap;

use super::operand::{Key, Operand, round};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::kernel::{AlignedBytes, Kernels};
use crate::storage::ReadFile;
use crate::store::{Attribute, Manifest, Snapshot, StoredColumn, text_hash};
use crate::value::{Cell, ValueKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Test {
    In,
    Less,
    AtMost,
    StartsWith,
    Contains,
    IsNull,
}

#[derive(Clone)]
pub(super) struct Condition {
    pub(super) name: String,
    pub(super) test: Test,
    /// Whether the values that fail the test pass instead. As in SQL, that lets no null pass.
    pub(super) negated: bool,
    pub(super) operands: Vec<Operand>,
}

/// A condition's operands in an attribute's type, in order.
#[derive(Default)]
struct Keys<'a> {
    exact: Vec<Key<'a>>,
    /// The same in each precision that the attribute's floats may have come in, narrowest first.
    rounded: Vec<(EmbeddingDtype, Vec<Key<'a>>)>,
}

impl<'a> Keys<'a> {
    fn new(exact: Vec<Key<'a>>, narrowest: Option<EmbeddingDtype>) -> Self {
        let sorted = |mut keys: Vec<Key<'a>>| {
            keys.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            keys
        };
        let wider = narrowest.filter(|precision| *precision != EmbeddingDtype::F32).map(|_| EmbeddingDtype::F32);
        let round_all = |precision| (precision, sorted(exact.iter().map(|key| key.rounded(precision)).collect()));
        Self { rounded: narrowest.into_iter().chain(wider).map(round_all).collect(), exact: sorted(exact) }
    }

    /// Rows can be added in a wider type than the first, so each float meets operands only as coarse as it is.
    fn to_meet(&self, cell: Cell<'_>) -> &[Key<'a>] {
        let Cell::Float(float) = cell else { return &self.exact };
        let narrow = self.rounded.iter().find(|(precision, _)| round(float, *precision) == float);
        narrow.map_or(&self.exact, |(_, keys)| keys)
    }
}

impl Condition {
    pub(super) fn operator(&self) -> &'static str {
        let [plain, negated] = match self.test {
            Test::In => ["in", "not in"],
            Test::Less => ["<", ">="],
            Test::AtMost => ["<=", ">"],
            Test::StartsWith => ["starts with", "not starts with"],
            Test::Contains => ["contains", "not contains"],
            Test::IsNull => ["is null", "is not null"],
        };
        if self.negated { negated } else { plain }
    }

    fn keys(&self, attribute: &Attribute, manifest: &Manifest) -> Result<Keys<'_>> {
        let refuse = |cause: &str| {
            let (kind, listed) = (attribute.kind.map_or("null", ValueKind::name), manifest.list_attributes());
            invalid!("attribute {:?} is of type {kind}, and {cause}; {listed}", self.name)
        };
        let kind = match (self.test, attribute.kind) {
            (Test::Contains, _) => return Err(refuse("`contains` tests only lists; use = or `starts with`")),
            (_, None) => return Ok(Keys::default()),
            (Test::StartsWith, Some(kind)) if kind != ValueKind::Text => {
                return Err(refuse("`starts with` tests only text; give a range with >= and <"));
            }
            (_, Some(kind)) => kind,
        };
        let orders_text = kind == ValueKind::Text && matches!(self.test, Test::Less | Test::AtMost);
        let mut keys = Vec::new();
        for operand in &self.operands {
            if orders_text && operand.is_bare_number() {
                return Err(refuse(&format!(
                    "text is ordered by its bytes, which puts 9 after 10; to compare it so, quote the number as {}, \
                     and to compare numbers, store the attribute as numbers",
                    operand.cell()
                )));
            }
            keys.push(operand.key(kind).ok_or_else(|| {
                let advice = match operand.spelling().to_ascii_lowercase().as_str() {
                    "null" | "none" | "nan" => "; test for a missing value with `is null`",
                    _ if kind == ValueKind::Time => "; write a time like 2024-01-05 or 2024-01-05T12:30:00Z",
                    _ => "",
                };
                refuse(&format!("{} is not a value of that type{advice}", operand.cell()))
            })?);
        }
        Ok(Keys::new(keys, attribute.precision))
    }

    fn passes(&self, cell: Cell<'_>, keys: &Keys<'_>) -> bool {
        if cell.is_null() {
            return self.test == Test::IsNull && !self.negated;
        }
        let value = Key::at(cell);
        let holds = match (self.test, keys.to_meet(cell), cell) {
            (Test::In, keys, _) => keys.get(keys.partition_point(|key| *key < value)) == Some(&value),
            (Test::Less, [key], _) => value < *key,
            (Test::AtMost, [key], _) => value <= *key,
            (Test::StartsWith, [Key { cell: Cell::Text(prefix), .. }], Cell::Text(text)) => text.starts_with(prefix),
            _ => false,
        };
        holds != self.negated
    }

    /// The stored rows that pass, dead ones too.
    pub(super) fn rows(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        let place = snapshot.manifest.attribute(&self.name)?;
        let keys = self.keys(&snapshot.manifest.attributes[place], &snapshot.manifest)?;
        let sought = match keys.exact[..] {
            [key] if self.test == Test::In && !self.negated => key.cell,
            _ => Cell::Null,
        };
        let (mut rows, mut buffer) = (RoaringBitmap::new(), AlignedBytes::default());
        for table in &snapshot.tables {
            let mut pass = |row: u64, cell: Cell<'_>| {
                if self.passes(cell, &keys) {
                    // Pushing would search a dense bitmap for its highest row each time.
                    rows.insert((table.rows.start + row) as u32);
                }
            };
            let mut check = |column: &StoredColumn, row: u64| column.cell(row, &mut buffer).map(|cell| pass(row, cell));
            match (sought, table.attribute(place)) {
                (Cell::Int(value), Some(column)) => {
                    find_equal(&column.values, value as i64, |row| check(column, row))?;
                }
                (Cell::Text(value), Some(column @ StoredColumn { hashes: Some(hashes), .. })) => {
                    find_equal(hashes, text_hash(value), |row| check(column, row))?;
                }
                _ => {
                    let mut row = 0;
                    table.for_each(Some(place), &mut |cell| {
                        pass(row, cell);
                        row += 1;
                        Ok(())
                    })?;
                }
            }
        }
        Ok(rows)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operands = self.operands.iter().map(|operand| operand.cell().to_string()).collect::<Vec<_>>().join(", ");
        write!(f, "{:?} {}", self.name, self.operator())?;
        match self.test {
            Test::IsNull => Ok(()),
            Test::In => write!(f, " ({operands})"),
            _ => write!(f, " {operands}"),
        }
    }
}

/// Visits the places in an array of `T` that hold `value`, at the speed of memory.
fn find_equal<T: Pod + Eq>(file: &ReadFile, value: T, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()> {
    const WINDOW: u64 = 1 << 18;
    let (kernels, mut buffer, mut places) = (Kernels::best(), AlignedBytes::default(), Vec::new());
    for start in (0..file.len()).step_by(WINDOW as usize) {
        let bytes = file.read(start, WINDOW.min(file.len() - start) as usize, &mut buffer)?;
        kernels.find_equal(bytemuck::try_cast_slice(bytes).unwrap_or_default(), value, &mut places);
        places.drain(..).try_for_each(|place| visit(start / size_of::<T>() as u64 + place as u64))?;
    }
    Ok(())
}
