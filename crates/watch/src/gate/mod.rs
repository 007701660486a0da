//! All that a watch knows, and what it shows of that. No I/O, and no clock of its own.
//!
//! - A deliberate change always passes. So does the loss of a few hosts, once it has settled.
//! - A loss that looks like a fault of Consul or of the network is held: the host stays as it last was, until it is
//!   back, a newcomer takes its place, or the grace period ends.
//! - No loss empties the answer.
//! - Each host is held for itself, so one host's trouble delays no other's change.

mod member;
mod settle;
mod strict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use consul_mine_layout::HostId;
use consul_mine_read::{Error, Failing, Host, Query, Unjudged};
use member::{Case, Kind, Loss, Member, Version, datacenter_of, is_same};
use settle::Settle;
use strict::Strict;
use tokio::time::Instant;

use crate::Reading;
use crate::evidence::{ByDatacenter, Facts};

/// Hosts that are cut off together expire one by one, over the half TTL between their renewals.
const TOGETHER: Duration = Duration::from_secs(10);
/// Fewer than this, one by one, are no sign of a common cause.
const MIN_CASCADE: usize = 3;
/// By then every live agent has repaired a restore, and the dead hosts that it brought back have expired.
const REPAIR: Duration = Duration::from_secs(120);
/// Agents retry this often at most. Until the first is back, nothing tells a wiped mine from an empty one.
const FIRST_RETURN: Duration = Duration::from_secs(5);
/// No wait covers the records of lost hosts, which may come to say that they are drained or evicted.
const READ_WHILE_LOST: Duration = Duration::from_secs(2);
const READ_LATER_PER_LOST: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// How long every answer has to stay the same. With `None`, the first change after a quiet time shows at once.
    pub settle: Option<Duration>,
    /// How long a loss is held.
    pub grace: Duration,
    /// With `None`, only a deliberate change can empty the answer.
    pub min_hosts: Option<usize>,
}

/// How hosts become an answer.
pub trait View {
    /// False if the answer would leave this host out.
    fn shows(&self, id: &HostId, host: &Host) -> bool;
    /// The hosts are sorted by id.
    fn draft(&self, hosts: Vec<(HostId, Host)>) -> Draft;
}

pub struct Draft {
    pub text: String,
    /// What `min_hosts` is held against.
    pub hosts: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Answer(Arc<str>),
    /// Those that the last reading did not have.
    Warnings(Vec<String>),
    /// These hosts can no longer be judged, and keep the places that they last had.
    Unjudged(Vec<Unjudged>),
    /// The last answer stays until Consul can be read.
    Unreadable(Error),
    Readable,
    Refilling,
    Holding {
        lost: usize,
        of: usize,
    },
    HoldingOlderKeys {
        hosts: usize,
        limit: Duration,
    },
    Displaced(Vec<HostId>),
    AllBack,
    GraceOver,
    /// These many lost hosts stay, since the answer has no other.
    KeepingLast(usize),
    TooFew(usize),
    /// The query is strict.
    Failing(Vec<Failing>),
    FailingGraceOver,
}

pub struct Gate<'a, V> {
    query: &'a Query,
    rules: Rules,
    /// How long older keys are held back.
    repair: Duration,
    view: &'a V,
    members: BTreeMap<HostId, Member>,
    /// Those of the last reading. `None` before the first.
    indexes: Option<BTreeMap<String, u64>>,
    /// When each of the recent losses passed.
    passed: BTreeMap<HostId, Instant>,
    /// The hosts that could not be judged.
    unjudged: BTreeSet<HostId>,
    consul: Consul,
    strict: Strict,
    settle: Settle,
    /// The last answer that was shown.
    shown: Option<Arc<str>>,
    needs_draft: bool,
    /// A host has written since the reading, and is held until the next.
    needs_read: bool,
    told: Told,
    events: Vec<Event>,
}

#[derive(Clone, Copy, PartialEq)]
enum Consul {
    Whole,
    Refilling,
    Unreadable { is_outage: bool },
}

