//! Filters, and how they are put together.

use std::fmt;
use std::ops::Not;
use std::sync::{Arc, RwLock};

use super::condition::Condition;
use super::id_list::IdList;
use super::operand::Operand;
use super::selection::Selection;
use crate::error::{EcpError, invalid};
use crate::id::Id;
use crate::value::{Test, Value};

/// The most levels of nesting. Everything but a chain is walked by recursion, and this fits a small thread's stack.
pub(super) const MAX_DEPTH: usize = 256;
/// The most tests, counting a shared one each time. Joining a filter with itself doubles them at no cost in memory.
const MAX_TESTS: usize = 10_000_000;

/// A test on rows, by their attributes or their ids. It is cheap to clone and to combine.
///
/// A filter is evaluated once a call. Equality and ids cost little, but a range reads its whole attribute. To pay only once, use
/// [`Index::prepare`](crate::Index::prepare). A null passes no comparison, though it does pass the negation (`!`) of
/// one.
///
/// A chain of `and`, or of `or`, is one level however long it is. A filter of more than 256 levels, or of more than ten
/// million tests, is refused when it is used.
///
/// ```
/// use ecp_core::Filter;
///
/// let recent = Filter::ge("year", 2020).or(Filter::is_null("year"));
/// let filter = recent.and(!Filter::one_of("lang", ["de", "fr"])).and("tenant=7 or open=true".parse()?);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Clone)]
pub struct Filter(Arc<FilterNode>);

struct FilterNode {
    expression: Expression,
    depth: usize,
    tests: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Join {
    All,
    Any,
}

pub(super) enum Expression {
    Condition(Condition),
    Only(Vec<Id>),
    Listed(IdList),
    Under(u64),
    Predicate(Box<dyn Fn(&Id) -> bool + Send + Sync>),
    /// One link of a chain, which [`Filter::chain`] flattens.
    Join(Join, Vec<Filter>),
    Not(Filter),
    /// With its rows in the snapshot that it was prepared for, and in the one that it was last used with.
    Prepared(Filter, Arc<Selection>, RwLock<Option<Arc<Selection>>>),
    /// Stands for a filter past the limits, since combining filters cannot fail.
    TooLarge,
}

pub(super) fn too_large() -> EcpError {
    invalid!(
        "the filter is nested more than {MAX_DEPTH} levels deep, or holds more than {MAX_TESTS} tests; \
         write it as a chain of `and` or of `or`, or as a list of values"
    )
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident => $test:ident, $negated:literal;)+) => {$(
        $(#[$doc])*
        pub fn $name(attribute: impl Into<String>, value: impl Into<Value>) -> Self {
            Self::condition(attribute, Test::$test, $negated, [value.into()])
        }
    )+};
}

impl Filter {
    pub(super) fn new(expression: Expression) -> Self {
        let (depth, tests) = match &expression {
            Expression::Join(join, parts) => parts.iter().fold((0, 0), |(depth, tests), part| {
                (depth.max(part.0.depth + usize::from(part.links(*join).is_none())), tests + part.0.tests)
            }),
            Expression::Not(inner) | Expression::Prepared(inner, ..) => (inner.0.depth + 1, inner.0.tests),
            _ => (0, 1),
        };
        Self(Arc::new(match depth <= MAX_DEPTH && tests <= MAX_TESTS {
            true => FilterNode { expression, depth, tests },
            false => FilterNode { expression: Expression::TooLarge, depth: MAX_DEPTH, tests: 1 },
        }))
    }

    fn condition(name: impl Into<String>, test: Test, negated: bool, values: impl IntoIterator<Item = Value>) -> Self {
        let operands = values.into_iter().map(Operand::Typed).collect();
        Self::new(Expression::Condition(Condition { name: name.into(), test, negated, operands }))
    }

    comparisons! {
        /// The attribute equals the value.
        eq => In, false;
        /// The attribute has a value, and not this one.
        ne => In, true;
        /// The attribute is below the value. Text is ordered by its bytes.
        lt => Less, false;
        /// The attribute is at most the value.
        le => AtMost, false;
        /// The attribute is above the value.
        gt => AtMost, true;
        /// The attribute is at least the value.
        ge => Less, true;
    }

    /// The attribute equals one of the values.
    pub fn one_of(attribute: impl Into<String>, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::condition(attribute, Test::In, false, values.into_iter().map(Into::into))
    }

