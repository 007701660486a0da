//! What one snapshot holds of one host.

use consul_mine_client::Entry;
use consul_mine_layout::{Column, DownNote, FunctionName, HostRecord, Manifest, Partial, Presence, Remember};
use consul_mine_target::Doubt;

use super::grains::{Judgement, Verdict};
use super::host::{Details, Session};
use super::json::Json;

/// Kept small: touching new memory is much of a large query's time.
#[derive(Default)]
pub struct Row {
    /// That of the first live key seen.
    pub session: Option<Session>,
    /// The highest `ModifyIndex` among the keys.
    pub changed_at: u64,
    /// The highest among the values.
    pub written_at: u64,
    pub index: Bits,
    pub was_record_read: bool,
    pub has_record: bool,
    /// By the position of the function among the wanted ones.
    pub values: Vec<(usize, Json)>,
    extra: Option<Box<Extra>>,
}

/// The parts that most rows of most queries lack.
#[derive(Default)]
pub struct Extra {
    pub restricted: Vec<usize>,
    pub grains: Option<Judgement>,
    /// `None` for a record that is not wanted, and says nothing that bears on a verdict.
    pub record: Option<Box<HostRecord>>,
    pub manifest: Option<Box<StoredManifest>>,
    pub doubt_by_id: Option<Doubt>,
    pub down_since: Option<DownNote>,
    pub is_unindexed: bool,
    /// The faults are reported only for a host that the answer concerns.
    pub newer_format: Option<u64>,
    /// Keys, each with why it cannot be used.
    pub unreadable: Vec<(String, String)>,
    /// The wanted copies that the snapshot held.
    pub copies: Vec<Column>,
}

pub struct StoredManifest {
    pub manifest: Manifest,
    pub changed_at: u64,
    pub remember: Remember,
}

/// What a query needs of a record. One is parsed only if it holds that, since parsing them all would double the time
/// of a list of the fleet.
#[derive(Clone, Copy, PartialEq)]
pub enum RecordUse {
    WhetherOut,
    /// And whether the host is out.
    WithheldGrains,
    Whole,
}

/// Whether the keys of a row are of one moment.
pub enum Wholeness {
    Whole,
    /// Only the host's record can tell.
    Unknown,
    Changing,
    /// The host died in the middle of a change.
    CutShort,
}

/// One bit for each search of the plan.
#[derive(Clone, Copy, Default)]
pub struct Bits {
    pub matched: u64,
    pub in_doubt: u64,
}

impl Bits {
    pub const ALL_IN_DOUBT: Self = Self { matched: 0, in_doubt: u64::MAX };

    pub fn add(&mut self, other: Self) {
        self.matched |= other.matched;
        self.in_doubt |= other.in_doubt;
    }

    /// What the keys say of a search. `None` if they cannot be relied on for it.
    pub fn verdict(self, search: usize) -> Option<bool> {
        (self.in_doubt >> search & 1 == 0).then_some(self.matched >> search & 1 == 1)
    }
}

impl Row {
    pub fn extra(&self) -> Option<&Extra> {
        self.extra.as_deref()
    }

