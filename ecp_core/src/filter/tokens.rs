//! The pieces that conditions are written in. Each function looks at the start of a text.

use crate::value::Test;

pub(super) const QUOTES: [char; 2] = ['\'', '"'];

/// An operator's test, and whether it is negated.
pub(super) type Operator = (Test, bool);

const SYMBOLS: [(&str, Operator); 8] = [
    ("=", (Test::In, false)),
    ("==", (Test::In, false)),
    ("!=", (Test::In, true)),
    ("<>", (Test::In, true)),
    ("<", (Test::Less, false)),
    (">=", (Test::Less, true)),
    ("<=", (Test::AtMost, false)),
    (">", (Test::AtMost, true)),
];

const PHRASES: [(&str, Operator); 8] = [
    ("is null", (Test::IsNull, false)),
    ("is not null", (Test::IsNull, true)),
    ("in", (Test::In, false)),
    ("not in", (Test::In, true)),
    ("starts with", (Test::StartsWith, false)),
    ("not starts with", (Test::StartsWith, true)),
    ("contains", (Test::Contains, false)),
    ("not contains", (Test::Contains, true)),
];

/// What follows these words, which may be in any letter case.
pub(super) fn after<'a>(words: &str, text: &'a str) -> Option<&'a str> {
    words.split(' ').try_fold(text, |text, word| {
        let (start, rest) = text.split_at_checked(word.len())?;
        let ends = rest.chars().next().is_none_or(|next| next.is_whitespace() || "()['\"".contains(next));
        (ends && start.eq_ignore_ascii_case(word)).then(|| rest.trim_start())
    })
}

/// What follows an `and` or an `or`.
pub(super) fn after_join(text: &str) -> Option<&str> {
    after("and", text).or_else(|| after("or", text))
}

/// A run of symbols that is an operator, or that is one in some other language.
pub(super) fn symbols(text: &str) -> Option<&str> {
    if text.starts_with("&&") || text.starts_with("||") {
        return Some(&text[..2]);
    }
    let starts = text.starts_with(['=', '<', '>']) || text.starts_with("!=");
    starts.then(|| &text[..text.len() - text.trim_start_matches(['=', '<', '>', '!']).len()])
}

pub(super) fn symbol_operator(symbols: &str) -> Option<Operator> {
    SYMBOLS.iter().find(|(known, _)| *known == symbols).map(|(_, operator)| *operator)
}

/// An operator in words, and what follows it. `in` is one only before a bracket.
pub(super) fn word_operator(text: &str) -> Option<(Operator, &str)> {
    let found = PHRASES.iter().find_map(|(words, operator)| Some((*operator, after(words, text)?)));
    found.filter(|((test, _), rest)| *test != Test::In || rest.starts_with(['(', '[']))
}

pub(super) fn is_operator(text: &str) -> bool {
    symbols(text).is_some() || word_operator(text).is_some()
}

/// Each character's offset, the text from it on, and whether it begins a word other than the first.
pub(super) fn places(text: &str) -> impl Iterator<Item = (usize, &str, bool)> {
    text.char_indices()
        .map(|(at, c)| (at, &text[at..], !c.is_whitespace() && text[..at].ends_with(char::is_whitespace)))
}

/// The length of a name without quotes, if an operator follows it before any `and` or `or` does.
pub(super) fn bare_name(text: &str) -> Option<usize> {
    if after_join(text).is_some_and(|rest| !is_operator(rest)) {
        return None;
    }
    let stops = |rest, word| symbols(rest).is_some() || (word && (is_operator(rest) || after_join(rest).is_some()));
    let (end, rest, _) = places(text).find(|(_, rest, word)| stops(rest, *word))?;
    (end > 0 && is_operator(rest)).then_some(end)
}

/// The text inside the quotes that `text` opens, where a doubled quote stands for one, and what follows them.
pub(super) fn unquote(text: &str) -> Option<(String, &str)> {
    let quote = text.chars().next().filter(|first| QUOTES.contains(first))?;
    let (mut inside, mut rest) = (String::new(), &text[1..]);
    loop {
        let (piece, after) = rest.split_once(quote)?;
        inside.push_str(piece);
        let Some(more) = after.strip_prefix(quote) else { return Some((inside, after)) };
        inside.push(quote);
        rest = more;
    }
}

pub(super) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}
