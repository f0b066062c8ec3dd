//! Finds the tensors among the objects of a torch pickle, and gives them dotted names.

use std::collections::HashMap;
use std::fmt::Write;

use super::pickle::{Form, Kind, Literal, Literals, Pickle, Ref};
use crate::error::Result;
use crate::source::array::{Entry, MAX_ARRAYS, MAX_RANK};
use crate::source::input::{Input, MAX_HEADER, past_limit};
use crate::source::scalar::Scalar;

const MAX_NESTING: usize = 256;
/// Lists deeper than this are parts of records, and not columns.
const LIST_DEPTH: usize = 2;
/// Bounds the walk, which visits an object once for each name that leads to it.
const MAX_VISITS: usize = 20_000_000;

/// The buffer that a tensor views.
#[derive(Debug, Clone)]
pub(super) struct Storage {
    pub(super) key: String,
    pub(super) scalar: Scalar,
    /// Bytes in a value, or 0 if the type is unknown.
    pub(super) size: u64,
}

pub(super) enum Content {
    /// The offset and the strides count values.
    Tensor { storage: String, offset: u64, strides: Vec<u64> },
    /// A Python list of text or numbers, which can serve as a column.
    List(Ref),
    /// Listed, but not read.
    Unreadable,
}

/// A step from a container to what it holds.
#[derive(Clone, Copy)]
enum Step {
    Position(usize),
    Key(Ref),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    None,
    /// The walk is inside it, and a cycle would enter it again.
    Entered,
    /// It holds no tensor, so that however often it is shared, it is walked once.
    Barren,
}

pub(super) struct Walker<'p> {
    input: &'p Input,
    pickle: &'p Pickle,
    literals: Literals,
    globals: HashMap<Ref, String>,
    path: Vec<Step>,
    /// For each node.
    marks: Vec<Mark>,
    depth: usize,
    visits: usize,
    name_bytes: u64,
    found: Vec<(Entry, Content)>,
    /// Lists give way to tensors: beyond a few, they are records rather than columns.
    lists_left: usize,
}

impl<'p> Walker<'p> {
    pub(super) fn new(input: &'p Input, pickle: &'p Pickle) -> Self {
        let (globals, path, found) = Default::default();
        Self {
            input,
            pickle,
            literals: pickle.literals(),
            globals,
            path,
            marks: vec![Mark::None; pickle.node_count()],
            depth: 0,
            visits: 0,
            name_bytes: 0,
            found,
            lists_left: 64,
        }
    }

    pub(super) fn arrays(mut self) -> Result<Vec<(Entry, Content)>> {
        self.visit(self.pickle.root).map(|()| self.found)
    }

    /// The last part of the name of a class or function of torch, or "" if `value` is something else.
    fn global(&mut self, value: Ref) -> &str {
        let Some(&[module, name]) = self.pickle.items(value, Form::Global) else { return "" };
        self.globals.entry(value).or_insert_with(|| {
            let known =
                self.literals.text(module).is_some_and(|module| module.starts_with("torch") || module == "collections");
            self.literals.text(name).filter(|name| known && name.len() < 64).unwrap_or_default()
        })
    }

    fn visit(&mut self, value: Ref) -> Result<()> {
        self.count_visits(1)?;
        let Some(node) = self.pickle.node(value).filter(|node| !node.items.is_empty()) else { return Ok(()) };
        let (at, found) = (value.payload() as usize, self.found.len());
        if self.marks[at] == Mark::Entered || self.marks[at] == Mark::Barren && self.path.len() > LIST_DEPTH {
            return Ok(());
        }
        if self.depth == MAX_NESTING {
            return Err(past_limit(self.input.name(), "its objects are nested too deeply", MAX_NESTING));
        }
        (self.marks[at], self.depth) = (Mark::Entered, self.depth + 1);
        match node.form {
            Form::Sequence => self.visit_sequence(value, &node.items)?,
            Form::Dict => self.visit_pairs(&node.items)?,
            Form::Object => self.visit_object(&node.items)?,
            Form::Global | Form::Persistent => {}
        }
        self.marks[at] = if self.found.len() == found { Mark::Barren } else { Mark::None };
        self.depth -= 1;
        Ok(())
    }

