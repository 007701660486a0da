//! Sorts the entries of one snapshot into a row for each host. No I/O.
//!
//! Entries come in the order of [`crate::batch`]: the record and the manifest, then the live keys, then the
//! copies. So a copy is taken only if the manifest names it and there is no live key.

use consul_mine_client::Entry;
use consul_mine_layout::escape::unescape;
use consul_mine_layout::index::Evidence;
use consul_mine_layout::{Column, FORMAT, HostRecord, Manifest};
use consul_mine_target::Runaway;
use indexmap::map::RawEntryApiV1;

use crate::grains::{Judge, Verdict};
use crate::plan::Plan;
use crate::row::{Bits, Row, StoredManifest, Table};
use crate::sorted_ids::SortedIds;
use crate::{Error, Json, Session};

/// What a key means to this query.
#[derive(Clone, Copy)]
enum Meaning {
    Index(Bits),
    Unindexed,
    Value(usize),
    Restricted(usize),
    Record,
    Grains,
    Manifest,
    Sighting,
    Hint(Bits),
    Nothing,
}

pub struct Rows<'a> {
    plan: &'a Plan<'a>,
    judge: Judge<'a>,
    /// A prefix takes in other hosts than these sorted ones, whose keys are then skipped.
    wanted: Option<SortedIds<'a>>,
    root: String,
    /// Keys come sorted, so a folder is weighed once for all of its keys.
    folder: (String, Meaning),
    rows: Table,
    error: Option<Error>,
}

