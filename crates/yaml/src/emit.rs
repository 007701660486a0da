//! Writes YAML that means the same to a 1.1 reader and a 1.2 reader.

use serde_json::{Number, Value};

/// Readers give up on an unmarked key after 1024 characters, or in some of them bytes.
const MAX_SIMPLE_KEY: usize = 1000;

/// Block-style YAML, ending in a newline, that reads back as `value` whatever its text holds.
pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, 0);
    out
}

/// Writes from where `out` stands, which is at column `indent` if `value` takes several lines.
fn write(out: &mut String, value: &Value, indent: usize) {
    let margin = " ".repeat(indent);
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (n, item) in items.iter().enumerate() {
                out.extend([if n == 0 { "" } else { &margin }, "- "]);
                write(out, item, indent + 2);
            }
        }
        Value::Object(entries) if !entries.is_empty() => {
            for (n, (key, item)) in entries.iter().enumerate() {
                out.push_str(if n == 0 { "" } else { &margin });
                match text(key) {
                    key if key.len() > MAX_SIMPLE_KEY => out.extend(["? ", &key, "\n", &margin, ":"]),
                    key => out.extend([&key, ":"]),
                }
                if is_block(item) {
                    out.extend(["\n", &margin, " "]);
                }
                out.push(' ');
                write(out, item, indent + 2);
            }
        }
        Value::String(string) => out.extend([&text(string), "\n"]),
        Value::Number(n) => out.extend([&number(n), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn is_block(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|o| !o.is_empty())
}

/// To YAML 1.1, `1e3` is text: a float needs a point, and its exponent a sign.
fn number(number: &Number) -> String {
    let text = number.to_string();
    let Some((mantissa, power)) = text.split_once(['e', 'E']) else { return text };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if power.starts_with(['-', '+']) { "" } else { "+" };
    format!("{mantissa}{point}e{sign}{power}")
}

fn text(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let safe = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./ ".contains(c))
        && !text.ends_with(' ')
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if safe {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            _ if needs_escape(c) => quoted.push_str(&format!("\\u{:04X}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// Characters that act on a terminal, break a line, reorder text, or that YAML forbids.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
        || matches!(c, '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}
