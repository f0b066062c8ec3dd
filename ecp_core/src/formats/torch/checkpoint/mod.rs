//! Finds the tensors and NumPy arrays among the objects of a torch pickle, and gives them dotted names.

mod types;

use std::collections::HashMap;
use std::fmt::Write;

use self::types::element_type;
use crate::error::Result;
use crate::formats::array::{Entry, MAX_ARRAYS, MAX_RANK};
use crate::formats::file::{InputFile, MAX_HEADER, past_limit};
use crate::formats::pickle::numpy::Ndarray;
use crate::formats::pickle::{Form, Kind, Literal, Literals, Pickle, Ref};
use crate::formats::scalar::Scalar;
use crate::value::ValueKind;

const MAX_NESTING: usize = 256;
/// Lists deeper than this are parts of records, and not columns.
const LIST_DEPTH: usize = 2;
/// Bounds the walk, which visits an object once for each name that leads to it.
const MAX_VISITS: usize = 20_000_000;

/// No class that is known, and no key of a storage, has a name this long.
const MAX_NAME: usize = 256;

/// The buffer that a tensor views.
#[derive(Debug, Clone)]
pub(super) struct TensorStorage {
    pub(super) key: String,
    pub(super) scalar: Scalar,
    /// Bytes in a value, or 0 if the type is unknown.
    pub(super) size: u64,
}

pub(super) enum Payload {
    /// The offset and the strides count values.
    Tensor { storage: String, offset: u64, strides: Vec<u64> },
    /// An array whose bytes are in the pickle.
    Numpy(Ndarray),
    /// A Python list of text or numbers, which can serve as a column.
    List(Ref),
    /// Listed, but not read.
    Unreadable,
}

/// A step from a container to what it holds.
#[derive(Clone, Copy)]
enum PathStep {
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
    input: &'p InputFile,
    pickle: &'p Pickle,
    literals: Literals,
    globals: HashMap<Ref, [String; 2]>,
    path: Vec<PathStep>,
    /// For each node.
    marks: Vec<Mark>,
    depth: usize,
    visits: usize,
    name_bytes: u64,
    found: Vec<(Entry, Payload)>,
    /// Lists give way to tensors: beyond a few, they are records rather than columns.
    lists_left: usize,
    /// Whether the walk is among the arguments of a call, whose lists are shapes and settings.
    in_call: bool,
    /// The largest matrix that is not read: a list of rows, or a sparse, quantised or masked one.
    rival: Option<Entry>,
}