impl<'a> Rows<'a> {
    pub fn new(plan: &'a Plan<'a>, wanted: Option<&'a [&'a str]>) -> Self {
        Self {
            plan,
            judge: Judge::new(plan.target, &plan.query.want.grains),
            wanted: wanted.map(SortedIds::new),
            root: plan.prefix.root(),
            folder: (String::new(), Meaning::Nothing),
            rows: Table::with_capacity_and_hasher(wanted.map_or(0, <[_]>::len), Default::default()),
            error: None,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        if self.error.is_none() {
            self.error = self.try_add(entry).err();
        }
    }

    pub fn finish(self) -> Result<Table, Error> {
        self.error.map_or(Ok(self.rows), Err)
    }

    fn try_add(&mut self, entry: &Entry) -> Result<(), Error> {
        let Some(key) = entry.key.strip_prefix(&self.root) else { return Ok(()) };
        if let Some(copy) = key.strip_prefix("copies/") {
            return self.add_copy(copy, entry);
        }
        let Some((folder, id)) = key.rsplit_once('/') else { return Ok(()) };
        if self.folder.0 != folder {
            self.folder = (folder.to_owned(), self.meaning(folder)?);
        }
        let meaning = self.folder.1;
        let is_live = match meaning {
            Meaning::Nothing => return Ok(()),
            Meaning::Manifest | Meaning::Sighting | Meaning::Hint(_) => false,
            // A live key that no session holds would never expire, so it is nobody's.
            _ if entry.session.is_none_or(str::is_empty) => return Ok(()),
            _ => true,
        };
        if self.wanted.as_mut().is_some_and(|wanted| wanted.position(id).is_none()) {
            return Ok(());
        }
        // The id is copied only for a host's first key.
        let place = self.rows.raw_entry_mut_v1().from_key(id);
        let position = place.index();
        let (_, row) = place.or_insert_with(|| (id.into(), Row::default()));
        if is_live && row.session.is_none() {
            row.session = Session::of(entry);
        }
        self.fill(position, meaning, entry)
    }

    /// `key` is what follows `copies/`.
    fn add_copy(&mut self, key: &str, entry: &Entry) -> Result<(), Error> {
        let Some((id, name)) = key.split_once('/') else { return Ok(()) };
        let (Some((position, _, row)), Some(column)) = (self.rows.get_full(id), Column::parse(name)) else {
            return Ok(());
        };
        if !row.manifest().is_some_and(|manifest| manifest.names(&column)) {
            return Ok(());
        }
        let meaning = match self.meaning_of(&column)? {
            Meaning::Grains if row.verdict().is_none() => Meaning::Grains,
            value @ Meaning::Value(_) => value,
            _ => Meaning::Nothing,
        };
        self.rows[position].extra_mut().copies.push(column);
        self.fill(position, meaning, entry)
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
            Meaning::Value(function) if row.has(function) || row.verdict() == Some(&Verdict::Differs) => {}
            Meaning::Value(function) => match Json::new(entry.decode()?) {
                Ok(value) => {
                    row.values.reserve_exact(1);
                    row.values.push((function, value));
                    row.written_at = row.written_at.max(entry.modify_index);
                }
                Err(error) => fault = Some(format!("it is corrupt ({error})")),
            },
            Meaning::Restricted(function) => row.extra_mut().restricted.push(function),
            Meaning::Record => fault = add_record(row, &entry.decode()?, self.plan.keeps_records()).err(),
            Meaning::Manifest => fault = add_manifest(row, &entry.decode()?, entry).err(),
            Meaning::Sighting => row.extra_mut().sighting = serde_json::from_slice(&entry.decode()?).ok(),
            Meaning::Grains => {
                let withheld = row.withheld_grains();
                let judgement =
                    self.judge.judge(&unescape(id).unwrap_or_default(), &entry.decode()?, withheld)?;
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

    fn meaning(&self, folder: &str) -> Result<Meaning, Runaway> {
        if let Some(fact) = folder.strip_prefix("hints/") {
            return self.weigh(fact).map(Meaning::Hint);
        }
        Ok(match folder {
            "manifests" => Meaning::Manifest,
            "down" => Meaning::Sighting,
            "unhinted" => Meaning::Hint(Bits::ALL_IN_DOUBT),
            _ => {
                return Column::parse(folder).map_or(Ok(Meaning::Nothing), |column| self.meaning_of(&column));
            }
        })
    }

    fn meaning_of(&self, column: &Column) -> Result<Meaning, Runaway> {
        let position = |name| self.plan.functions.iter().find(|own| own.name == name).map(|own| own.position);
        Ok(match column {
            Column::Hosts => Meaning::Record,
            Column::Grains => Meaning::Grains,
            Column::Unindexed => Meaning::Unindexed,
            Column::Settled | Column::Returned => Meaning::Nothing,
            Column::Data(name) => position(name).map_or(Meaning::Nothing, Meaning::Value),
            Column::Restricted(name) => position(name).map_or(Meaning::Nothing, Meaning::Restricted),
            Column::Index(fact) => Meaning::Index(self.weigh(fact)?),
        })
    }

    fn weigh(&self, fact: &str) -> Result<Bits, Runaway> {
        let mut bits = Bits::default();
        for (bit, (_, search)) in self.plan.searches.iter().enumerate() {
            match search.weigh(fact)? {
                Some(Evidence::Match) => bits.matched |= 1 << bit,
                Some(Evidence::SeeGrains) => bits.in_doubt |= 1 << bit,
                None => {}
            }
        }
        Ok(bits)
    }
}

/// Unless it is wanted whole, a record is parsed only if it has a field that bears on a verdict. Few do, and
/// parsing them all would double the time of a list of the fleet.
fn add_record(row: &mut Row, bytes: &[u8], is_wanted: bool) -> Result<(), String> {
    row.has_record = true;
    let bears_on_verdict = |text: &str| text.contains(r#""out""#) || text.contains(r#""withheld_grains""#);
    if is_wanted || std::str::from_utf8(bytes).is_ok_and(bears_on_verdict) {
        row.extra_mut().record = Some(Box::new(HostRecord::parse(bytes)?));
    }
    Ok(())
}

fn add_manifest(row: &mut Row, bytes: &[u8], entry: &Entry) -> Result<(), String> {
    let manifest = Manifest::parse(bytes)?;
    // An agent that knows nothing of manifests has taken over from the one that wrote it.
    if row.has_record && row.session != Some(Session::new(&manifest.session)) {
        return Ok(());
    }
    let stored =
        StoredManifest { manifest, changed_at: entry.modify_index, is_lasting: Session::of(entry).is_none() };
    row.extra_mut().manifest = Some(Box::new(stored));
    Ok(())
}
