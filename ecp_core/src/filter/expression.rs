//! Filters: which rows a search may return.

use std::fmt;
use std::ops::Not;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::condition::{Condition, Test};
use super::selection::Selection;
use crate::error::{EcpError, Result};
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::store::Snapshot;
use crate::value::Value;

/// A test on rows, by their attributes or their ids. It is cheap to clone.
///
/// A filter is evaluated over the whole index once a call. To pay for that only once, use
/// [`Index::prepare`](crate::Index::prepare). A null passes no comparison, though it does pass the negation (`!`) of
/// one.
///
/// ```
/// use ecp_core::Filter;
///
/// let recent = Filter::ge("year", 2020).or(Filter::is_null("year"));
/// let filter = recent.and(!Filter::one_of("lang", ["de", "fr"])).and("tenant=7".parse()?);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Clone)]
pub struct Filter(Arc<Expression>);

enum Expression {
    Condition(Condition),
    Only(Vec<Id>),
    Predicate(Box<dyn Fn(&Id) -> bool + Send + Sync>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Filter),
    /// With its rows in the snapshot that it was prepared for, and in the one that it was last used with.
    Prepared(Filter, Arc<Selection>, Mutex<Option<Arc<Selection>>>),
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident => $test:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(attribute: impl Into<String>, value: impl Into<Value>) -> Self {
            Self::condition(attribute, Test::$test, vec![value.into()])
        }
    )+};
}

impl Filter {
    fn new(expression: Expression) -> Self {
        Self(Arc::new(expression))
    }

    fn condition(attribute: impl Into<String>, test: Test, values: Vec<Value>) -> Self {
        Self::new(Expression::Condition(Condition { name: attribute.into(), test, values, untyped: false }))
    }

    comparisons! {
        /// The attribute equals the value.
        eq => In,
        /// The attribute has a value, and not this one.
        ne => NotIn,
        /// The attribute is below the value. Text is ordered by its bytes.
        lt => Less,
        /// The attribute is at most the value.
        le => AtMost,
        /// The attribute is above the value.
        gt => Greater,
        /// The attribute is at least the value.
        ge => AtLeast,
    }

    /// The attribute equals one of the values.
    pub fn one_of(attribute: impl Into<String>, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::condition(attribute, Test::In, values.into_iter().map(Into::into).collect())
    }

    /// The attribute has no value.
    pub fn is_null(attribute: impl Into<String>) -> Self {
        Self::condition(attribute, Test::IsNull, Vec::new())
    }

    /// The row has one of these ids. Ids that the index lacks are ignored.
    pub fn only(ids: impl IntoIterator<Item = impl Into<Id>>) -> Self {
        Self::new(Expression::Only(ids.into_iter().map(Into::into).collect()))
    }

    /// The row has none of these ids.
    pub fn exclude(ids: impl IntoIterator<Item = impl Into<Id>>) -> Self {
        !Self::only(ids)
    }

    /// `accept` returns true for the row's id. It is called for every live row that the filters before it leave.
    pub fn predicate(accept: impl Fn(&Id) -> bool + Send + Sync + 'static) -> Self {
        Self::new(Expression::Predicate(Box::new(accept)))
    }

    /// Both filters pass.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::new(Expression::All(self.join(other, true)))
    }

    /// Either filter passes.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::new(Expression::Any(self.join(other, false)))
    }

    /// Keeps a chain of `and`, or of `or`, flat, so that its length is not limited by the stack.
    fn join(mut self, other: Self, all: bool) -> Vec<Self> {
        if let (Some(Expression::All(parts)), true) | (Some(Expression::Any(parts)), false) =
            (Arc::get_mut(&mut self.0), all)
        {
            parts.push(other);
            return std::mem::take(parts);
        }
        match (&*self.0, all) {
            (Expression::All(parts), true) | (Expression::Any(parts), false) => {
                parts.iter().cloned().chain([other]).collect()
            }
            _ => vec![self, other],
        }
    }

    pub(crate) fn prepare(&self, snapshot: &Snapshot) -> Result<Self> {
        let inner = if let Expression::Prepared(inner, ..) = &*self.0 { inner } else { self };
        Ok(Self::new(Expression::Prepared(inner.clone(), self.select(snapshot, true)?, Mutex::new(None))))
    }

    /// The live rows that pass; with `masks`, in the form that makes many searches fastest.
    pub(crate) fn select(&self, snapshot: &Snapshot, masks: bool) -> Result<Arc<Selection>> {
        match &*self.0 {
            Expression::Prepared(_, first, _) if first.is_for(snapshot) => Ok(first.clone()),
            Expression::Prepared(inner, _, latest) => {
                let known = latest.lock().clone().filter(|selection| selection.is_for(snapshot));
                known.map_or_else(|| Ok(latest.lock().insert(inner.select(snapshot, true)?).clone()), Ok)
            }
            _ => Selection::new(snapshot, self.rows(snapshot)?, masks).map(Arc::new),
        }
    }

    /// The live rows that pass.
    pub(crate) fn rows(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        self.narrow(snapshot, &snapshot.live())
    }

    fn narrow(&self, snapshot: &Snapshot, within: &RoaringBitmap) -> Result<RoaringBitmap> {
        Ok(match &*self.0 {
            Expression::Condition(condition) => condition.rows(snapshot)? & within,
            Expression::Only(ids) => snapshot.rows_of(ids)? & within,
            Expression::Predicate(accept) => {
                let (mut rows, mut buffer) = (RoaringBitmap::new(), AlignedBytes::default());
                for row in within {
                    if accept(&snapshot.table_of(row).id(row, &mut buffer)?) {
                        let _ = rows.try_push(row);
                    }
                }
                rows
            }
            Expression::All(parts) => {
                parts.iter().try_fold(within.clone(), |rows, part| part.narrow(snapshot, &rows))?
            }
            Expression::Any(parts) => parts
                .iter()
                .try_fold(RoaringBitmap::new(), |rows, part| part.narrow(snapshot, within).map(|more| rows | more))?,
            Expression::Not(inner) => within - inner.narrow(snapshot, within)?,
            Expression::Prepared(..) => &self.select(snapshot, true)?.rows & within,
        })
    }
}

impl Not for Filter {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(Expression::Not(self))
    }
}

/// Reads a condition as `--where` takes it: `lang=en`, `lang=en,de`, `year>=2020`, `title!="a, b"`, `title is null`.
impl FromStr for Filter {
    type Err = EcpError;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self::new(Expression::Condition(Condition::parse(text)?)))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Expression::Condition(Condition { name, test, values, .. }) => write!(f, "{name:?} {test:?} {values:?}"),
            Expression::Only(ids) => write!(f, "Only({} ids)", ids.len()),
            Expression::Predicate(_) => f.write_str("Predicate"),
            Expression::All(parts) => write!(f, "All{parts:?}"),
            Expression::Any(parts) => write!(f, "Any{parts:?}"),
            Expression::Not(inner) => write!(f, "Not({inner:?})"),
            Expression::Prepared(inner, ..) => write!(f, "Prepared({inner:?})"),
        }
    }
}
