//! Reads a filter from text.
//!
//! ```text
//! any       = all {"or" all}
//! all       = term {"and" term}
//! term      = {"not"} ("(" any ")" | condition)
//! condition = name symbol value {"," value} | name ["not"] "in" "(" [value {"," value}] ")"
//!           | name "is" ["not"] "null" | name ["not"] ("starts with" | "contains") value
//! ```
//!
//! `not` is carried down to each condition by De Morgan's laws. They hold in SQL's logic of three values, so the rows
//! that pass are those for which SQL's answer is true.

use std::str::FromStr;

use super::condition::Condition;
use super::expression::{Expression, Filter, Join, MAX_DEPTH, too_large};
use super::operand::Operand;
use super::tokens::{
    QUOTES, after, after_join, bare_name, is_operator, places, quote, symbol_operator, symbols, unquote, word_operator,
};
use crate::error::{EcpError, Result, invalid};
use crate::value::Test;

/// The most characters that a message repeats from either side of a mistake.
const SHOWN: usize = 120;

/// Reads conditions as `--where` takes them: `lang=en,de and not (year<2020 or title starts with "The ")`.
impl FromStr for Filter {
    type Err = EcpError;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text.trim_start(), open: 0, value: None };
        let filter = parser.any(false)?;
        match filter.expression() {
            _ if !parser.rest.is_empty() => Err(parser.unexpected()),
            Expression::TooLarge => Err(too_large()),
            _ => Ok(filter),
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    /// What is still to be read. It starts with no space.
    rest: &'a str,
    /// Brackets that are open around conditions.
    open: usize,
    /// The latest value, while a mistake could be a part of it that lacks quotes.
    value: Option<LatestValue<'a>>,
}

#[derive(Clone, Copy)]
struct LatestValue<'a> {
    /// The name and the operator before it, or `None` in a list in brackets.
    head: Option<&'a str>,
    /// The text from its start on.
    onward: &'a str,
}

/// The start of `text`, up to where its own tail `rest` begins.
fn before<'a>(text: &'a str, rest: &str) -> &'a str {
    &text[..text.len() - rest.len()]
}

impl<'a> Parser<'a> {
    fn skip_to(&mut self, rest: &'a str) {
        self.rest = rest.trim_start();
    }

    fn take_word(&mut self, word: &str) -> bool {
        after(word, self.rest).map(|rest| self.skip_to(rest)).is_some()
    }