/// What has been said already, and still holds.
#[derive(Default)]
struct Told {
    of_reading: BTreeSet<String>,
    of_draft: BTreeSet<String>,
    holding: bool,
    too_few: bool,
    keeping_last: bool,
    outage: bool,
}

impl<'a, V: View> Gate<'a, V> {
    /// If reads may be stale, older keys prove no restore.
    pub fn new(query: &'a Query, rules: Rules, may_be_stale: bool, view: &'a V) -> Self {
        Self {
            query,
            rules,
            repair: if rules.grace.is_zero() || may_be_stale { rules.grace } else { rules.grace.max(REPAIR) },
            view,
            members: BTreeMap::new(),
            indexes: None,
            passed: BTreeMap::new(),
            unjudged: BTreeSet::new(),
            consul: Consul::Whole,
            strict: Strict::new(rules.grace),
            settle: Settle::new(rules.settle),
            shown: None,
            needs_draft: false,
            needs_read: false,
            told: Told::default(),
            events: Vec::new(),
        }
    }

    /// The hosts whose change [`Self::take`] cannot judge without evidence, by datacenter.
    pub fn suspects(&self, reading: &Reading) -> BTreeMap<String, Vec<HostId>> {
        let mut suspects: BTreeMap<String, Vec<HostId>> = BTreeMap::new();
        let mut note = |id: &HostId, member: &Member, host: Option<&Host>| {
            let datacenter = host.map_or(member.datacenter(), datacenter_of);
            let is_judged = || reading.found.unjudged.binary_search_by(|own| own.id.cmp(id)).is_err();
            if member.is_suspect(self.query, host) && is_judged() && reading.indexes.contains_key(datacenter)
            {
                suspects.entry(datacenter.to_owned()).or_default().push(id.clone());
            }
        };
        let mut hosts = reading.found.hosts.iter().peekable();
        for (id, member) in &self.members {
            while let Some((id, host)) = hosts.next_if(|(own, _)| own < id) {
                note(id, &self.newcomer(id, host), Some(host));
            }
            note(id, member, hosts.next_if(|(own, _)| own == id).map(|(_, host)| host));
        }
        hosts.for_each(|(id, host)| note(id, &self.newcomer(id, host), Some(host)));
        suspects
    }

    fn newcomer(&self, id: &HostId, host: &Host) -> Member {
        let since = if self.unjudged.contains(id) { 0 } else { self.index_in(datacenter_of(host)) };
        Member { since, ..Member::default() }
    }

    /// The index that the last reading reflects, or 0 if it lacked the datacenter.
    fn index_in(&self, datacenter: &str) -> u64 {
        self.indexes.as_ref().and_then(|indexes| indexes.get(datacenter).copied()).unwrap_or(0)
    }

    /// Gives the error back if it is a mistake: a token or a target that has never worked.
    pub fn take_error(&mut self, error: Error) -> Result<(), Error> {
        let is_outage = error.is_outage();
        if !is_outage && self.indexes.is_none() {
            return Err(error);
        }
        let unreadable = Consul::Unreadable { is_outage };
        if std::mem::replace(&mut self.consul, unreadable) != unreadable {
            self.events.push(Event::Unreadable(error));
        }
        self.told.outage = true;
        // What was waiting to be shown may be out of date.
        self.settle.cancel();
        Ok(())
    }

