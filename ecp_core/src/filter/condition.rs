//! A comparison of one attribute with values: reading it from text, and finding the rows that pass.

use std::cmp::Ordering;

use bytemuck::Pod;
use roaring::RoaringBitmap;

use crate::error::{Result, invalid};
use crate::fs::ReadFile;
use crate::kernel::{AlignedBytes, Kernels};
use crate::store::{Manifest, Snapshot, StoredColumn, text_hash};
use crate::value::{Cell, Value, ValueKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Test {
    In,
    NotIn,
    Less,
    AtMost,
    Greater,
    AtLeast,
    IsNull,
    NotNull,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Condition {
    pub(super) name: String,
    pub(super) test: Test,
    pub(super) values: Vec<Value>,
    /// Whether the values are text still to be read as the attribute's type.
    pub(super) untyped: bool,
}

/// Splits off a leading word in single or double quotes, in which a doubled quote stands for one.
fn unquote(text: &str) -> Option<(String, &str)> {
    let quote = text.chars().next().filter(|first| "'\"".contains(*first))?;
    let (mut word, mut rest) = (String::new(), &text[1..]);
    loop {
        let (piece, after) = rest.split_once(quote)?;
        word.push_str(piece);
        match after.strip_prefix(quote) {
            Some(more) => (word, rest) = (word + &quote.to_string(), more),
            None => return Some((word, after)),
        }
    }
}

fn split_values(mut text: &str) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    loop {
        text = text.trim_start();
        let (word, rest) = unquote(text).unwrap_or_else(|| {
            let (word, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
            (word.trim_end().to_owned(), rest)
        });
        values.push(Value::Text(word));
        match rest.trim_start() {
            "" => return Some(values),
            rest => text = rest.strip_prefix(',')?,
        }
    }
}

/// Orders an integer against a float without rounding either.
fn order_mixed(int: i128, float: f64) -> Option<Ordering> {
    Some((int as f64).partial_cmp(&float)?.then(int.cmp(&(float as i128))))
}

fn order(cell: Cell<'_>, value: &Value) -> Option<Ordering> {
    match (cell, value.cell()) {
        (Cell::Bool(a), Cell::Bool(b)) => Some(a.cmp(&b)),
        (Cell::Int(a), Cell::Int(b)) => Some(a.cmp(&b)),
        (Cell::Int(a), Cell::Float(b)) => order_mixed(a, b),
        (Cell::Float(a), Cell::Int(b)) => order_mixed(b, a).map(Ordering::reverse),
        (Cell::Float(a), Cell::Float(b)) => a.partial_cmp(&b),
        (Cell::Text(a), Cell::Text(b)) => Some(a.cmp(b)),
        _ => None,
    }
}

impl Condition {
    pub(super) fn parse(text: &str) -> Result<Self> {
        const OPERATORS: [(&str, Test); 11] = [
            (" is not null", Test::NotNull),
            (" is null", Test::IsNull),
            (" not in ", Test::NotIn),
            (" in ", Test::In),
            ("==", Test::In),
            ("!=", Test::NotIn),
            ("<=", Test::AtMost),
            (">=", Test::AtLeast),
            ("=", Test::In),
            ("<", Test::Less),
            (">", Test::Greater),
        ];
        let wrong = || {
            invalid!("{text:?} is not a condition; write it like lang=en, lang=en,de, year>=2020 or 'title is null'")
        };
        let (quoted, rest) = unquote(text.trim_start()).map_or((None, text), |(name, rest)| (Some(name), rest));
        let lower = rest.to_ascii_lowercase();
        let found = OPERATORS.iter().filter_map(|(operator, test)| Some((lower.find(operator)?, *operator, *test)));
        // A name may hold " in ", so a word counts as the operator only where no symbol follows outside a list.
        let symbol_follows =
            |at: usize| lower[at..].split(['(', '[', '"', '\'']).next().is_some_and(|s| s.contains(['=', '<', '>']));
        let found = found.filter(|(at, operator, _)| !operator.starts_with(' ') || !symbol_follows(*at));
        let (at, operator, test) = found.min_by_key(|(at, ..)| *at).ok_or_else(wrong)?;
        let (name, mut operand) = (rest[..at].trim(), rest[at + operator.len()..].trim());
        if name.is_empty() != quoted.is_some() {
            return Err(wrong());
        }
        if operator.ends_with(" in ") {
            operand =
                operand.strip_prefix(['(', '[']).and_then(|list| list.strip_suffix([')', ']'])).unwrap_or(operand);
        }
        let values = match test {
            Test::IsNull | Test::NotNull => operand.is_empty().then(Vec::new),
            Test::In | Test::NotIn => split_values(operand),
            _ => split_values(operand).filter(|values| values.len() == 1),
        };
        Ok(Self {
            name: quoted.unwrap_or_else(|| name.to_owned()),
            test,
            values: values.ok_or_else(wrong)?,
            untyped: true,
        })
    }

    /// The values as the attribute's type, in order.
    fn typed_values(&self, kind: ValueKind, manifest: &Manifest) -> Result<Vec<Value>> {
        let convert = |value: &Value| {
            let typed = match (kind, value) {
                (ValueKind::Bool, Value::Text(text)) if self.untyped => {
                    text.to_ascii_lowercase().parse().ok().map(Value::Bool)
                }
                (ValueKind::Int | ValueKind::Float, Value::Text(text)) if self.untyped => {
                    text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Float)).ok()
                }
                (ValueKind::Bool, Value::Bool(_))
                | (ValueKind::Int | ValueKind::Float, Value::Int(_) | Value::Float(_))
                | (ValueKind::Text, Value::Text(_)) => Some(value.clone()),
                _ => None,
            };
            let fits = |typed: &Value| match typed {
                Value::Float(float) => !float.is_nan() && (kind == ValueKind::Float || float.fract() == 0.0),
                _ => true,
            };
            typed.filter(fits).ok_or_else(|| {
                let (shown, listed) = (serde_json::json!(value), manifest.list_attributes());
                invalid!(
                    "attribute {:?} is of type {kind}, and {shown} is not a value of that type; {listed}",
                    self.name
                )
            })
        };
        let mut values = self.values.iter().map(convert).collect::<Result<Vec<_>>>()?;
        values.sort_by(|a, b| order(a.cell(), b).unwrap_or(Ordering::Equal));
        Ok(values)
    }

    fn passes(&self, cell: Cell<'_>, values: &[Value]) -> bool {
        let against_first = || order(cell, values.first()?);
        let listed =
            || values.binary_search_by(|value| order(cell, value).map_or(Ordering::Less, Ordering::reverse)).is_ok();
        match self.test {
            Test::IsNull => cell == Cell::Null,
            _ if cell == Cell::Null => false,
            Test::NotNull => true,
            Test::In => listed(),
            Test::NotIn => !listed(),
            Test::Less => against_first().is_some_and(Ordering::is_lt),
            Test::AtMost => against_first().is_some_and(Ordering::is_le),
            Test::Greater => against_first().is_some_and(Ordering::is_gt),
            Test::AtLeast => against_first().is_some_and(Ordering::is_ge),
        }
    }

    /// The stored rows that pass, dead ones too.
    pub(super) fn rows(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        let place = snapshot.manifest.attribute(&self.name)?;
        let kind = snapshot.manifest.attributes[place].kind;
        let values = kind.map_or(Ok(Vec::new()), |kind| self.typed_values(kind, &snapshot.manifest))?;
        let (mut rows, mut buffer) = (RoaringBitmap::new(), AlignedBytes::default());
        for table in &snapshot.tables {
            let mut pass = |row: u64, cell: Cell<'_>| {
                if self.passes(cell, &values) {
                    let _ = rows.try_push((table.rows.start + row) as u32);
                }
            };
            let mut check = |column: &StoredColumn, row: u64| column.cell(row, &mut buffer).map(|cell| pass(row, cell));
            match (self.test, &values[..], table.attribute(place)) {
                (Test::In, [Value::Int(value)], Some(column)) if kind == Some(ValueKind::Int) => {
                    find_equal(&column.values, *value, |row| check(column, row))?;
                }
                (Test::In, [Value::Text(value)], Some(column @ StoredColumn { hashes: Some(hashes), .. })) => {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_are_read_as_people_write_them() {
        let cases: [(&str, &str, Test, &[&str]); 10] = [
            ("lang=en", "lang", Test::In, &["en"]),
            (" year >= 2020 ", "year", Test::AtLeast, &["2020"]),
            ("lang != en, de", "lang", Test::NotIn, &["en", "de"]),
            ("lang IN ('en', \"a=b\")", "lang", Test::In, &["en", "a=b"]),
            ("title='a, ''b'''", "title", Test::In, &["a, 'b'"]),
            ("\"a<b\"==x=y", "a<b", Test::In, &["x=y"]),
            ("price in euros<3", "price in euros", Test::Less, &["3"]),
            ("title=alice in chains", "title", Test::In, &["alice in chains"]),
            ("title=", "title", Test::In, &[""]),
            ("title is not null", "title", Test::NotNull, &[]),
        ];
        for (text, name, test, values) in cases {
            let values = values.iter().map(|value| Value::from(*value)).collect();
            assert_eq!(
                Condition::parse(text).unwrap(),
                Condition { name: name.into(), test, values, untyped: true },
                "{text}"
            );
        }
        for text in ["", "lang", "=en", "year<1,2", "a='b'c", "a is null x"] {
            assert!(Condition::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn large_integers_are_not_rounded_when_compared_with_floats() {
        assert_eq!(order_mixed((1 << 53) + 1, (1u64 << 53) as f64), Some(Ordering::Greater));
        assert_eq!(order_mixed(2, 2.5), Some(Ordering::Less));
        assert_eq!(order_mixed(2, f64::NAN), None);
    }
}
