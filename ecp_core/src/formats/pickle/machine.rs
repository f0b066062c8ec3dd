//! Follows the opcodes of a pickle, and records the objects that they would make.

use super::{Form, Kind, MAX_PICKLE, Pickle, PickleNode, Ref, line};
use crate::budget::MIB;
use crate::error::{EcpError, Result};
use crate::formats::file::{FieldReader, InputFile};

/// The most memory that a pickle's objects may take.
const MAX_OBJECT_BYTES: usize = 72 * MIB;

impl Pickle {
    /// Reads the pickle that starts at byte `at`.
    pub(crate) fn parse(input: &InputFile, at: u64) -> Result<Self> {
        let cursor = FieldReader::new(input, at);
        let mut machine =
            Machine { cursor, nodes: Vec::new(), stack: Vec::new(), marks: Vec::new(), memo: Vec::new(), held: 0 };
        while machine.step()? {}
        let root = machine.pop()?;
        Ok(Self {
            input: input.clone(),
            end: machine.cursor.position(),
            bytes: machine.bytes(),
            nodes: machine.nodes,
            root,
        })
    }
}

struct Machine {
    cursor: FieldReader,
    nodes: Vec<PickleNode>,
    stack: Vec<Ref>,
    marks: Vec<u32>,
    memo: Vec<Ref>,
    /// Bytes in the nodes.
    held: usize,
}

impl Machine {
    /// Runs one opcode, and returns false after the last.
    fn step(&mut self) -> Result<bool> {
        let at = self.cursor.position();
        self.cursor.input().limit("the pickle", at + 1, MAX_PICKLE)?;
        self.reserve(0)?;
        let [opcode] = self.cursor.array()?;
        if opcode == b'.' {
            return Ok(false);
        }
        match self.literal(opcode, at)? {
            Some(value) => self.stack.push(value),
            None => self.structure(opcode, at)?,
        }
        Ok(true)
    }

    /// Moves past an opcode that pushes a plain value, and returns the value.
    fn literal(&mut self, opcode: u8, at: u64) -> Result<Option<Ref>> {
        let cursor = &mut self.cursor;
        let mut counted = |width, kind| cursor.uint(width).and_then(|len| cursor.skip(len)).map(|()| (kind, at));
        let (kind, payload) = match opcode {
            b'N' => (Kind::None, 0),
            0x88 | 0x89 => (Kind::Bool, (opcode == 0x88).into()),
            b'U' | 0x8c => counted(1, Kind::Text)?,
            b'T' | b'X' => counted(4, Kind::Text)?,
            0x8d => counted(8, Kind::Text)?,
            b'C' => counted(1, Kind::Opaque)?,
            b'B' | 0x8b => counted(4, Kind::Opaque)?,
            0x8e | 0x96 => counted(8, Kind::Opaque)?,
            // An empty set, and a buffer sent out of band.
            0x8f | 0x97 => (Kind::Opaque, 0),
            b'K' => (Kind::SmallInt, cursor.uint(1)?),
            b'M' => (Kind::SmallInt, cursor.uint(2)?),
            b'J' => cursor
                .uint(4)
                .map(|number| if number < MAX_PICKLE { (Kind::SmallInt, number) } else { (Kind::Int, at) })?,
            0x8a => cursor
                .uint(1)
                .and_then(|len| cursor.skip(len).map(|()| (if len <= 16 { Kind::Int } else { Kind::Opaque }, at)))?,
            b'G' => cursor.skip(8).map(|()| (Kind::Float, at))?,
            b'I' | b'L' => line(cursor).map(|_| (Kind::Int, at))?,
            b'F' => line(cursor).map(|_| (Kind::Float, at))?,
            b'S' | b'V' => line(cursor).map(|_| (Kind::Text, at))?,
            b'P' => line(cursor).map(|_| (Kind::Opaque, 0))?,
            // Classes named by a registered code.
            0x82..=0x84 => cursor.skip(1 << (opcode - 0x82)).map(|()| (Kind::Opaque, 0))?,
            _ => return Ok(None),
        };
        Ok(Some(Ref::new(kind, payload)))
    }

