//! Splits the text of a list into its items, as JSON, Python, numpy and PostgreSQL write them, or as people do: `a,b`.

/// The items, where `None` is a null. Returns `None` if a bracket or a quote is out of place.
pub(super) fn split_list(text: &str) -> Option<Vec<Option<String>>> {
    let text = text.trim();
    let (mut rest, bracketed) = match text.chars().next() {
        Some('[') => (text[1..].strip_suffix(']')?.trim(), true),
        Some('{') => (text[1..].strip_suffix('}')?.trim(), true),
        _ => (text, false),
    };
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = match rest.as_bytes()[0] {
            b'"' => json_string(rest)?,
            b'\'' => python_string(rest)?,
            b'[' | b'{' | b',' => return None,
            _ => {
                let (bare, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                let bare = bare.trim_end();
                let is_null = bracketed && ["null", "NULL", "None", "nan"].contains(&bare);
                ((!is_null).then(|| bare.to_owned()), after)
            }
        };
        items.push(item);
        rest = match after.trim_start() {
            next if next.starts_with(',') => next[1..].trim_start(),
            // numpy puts only a space between its quoted items.
            next if next.is_empty() || next.len() < after.len() && next.starts_with(['"', '\'']) => next,
            _ => return None,
        };
    }
    Some(items)
}

fn json_string(text: &str) -> Option<(Option<String>, &str)> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    Some((Some(strings.next()?.ok()?), &text[strings.byte_offset()..]))
}

fn python_string(text: &str) -> Option<(Option<String>, &str)> {
    let (mut item, mut chars) = (String::new(), text[1..].chars());
    loop {
        item.push(match chars.next()? {
            '\'' => return Some((Some(item), chars.as_str())),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                same @ ('\\' | '\'' | '"') => same,
                code => {
                    let digits = 2 << ['x', 'u', 'U'].iter().position(|known| *known == code)?;
                    let (hex, rest) = chars.as_str().split_at_checked(digits)?;
                    chars = rest.chars();
                    char::from_u32(u32::from_str_radix(hex, 16).ok()?)?
                }
            },
            other => other,
        });
    }
}