    fn count_visits(&mut self, visits: usize) -> Result<()> {
        self.visits += visits;
        if self.visits <= MAX_VISITS {
            Ok(())
        } else {
            Err(past_limit(self.input.name(), "it holds too many objects", MAX_VISITS))
        }
    }

    fn visit_child(&mut self, step: Step, value: Ref) -> Result<()> {
        self.path.push(step);
        self.visit(value).map(|()| self.path.truncate(self.path.len() - 1))
    }

    fn visit_pairs(&mut self, items: &[Ref]) -> Result<()> {
        items.as_chunks().0.iter().try_for_each(|[key, value]| self.visit_child(Step::Key(*key), *value))
    }

    fn visit_sequence(&mut self, list: Ref, items: &[Ref]) -> Result<()> {
        let kinds = items.iter().fold(0u8, |kinds, item| kinds | 1 << item.kind() as u8);
        let only = |allowed: &[Kind]| {
            allowed.iter().fold(kinds, |left, kind| left & !(1 << *kind as u8)) & !(1 << Kind::None as u8) == 0
        };
        let scalar = match () {
            _ if only(&[]) => Scalar::Null,
            _ if only(&[Kind::Text]) => Scalar::Text,
            _ if only(&[Kind::Bool]) => Scalar::Bool,
            _ if only(&[Kind::SmallInt, Kind::Int]) => Scalar::Int(8),
            _ if only(&[Kind::SmallInt, Kind::Int, Kind::Float]) => Scalar::F64,
            _ => {
                return items.iter().enumerate().try_for_each(|(at, item)| self.visit_child(Step::Position(at), *item));
            }
        };
        self.count_visits(items.len() / 16)?;
        if self.path.len() > LIST_DEPTH || self.lists_left == 0 {
            return Ok(());
        }
        self.lists_left -= 1;
        self.record(vec![items.len() as u64], scalar, Content::List(list))
    }

    fn visit_object(&mut self, items: &[Ref]) -> Result<()> {
        let pickle = self.pickle;
        let sequence = |value| pickle.items(value, Form::Sequence).unwrap_or_default();
        let (mut callee, mut args) = (items[0], sequence(items[1]));
        // A subclass of Tensor, or a tensor with attributes, wraps the plain call.
        if let ("_rebuild_from_type" | "_rebuild_from_type_v2", &[inner, _, inner_args, ..]) =
            (self.global(callee), args)
        {
            (callee, args) = (inner, sequence(inner_args));
        }
        match (self.global(callee), args) {
            ("_rebuild_parameter" | "_rebuild_parameter_with_state", [tensor, ..]) => self.visit(*tensor),
            (name @ ("_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3"), _) => {
                let typed = name.ends_with("v3");
                let tensor = self
                    .tensor(args, typed)
                    .ok_or_else(|| self.input.damaged("a tensor lacks its storage, shape or strides"))?;
                self.record(tensor.0, tensor.1, tensor.2)
            }
            (name, _) if name.starts_with("_rebuild_") => {
                let kind =
                    name.trim_start_matches("_rebuild_").replace("qtensor", "quantised tensor").replace('_', " ");
                self.record(Vec::new(), Scalar::Other(kind), Content::Unreadable)
            }
            // Python 2 gave an OrderedDict its pairs as a list.
            ("OrderedDict", [pairs]) => sequence(*pairs)
                .iter()
                .try_for_each(|pair| self.count_visits(1).and_then(|()| self.visit_pairs(sequence(*pair)))),
            _ => {
                self.visit_pairs(&items[3..])?;
                self.visit(items[2])
            }
        }
    }

    /// The storage that a persistent id names.
    pub(super) fn storage(&mut self, id: Ref) -> Option<Storage> {
        let &[_, class, key, _, _, ref view @ ..] = self.pickle.items(id, Form::Sequence)? else { return None };
        let (scalar, size) = element_type(self.global(class));
        let is_view = view.first().is_some_and(|view| view.kind() != Kind::None);
        let scalar = if is_view { Scalar::Other("view of a storage, from torch 0.3".into()) } else { scalar };
        Some(Storage { key: self.literals.text(key).filter(|key| key.len() < 256)?, scalar, size })
    }