    fn structure(&mut self, opcode: u8, at: u64) -> Result<()> {
        match opcode {
            // The protocol, a frame, and a buffer made read-only change nothing here.
            0x80 => self.cursor.skip(1)?,
            0x95 => self.cursor.skip(8)?,
            0x98 => {}
            b'(' => self.marks.push(self.stack.len() as u32),
            b'0' if self.marks.last() == Some(&(self.stack.len() as u32)) => self.take_marked().map(drop)?,
            b'0' => self.pop().map(drop)?,
            b'1' => self.take_marked().map(drop)?,
            b'2' => self.top().map(|top| self.stack.push(top))?,
            b')' | b']' => self.push(Form::Sequence, Vec::new()),
            b'}' => self.push(Form::Dict, Vec::new()),
            0x85..=0x87 => self.take(usize::from(opcode - 0x84)).map(|items| self.push(Form::Sequence, items))?,
            b't' | b'l' => self.take_marked().map(|items| self.push(Form::Sequence, items))?,
            b'd' => self.take_marked().map(|items| self.push(Form::Dict, items))?,
            b'a' => self.take(1).and_then(|items| self.extend(false, items))?,
            b'e' | 0x90 => self.take_marked().and_then(|items| self.extend(false, items))?,
            b's' => self.take(2).and_then(|items| self.extend(true, items))?,
            b'u' => self.take_marked().and_then(|items| self.extend(true, items))?,
            0x91 => self.take_marked().map(|_| self.stack.push(Ref::OPAQUE))?,
            b'c' => {
                // Each name is the line after the byte that its reference points to.
                let name_at = at + 1 + line(&mut self.cursor)?.len() as u64;
                line(&mut self.cursor)?;
                self.push(
                    Form::Global,
                    vec![Ref::new(Kind::Text, at), Ref::new(Kind::Text, name_at.min(MAX_PICKLE - 1))],
                );
            }
            0x93 => self.take(2).map(|items| self.push(Form::Global, items))?,
            b'R' | 0x81 | 0x92 => {
                let call = self.take(if opcode == 0x92 { 3 } else { 2 })?;
                // What a class is created from, as a named tuple is, it holds.
                let held = if opcode == b'R' { Ref::OPAQUE } else { call[1] };
                self.push(Form::Object, vec![call[0], call[1], Ref::OPAQUE, held]);
            }
            b'i' | b'o' => {
                (0..if opcode == b'i' { 2 } else { 0 }).try_for_each(|_| line(&mut self.cursor).map(drop))?;
                self.take_marked().map(|_| self.push(Form::Object, vec![Ref::OPAQUE; 4]))?;
            }
            b'b' => {
                let state = self.pop()?;
                if let Some(PickleNode { form: Form::Object, items }) = self.top_node()? {
                    items[2] = state;
                }
            }
            b'Q' => self.take(1).map(|items| self.push(Form::Persistent, items))?,
            b'p' | b'q' | b'r' | 0x94 => {
                let (slot, top) = (self.memo_slot(opcode)?, self.top()?);
                if slot >= self.memo.len() {
                    self.reserve((slot - self.memo.len()).saturating_mul(4))?;
                    self.memo.resize(slot + 1, Ref::OPAQUE);
                }
                self.memo[slot] = top;
            }
            b'g' | b'h' | b'j' => {
                let slot = self.memo_slot(opcode)?;
                self.stack.push(*self.memo.get(slot).ok_or_else(|| self.wrong("refers to an object that it lacks"))?);
            }
            _ => return Err(self.wrong(&format!("has the unknown opcode {opcode:#04x}"))),
        }
        Ok(())
    }

    fn memo_slot(&mut self, opcode: u8) -> Result<usize> {
        Ok(match opcode {
            b'q' | b'h' => self.cursor.uint(1)? as usize,
            b'r' | b'j' => self.cursor.uint(4)? as usize,
            0x94 => self.memo.len(),
            _ => {
                String::from_utf8_lossy(&line(&mut self.cursor)?).parse().map_err(|_| self.wrong("has a bad number"))?
            }
        })
    }

    fn bytes(&self) -> usize {
        self.held + 4 * (self.stack.len() + self.marks.len() + self.memo.len())
    }

    /// Fails if `more` bytes would take the objects past their limit.
    fn reserve(&self, more: usize) -> Result<()> {
        self.cursor.input().limit(
            "the pickle's list of objects",
            self.bytes().saturating_add(more) as u64,
            MAX_OBJECT_BYTES as u64,
        )
    }

    fn wrong(&self, what: &str) -> EcpError {
        self.cursor.input().damaged(format_args!("its pickle {what}, at byte {}", self.cursor.position()))
    }

    fn top(&self) -> Result<Ref> {
        self.stack.last().copied().ok_or_else(|| self.wrong("takes from an empty stack"))
    }

    fn top_node(&mut self) -> Result<Option<&mut PickleNode>> {
        let top = self.top()?;
        Ok(self.nodes.get_mut(top.payload() as usize).filter(|_| top.kind() == Kind::Node))
    }

    fn pop(&mut self) -> Result<Ref> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn take(&mut self, count: usize) -> Result<Vec<Ref>> {
        let from = self.stack.len().checked_sub(count).ok_or_else(|| self.wrong("takes from an empty stack"))?;
        self.reserve(4 * count)?;
        Ok(self.stack.drain(from..).collect())
    }

    fn take_marked(&mut self) -> Result<Vec<Ref>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark as usize));
        self.take(count.ok_or_else(|| self.wrong("lacks a mark"))?)
    }

    fn push(&mut self, form: Form, items: Vec<Ref>) {
        self.held += size_of::<PickleNode>() + heap_bytes(items.len());
        self.stack.push(Ref::new(Kind::Node, self.nodes.len() as u64));
        self.nodes.push(PickleNode { form, items });
    }

    /// Adds items, or keys and values, to the object on top of the stack, if it is of a form that keeps them.
    fn extend(&mut self, pairs: bool, items: Vec<Ref>) -> Result<()> {
        // A deque, or a subclass of list, gets a list of its own.
        if let Some(&[_, args, _, held, ..]) =
            self.top_node()?.filter(|node| !pairs && node.form == Form::Object).map(|node| &node.items[..])
        {
            if held == Ref::OPAQUE || held == args {
                self.push(Form::Sequence, Vec::new());
            } else {
                self.stack.push(held);
            }
            self.keep(false, items)?;
            let list = self.pop()?;
            self.top_node()?.into_iter().for_each(|object| object.items[3] = list);
            return Ok(());
        }
        self.keep(pairs, items)
    }

    fn keep(&mut self, pairs: bool, items: Vec<Ref>) -> Result<()> {
        let keeps = |node: &&mut PickleNode| {
            if pairs { matches!(node.form, Form::Dict | Form::Object) } else { node.form == Form::Sequence }
        };
        if let Some(node) = self.top_node()?.filter(keeps) {
            let before = heap_bytes(node.items.len());
            node.items.extend(items);
            self.held += heap_bytes(node.items.len()) - before;
        }
        Ok(())
    }
}

/// About what the allocator takes for this many items.
fn heap_bytes(items: usize) -> usize {
    if items == 0 { 0 } else { (4 * items + 16).max(32) }
}
