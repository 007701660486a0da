//! One test of a host: on its id, a grain or its addresses.

use std::collections::BTreeSet;

use crate::limits::{Budget, MAX_REGEX_SOURCE_BYTES, MAX_TERMS};
use crate::pattern::any;
use crate::subnet::Subnet;
use crate::{Glob, GrainTest, Grains, Kind, Pattern, Runaway};

#[derive(Debug)]
pub struct Term {
    /// As it was written.
    pub text: String,
    pub test: Test,
}

#[derive(Debug)]
pub enum Test {
    Id(IdTest),
    Grain(GrainTest),
    Subnet(Subnet),
    /// A term on pillar, a range or a resource. Only [`crate::Target::parse_for_salt`] keeps one.
    ForMaster,
}

/// Matches any of some exact ids, or any of some patterns.
#[derive(Debug, Default)]
pub struct IdTest {
    pub ids: BTreeSet<String>,
    pub patterns: Vec<Pattern>,
    /// Whether it was written as a list, whose author expects each id to be there.
    pub is_list: bool,
}

impl IdTest {
    /// Salt 3008 reads a glob with commas as several globs.
    fn globs(text: &str, budget: &mut Budget) -> Result<Self, String> {
        let mut test = Self::default();
        for part in text.split(',').filter(|part| !part.is_empty()) {
            if !part.contains(['*', '?', '[']) {
                test.ids.insert(part.to_owned());
                continue;
            }
            budget.spend_on_glob(part)?;
            let glob = Glob::new(part);
            if glob.is_literal() {
                test.ids.insert(glob.prefix().to_owned());
            } else {
                test.patterns.push(Pattern::Glob(glob));
            }
            if test.patterns.len() > MAX_TERMS {
                return Err(format!("a glob may hold {MAX_TERMS} patterns at most"));
            }
        }
        Ok(test)
    }

    fn list(text: &str) -> Self {
        let ids = text.split(',').filter(|id| !id.is_empty()).map(str::to_owned).collect();
        Self { ids, is_list: true, ..Self::default() }
    }

    pub fn matches(&self, id: &str) -> Result<bool, Runaway> {
        Ok(self.ids.contains(id) || any(&self.patterns, |pattern| pattern.matches(id))?)
    }
}

impl Test {
    pub(crate) fn new(kind: Kind, text: &str, delimiter: char, budget: &mut Budget) -> Result<Self, String> {
        match kind {
            Kind::Glob => IdTest::globs(text, budget).map(Self::Id),
            Kind::List => Ok(Self::Id(IdTest::list(text))),
            Kind::Pcre => Ok(Self::Id(IdTest {
                patterns: vec![Pattern::regex(text, budget.regex_bytes)?],
                ..IdTest::default()
            })),
            Kind::Grain => {
                budget.spend_on_glob(text)?;
                GrainTest::new(text, delimiter, None).map(Self::Grain)
            }
            Kind::GrainPcre if text.len() > MAX_REGEX_SOURCE_BYTES => {
                Err(format!("a regular expression may have {MAX_REGEX_SOURCE_BYTES} bytes at most"))
            }
            Kind::GrainPcre => GrainTest::new(text, delimiter, Some(budget.regex_bytes)).map(Self::Grain),
            Kind::Ipcidr => Subnet::new(text).map(Self::Subnet),
            Kind::Pillar | Kind::Range | Kind::Resource => Ok(Self::ForMaster),
            Kind::Compound | Kind::Nodegroup => Err("this is an expression, not a single term".into()),
        }
    }

    pub fn matches(&self, id: &str, grains: &Grains) -> Result<bool, Runaway> {
        match self {
            Self::Id(test) => test.matches(id),
            Self::Grain(test) => test.matches(grains),
            Self::Subnet(subnet) => Ok(subnet.matches(grains)),
            Self::ForMaster => Ok(false),
        }
    }
}