impl<'p> Walker<'p> {
    pub(super) fn new(input: &'p InputFile, pickle: &'p Pickle) -> Self {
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
            in_call: false,
            rival: None,
        }
    }

    pub(super) fn arrays(mut self) -> Result<Vec<(Entry, Payload)>> {
        self.visit(self.pickle.root)?;
        // Where no array is named, a dense matrix must not be taken for the vectors if a larger one of another kind,
        // which cannot be read, is there too. So that one is listed as a matrix, and makes the choice a doubtful one.
        let size = |entry: &Entry| entry.rows().saturating_mul(entry.width());
        let is_dense = |entry: &&Entry| entry.shape.len() == 2 && entry.scalar.embedding().is_some();
        let dense = self.found.iter().map(|(entry, _)| entry).filter(is_dense).map(size).max();
        if let Some(rival) = self.rival.filter(|rival| dense.is_some_and(|dense| dense < size(rival))) {
            let key = self.found.iter().position(|(entry, _)| entry.name == rival.name).unwrap_or(self.found.len());
            self.found.splice(key..self.found.len().min(key + 1), [(Entry { key, ..rival }, Payload::Unreadable)]);
        }
        Ok(self.found)
    }

    /// The package and the last part of the name of a class or function. They are empty if `value` is something else.
    fn names(&mut self, value: Ref) -> &[String; 2] {
        self.globals.entry(value).or_insert_with(|| {
            let Some(&[module, name]) = self.pickle.items(value, Form::Global) else { return Default::default() };
            let [module, name] = [module, name]
                .map(|part| self.literals.text(part).filter(|part| part.len() < MAX_NAME).unwrap_or_default());
            [module.split('.').next().unwrap_or_default().into(), name]
        })
    }

    /// The name of a class or function of torch, or "" if `value` is something else.
    fn global(&mut self, value: Ref) -> &str {
        let [package, name] = self.names(value);
        if ["torch", "collections"].contains(&package.as_str()) { name } else { "" }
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
            Form::Object => self.visit_object(value, &node.items)?,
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

    fn visit_child(&mut self, step: PathStep, value: Ref) -> Result<()> {
        self.path.push(step);
        self.visit(value).map(|()| self.path.truncate(self.path.len() - 1))
    }

    fn visit_pairs(&mut self, items: &[Ref]) -> Result<()> {
        items.as_chunks().0.iter().try_for_each(|[key, value]| self.visit_child(PathStep::Key(*key), *value))
    }

    /// The type of a list of NumPy's scalars, such as `list(array)` gives.
    fn numpy_scalars(&mut self, items: &[Ref]) -> Option<Scalar> {
        let mut types = items.iter().map(|item| match self.pickle.scalar(*item, &mut self.literals)?.0 {
            scalar if scalar.kind() == Some(ValueKind::Text) => Some(Scalar::Text),
            scalar => Some(scalar),
        });
        let first = types.next()??;
        types.all(|scalar| scalar.as_ref() == Some(&first)).then_some(first)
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
            _ => match self.numpy_scalars(items) {
                Some(scalar) => self.count_visits(items.len()).map(|()| scalar)?,
                None => {
                    return self.visit_items(items);
                }
            },
        };
        self.count_visits(items.len() / 16)?;
        if self.path.len() > LIST_DEPTH || self.lists_left == 0 || self.in_call {
            return Ok(());
        }
        self.lists_left -= 1;
        self.record(vec![items.len() as u64], scalar, Payload::List(list))
    }

    fn visit_items(&mut self, items: &[Ref]) -> Result<()> {
        let before = self.found.len();
        items.iter().enumerate().try_for_each(|(at, item)| self.visit_child(PathStep::Position(at), *item))?;
        let floats = |row: &&[Ref]| row.iter().any(|value| value.kind() == Kind::Float);
        let width = match &self.found[before..] {
            rows @ [(first, _), ..] if rows.len() == items.len() && first.scalar.embedding().is_some() => {
                (first.shape.len() == 1 && rows.iter().all(|(row, _)| row.shape == first.shape)).then(|| first.rows())
            }
            _ => items.first().and_then(|row| self.pickle.items(*row, Form::Sequence)).filter(floats).map(<[_]>::len),
        };
        self.count_visits(width.unwrap_or(0) / 16)?;
        width.map_or(Ok(()), |width| self.note_rival(&[items.len() as u64, width as u64]))
    }

    fn note_rival(&mut self, shape: &[u64]) -> Result<()> {
        let size = |shape: &[u64]| shape[0].saturating_mul(shape[1]);
        if shape.len() == 2 && self.rival.as_ref().is_none_or(|rival| size(&rival.shape) < size(shape)) {
            self.rival = Some(Entry::new(self.name()?, shape.into(), Scalar::F32, 0));
        }
        Ok(())
    }

    /// The shape among the arguments of a sparse or quantised tensor.
    fn shape_among(&mut self, args: &[Ref]) -> Option<Vec<u64>> {
        let pickle = self.pickle;
        let nested = args.get(1).and_then(|parts| pickle.items(*parts, Form::Sequence)).unwrap_or(args);
        nested.iter().take(4).find_map(|arg| {
            let size = pickle.items(*arg, Form::Object).and_then(|call| pickle.items(call[1], Form::Sequence)?.first());
            self.axes(*size.unwrap_or(arg))
        })
    }

    fn visit_ndarray(&mut self, array: Ndarray) -> Result<()> {
        match (self.pickle.node(array.values).map(|node| node.form), &array.shape[..]) {
            (Some(Form::Sequence), [_]) => self.visit(array.values),
            (Some(Form::Sequence), _) => self.record(array.shape, array.scalar, Payload::Unreadable),
            _ => self.record(array.shape.clone(), array.scalar.clone(), Payload::Numpy(array)),
        }
    }

    fn visit_object(&mut self, object: Ref, items: &[Ref]) -> Result<()> {
        let (pickle, [package, class]) = (self.pickle, self.names(items[0]).clone());
        if let Some(array) = (package == "numpy" && class != "scalar").then(|| pickle.ndarray(object)).flatten() {
            return self.visit_ndarray(array);
        }
        match (package.as_str(), class.as_str()) {
            // The arrays inside these are not the values that they show.
            ("numpy", "_reconstruct" | "_frombuffer" | "_mareconstruct") | ("pandas" | "scipy", _) => {
                let shape = pickle.items(items[2], Form::Sequence).and_then(|state| self.axes(*state.get(1)?));
                let scalar = Scalar::Other(format!("object of {package}"));
                self.note_rival(shape.as_deref().unwrap_or_default())?;
                return self.record(shape.unwrap_or_default(), scalar, Payload::Unreadable);
            }
            ("numpy", _) => return Ok(()),
            _ => {}
        }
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
                let shape = self.shape_among(args).unwrap_or_default();
                self.note_rival(&shape)?;
                self.record(Vec::new(), Scalar::Other(kind), Payload::Unreadable)
            }
            // Python 2 gave an OrderedDict its pairs as a list.
            ("OrderedDict", [pairs]) => sequence(*pairs)
                .iter()
                .try_for_each(|pair| self.count_visits(1).and_then(|()| self.visit_pairs(sequence(*pair)))),
            _ => {
                self.visit_pairs(&items[4..])?;
                self.visit(items[3])?;
                if items[3] != items[1] {
                    let outer = std::mem::replace(&mut self.in_call, true);
                    // torch's own named tuples are made from a tuple and a dict.
                    self.visit(if package == "torch" { args.first().copied().unwrap_or(items[1]) } else { items[1] })?;
                    self.in_call = outer;
                }
                self.visit(items[2])
            }
        }
    }

    /// The storage that a persistent id names.
    pub(super) fn storage(&mut self, id: Ref) -> Option<TensorStorage> {
        let &[_, class, key, _, _, ref view @ ..] = self.pickle.items(id, Form::Sequence)? else { return None };
        let (scalar, size) = element_type(self.global(class));
        let is_view = view.first().is_some_and(|view| view.kind() != Kind::None);
        let scalar = if is_view { Scalar::Other("view of a storage, from torch 0.3".into()) } else { scalar };
        Some(TensorStorage { key: self.literals.text(key).filter(|key| key.len() < MAX_NAME)?, scalar, size })
    }

    fn axes(&mut self, list: Ref) -> Option<Vec<u64>> {
        let axes = self.pickle.items(list, Form::Sequence).filter(|axes| axes.len() <= MAX_RANK)?;
        axes.iter().map(|axis| self.literals.uint(*axis)).collect()
    }

    fn tensor(&mut self, args: &[Ref], typed: bool) -> Option<(Vec<u64>, Scalar, Payload)> {
        let &[storage, offset, shape, strides, ..] = args else { return None };
        let TensorStorage { key, mut scalar, .. } =
            self.storage(*self.pickle.items(storage, Form::Persistent)?.first()?)?;
        if typed {
            scalar = element_type(self.global(*args.get(6)?)).0;
        }
        // Such a view stores values that differ in sign from those that it shows.
        let flags = args.get(6 + usize::from(typed)).and_then(|flags| self.pickle.items(*flags, Form::Dict));
        if flags.is_some_and(|flags| !flags.is_empty()) {
            scalar = Scalar::Other("negated or conjugated view".into());
        }
        let (shape, strides, offset) = (self.axes(shape)?, self.axes(strides)?, self.literals.uint(offset)?);
        (shape.len() == strides.len()).then_some((shape, scalar, Payload::Tensor { storage: key, offset, strides }))
    }

    /// The name of what is being visited.
    fn name(&mut self) -> Result<String> {
        let mut name = String::new();
        for step in &self.path {
            let before = name.len();
            let written = match step {
                PathStep::Position(at) => write!(name, "{at}."),
                PathStep::Key(key) => match self.literals.get(*key)? {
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
        Ok(name)
    }

    fn record(&mut self, shape: Vec<u64>, scalar: Scalar, content: Payload) -> Result<()> {
        let name = self.name()?;
        self.name_bytes += 16 * shape.len() as u64;
        if self.found.len() == MAX_ARRAYS {
            return Err(past_limit(self.input.name(), "it holds too many tensors", MAX_ARRAYS));
        }
        self.found.push((Entry::new(name, shape, scalar, self.found.len()), content));
        Ok(())
    }
}