    pub fn extra_mut(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn take_extra(&mut self) -> Extra {
        self.extra.take().map_or_else(Extra::default, |extra| *extra)
    }

    pub fn judgement(&self) -> Option<&Judgement> {
        self.extra()?.grains.as_ref()
    }

    /// What its grains say, if they were read.
    pub fn verdict(&self) -> Option<&Verdict> {
        self.judgement().map(|judgement| &judgement.verdict)
    }

    pub fn record(&self) -> Option<&HostRecord> {
        self.extra()?.record.as_deref()
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.extra()?.manifest.as_ref().map(|stored| &stored.manifest)
    }

    /// Whether the record says that the host is drained, unready or not yet served.
    pub fn is_out(&self) -> bool {
        self.is_joining() || self.record().is_some_and(|record| record.out.is_some())
    }

    pub fn is_unindexed(&self) -> bool {
        self.extra().is_some_and(|extra| extra.is_unindexed)
    }

    /// Whether only some of its live keys are there yet.
    pub fn is_joining(&self) -> bool {
        self.record().is_some_and(|record| record.partial == Some(Partial::Joining))
    }

    pub fn wholeness(&self) -> Wholeness {
        let Some(extra) = self.extra() else { return Wholeness::Whole };
        let has_partial_copies = self.manifest().is_some_and(|manifest| manifest.partial);
        let is_changing = self.record().is_some_and(|record| record.partial == Some(Partial::Changing));
        match self.has_record {
            true if is_changing || has_partial_copies => Wholeness::Changing,
            false if has_partial_copies => Wholeness::CutShort,
            false if extra.is_unindexed && !self.was_record_read => Wholeness::Unknown,
            _ => Wholeness::Whole,
        }
    }

    /// Whether only Salt's mine can tell if the host has a value of this name.
    pub fn master_may_have(&self, name: &FunctionName) -> bool {
        match (self.manifest(), self.record()) {
            (Some(manifest), _) => manifest.master_may_have(name),
            (None, record) => record.is_some_and(|record| record.master_may_have(name)),
        }
    }

    /// `None` if neither the record nor the manifest was read.
    pub fn withheld_grains(&self) -> Option<&[String]> {
        if self.has_record {
            return Some(self.record().map_or(&[], |record| &record.withheld_grains));
        }
        self.manifest().map(|manifest| manifest.withheld_grains.as_slice())
    }

    /// Whether it holds every value that the snapshot had of the host.
    pub fn took_all_values(&self) -> bool {
        self.verdict() != Some(&Verdict::Differs)
            && self.extra().is_none_or(|extra| extra.unreadable.is_empty())
    }

    pub fn has_value(&self, function: usize) -> bool {
        self.values.iter().any(|(own, _)| *own == function)
    }

    /// Whether the host has a value for a function, or restricts it.
    pub fn has(&self, function: usize) -> bool {
        self.has_value(function) || self.extra().is_some_and(|extra| extra.restricted.contains(&function))
    }

    /// This and the next two fail with why the key cannot be used.
    pub fn add_value(&mut self, function: usize, bytes: Vec<u8>, index: u64) -> Result<(), String> {
        let value = Json::new(bytes).map_err(|error| format!("it is corrupt ({error})"))?;
        self.values.reserve_exact(1);
        self.values.push((function, value));
        self.written_at = self.written_at.max(index);
        Ok(())
    }

    pub fn add_record(&mut self, bytes: &[u8], record_use: RecordUse) -> Result<(), String> {
        self.has_record = true;
        let holds_what_is_needed = |text: &str| {
            text.contains(r#""out""#)
                || text.contains(r#""partial""#)
                || (record_use == RecordUse::WithheldGrains && text.contains(r#""withheld_grains""#))
        };
        if record_use == RecordUse::Whole || std::str::from_utf8(bytes).is_ok_and(holds_what_is_needed) {
            self.extra_mut().record = Some(Box::new(HostRecord::parse(bytes)?));
        }
        Ok(())
    }

    pub fn add_manifest(&mut self, bytes: &[u8], entry: &Entry) -> Result<(), String> {
        let manifest = Manifest::parse(bytes)?;
        // It is left from an earlier session of the host, which may have published anything since.
        if self.has_record && self.session != Some(Session::new(&manifest.session)) {
            return Ok(());
        }
        let remember = manifest.remember(entry.session.filter(|holder| !holder.is_empty()));
        self.extra_mut().manifest =
            Some(Box::new(StoredManifest { manifest, changed_at: entry.modify_index, remember }));
        Ok(())
    }
}

impl Extra {
    /// Why it is open whether the host matches, if it is.
    pub fn take_doubt(&mut self) -> Option<Doubt> {
        match self.grains.as_ref().map(|grains| &grains.verdict) {
            Some(Verdict::InDoubt(doubt)) => Some(doubt.clone()),
            _ => self.doubt_by_id.take(),
        }
    }

    /// `None` if the host has neither a record nor a manifest that can be read.
    pub fn take_details(&mut self) -> Option<Box<Details>> {
        let stored = self.manifest.take();
        let presence = match (&self.record, &stored) {
            (Some(record), _) => Presence::live(record),
            (None, Some(stored)) => {
                Presence::remembered(&stored.manifest, stored.changed_at, self.down_since)
            }
            (None, None) => return None,
        };
        let remembers = stored.as_ref().is_some_and(|stored| stored.remember == Remember::Always);
        let manifest = stored.map(|stored| stored.manifest);
        Some(Box::new(Details { presence, remembers, unindexed: self.is_unindexed, manifest }))
    }
}
