//! The type that Salt gives a scalar. No error here repeats the scalar, which may be a token.

use serde_json::Value;

/// Python refuses to convert a longer integer.
const MAX_DIGITS: usize = 4300;

/// The value of a scalar that has neither quotes nor a tag.
pub(crate) fn plain(text: &str) -> Result<Value, String> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Ok(Value::Null),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Ok(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Ok(false.into()),
        _ if is_integer(text) => integer(text),
        _ if is_float(text) => float(text),
        _ => Ok(text.into()),
    }
}

/// The value of a scalar tagged `!!name`.
pub(crate) fn tagged(name: &str, text: &str) -> Result<Value, String> {
    match name {
        "str" | "python/unicode" | "timestamp" => Ok(text.into()),
        "null" => Ok(Value::Null),
        "int" => integer(text),
        "float" => float(text),
        "bool" => plain(&text.to_lowercase()).ok().filter(Value::is_boolean).ok_or("not a boolean".into()),
        _ => Err(UNKNOWN_TAG.into()),
    }
}

pub(crate) const UNKNOWN_TAG: &str = "this tag is not supported; put text that starts with `!` in quotes";

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

fn digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

fn decimal(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit()) && digits(text, 10)
}

/// `12`, or `12:30:05` in base 60.
fn clock(text: &str) -> bool {
    let mut parts = text.split(':');
    parts.next().is_some_and(decimal)
        && parts.all(|part| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
}

fn is_integer(text: &str) -> bool {
    let text = unsigned(text);
    match text.as_bytes() {
        [b'0', b'b', _, ..] => digits(&text[2..], 2),
        [b'0', b'x', _, ..] => digits(&text[2..], 16),
        [b'0', ..] => digits(text, 8),
        _ => clock(text),
    }
}

fn is_float(text: &str) -> bool {
    if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN") {
        return true;
    }
    let Some((whole, rest)) = text.split_once('.') else { return false };
    let fraction = match rest.split_once(['e', 'E']) {
        None => rest,
        Some((fraction, power)) => {
            let signed = power.strip_prefix(['-', '+']).is_some_and(|n| decimal(n) && !n.contains('_'));
            if !signed || whole.contains(':') {
                return false;
            }
            fraction
        }
    };
    if whole.is_empty() { decimal(fraction) } else { clock(unsigned(whole)) && digits(fraction, 10) }
}

fn integer(text: &str) -> Result<Value, String> {
    let broken = || "not a number that Salt can read; put it in quotes".to_owned();
    if text.len() > MAX_DIGITS {
        return Err(format!("a number has more than {MAX_DIGITS} digits; put it in quotes"));
    }
    // Salt drops leading zeros so that a file mode is not octal. A sign shields them: -010 is -8.
    let padded = text.starts_with('0') && !text.starts_with("0b") && !text.starts_with("0x");
    let text = match text.trim_start_matches('0') {
        "" if padded => "0",
        bare if padded => bare,
        _ => text,
    };
    let text = text.replace('_', "");
    let each = |text: &str, radix| text.chars().map(|c| c.to_digit(radix)).collect::<Option<Vec<_>>>();
    let body = unsigned(&text);
    let (radix, places) = match body.as_bytes() {
        [b'0', b'b', ..] => (2, each(&body[2..], 2)),
        [b'0', b'x', ..] => (16, each(&body[2..], 16)),
        [b'0', ..] => (8, each(body, 8)),
        _ if body.contains(':') => (60, body.split(':').map(|part| part.parse().ok()).collect()),
        _ => (10, each(body, 10)),
    };
    let magnitude = in_decimal(&places.filter(|places| !places.is_empty()).ok_or_else(broken)?, radix);
    let sign = if text.starts_with('-') && magnitude != "0" { "-" } else { "" };
    format!("{sign}{magnitude}").parse().map(Value::Number).map_err(|_| broken())
}

/// Writes a number of any size, given most significant place first, in base ten.
fn in_decimal(places: &[u32], radix: u32) -> String {
    const LIMB: u64 = 1_000_000_000;
    let mut limbs = vec![0];
    for &place in places {
        let mut carry = u64::from(place);
        for limb in &mut limbs {
            carry += *limb * u64::from(radix);
            (*limb, carry) = (carry % LIMB, carry / LIMB);
        }
        if carry > 0 {
            limbs.push(carry);
        }
    }
    let top = limbs.pop().unwrap_or_default().to_string();
    limbs.iter().rev().fold(top, |text, limb| text + &format!("{limb:09}"))
}

fn float(text: &str) -> Result<Value, String> {
    let text = text.replace('_', "");
    let (mut number, mut weight) = (0.0, 1.0);
    for part in unsigned(&text).rsplit(':') {
        number += part.parse().unwrap_or(f64::NAN) * weight;
        weight *= 60.0;
    }
    let number = if text.starts_with('-') { -number } else { number };
    // Rust and Python choose the same digits and turn to an exponent at the same size, but spell it apart.
    let shortest = format!("{number:?}");
    let python = match shortest.split_once('e') {
        Some((mantissa, power)) => format!("{mantissa}e{:+03}", power.parse::<i32>().unwrap_or_default()),
        None => shortest,
    };
    python.parse().map(Value::Number).map_err(|_| "not a number that JSON can hold; put it in quotes".into())
}
