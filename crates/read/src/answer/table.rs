//! Sorts the entries of one snapshot into a row for each host.
//!
//! Entries come in the order of [`Plan::reads`]. So a copy is taken only if the manifest names it and there is no
//! live key.

use consul_mine_client::{Entry, Error};
use consul_mine_layout::escape::unescape;
use consul_mine_layout::{Column, FORMAT, LastingFolder};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::RawEntryApiV1;

use super::grains::{Judge, Verdict};
use super::host::Session;
use super::meaning::Meaning;
use super::row::{Bits, RecordUse, Row};
use crate::plan::span::SortedIds;
use crate::plan::{Parts, Plan};

/// By escaped id, in the order of Consul's keys, which leaves little to sort later.
pub type Table = IndexMap<Box<str>, Row, RandomState>;

pub struct TableBuilder<'a> {
    plan: &'a Plan<'a>,
    judge: Judge<'a>,
    reads_records: bool,
    record_use: RecordUse,
    /// A prefix takes in other hosts than these sorted ones, whose keys are then skipped.
    wanted: Option<SortedIds<'a>>,
    copies_folder: String,
    /// Keys come sorted, so a folder is weighed once for all of its keys.
    folder: (String, Meaning),
    rows: Table,
    error: Option<Error>,
}

impl<'a> TableBuilder<'a> {
    pub fn new(plan: &'a Plan<'a>, parts: Parts, wanted: Option<&'a [&'a str]>) -> Self {
        let record_use = if plan.keeps_records() || parts.manifest {
            RecordUse::Whole
        } else if parts.grains || !parts.values {
            RecordUse::WithheldGrains
        } else {
            RecordUse::WhetherOut
        };
        Self {
            plan,
            judge: Judge::new(plan),
            reads_records: parts.record,
            record_use,
            wanted: wanted.map(SortedIds::new),
            copies_folder: plan.prefix.lasting_folder(LastingFolder::Copies),
            folder: (String::new(), Meaning::Nothing),
            rows: Table::with_capacity_and_hasher(wanted.map_or(0, <[_]>::len), Default::default()),
            error: None,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        let place = match entry.key.strip_prefix(&self.copies_folder) {
            Some(copy) => self.place_copy(copy),
            None => self.place(entry),
        };
        if let Some((position, meaning)) = place
            && let Err(error) = self.fill(position, meaning, entry)
        {
            self.error.get_or_insert(error);
        }
    }

    pub fn finish(self) -> Result<Table, Error> {
        self.error.map_or(Ok(self.rows), Err)
    }

    /// The position of the key's row, and what the key means. `None` for a key that does not count.
    fn place(&mut self, entry: &Entry) -> Option<(usize, Meaning)> {
        let (folder, id) = entry.key.split_at(entry.key.rfind('/')? + 1);
        if self.folder.0 != folder {
            self.folder = (folder.to_owned(), Meaning::of_folder(self.plan, folder));
        }
        let meaning = self.folder.1;
        // A live key that no session holds would never expire, so it is nobody's.
        if matches!(meaning, Meaning::Nothing)
            || (meaning.is_live() && entry.session.is_none_or(str::is_empty))
        {
            return None;
        }
        if let Some(wanted) = &mut self.wanted {
            wanted.position(id)?;
        }
        // The id is copied only for a host's first key.
        let place = self.rows.raw_entry_mut_v1().from_key(id);
        let position = place.index();
        let (_, row) = place.or_insert_with(|| (id.into(), Row::default()));
        row.was_record_read = self.reads_records;
        if row.is_joining() && matches!(meaning, Meaning::Grains | Meaning::Value(_) | Meaning::Restricted(_))
        {
            return None;
        }
        if meaning.is_live() && row.session.is_none() {
            row.session = Session::of(entry);
        }
        Some((position, meaning))
    }

    /// `key` is what follows the folder of the copies.
    fn place_copy(&mut self, key: &str) -> Option<(usize, Meaning)> {
        let (id, column) = key.split_once('/')?;
        let ((position, _, row), column) = (self.rows.get_full_mut(id)?, Column::parse(column)?);
        if !row.manifest()?.names(&column) {
            return None;
        }
        let meaning = match Meaning::of_column(self.plan, &column) {
            Meaning::Grains if row.verdict().is_none() => Meaning::Grains,
            Meaning::Value(function) if !row.has(function) => Meaning::Value(function),
            _ => Meaning::Nothing,
        };
        row.extra_mut().copies.push(column);
        Some((position, meaning))
    }

    fn fill(&mut self, position: usize, meaning: Meaning, entry: &Entry) -> Result<(), Error> {
        let Some((id, row)) = self.rows.get_index_mut(position) else { return Ok(()) };
        row.changed_at = row.changed_at.max(entry.modify_index);
        if entry.flags > FORMAT {
            // The public keys never change their meaning. The index may have.
            row.extra_mut().newer_format = Some(entry.flags);
            row.index.add(Bits::ALL_IN_DOUBT);
        }
        let mut fault = None;
        match meaning {
            Meaning::Index(bits) | Meaning::Hint(bits) => row.index.add(bits),
            Meaning::Unindexed => {
                row.index.add(Bits::ALL_IN_DOUBT);
                row.extra_mut().is_unindexed = true;
            }
            // Two reads may overlap.
            Meaning::Value(function)
                if row.has_value(function) || row.verdict() == Some(&Verdict::Differs) => {}
            Meaning::Value(function) => {
                fault = row.add_value(function, entry.decode()?, entry.modify_index).err()
            }
            Meaning::Restricted(function) => row.extra_mut().restricted.push(function),
            Meaning::Record => fault = row.add_record(&entry.decode()?, self.record_use).err(),
            Meaning::Manifest => fault = row.add_manifest(&entry.decode()?, entry).err(),
            Meaning::DownSince => row.extra_mut().down_since = serde_json::from_slice(&entry.decode()?).ok(),
            Meaning::Grains => {
                let id = unescape(id).unwrap_or_default();
                let judgement = self.judge.judge(&id, &entry.decode()?, row.withheld_grains());
                if let Verdict::Corrupt(error) = &judgement.verdict {
                    fault = Some(format!("it is corrupt ({error}), so its host cannot be matched"));
                }
                row.extra_mut().grains = Some(judgement);
            }
            Meaning::Nothing => {}
        }
        if let Some(why) = fault {
            row.extra_mut().unreadable.push((entry.key.to_string(), why));
        }
        Ok(())
    }
}
