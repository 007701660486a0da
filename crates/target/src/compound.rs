//! The parser of compound targets.
//!
//! ```text
//! or   = and { "or" and }
//! and  = unit { "and" unit | "not" atom }
//! unit = [ "not" ] atom
//! atom = "(" or ")" | term
//! ```

use std::iter::Peekable;
use std::ops::Range;
use std::vec::IntoIter;

use crate::limits::{Budget, MAX_REGEXES, MAX_TERMS};
use crate::{Error, Expr, Kind, Target, Term, Test};

pub(crate) const OPERATORS: [&str; 5] = ["and", "or", "not", "(", ")"];
const MAX_DEPTH: usize = 64;
const SPACES_HINT: &str = "parentheses need a space on each side";

pub(crate) struct Word {
    pub text: String,
    /// Its place in the target. For a word out of a nodegroup, that of the nodegroup's name.
    pub span: Range<usize>,
}

/// The target, and the refusal of its first term that only the master can answer.
pub(crate) fn parse(source: &str, words: Vec<Word>) -> Result<(Target, Option<Error>), Error> {
    let budget = Budget::new(check_size(source, &words)?);
    let mut parser =
        Parser { source, budget, words: words.into_iter().peekable(), terms: Vec::new(), for_master: None };
    let expr = parser.or(0)?;
    match parser.words.next() {
        None => Ok((Target { expr, terms: parser.terms }, parser.for_master)),
        Some(word) if word.text == ")" => Err(parser.error(&word, "this `)` has no `(`")),
        Some(word) => Err(parser.missing_operator(&word)),
    }
}

/// Refuses a target that is too large before any of it is compiled. Returns its number of regular expressions.
fn check_size(source: &str, words: &[Word]) -> Result<usize, Error> {
    let terms = || words.iter().filter(|word| !OPERATORS.contains(&word.text.as_str()));
    let refuse = |word: &Word, problem| Err(Error::new(problem, source, word.span.clone()));
    if let Some(word) = terms().nth(MAX_TERMS) {
        return refuse(
            word,
            format!("a target may have {MAX_TERMS} terms at most; one L@ can list any number of ids"),
        );
    }
    let regexes =
        || terms().filter(|word| matches!(split(&word.text), Ok((Kind::Pcre | Kind::GrainPcre, ..))));
    if let Some(word) = regexes().nth(MAX_REGEXES) {
        return refuse(word, format!("a target may have {MAX_REGEXES} regular expressions at most"));
    }
    Ok(regexes().count())
}

struct Parser<'a> {
    source: &'a str,
    budget: Budget,
    words: Peekable<IntoIter<Word>>,
    terms: Vec<Term>,
    for_master: Option<Error>,
}

impl Parser<'_> {
    fn or(&mut self, depth: usize) -> Result<Expr, Error> {
        let mut parts = vec![self.and(depth)?];
        while self.take("or") {
            parts.push(self.and(depth)?);
        }
        Ok(Expr::Or(parts))
    }

    fn and(&mut self, depth: usize) -> Result<Expr, Error> {
        let mut parts = vec![self.unit(depth)?];
        while self.take("and") || self.words.peek().is_some_and(|word| word.text == "not") {
            parts.push(self.unit(depth)?);
        }
        Ok(Expr::And(parts))
    }

    fn unit(&mut self, depth: usize) -> Result<Expr, Error> {
        if self.take("not") { Ok(Expr::Not(Box::new(self.atom(depth)?))) } else { self.atom(depth) }
    }

    fn atom(&mut self, depth: usize) -> Result<Expr, Error> {
        let Some(word) = self.words.next() else {
            let end = self.source.trim_end().len();
            return Err(Error::new("it ends where a term should follow", self.source, end..end));
        };
        match word.text.as_str() {
            "(" if depth == MAX_DEPTH => {
                Err(self.error(&word, &format!("parentheses nest more than {MAX_DEPTH} deep")))
            }
            "(" => {
                let inner = self.or(depth + 1)?;
                match self.words.next() {
                    Some(next) if next.text == ")" => Ok(inner),
                    Some(next) => Err(self.missing_operator(&next)),
                    None => Err(self.error(&word, &format!("this `(` is never closed ({SPACES_HINT})"))),
                }
            }
            text if OPERATORS.contains(&text) => {
                Err(self.error(&word, &format!("a term should stand here, not `{text}`")))
            }
            text => {
                let (kind, text, delimiter) = split(text).map_err(|problem| self.error(&word, &problem))?;
                let test = Test::new(kind, text, delimiter, &mut self.budget);
                let test = test.map_err(|problem| self.error(&word, &problem))?;
                if let (None, Some(problem)) = (&self.for_master, kind.needs_master()) {
                    self.for_master = Some(self.error(&word, &problem).for_master());
                }
                self.terms.push(Term { text: word.text, test });
                Ok(Expr::Term(self.terms.len() - 1))
            }
        }
    }

    fn take(&mut self, operator: &str) -> bool {
        self.words.next_if(|word| word.text == operator).is_some()
    }

    fn missing_operator(&self, word: &Word) -> Error {
        self.error(word, "`and` or `or` should stand before this (write a space inside a value as `?`)")
    }

    fn error(&self, word: &Word, problem: &str) -> Error {
        let origin = if self.source[word.span.clone()] == word.text {
            String::new()
        } else {
            format!("in the nodegroup, at `{}`: ", word.text)
        };
        Error::new(origin + problem, self.source, word.span.clone())
    }
}

/// The kind, text and delimiter of a word such as `web*`, `G@role:web` or `G|@url|http://x`.
fn split(word: &str) -> Result<(Kind, &str, char), String> {
    let mut chars = word.chars();
    let letter = chars.next().unwrap_or_default();
    let after_letter = chars.as_str();
    let own_delimiter = chars.next().filter(|_| "GPIJ".contains(letter));
    let (delimiter, text) = match (own_delimiter, after_at(chars.as_str()), after_at(after_letter)) {
        (Some(delimiter), Some(text), _) => (delimiter, text),
        (_, _, Some(text)) if letter.is_ascii_uppercase() => (':', text),
        _ if letter.is_ascii_uppercase() && after_letter == "@" => {
            return Err("nothing follows the `@`".into());
        }
        _ if word.starts_with('(') || word.ends_with(')') => return Err(SPACES_HINT.into()),
        _ => return Ok((Kind::Glob, word, ':')),
    };
    let kind = match letter {
        'G' => Kind::Grain,
        'P' => Kind::GrainPcre,
        'L' => Kind::List,
        'E' => Kind::Pcre,
        'S' => Kind::Ipcidr,
        'I' | 'J' => Kind::Pillar,
        'R' => Kind::Range,
        'T' | 'M' => Kind::Resource,
        _ => return Err(format!("`{letter}@` is no kind of target; use G@, P@, L@, E@, S@ or N@")),
    };
    Ok((kind, text, delimiter))
}

fn after_at(text: &str) -> Option<&str> {
    text.strip_prefix('@').filter(|rest| !rest.is_empty())
}