    fn tensor(&mut self, args: &[Ref], typed: bool) -> Option<(Vec<u64>, Scalar, Content)> {
        let &[storage, offset, shape, strides, ..] = args else { return None };
        let Storage { key, mut scalar, .. } = self.storage(*self.pickle.items(storage, Form::Persistent)?.first()?)?;
        if typed {
            scalar = element_type(self.global(*args.get(6)?)).0;
        }
        // Such a view stores values that differ in sign from those that it shows.
        let flags = args.get(6 + usize::from(typed)).and_then(|flags| self.pickle.items(*flags, Form::Dict));
        if flags.is_some_and(|flags| !flags.is_empty()) {
            scalar = Scalar::Other("negated or conjugated view".into());
        }
        let [shape, strides] = [shape, strides].map(|axes| {
            let axes = self.pickle.items(axes, Form::Sequence).filter(|axes| axes.len() <= MAX_RANK)?;
            axes.iter().map(|axis| self.literals.uint(*axis)).collect::<Option<Vec<_>>>()
        });
        let (shape, strides, offset) = (shape?, strides?, self.literals.uint(offset)?);
        (shape.len() == strides.len()).then_some((shape, scalar, Content::Tensor { storage: key, offset, strides }))
    }

    fn record(&mut self, shape: Vec<u64>, scalar: Scalar, content: Content) -> Result<()> {
        let mut name = String::new();
        for step in &self.path {
            let before = name.len();
            let written = match step {
                Step::Position(at) => write!(name, "{at}."),
                Step::Key(key) => match self.literals.get(*key)? {
                    // Without these, a whole pickled module has the names that its `state_dict` has.
                    Literal::Text(text) if ["_modules", "_parameters", "_buffers"].contains(&text.as_str()) => Ok(()),
                    Literal::Text(text) => write!(name, "{text}."),
                    Literal::Int(number) => write!(name, "{number}."),
                    Literal::Float(number) => write!(name, "{number:?}."),
                    Literal::Bool(value) => name.write_str(if value { "True." } else { "False." }),
                    Literal::None => name.write_str("?."),
                },
            };
            written.unwrap_or_default();
            self.name_bytes += (name.len() - before).max(8) as u64;
            self.input.limit("the list of names", self.name_bytes, MAX_HEADER)?;
        }
        name.pop();
        self.name_bytes += 16 * shape.len() as u64;
        if self.found.len() == MAX_ARRAYS {
            return Err(past_limit(self.input.name(), "it holds too many tensors", MAX_ARRAYS));
        }
        self.found.push((Entry::new(name, shape, scalar, self.found.len()), content));
        Ok(())
    }
}

/// The values of a storage class or a dtype, and their size.
fn element_type(name: &str) -> (Scalar, u64) {
    let other = |size| (Scalar::Other(name.trim_end_matches("Storage").to_lowercase()), size);
    let scalar = match name.trim_end_matches("Storage") {
        "Half" | "float16" => Scalar::F16,
        "BFloat16" | "bfloat16" => Scalar::Bf16,
        "Float" | "float32" => Scalar::F32,
        "Double" | "float64" => Scalar::F64,
        "Char" | "int8" => Scalar::Int(1),
        "Short" | "int16" => Scalar::Int(2),
        "Int" | "int32" => Scalar::Int(4),
        "Long" | "int64" => Scalar::Int(8),
        "Byte" | "Untyped" | "uint8" => Scalar::UInt(1),
        "uint16" => Scalar::UInt(2),
        "uint32" => Scalar::UInt(4),
        "uint64" => Scalar::UInt(8),
        "Bool" | "bool" => Scalar::Bool,
        "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => return other(1),
        "QInt32" => return other(4),
        "ComplexFloat" => return other(8),
        "ComplexDouble" => return other(16),
        _ => return other(0),
    };
    let size = scalar.size() as u64;
    (scalar, size)
}