    /// The attribute is a list that has this item.
    pub fn contains(attribute: impl Into<String>, item: impl Into<Value>) -> Self {
        Self::condition(attribute, Test::Contains, false, [item.into()])
    }

    /// The attribute is text that begins with `prefix`, in the same letter case, or a list that has such text.
    pub fn starts_with(attribute: impl Into<String>, prefix: impl Into<String>) -> Self {
        Self::condition(attribute, Test::StartsWith, false, [Value::Text(prefix.into())])
    }

    /// The attribute has no value.
    pub fn is_null(attribute: impl Into<String>) -> Self {
        Self::condition(attribute, Test::IsNull, false, [])
    }

    /// The row has one of these ids. Ids that the index lacks are ignored.
    pub fn only(ids: impl IntoIterator<Item = impl Into<Id>>) -> Self {
        Self::new(Expression::Only(ids.into_iter().map(Into::into).collect()))
    }

    /// The row has none of these ids.
    pub fn exclude(ids: impl IntoIterator<Item = impl Into<Id>>) -> Self {
        !Self::only(ids)
    }

    /// The row is filed below this [node of the tree](crate::Index::tree). A node of an earlier tree is refused.
    pub fn under(node: u64) -> Self {
        Self::new(Expression::Under(node))
    }

    /// `accept` returns true for the row's id. It is called for every live row that the filters before it leave.
    pub fn predicate(accept: impl Fn(&Id) -> bool + Send + Sync + 'static) -> Self {
        Self::new(Expression::Predicate(Box::new(accept)))
    }

    /// Both filters pass.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        self.join(Join::All, other)
    }

    /// Either filter passes.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        self.join(Join::Any, other)
    }

    pub(super) fn join(self, join: Join, other: Self) -> Self {
        Self::new(Expression::Join(join, vec![self, other]))
    }

    pub(super) fn expression(&self) -> &Expression {
        &self.0.expression
    }

    /// The filter as it was before it was prepared.
    pub(super) fn unprepared(&self) -> &Self {
        if let Expression::Prepared(inner, ..) = self.expression() { inner } else { self }
    }

    fn links(&self, join: Join) -> Option<&[Self]> {
        match self.expression() {
            Expression::Join(own, parts) if *own == join => Some(parts),
            _ => None,
        }
    }

    /// The filters that `join` links here, in order, however they were grouped. Each is seen through `view` first.
    pub(super) fn chain(&self, join: Join, view: fn(&Self) -> &Self) -> impl Iterator<Item = &Self> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || {
            loop {
                let next = view(waiting.pop()?);
                let Some(parts) = next.links(join) else { return Some(next) };
                waiting.extend(parts.iter().rev());
            }
        })
    }
}

impl From<IdList> for Filter {
    fn from(list: IdList) -> Self {
        Self::new(Expression::Listed(list))
    }
}

/// Takes a chain apart in a loop, since one call for each link would overflow the stack.
impl Drop for FilterNode {
    fn drop(&mut self) {
        let Expression::Join(_, parts) = &mut self.expression else { return };
        while let Some(part) = parts.pop() {
            if let Some(Self { expression: Expression::Join(_, more), .. }) = &mut Arc::into_inner(part.0) {
                parts.append(more);
            }
        }
    }
}

/// Passes exactly the rows that the filter does not, nulls included.
impl Not for Filter {
    type Output = Self;

    fn not(self) -> Self {
        match self.expression() {
            Expression::Not(inner) => inner.clone(),
            _ => Self::new(Expression::Not(self)),
        }
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.expression() {
            Expression::Condition(condition) => condition.fmt(f),
            Expression::Only(ids) => write!(f, "Only({} ids)", ids.len()),
            Expression::Listed(list) => list.fmt(f),
            Expression::Under(node) => write!(f, "Under({node})"),
            Expression::Predicate(_) => f.write_str("Predicate"),
            Expression::Join(join, _) => write!(f, "{join:?}{:?}", Vec::from_iter(self.chain(*join, |part| part))),
            Expression::Not(inner) => write!(f, "Not({inner:?})"),
            Expression::Prepared(inner, ..) => write!(f, "Prepared({inner:?})"),
            Expression::TooLarge => f.write_str("TooLarge"),
        }
    }
}