    fn take(&mut self, mark: char) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.skip_to(rest)).is_some()
    }

    fn any(&mut self, negated: bool) -> Result<Filter> {
        let mut filter = self.all(negated)?;
        while self.take_word("or") {
            filter = filter.join(if negated { Join::All } else { Join::Any }, self.all(negated)?);
        }
        Ok(filter)
    }

    fn all(&mut self, negated: bool) -> Result<Filter> {
        let mut filter = self.term(negated)?;
        while self.take_word("and") {
            filter = filter.join(if negated { Join::Any } else { Join::All }, self.term(negated)?);
        }
        Ok(filter)
    }

    fn term(&mut self, mut negated: bool) -> Result<Filter> {
        // Before a symbol, `not` is an attribute's name.
        while let Some(rest) = after("not", self.rest).filter(|rest| symbols(rest).is_none()) {
            (self.rest, negated) = (rest, !negated);
        }
        let bracket = self.rest;
        if bracket.strip_prefix(['!', '~']).is_some_and(|rest| rest.trim_start().starts_with('(')) {
            return Err(Parser { value: None, ..*self }.refuse(bracket, "this is not an operator; write `not`"));
        }
        if !self.take('(') {
            return self.condition(negated).map(|condition| Filter::new(Expression::Condition(condition)));
        }
        self.open += 1;
        if self.open > MAX_DEPTH {
            return Err(too_large());
        }
        let filter = self.any(negated)?;
        self.close(bracket, ')')?;
        self.open -= 1;
        Ok(filter)
    }

    fn close(&mut self, bracket: &str, closer: char) -> Result<()> {
        if self.rest.is_empty() {
            self.value = None;
            return Err(self.refuse(bracket, "this bracket is never closed"));
        }
        if !self.take(closer) {
            return Err(self.unexpected());
        }
        self.value = None;
        Ok(())
    }

    fn condition(&mut self, negated: bool) -> Result<Condition> {
        let start = self.rest;
        let name = self.name()?;
        let (operator, in_words) = match (word_operator(self.rest), symbols(self.rest)) {
            (Some((operator, rest)), _) => {
                self.skip_to(rest);
                (operator, true)
            }
            (_, Some(symbols)) => {
                let operator = symbol_operator(symbols).ok_or_else(|| self.unknown(symbols))?;
                self.skip_to(&self.rest[symbols.len()..]);
                (operator, false)
            }
            _ => return Err(self.no_condition(start)),
        };
        self.value = None;
        let operands = match operator.0 {
            Test::IsNull => Vec::new(),
            Test::In if in_words => self.list()?,
            test => self.values(before(start, self.rest), test == Test::In)?,
        };
        Ok(Condition { name, test: operator.0, negated: operator.1 != negated, operands })
    }

    fn name(&mut self) -> Result<String> {
        if self.rest.starts_with(QUOTES) {
            return self.quoted();
        }
        let (name, rest) = self.rest.split_at(bare_name(self.rest).ok_or_else(|| self.no_condition(self.rest))?);
        self.rest = rest;
        Ok(name.trim_end().to_owned())
    }

    fn quoted(&mut self) -> Result<String> {
        let (text, rest) = unquote(self.rest).ok_or_else(|| self.refuse(self.rest, "this quote is never closed"))?;
        self.skip_to(rest);
        self.value = None;
        Ok(text)
    }

    /// A list in brackets, which may end with a comma as Python prints one.
    fn list(&mut self) -> Result<Vec<Operand>> {
        let (bracket, mut operands) = (self.rest, Vec::new());
        let closer = if bracket.starts_with('(') { ')' } else { ']' };
        self.skip_to(&bracket[1..]);
        while !self.rest.is_empty() && !self.rest.starts_with(closer) {
            self.value = Some(LatestValue { head: None, onward: self.rest });
            operands.push(self.operand()?);
            if !self.take(',') {
                break;
            }
        }
        self.close(bracket, closer).map(|()| operands)
    }

    /// One value, or after `=` and `!=` `many`.
    fn values(&mut self, head: &'a str, many: bool) -> Result<Vec<Operand>> {
        if many && (self.rest.is_empty() || (self.open > 0 && self.rest.starts_with(')'))) {
            return Ok(vec![Operand::Bare(String::new())]);
        }
        self.value = Some(LatestValue { head: Some(head), onward: self.rest });
        let mut operands = vec![self.operand()?];
        while let Some(rest) = self.rest.strip_prefix(',') {
            if !many {
                return Err(self.refuse(self.rest, "a comma starts a list, which only = and != take"));
            }
            if rest.starts_with(char::is_whitespace) && matches!(operands.last(), Some(Operand::Bare(_))) {
                let cause = "a comma and a space could be inside one value or between two; for a list, drop the space";
                return Err(self.refuse(self.rest, cause));
            }
            self.skip_to(rest);
            operands.push(self.operand()?);
        }
        Ok(operands)
    }

    fn operand(&mut self) -> Result<Operand> {
        if self.rest.starts_with(QUOTES) {
            return self.quoted().map(Operand::Quoted);
        }
        let (bare, rest) = self.rest.split_at(self.bare_value()?);
        if bare.is_empty() {
            return Err(self.refuse(rest, "a value is missing"));
        }
        if bare.strip_prefix(['(', '[']).is_some_and(|inside| inside.starts_with(QUOTES)) {
            return Err(self.refuse(self.rest, "a list in brackets goes after `in` or `not in`"));
        }
        self.rest = rest;
        Ok(Operand::Bare(bare.trim_end().to_owned()))
    }

    /// The length of a value without quotes.
    fn bare_value(&self) -> Result<usize> {
        let (mut brackets, mut end) = (Vec::<&str>::new(), self.rest.len());
        // An empty variable in a script leaves `lang!= and ...`.
        let mut joined = after_join(self.rest).is_some();
        for (at, rest, word) in places(self.rest) {
            if rest.starts_with(',') || (word && after_join(rest).is_some()) {
                end = at;
                break;
            }
            // `It starts with us` is a title, but after `&`, `|` or `;` such words are a second condition.
            let phrase = word.then(|| word_operator(rest)).flatten();
            let phrase = phrase.filter(|((test, _), _)| joined || matches!(test, Test::In | Test::IsNull));
            if let Some(operator) = symbols(rest).or(phrase.map(|(_, next)| before(rest, next).trim_end())) {
                let cause = format!("`{operator}` is inside a value; join conditions with `and` or `or`");
                return Err(self.refuse(rest, &cause));
            }
            joined |= rest.starts_with(['&', '|', ';']);
            if rest.starts_with(['(', '[']) {
                brackets.push(rest);
            } else if rest.starts_with([')', ']']) {
                let opener = if rest.starts_with(')') { '(' } else { '[' };
                if brackets.pop_if(|bracket| bracket.starts_with(opener)).is_none() {
                    end = at;
                    break;
                }
            }
        }
        brackets.last().map_or(Ok(end), |bracket| {
            Err(self.refuse(bracket, "this bracket is not closed within its value; a list in brackets goes after `in`"))
        })
    }
}

