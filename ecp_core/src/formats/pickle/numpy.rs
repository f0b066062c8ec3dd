//! NumPy's arrays and scalars among the objects of a pickle.

use super::latin1::Latin1;
use super::{Form, Kind, Literal, Literals, Pickle, Ref};
use crate::error::Result;
use crate::formats::array::{MAX_RANK, MAX_TEXT};
use crate::formats::file::{FieldReader, InputFile};
use crate::formats::scalar::Scalar;
use crate::value::Cell;

#[derive(Clone)]
pub(crate) struct Ndarray {
    pub(crate) shape: Vec<u64>,
    pub(crate) scalar: Scalar,
    pub(crate) big_endian: bool,
    pub(crate) fortran: bool,
    /// Its bytes, or a list of its objects.
    pub(crate) values: Ref,
}

impl Pickle {
    /// The name of the function of `package` whose call made `value`, its arguments, and the state that it was given.
    fn call(&self, value: Ref, package: &str, literals: &mut Literals) -> Option<(String, &[Ref], &[Ref])> {
        let &[callee, args, state, ..] = self.items(value, Form::Object)? else { return None };
        let &[module, name] = self.items(callee, Form::Global)? else { return None };
        literals.text(module).filter(|module| module.split('.').next() == Some(package))?;
        let sequence = |value| self.items(value, Form::Sequence).unwrap_or_default();
        Some((literals.text(name)?, sequence(args), sequence(state)))
    }

    /// The type that a NumPy dtype stands for, and whether it is big-endian.
    fn dtype(&self, value: Ref, literals: &mut Literals) -> Option<(Scalar, bool)> {
        let (_, [code, ..], state @ [_, order, ..]) = self.call(value, "numpy", literals)? else { return None };
        let mut descr = literals.text(*order)? + &literals.text(*code)?;
        // A time has its unit and the unit's multiple at the end of its state.
        if let Some(&[_, unit]) = state.get(8).and_then(|extra| self.items(*extra, Form::Sequence)) {
            let &[unit, count, ..] = self.items(unit, Form::Sequence)? else { return None };
            let unit = self.bytes(unit).ok()?.head(8).ok()?;
            descr += &format!("[{}{}]", literals.uint(count)?, String::from_utf8_lossy(&unit));
        }
        Some(Scalar::from_numpy(&descr))
    }

    /// The array that `value` is, if it is a plain one.
    pub(crate) fn ndarray(&self, value: Ref) -> Option<Ndarray> {
        let literals = &mut self.literals();
        let (name, args, state) = self.call(value, "numpy", literals)?;
        let (shape, dtype, order, values) = match (name.as_str(), args, state) {
            ("_reconstruct", _, &[_, shape, dtype, order, values]) => (shape, dtype, order, values),
            ("_frombuffer", &[values, dtype, shape, order], _) => (shape, dtype, order, values),
            _ => return None,
        };
        let axes = self.items(shape, Form::Sequence).filter(|axes| axes.len() <= MAX_RANK)?;
        let shape = axes.iter().map(|axis| literals.uint(*axis)).collect::<Option<_>>()?;
        let (scalar, big_endian) = self.dtype(dtype, literals)?;
        let fortran =
            [Literal::Bool(true), Literal::Int(1), Literal::Text("F".into())].contains(&literals.get(order).ok()?);
        Some(Ndarray { shape, scalar, big_endian, fortran, values })
    }

    /// The type and the little-endian bytes of `value`, if it is a NumPy scalar.
    pub(crate) fn scalar(&self, value: Ref, literals: &mut Literals) -> Option<(Scalar, Vec<u8>)> {
        let (name, &[dtype, bytes], _) = self.call(value, "numpy", literals)? else { return None };
        let (scalar, big_endian) = self.dtype(dtype, literals).filter(|_| name == "scalar")?;
        let mut bytes = match self.call(bytes, "_codecs", literals) {
            Some((_, [text, ..], _)) => literals.text(*text)?.chars().map(|byte| byte as u8).collect(),
            _ => self.bytes(bytes).ok()?.head(MAX_TEXT).ok()?,
        };
        if big_endian {
            scalar.swap_bytes(&mut bytes);
        }
        (bytes.len() == scalar.size() && scalar.kind().is_some()).then_some((scalar, bytes))
    }

    /// Whether `value` is None, or pandas' `NA`.
    #[cfg(feature = "hdf5")]
    pub(crate) fn is_none(&self, value: Ref) -> bool {
        let name = self.items(value, Form::Global).and_then(|names| self.literals().text(*names.last()?));
        value.kind() == Kind::None || name.is_some_and(|name| name == "NA")
    }

    /// The contents of a bytes object. Up to protocol 2, it is pickled as a call that encodes text as Latin-1.
    pub(crate) fn bytes(&self, value: Ref) -> Result<InputFile> {
        let encoded = self.call(value, "_codecs", &mut self.literals()).and_then(|(_, args, _)| args.first().copied());
        let literal = encoded.unwrap_or(value);
        let mut cursor = FieldReader::new(&self.input, literal.payload().into());
        let len = match (literal.kind(), cursor.array()?) {
            (Kind::Opaque | Kind::Text, [b'C' | b'U' | 0x8c]) => cursor.uint(1)?,
            (Kind::Opaque | Kind::Text, [b'B' | b'T' | b'X']) => cursor.uint(4)?,
            (Kind::Opaque | Kind::Text, [0x8d | 0x8e | 0x96]) => cursor.uint(8)?,
            _ => return Err(self.input.damaged("its pickle lacks the bytes of a NumPy array")),
        };
        let stored = self.input.window(cursor.position(), len)?;
        if encoded.is_some() { Latin1::decode(stored) } else { Ok(stored) }
    }

    /// Passes on one item of a list of text or numbers, which may be Python's or NumPy's.
    pub(crate) fn cell<T>(
        &self,
        item: Ref,
        literals: &mut Literals,
        sink: impl FnOnce(Cell<'_>) -> Result<T>,
    ) -> Result<T> {
        if item.kind() == Kind::Node {
            let (wrong, mut text) = (|| self.input.damaged("its pickle holds a broken NumPy scalar"), String::new());
            let (scalar, bytes) = self.scalar(item, literals).ok_or_else(wrong)?;
            return sink(scalar.cell(&bytes, &mut text).ok_or_else(wrong)?);
        }
        match literals.get(item)? {
            Literal::None => sink(Cell::Null),
            Literal::Bool(value) => sink(Cell::Bool(value)),
            Literal::Int(value) => sink(Cell::Int(value)),
            Literal::Float(value) => sink(Cell::Float(value)),
            Literal::Text(text) => sink(Cell::Text(&text)),
        }
    }
}
