//! Sorts the entries of one snapshot into a row for each host. No I/O.

use consul_mine_client::Entry;
use consul_mine_layout::escape::unescape;
use consul_mine_layout::index::Evidence;
use consul_mine_layout::{Column, FORMAT, HostRecord};
use consul_mine_target::Runaway;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::grains::{Judge, Verdict};
use crate::host::{Host, Json, Session};
use crate::plan::Plan;

/// By escaped id, in the order of Consul's keys, which leaves little to sort later.
pub type Table = IndexMap<Box<str>, Row, RandomState>;

/// What one snapshot holds of one host. Kept small: touching new memory is much of a large query's time.
#[derive(Default)]
pub struct Row {
    /// A hash of the session of the first key seen.
    pub session: Session,
    /// The highest `ModifyIndex` among the keys.
    pub changed_at: u64,
    pub(crate) index: Bits,
    /// What its grains say, if they were read.
    pub matches: Option<bool>,
    pub has_record: bool,
    pub host: Host,
    pub faults: Option<Box<Faults>>,
}

/// They are reported only for a host that the answer concerns.
#[derive(Default)]
pub struct Faults {
    pub newer_format: Option<u64>,
    pub unreadable: Vec<(Column, String)>,
}

/// One bit for each search of the plan.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bits {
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
    judge: Judge<'a>,
    /// A prefix takes in other hosts than these sorted ones, whose keys are then skipped.
    wanted: Option<&'a [&'a str]>,
    root: String,
    /// Keys come sorted, so a folder is weighed once for all of its keys.
    folder: (String, Meaning),
    rows: Table,
    runaway: Option<Runaway>,
}

impl<'a> Rows<'a> {
    pub fn new(plan: &'a Plan<'a>, wanted: Option<&'a [&'a str]>) -> Self {
        let (judge, root) = (Judge::new(plan.target, &plan.want.grains), plan.prefix.root());
        Self {
            plan,
            judge,
            wanted,
            root,
            folder: (String::new(), Meaning::Nothing),
            rows: Table::default(),
            runaway: None,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        if self.runaway.is_none() {
            self.runaway = self.try_add(entry).err();
        }
    }

    pub fn finish(self) -> Result<Table, Runaway> {
        self.runaway.map_or(Ok(self.rows), Err)
    }

    fn try_add(&mut self, entry: &Entry) -> Result<(), Runaway> {
        // A key that no session holds would never expire, so it is nobody's.
        let Some(session) = Session::of(entry) else { return Ok(()) };
        let Some((folder, id)) = entry.key.strip_prefix(&self.root).and_then(|key| key.rsplit_once('/'))
        else {
            return Ok(());
        };
        if self.folder.0 != folder {
            self.folder = (folder.to_owned(), self.meaning(folder)?);
        }
        if matches!(self.folder.1, Meaning::Nothing)
            || self.wanted.is_some_and(|wanted| wanted.binary_search(&id).is_err())
        {
            return Ok(());
        }
        let new_row = || Row { session, ..Row::default() };
        let row = self.rows.entry(id.into()).or_insert_with(new_row);
        row.changed_at = row.changed_at.max(entry.modify_index);
        if entry.flags > FORMAT {
            // The public keys never change their meaning. The index may have.
            row.faults.get_or_insert_default().newer_format = Some(entry.flags);
            row.index.in_doubt = u64::MAX;
        }
        let corrupt = |error: serde_json::Error| format!("it is corrupt ({error})");
        let outcome = match self.folder.1 {
            Meaning::Index(bits) => {
                row.index.matched |= bits.matched;
                row.index.in_doubt |= bits.in_doubt;
                Ok(())
            }
            Meaning::Value(function) => Json::new(entry.value())
                .map(|value| row.host.add_value(function, value, entry.modify_index))
                .map_err(corrupt),
            Meaning::Restricted(function) => {
                row.host.restrict(function);
                Ok(())
            }
            Meaning::Record => {
                row.has_record = true;
                let record = self.plan.want.records.then(|| HostRecord::parse(&entry.value()).map(Box::new));
                record.transpose().map(|record| row.host.record = record)
            }
            Meaning::Grains => match self.judge.judge(&unescape(id).unwrap_or_default(), &entry.value())? {
                Verdict::Corrupt(error) => Err(corrupt(error) + ", so its host cannot be matched"),
                Verdict::Differs => {
                    row.matches = Some(false);
                    Ok(())
                }
                Verdict::Matches(kept) => {
                    (row.matches, row.host.grains) = (Some(true), kept);
                    Ok(())
                }
            },
            Meaning::Nothing => Ok(()),
        };
        if let Err(why) = outcome {
            row.faults
                .get_or_insert_default()
                .unreadable
                .extend(Column::parse(folder).map(|column| (column, why)));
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
