//! A filter as data, to send to another process.
//!
//! It is a flat list in postfix order, so that neither a long chain nor deep nesting meets a format's limit on depth.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::condition::Condition;
use super::expression::{Expression, Filter, Join, too_large};
use super::operand::Operand;
use crate::error::{Result, invalid};
use crate::id::Id;
use crate::value::{Test, Value, ValueKind};

#[derive(Serialize, Deserialize)]
enum Step {
    Condition {
        name: String,
        test: Test,
        negated: bool,
        operands: Vec<SavedOperand>,
    },
    Only(Vec<Id>),
    Under(u64),
    /// These take the filters before them.
    Not,
    And,
    Or,
}

#[derive(Serialize, Deserialize)]
enum SavedOperand {
    Bare(String),
    Quoted(String),
    Null,
    /// As a column stores it, since JSON has neither infinity nor times.
    Typed(ValueKind, Vec<u8>),
}

impl SavedOperand {
    fn of(operand: &Operand) -> Self {
        match (operand, ValueKind::of(operand.cell())) {
            (Operand::Bare(text), _) => Self::Bare(text.clone()),
            (Operand::Quoted(text), _) => Self::Quoted(text.clone()),
            (Operand::Typed(_), None) => Self::Null,
            (Operand::Typed(value), Some(kind)) => {
                let mut bytes = Vec::new();
                kind.rules().encode(value.cell(), &mut bytes);
                Self::Typed(kind, bytes)
            }
        }
    }

    fn restore(self) -> Option<Operand> {
        Some(match self {
            Self::Bare(text) => Operand::Bare(text),
            Self::Quoted(text) => Operand::Quoted(text),
            Self::Null => Operand::Typed(Value::Null),
            Self::Typed(kind, bytes) => Operand::Typed(kind.rules().decode(&bytes)?.to_value()),
        })
    }
}

fn save(filter: &Filter, steps: &mut Vec<Step>) -> Result<()> {
    match filter.expression() {
        Expression::Condition(Condition { name, test, negated, operands }) => {
            let operands = operands.iter().map(SavedOperand::of).collect();
            steps.push(Step::Condition { name: name.clone(), test: *test, negated: *negated, operands });
        }
        Expression::Only(ids) => steps.push(Step::Only(ids.clone())),
        Expression::Listed(list) => steps.push(Step::Only(list.0.read_ids()?)),
        Expression::Under(node) => steps.push(Step::Under(*node)),
        Expression::Join(join, _) => {
            for (place, part) in filter.chain(*join, |part| part).enumerate() {
                save(part, steps)?;
                steps.extend((place > 0).then_some(if *join == Join::All { Step::And } else { Step::Or }));
            }
        }
        Expression::Not(inner) => {
            save(inner, steps)?;
            steps.push(Step::Not);
        }
        Expression::Prepared(inner, ..) => save(inner, steps)?,
        Expression::Predicate(_) => return Err(invalid!("a predicate cannot be serialised; use Filter::only")),
        Expression::TooLarge => return Err(too_large()),
    }
    Ok(())
}

fn restore(steps: Vec<Step>) -> Option<Filter> {
    let mut stack: Vec<Filter> = Vec::new();
    for step in steps {
        let filter = match step {
            Step::Condition { name, test, negated, operands } => {
                let operands = operands.into_iter().map(SavedOperand::restore).collect::<Option<_>>()?;
                Filter::new(Expression::Condition(Condition { name, test, negated, operands }))
            }
            Step::Only(ids) => Filter::only(ids),
            Step::Under(node) => Filter::under(node),
            Step::Not => !stack.pop()?,
            Step::And | Step::Or => {
                let (second, first) = (stack.pop()?, stack.pop()?);
                if matches!(step, Step::And) { first.and(second) } else { first.or(second) }
            }
        };
        stack.push(filter);
    }
    stack.pop().filter(|_| stack.is_empty())
}

/// For another process of the same release. A prepared filter comes back unprepared, and a predicate is refused.
impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut steps = Vec::new();
        save(self, &mut steps).map_err(ser::Error::custom)?;
        steps.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        restore(Vec::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("the saved filter is damaged"))
    }
}