    /// Takes what Consul has now. Fails if the first reading has only hosts that cannot be judged.
    pub fn take(&mut self, reading: Reading, evidence: &ByDatacenter, now: Instant) -> Result<(), Error> {
        let found = &reading.found;
        if self.indexes.is_none() && found.hosts.is_empty() && self.rules.min_hosts != Some(0) {
            found.unjudged.first().map_or(Ok(()), |host| Err(Error::Unjudged(host.clone())))?;
        }
        let follows_outage = matches!(self.consul, Consul::Unreadable { .. });
        let is_disrupted = reading.is_disrupted || follows_outage;
        if follows_outage {
            self.events.push(Event::Readable);
        }
        if found.refill.is_some() && self.consul != Consul::Refilling {
            self.events.push(Event::Refilling);
        }
        self.consul = if found.refill.is_some() { Consul::Refilling } else { Consul::Whole };
        if self.strict.note_failing(found.failing.iter().map(|own| own.id.clone()).collect(), now) {
            self.events.push(Event::Failing(found.failing.clone()));
        }
        let unnamed: Vec<_> =
            found.unjudged.iter().filter(|own| !self.unjudged.contains(&own.id)).cloned().collect();
        self.events.extend((!unnamed.is_empty()).then_some(Event::Unjudged(unnamed)));
        let warnings = found.warnings.iter().map(ToString::to_string);
        let warnings = warnings.chain(reading.polling.map(|why| why.to_string())).collect();
        self.events.extend(news(&mut self.told.of_reading, warnings));

        self.follow_indexes(&reading, evidence);
        self.judge_all(reading, evidence, now);
        self.accept_deliberate();
        self.hold_faults(is_disrupted, now);
        if self.holds().next().is_none() && std::mem::take(&mut self.told.holding) {
            self.events.push(Event::AllBack);
        }
        self.displace();
        self.needs_draft = true;
        Ok(())
    }

    /// After a wipe or a restore, new keys can have lower indexes than those that were seen.
    fn follow_indexes(&mut self, reading: &Reading, evidence: &ByDatacenter) {
        for (datacenter, index) in &reading.indexes {
            let before = self.index_in(datacenter);
            // A host that is newer than a restored snapshot speaks of a wipe too, but at a new index.
            let wiped_at = evidence.get(datacenter).and_then(|evidence| evidence.wiped_at);
            let is_wiped =
                wiped_at.is_some_and(|at| at <= before) && !self.a_session_lives(reading, datacenter);
            let highest_old = if is_wiped { 0 } else { *index };
            if highest_old < before {
                let members = self.members.values_mut().filter(|member| member.datacenter() == datacenter);
                members.for_each(|member| member.since = member.since.min(highest_old));
                self.indexes.get_or_insert_default().insert(datacenter.clone(), highest_old);
            }
        }
    }

    fn a_session_lives(&self, reading: &Reading, datacenter: &str) -> bool {
        reading.found.hosts.iter().filter(|(_, host)| datacenter_of(host) == datacenter).any(|(id, host)| {
            let kept = self.members.get(id).and_then(Member::kept_host);
            host.session.is_some() && kept.is_some_and(|kept| kept.session == host.session)
        })
    }

    fn judge_all(&mut self, reading: Reading, evidence: &ByDatacenter, now: Instant) {
        let Reading { found, indexes, .. } = reading;
        let newcomers = found.hosts.iter().filter(|(id, _)| !self.members.contains_key(id));
        // A map that is built at once has full nodes, and so takes half the memory.
        let mut newcomers = newcomers.map(|(id, host)| (id.clone(), self.newcomer(id, host))).collect();
        self.members.append(&mut newcomers);
        self.unjudged = found.unjudged.iter().map(|host| host.id.clone()).collect();
        self.needs_read = false;
        let (mut hosts, no_facts) = (found.hosts.iter().peekable(), Facts::default());
        for (id, member) in &mut self.members {
            let host = hosts.next_if(|(own, _)| own == id).map(|(_, host)| host);
            if self.unjudged.contains(id) {
                // Whatever it says once it can be judged is news, however long ago it said so.
                (member.latest, member.loss, member.since) = (member.kept.clone(), None, 0);
                continue;
            }
            let datacenter = host.map_or(member.datacenter(), datacenter_of);
            let (evidence, index) = (evidence.get(datacenter), indexes.get(datacenter));
            let case = Case {
                facts: evidence.and_then(|own| own.hosts.get(id)).unwrap_or(&no_facts),
                has_records: evidence.is_none_or(|own| !own.lacks_records),
                index: index.copied().unwrap_or(0),
            };
            let mut kind = member.judge(self.query, host, &case);
            self.needs_read |= kind == Some(Kind::RolledBack) && host.is_some() && case.is_ahead();

            member.latest = host.map(|host| {
                let same = member.latest.take().filter(|own| is_same(self.query, &own.host, host));
                same.unwrap_or_else(|| Version {
                    is_visible: self.view.shows(id, host),
                    host: host.clone().into(),
                })
            });
            if !member.was_visible() {
                kind = kind.filter(|kind| *kind == Kind::RolledBack);
            } else if member.latest.as_ref().is_some_and(|own| !own.is_visible && own.host.has_values()) {
                kind = kind.or(Some(Kind::Blank));
            }
            member.loss = match (kind, member.loss) {
                (None, _) => None,
                (Some(kind), Some(before))
                    if (kind == Kind::RolledBack) == (before.kind == Kind::RolledBack) =>
                {
                    Some(Loss { kind, ..before })
                }
                (Some(kind), _) => Some(Loss { kind, began: now, held_until: None }),
            };
        }
        self.indexes = Some(indexes);
    }

