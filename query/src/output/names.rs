//! Names that are valid for an Ansible group or a Prometheus label.

use std::collections::{BTreeMap, BTreeSet};

/// The letters and digits that a tool takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Letters {
    Any,
    Ascii,
}

/// A name for each of the texts, and no two the same. Punctuation becomes `_`, unless two texts would then share a
/// name: in those it is spelled by its code, as `_x2D_`.
pub fn names<'a>(texts: impl IntoIterator<Item = &'a str>, letters: Letters) -> BTreeMap<&'a str, String> {
    let texts: BTreeSet<_> = texts.into_iter().collect();
    let mut uses = BTreeMap::<_, usize>::new();
    for text in &texts {
        *uses.entry(name(text, letters, false)).or_default() += 1;
    }
    texts.into_iter().map(|text| (text, name(text, letters, uses[&name(text, letters, false)] > 1))).collect()
}

fn name(text: &str, letters: Letters, spells_punctuation: bool) -> String {
    let mut name = String::new();
    for c in text.chars() {
        if c == '_' || c.is_ascii_alphanumeric() || (letters == Letters::Any && c.is_alphanumeric()) {
            name.push(c);
        } else if c.is_ascii() && !spells_punctuation {
            name.push('_');
        } else {
            name += &format!("_x{:X}_", u32::from(c));
        }
    }
    if name.starts_with(char::is_alphabetic) { name } else { format!("grain_{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_texts_get_different_names() {
        let names = |texts: &[&'static str], letters| {
            Vec::from_iter(names(texts.iter().copied(), letters).into_values())
        };
        assert_eq!(
            names(&["env_прод", "env_тест", "os_a-b"], Letters::Any),
            ["env_прод", "env_тест", "os_a_b"]
        );
        assert_eq!(names(&["a-b", "a.b", "a_b"], Letters::Any), ["a_x2D_b", "a_x2E_b", "a_b"]);
        assert_eq!(names(&["1", "é", "я"], Letters::Ascii), ["grain_1", "grain__xE9_", "grain__x44F_"]);
    }
}