/// Messages.
impl Parser<'_> {
    fn unknown(&self, symbols: &str) -> EcpError {
        let advice = match symbols {
            "&&" => "write `and`",
            "||" => "write `or`",
            _ => "use =, !=, <>, <, <=, > or >=, and put a value that starts with such a symbol in quotes",
        };
        Parser { value: None, ..*self }.refuse(self.rest, &format!("`{symbols}` is not an operator; {advice}"))
    }

    fn unexpected(&self) -> EcpError {
        match symbols(self.rest) {
            Some(symbols @ ("&&" | "||")) => self.unknown(symbols),
            _ if self.rest.starts_with([')', ']']) => self.refuse(self.rest, "this bracket was never opened"),
            _ if after_join(self.rest).is_some() => self.refuse(self.rest, "a list's values are separated by commas"),
            _ if before(self.text, self.rest).ends_with(QUOTES) => {
                self.refuse(self.rest, "text follows a closing quote; double a quote that is part of a value")
            }
            _ => self.refuse(self.rest, "`and`, `or` or the end should come here"),
        }
    }

    fn no_condition(&self, start: &str) -> EcpError {
        let name = places(start).find(|(_, rest, word)| symbols(rest).is_some() || (*word && is_operator(rest)));
        let advice = match name {
            Some((end @ 1..=SHOWN, ..)) if self.value.is_none() && !start.starts_with(QUOTES) => {
                format!("if {} is an attribute's name, write it in those quotes", quote(start[..end].trim_end()))
            }
            _ => "write one like lang=en, lang in (en, de), year>=2020 or title is null".to_owned(),
        };
        self.refuse(start, &format!("a condition should start here; {advice}"))
    }

    /// The error for a mistake at the start of `place`, which is a tail of the text.
    fn refuse(&self, place: &str, cause: &str) -> EcpError {
        let at = before(self.text, place).chars().count();
        let skipped = at.saturating_sub(SHOWN);
        let shown: String = self.text.chars().skip(skipped).take(2 * SHOWN).collect();
        let (cut, more) = (if skipped > 0 { "..." } else { "" }, if self.text.ends_with(&shown) { "" } else { "..." });
        let advice = self.value.and_then(|value| self.in_quotes(value));
        let advice = advice.map_or(String::new(), |form| format!("; for one value, write {form}"));
        invalid!("in the condition `{cut}{shown}{more}`, at character {}: {cause}{advice}", at + 1)
    }

    /// The value in quotes, taken to run up to the next thing that reads as a condition.
    fn in_quotes(&self, LatestValue { head, onward }: LatestValue<'_>) -> Option<String> {
        let ends = |rest: &str, word: bool| match head {
            Some(_) => {
                word && after_join(rest).is_some_and(|next| next.starts_with(QUOTES) || bare_name(next).is_some())
            }
            None => rest.starts_with([',', ')', ']']),
        };
        let end = places(onward).find(|(_, rest, word)| ends(rest, *word)).map_or(onward.len(), |(at, ..)| at);
        let mut meant = onward[..end].trim_end();
        for _ in 0..self.open.min(meant.matches(')').count().saturating_sub(meant.matches('(').count())) {
            meant = meant.strip_suffix(')').unwrap_or(meant).trim_end();
        }
        let head = head.unwrap_or_default();
        (head.len() + meant.len() <= 2 * SHOWN).then(|| format!("{head}{}", quote(meant)))
    }
}
