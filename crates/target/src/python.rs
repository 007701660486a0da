//! Values as Python prints and reads them, since Salt compares a grain by its printed form.

use std::borrow::Cow;

use serde_json::{Number, Value};

/// What Python's `str` gives for a value.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => repr(other).into(),
    }
}

/// `str.lower`, without a copy for the usual text that is lower-case already.
pub fn lower(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        text.into()
    } else {
        text.to_lowercase().into()
    }
}

/// What Python's `int` makes of a text. One too large for a list index saturates.
pub fn int(text: &str) -> Option<i64> {
    let text = text.trim();
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_digits = |group: &str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    digits.split('_').all(is_digits).then(|| text.replace('_', "").parse().unwrap_or(i64::MAX))
}

fn repr(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number_repr(number),
        Value::String(text) => string_repr(text),
        Value::Array(items) => format!("[{}]", items.iter().map(repr).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let pairs: Vec<_> = map.iter().map(|(k, v)| format!("{}: {}", string_repr(k), repr(v))).collect();
            format!("{{{}}}", pairs.join(", "))
        }
    }
}

fn number_repr(number: &Number) -> String {
    let written = number.to_string();
    let Some(float) = number.as_f64().filter(|_| written.contains(['.', 'e', 'E'])) else { return written };
    // Rust changes to an exponent at the same sizes as Python, but gives it no sign or padding.
    let shortest = format!("{float:?}");
    match shortest.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => shortest,
    }
}

fn string_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' | '\\' => out.extend(c.escape_default()),
            c if c == quote => out.extend(['\\', c]),
            c if c.is_control() => out.push_str(&format!("\\x{:02x}", u32::from(c))),
            c => out.push(c),
        }
    }
    out.push(quote);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_as_python_does() {
        for (json, expected) in [
            ("2.0", "2.0"),
            ("1.10", "1.1"),
            ("1e16", "1e+16"),
            ("1e15", "1000000000000000.0"),
            ("0.00001", "1e-05"),
            ("123456789012345678901234567890", "123456789012345678901234567890"),
            (r#"[true, null, "it's", {"a": "b\n"}]"#, r#"[True, None, "it's", {'a': 'b\n'}]"#),
        ] {
            assert_eq!(text(&serde_json::from_str(json).unwrap()), expected);
        }
    }

    #[test]
    fn reads_integers_as_python_does() {
        assert_eq!([" -1", "+0_1", "07"].map(int), [Some(-1), Some(1), Some(7)]);
        assert_eq!(["", "-", "1_", "1.0", "--1"].map(int), [None; 5]);
    }
}