    /// While a strict query waits for a function, only a departure passes.
    fn accept_deliberate(&mut self) {
        let (is_waiting, failing) = (self.strict.deadline().is_some(), self.strict.failing().clone());
        self.accept(|id, member| {
            member.loss.is_none() && (!is_waiting || (member.latest.is_none() && !failing.contains(id)))
        });
    }

    fn accept(&mut self, mut which: impl FnMut(&HostId, &Member) -> bool) {
        let Some(indexes) = &self.indexes else { return };
        self.members.retain(|id, member| {
            if !self.unjudged.contains(id) && which(id, member) {
                let datacenter = member.latest.as_ref().map_or("", |own| datacenter_of(&own.host));
                member.accept(indexes.get(datacenter).copied().unwrap_or(0));
            }
            member.kept.is_some() || member.latest.is_some()
        });
    }

    /// Decides which losses are held, and for how long.
    fn hold_faults(&mut self, is_disrupted: bool, now: Instant) {
        self.passed.retain(|id, at| now < *at + TOGETHER && !self.members.contains_key(id));
        let is_new = |loss: &Loss, kind| loss.kind == kind && loss.held_until.is_none();
        let older = self.losses().filter(|loss| is_new(loss, Kind::RolledBack)).count();
        // Keys that a write has overtaken are no sign of a restore.
        let is_restored = older > 0 && !self.needs_read;
        let is_fault =
            is_disrupted || is_restored || self.consul == Consul::Refilling || self.are_most_lost();

        let (grace, repair) = (self.rules.grace, self.repair);
        // Hosts that are lost together are given up together. After a disruption, each has its full time again.
        let recent = self.members.values().filter(|own| own.is_absent()).filter_map(Member::held_until);
        let joint = recent.filter(|until| !is_disrupted && now + grace <= *until + TOGETHER).max();
        for loss in self.members.values_mut().filter_map(|member| member.loss.as_mut()) {
            if loss.held_until.is_none() || is_disrupted {
                loss.held_until = match loss.kind {
                    Kind::RolledBack => Some(now + repair),
                    Kind::MissingKeys => Some(now + grace),
                    Kind::Gone | Kind::Unready => is_fault.then(|| joint.unwrap_or(now + grace)),
                    Kind::Blank => None,
                };
            }
        }

        let lost =
            self.losses().filter(|loss| loss.held_until.is_some() && loss.kind != Kind::RolledBack).count();
        if lost > 0 && !std::mem::replace(&mut self.told.holding, true) {
            self.events
                .push(Event::Holding { lost: lost + self.passed.len(), of: self.size() + self.passed.len() });
        }
        if is_restored {
            self.told.holding = true;
            self.events.push(Event::HoldingOlderKeys { hosts: older, limit: repair });
        }
    }

