//! A comparison of one attribute with values.

use std::fmt;

use super::operand::Operand;
use crate::error::{Result, invalid};
use crate::store::{Attribute, Manifest};
use crate::value::{Keys, Test, ValueKind};

#[derive(Clone)]
pub(super) struct Condition {
    pub(super) name: String,
    pub(super) test: Test,
    /// Whether the values that fail the test pass instead. As in SQL, that lets no null pass.
    pub(super) negated: bool,
    pub(super) operands: Vec<Operand>,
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

    pub(super) fn keys(&self, attribute: &Attribute, manifest: &Manifest) -> Result<Keys<'_>> {
        let refuse = |cause: &str| {
            let (kind, listed) = (attribute.kind.map_or("null", ValueKind::name), manifest.list_attributes());
            invalid!("attribute {:?} is of type {kind}, and {cause}; {listed}", self.name)
        };
        // An attribute that has only nulls has no type yet, and no value to meet the operands.
        let Some(kind) = attribute.kind else { return Ok(Keys::new(Vec::new(), None)) };
        let rules = kind.rules();
        match (self.test, kind.item()) {
            (Test::Contains, None) => return Err(refuse("`contains` tests only lists; use = or `starts with`")),
            (Test::StartsWith, item) if item.unwrap_or(kind) != ValueKind::Text => {
                let advice = if item.is_some() { "use `contains`" } else { "give a range with >= and <" };
                return Err(refuse(&format!("`starts with` tests only text; {advice}")));
            }
            (Test::In | Test::Less | Test::AtMost, Some(_)) => {
                return Err(refuse("a list is not compared as a whole; test for an item with `contains`"));
            }
            _ => {}
        }
        let (mut keys, wanted) = (Vec::new(), if kind.item().is_some() { "an item" } else { "a value" });
        for operand in &self.operands {
            if let (Operand::Bare(bare), Test::Less | Test::AtMost) = (operand, self.test)
                && let Some(cause) = rules.misorders(bare)
            {
                return Err(refuse(&cause));
            }
            keys.push(rules.key(operand.cell(), !matches!(operand, Operand::Typed(_))).ok_or_else(|| {
                let advice = match operand.spelling().to_ascii_lowercase().as_str() {
                    "null" | "none" | "nan" => "; test for a missing value with `is null`",
                    _ => rules.operand_advice(),
                };
                refuse(&format!("{} is not {wanted} of that type{advice}", operand.cell()))
            })?);
        }
        Ok(Keys::new(keys, attribute.precision))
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
