//! Reads the structure of a Python pickle, protocols 0 to 5, without running any of it.
//!
//! A call is recorded and never made, so unknown classes are no obstacle. A value is a four-byte [`Ref`]: the memo
//! shares it instead of copying, and text and numbers stay in the file until someone asks for them.

mod latin1;
mod machine;
pub(crate) mod numpy;

use crate::error::Result;
use crate::formats::array::MAX_TEXT;
use crate::formats::file::{FieldReader, InputFile};

/// The longest pickle: every offset must fit in a [`Ref`].
pub(crate) const MAX_PICKLE: u64 = 1 << PAYLOAD_BITS;
const PAYLOAD_BITS: u32 = 29;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Anything that is no text or number, such as bytes.
    Opaque,
    None,
    Bool,
    /// An integer that the reference itself holds.
    SmallInt,
    Int,
    Float,
    Text,
    Node,
}

/// A kind, and a value, the offset of an opcode or the position of a [`PickleNode`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ref(u32);

impl Ref {
    const OPAQUE: Self = Self(0);

    fn new(kind: Kind, payload: u64) -> Self {
        Self((kind as u32) << PAYLOAD_BITS | payload as u32)
    }

    pub(crate) fn kind(self) -> Kind {
        use Kind::*;
        [Opaque, None, Bool, SmallInt, Int, Float, Text, Node][(self.0 >> PAYLOAD_BITS) as usize]
    }

    pub(crate) fn payload(self) -> u32 {
        self.0 & ((1 << PAYLOAD_BITS) - 1)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// A list or a tuple.
    Sequence,
    /// Its items are keys and values in turn.
    Dict,
    /// A class or function. Its items are the module and the name.
    Global,
    /// The result of a call. Its items are the callee, the arguments, the state and the list of what it holds as a
    /// sequence, then keys and values in turn.
    Object,
    /// A reference to something outside the pickle. Its item is the id.
    Persistent,
}

pub(crate) struct PickleNode {
    pub(crate) form: Form,
    pub(crate) items: Vec<Ref>,
}

/// The value of a [`Ref`] that is not a node.
#[derive(Debug, PartialEq)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
}

pub(crate) struct Pickle {
    input: InputFile,
    nodes: Vec<PickleNode>,
    pub(crate) root: Ref,
    /// The offset just after the pickle.
    pub(crate) end: u64,
    /// The memory that reading it took.
    pub(crate) bytes: usize,
}

impl Pickle {
    pub(crate) fn node(&self, value: Ref) -> Option<&PickleNode> {
        (value.kind() == Kind::Node).then(|| &self.nodes[value.payload() as usize])
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The items of `value`, if it has this form.
    pub(crate) fn items(&self, value: Ref, form: Form) -> Option<&[Ref]> {
        self.node(value).filter(|node| node.form == form).map(|node| &node.items[..])
    }

    /// The id of each reference to something outside the pickle.
    pub(crate) fn persistent_ids(&self) -> impl Iterator<Item = Ref> {
        self.nodes.iter().filter(|node| node.form == Form::Persistent).map(|node| node.items[0])
    }

    pub(crate) fn literals(&self) -> Literals {
        Literals(FieldReader::new(&self.input, 0))
    }
}

/// Reads text and numbers back from the file.
pub(crate) struct Literals(FieldReader);

impl Literals {
    pub(crate) fn get(&mut self, value: Ref) -> Result<Literal> {
        let cursor = &mut self.0;
        match value.kind() {
            Kind::Opaque | Kind::None | Kind::Node => return Ok(Literal::None),
            Kind::Bool => return Ok(Literal::Bool(value.payload() != 0)),
            Kind::SmallInt => return Ok(Literal::Int(value.payload().into())),
            Kind::Int | Kind::Float | Kind::Text => cursor.seek(value.payload().into())?,
        }
        let [opcode] = cursor.array()?;
        let bytes = match opcode {
            b'J' => cursor.array::<4>()?.into(),
            b'G' => return Ok(Literal::Float(f64::from_be_bytes(cursor.array()?))),
            b'U' | 0x8a | 0x8c => cursor.uint(1).and_then(|len| cursor.bytes("text", len, MAX_TEXT))?,
            b'T' | b'X' => cursor.uint(4).and_then(|len| cursor.bytes("text", len, MAX_TEXT))?,
            0x8d => cursor.uint(8).and_then(|len| cursor.bytes("text", len, MAX_TEXT))?,
            _ => line(cursor)?,
        };
        if let (b'J' | 0x8a, sign) = (opcode, bytes.last().map_or(0, |top| i128::from(*top as i8 >> 7))) {
            return Ok(Literal::Int(bytes.iter().rev().fold(sign, |number, byte| number << 8 | i128::from(*byte))));
        }
        let text = String::from_utf8_lossy(&bytes);
        Ok(match opcode {
            b'I' | b'L' => text.trim_end_matches('L').parse().map_or(Literal::None, Literal::Int),
            b'F' => text.parse().map_or(Literal::None, Literal::Float),
            b'S' => Literal::Text(text.trim_matches(['\'', '"']).into()),
            _ => Literal::Text(text.into_owned()),
        })
    }

    pub(crate) fn text(&mut self, value: Ref) -> Option<String> {
        if let Ok(Literal::Text(text)) = self.get(value) { Some(text) } else { None }
    }

    pub(crate) fn uint(&mut self, value: Ref) -> Option<u64> {
        if let Ok(Literal::Int(number)) = self.get(value) { number.try_into().ok() } else { None }
    }
}

fn line(cursor: &mut FieldReader) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    loop {
        match cursor.array()? {
            [b'\n'] => return Ok(line),
            [byte] => line.push(byte),
        }
        cursor.input().limit("a line of the pickle", line.len() as u64, MAX_TEXT)?;
    }
}