    fn losses(&self) -> impl Iterator<Item = Loss> {
        self.members.values().filter_map(|member| member.loss)
    }

    fn holds(&self) -> impl Iterator<Item = Instant> {
        self.members.values().filter_map(Member::held_until)
    }

    /// How many hosts the answer had before the latest losses and newcomers.
    fn size(&self) -> usize {
        self.members.values().filter(|member| member.was_visible() && !member.is_new).count()
    }

    fn are_most_lost(&self) -> bool {
        let lost = self.members.values().filter(|member| member.is_absent()).count();
        let (hosts, earlier) = (self.size(), self.passed.len());
        let is_cascade = lost + earlier >= MIN_CASCADE && 2 * (lost + earlier) > hosts + earlier;
        lost > 0 && (2 * lost > hosts || is_cascade)
    }

    /// Each newcomer takes the place of the host that has been lost the longest. While Consul is refilling, that
    /// host may be the next to return.
    fn displace(&mut self) {
        if self.consul != Consul::Whole {
            return;
        }
        let newcomers =
            self.members.values_mut().map(|own| usize::from(std::mem::take(&mut own.is_new))).sum();
        let absent = self.members.iter().filter(|(_, member)| member.is_absent());
        let mut absent: Vec<_> = absent.filter_map(|(id, own)| Some((own.loss?.began, id.clone()))).collect();
        absent.sort_unstable();
        let displaced: BTreeSet<_> = absent.into_iter().take(newcomers).map(|(_, id)| id).collect();
        if !displaced.is_empty() {
            self.accept(|id, _| displaced.contains(id));
            self.told.holding = self.told.holding && self.holds().next().is_some();
            self.events.push(Event::Displaced(displaced.into_iter().collect()));
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        if matches!(self.consul, Consul::Unreadable { .. }) {
            return None;
        }
        [self.end_of_hold(), self.strict.deadline(), self.settle.deadline()].into_iter().flatten().min()
    }

    fn end_of_hold(&self) -> Option<Instant> {
        self.holds().min().filter(|_| self.consul == Consul::Whole && !self.told.keeping_last)
    }

    /// How long after the last reading there should be another, even if no wait ends.
    pub fn read_again_after(&self) -> Option<Duration> {
        let lost =
            u32::try_from(self.losses().filter(|loss| loss.kind != Kind::Blank).count()).unwrap_or(u32::MAX);
        if self.needs_read {
            return Some(Duration::ZERO);
        }
        (lost > 0 || self.consul != Consul::Whole).then(|| READ_WHILE_LOST + READ_LATER_PER_LOST * lost)
    }

    pub fn note_read_asked(&mut self) {
        self.needs_read = false;
    }

    /// Does what is due, and returns all that has happened since the last call.
    pub fn advance(&mut self, now: Instant) -> Vec<Event> {
        if self.indexes.is_some() && !matches!(self.consul, Consul::Unreadable { .. }) {
            self.end_holds(now);
            if std::mem::take(&mut self.needs_draft) {
                self.draft(now);
            }
            if let Some(draft) = self.settle.take_due(now) {
                self.show(draft, now);
            }
        }
        std::mem::take(&mut self.events)
    }

    fn end_holds(&mut self, now: Instant) {
        if self.strict.deadline().is_some_and(|deadline| deadline <= now) {
            self.strict.give_up();
            self.events.push(Event::FailingGraceOver);
            self.accept_deliberate();
            self.displace();
            self.needs_draft = true;
        }
        let is_over = |member: &Member| member.held_until().is_some_and(|until| until <= now);
        let was_keeping_last = std::mem::take(&mut self.told.keeping_last);
        if self.consul != Consul::Whole || !self.members.values().any(is_over) {
            return;
        }
        let stays = |own: &Member| {
            if own.held_until().is_some() && !is_over(own) { own.was_visible() } else { own.is_visible() }
        };
        let mut members = self.members.values();
        if self.rules.min_hosts != Some(0) && !members.any(stays) && self.size() > 0 {
            if !was_keeping_last {
                self.events.push(Event::KeepingLast(self.size()));
            }
            self.told.keeping_last = true;
            return;
        }
        self.accept(|_, member| is_over(member));
        self.events.push(Event::GraceOver);
        self.told.holding = false;
        // Those that were lost later go with them, unless they look like a fault by themselves.
        if !self.are_most_lost() {
            let absent = self.members.values_mut().filter(|member| member.is_absent());
            absent.filter_map(|member| member.loss.as_mut()).for_each(|loss| loss.held_until = None);
        }
        self.needs_draft = true;
    }

    /// Whether the losses that are not held have to stay all the same.
    fn keeps_all(&self) -> bool {
        let stays =
            |own: &Member| if own.held_until().is_some() { own.was_visible() } else { own.is_visible() };
        self.strict.deadline().is_some()
            || (self.rules.min_hosts != Some(0) && !self.members.values().any(stays))
    }

    fn draft(&mut self, now: Instant) {
        if self.shown.is_none() && (self.consul == Consul::Refilling || self.strict.deadline().is_some()) {
            return self.settle.cancel();
        }
        let keeps_all = self.keeps_all();
        let hosts = self.members.iter().filter_map(|(id, own)| {
            let version = if keeps_all || own.held_until().is_some() { &own.kept } else { &own.latest };
            Some((id.clone(), Host::clone(&version.as_ref()?.host)))
        });
        let mut draft = self.view.draft(hosts.collect());
        self.events.extend(news(&mut self.told.of_draft, std::mem::take(&mut draft.warnings)));
        if self.shown.as_deref() == Some(&draft.text) {
            self.settle.cancel();
            self.told.too_few = false;
            return self.pass_losses(now);
        }
        let is_empty = !self.members.values().any(|own| own.was_visible() || own.is_visible());
        draft.hosts = draft.hosts.min(self.members.values().filter(|own| own.is_visible()).count());
        if self.shown.is_none() {
            let wait = if is_empty && self.told.outage { FIRST_RETURN } else { Duration::ZERO };
            return self.settle.offer_first(draft, now + wait);
        }
        let has_loss =
            !keeps_all && self.members.values().any(|own| own.is_absent() && own.held_until().is_none());
        self.settle.offer(draft, has_loss || is_empty, now);
    }

    fn show(&mut self, draft: Draft, now: Instant) {
        self.pass_losses(now);
        let least = self.rules.min_hosts.unwrap_or(usize::from(self.shown.is_none()));
        let had_too_few = std::mem::replace(&mut self.told.too_few, draft.hosts < least);
        if !self.told.too_few {
            self.events.push(Event::Answer(self.shown.insert(draft.text.into()).clone()));
        } else if !had_too_few {
            self.events.push(Event::TooFew(draft.hosts));
        }
    }

    /// The answer has settled. Until then, a hold could still take back the losses that were about to pass.
    fn pass_losses(&mut self, now: Instant) {
        let passes = |member: &Member| member.loss.is_some() && member.held_until().is_none();
        if self.members.values().any(passes) && !self.keeps_all() {
            let absent = self.members.iter().filter(|(_, member)| passes(member) && member.is_absent());
            self.passed.extend(absent.map(|(id, _)| (id.clone(), now)));
            self.accept(|_, member| passes(member));
        }
    }
}

/// Replaces what was `told`, and returns the warnings that it did not have.
fn news(told: &mut BTreeSet<String>, warnings: Vec<String>) -> Option<Event> {
    let before = std::mem::replace(told, warnings.iter().cloned().collect());
    let new: Vec<_> = warnings.into_iter().filter(|warning| !before.contains(warning)).collect();
    (!new.is_empty()).then_some(Event::Warnings(new))
}

#[cfg(test)]
mod tests;
