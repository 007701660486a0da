//! Sorts the entries of one snapshot into a row for each host. No I/O.

use std::collections::{HashMap, HashSet};

use consul_mine_client::Entry;
use consul_mine_layout::escape::unescape;
use consul_mine_layout::index::Evidence;
use consul_mine_layout::{Column, FORMAT};
use consul_mine_target::Runaway;

use super::grains::Picker;
use super::plan::Plan;

/// What one snapshot holds of one host.
#[derive(Default)]
pub struct Row {
    /// The session of the first key seen.
    pub session: String,
    /// The highest `ModifyIndex` among the keys.
    pub changed_at: u64,
    /// The format of its keys, if that is newer than ours.
    pub newer_format: Option<u64>,
    index: Bits,
    /// The values of the wanted functions, by their position.
    pub values: Vec<(usize, Vec<u8>)>,
    /// The highest `ModifyIndex` among the values.
    pub written_at: u64,
    pub restricted: Vec<usize>,
    pub record: Option<Vec<u8>>,
    pub judgement: Option<Judgement>,
}

/// What a host's grains say.
pub enum Judgement {
    Matches { kept_grains: Option<Vec<u8>> },
    Differs,
    Corrupt(String),
}

/// One bit for each search of the plan.
#[derive(Clone, Copy, Default)]
struct Bits {
    matched: u64,
    in_doubt: u64,
}

/// What the keys of one folder mean to this query.
#[derive(Clone, Copy)]
enum Meaning {
    Index(Bits),
    Value(usize),
    Restricted(usize),
    Record,
    Grains,
    Nothing,
}

pub struct Rows<'a> {
    plan: &'a Plan<'a>,
    picker: Picker<'a>,
    /// A prefix takes in other hosts than these, whose keys are then skipped.
    wanted: Option<&'a HashSet<&'a str>>,
    root: String,
    /// Keys come sorted, so a folder is weighed once for all of its keys.
    folder: (String, Meaning),
    /// By escaped id.
    rows: HashMap<String, Row>,
    runaway: Option<Runaway>,
}

impl<'a> Rows<'a> {
    pub fn new(plan: &'a Plan<'a>, wanted: Option<&'a HashSet<&'a str>>) -> Self {
        let (picker, root) = (Picker::new(plan.target, &plan.want.grains), plan.prefix.root());
        Self {
            plan,
            picker,
            wanted,
            root,
            folder: (String::new(), Meaning::Nothing),
            rows: HashMap::new(),
            runaway: None,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        if self.runaway.is_none() {
            self.runaway = self.try_add(entry).err();
        }
    }

    pub fn finish(self) -> Result<HashMap<String, Row>, Runaway> {
        self.runaway.map_or(Ok(self.rows), Err)
    }

    fn try_add(&mut self, entry: &Entry) -> Result<(), Runaway> {
        // A key that no session holds would never expire, so it is nobody's.
        let Some(session) = entry.session.filter(|session| !session.is_empty()) else { return Ok(()) };
        let Some((folder, id)) = entry.key.strip_prefix(&self.root).and_then(|key| key.rsplit_once('/'))
        else {
            return Ok(());
        };
        if self.folder.0 != folder {
            self.folder = (folder.to_owned(), self.meaning(folder)?);
        }
        if matches!(self.folder.1, Meaning::Nothing) || self.wanted.is_some_and(|wanted| !wanted.contains(id))
        {
            return Ok(());
        }
        let row = self
            .rows
            .entry(id.to_owned())
            .or_insert_with(|| Row { session: session.to_owned(), ..Row::default() });
        row.changed_at = row.changed_at.max(entry.modify_index);
        if entry.flags > FORMAT {
            // The public keys never change their meaning. The index may have.
            (row.newer_format, row.index.in_doubt) = (Some(entry.flags), u64::MAX);
        }
        match self.folder.1 {
            Meaning::Index(bits) => {
                row.index.matched |= bits.matched;
                row.index.in_doubt |= bits.in_doubt;
            }
            Meaning::Value(function) => {
                row.values.push((function, entry.value()));
                row.written_at = row.written_at.max(entry.modify_index);
            }
            Meaning::Restricted(function) => row.restricted.push(function),
            Meaning::Record => {
                row.record = Some(if self.plan.want.records { entry.value() } else { Vec::new() })
            }
            Meaning::Grains => {
                row.judgement = Some(match self.picker.parse(&entry.value()) {
                    Ok(grains) if self.plan.target.matches(&unescape(id).unwrap_or_default(), &grains)? => {
                        Judgement::Matches { kept_grains: self.picker.kept(grains) }
                    }
                    Ok(_) => Judgement::Differs,
                    Err(error) => Judgement::Corrupt(error.to_string()),
                });
            }
            Meaning::Nothing => {}
        }
        Ok(())
    }

    fn meaning(&self, folder: &str) -> Result<Meaning, Runaway> {
        let position = |name| self.plan.want.functions.iter().position(|wanted| *wanted == name);
        Ok(match Column::parse(folder) {
            Some(Column::Hosts) => Meaning::Record,
            Some(Column::Grains) => Meaning::Grains,
            Some(Column::Unindexed) => Meaning::Index(Bits { matched: 0, in_doubt: u64::MAX }),
            Some(Column::Data(name)) => position(name).map_or(Meaning::Nothing, Meaning::Value),
            Some(Column::Restricted(name)) => position(name).map_or(Meaning::Nothing, Meaning::Restricted),
            Some(Column::Index(fact)) => {
                let mut bits = Bits::default();
                for (bit, (_, search)) in self.plan.searches.iter().enumerate() {
                    match search.weigh(&fact)? {
                        Some(Evidence::Match) => bits.matched |= 1 << bit,
                        Some(Evidence::SeeGrains) => bits.in_doubt |= 1 << bit,
                        None => {}
                    }
                }
                Meaning::Index(bits)
            }
            None => Meaning::Nothing,
        })
    }
}

impl Row {
    /// What the index says of a search. `None` if the host's index keys cannot be relied on for it.
    pub fn index(&self, search: usize) -> Option<bool> {
        (self.index.in_doubt >> search & 1 == 0).then_some(self.index.matched >> search & 1 == 1)
    }
}
