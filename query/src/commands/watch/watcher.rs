//! Takes each update through the decisions to the outlet, and says on standard error why an answer is held back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_cli::{Failure, Kind, format_duration, note};
use consul_mine_layout::HostId;
use consul_mine_read::{Error, Failing, Found, Host};
use consul_mine_watch::{Loss, Update};
use tokio::time::Instant;

use super::args::Flags;
use super::outlet::Outlet;
use crate::answer::Answer;
use crate::cli::{Request, read_failure, warn, warn_all};
use crate::output::{self, Style};
use consul_mine_watch::gate::{Gate, Hosts, Notice, TOGETHER};
use consul_mine_watch::settle::{Draft, MAX_SETTLES, Settle};
use consul_mine_watch::strict::Strict;

/// Agents retry this often at most, so after an outage they are all back once nobody has come for this long.
const REFILL: Duration = Duration::from_secs(5);

pub struct Watcher<'a> {
    request: &'a Request,
    flags: &'a Flags,
    gate: Gate<Values>,
    strict: Strict<Values>,
    settle: Settle,
    pub outlet: Outlet<'a>,
    losses: BTreeMap<HostId, Loss>,
    /// Those of the last read. `None` until one has succeeded.
    warnings: Option<Vec<String>>,
    /// Why Consul cannot be read now.
    outage: Option<Kind>,
    has_seen_outage: bool,
    has_too_few: bool,
}

/// A host, which is the same as another if their values are.
#[derive(Clone)]
struct Values(Host);

impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        self.0.values().eq(other.0.values())
    }
}

impl<'a> Watcher<'a> {
    pub fn new(request: &'a Request, flags: &'a Flags, outlet: Outlet<'a>) -> Self {
        Self {
            request,
            flags,
            gate: Gate::new(flags.grace),
            strict: Strict::new(flags.grace),
            settle: Settle::default(),
            outlet,
            losses: BTreeMap::new(),
            warnings: None,
            outage: None,
            has_seen_outage: false,
            has_too_few: false,
        }
    }

    /// How long after a loss the gate may still have to know of it.
    pub fn longest_hold(&self) -> Duration {
        self.flags.settle * MAX_SETTLES + self.flags.grace + TOGETHER
    }

    pub fn is_holding(&self) -> bool {
        self.gate.deadline().is_some()
    }

    pub fn take(&mut self, update: Update, now: Instant) -> Result<(), Failure> {
        if update.may_have_lost_data || update.found.is_err() {
            self.gate.note_outage();
            self.has_seen_outage = true;
        }
        match update.found {
            Ok(found) => self.take_found(found, update.losses, now),
            Err(error) => self.take_error(error)?,
        }
        self.redraft(now);
        Ok(())
    }

    fn take_found(&mut self, mut found: Found, losses: BTreeMap<HostId, Loss>, now: Instant) {
        if self.outage.take().is_some() {
            tell("Consul answers again");
        }
        self.take_failing(std::mem::take(&mut found.failing), now);
        // The warnings stay out of the text, since a new warning is no new answer.
        let Answer { hosts, warnings, .. } = self.request.answer(found);
        let before: BTreeSet<_> = self.warnings.replace(warnings.clone()).into_iter().flatten().collect();
        warn_all(&warnings.iter().filter(|warning| !before.contains(*warning)).collect::<Vec<_>>());

        let hosts = hosts.into_iter().map(|(id, host)| (id, Values(host))).collect();
        let notice = self.gate.offer(hosts, &losses, now);
        self.announce(notice);
        self.losses = losses;
    }

    fn take_failing(&mut self, failing: Vec<Failing>, now: Instant) {
        if self.strict.note_failing(failing.iter().map(|failing| failing.id.clone()).collect(), now) {
            let (cause, grace) = (Error::Failing(failing), format_duration(self.flags.grace));
            warn(format_args!("{cause}; holding it back for up to {grace}"));
        }
    }

    fn take_error(&mut self, error: Error) -> Result<(), Failure> {
        // A token or a target that never worked is a mistake. One that stops working may be put right.
        let is_mistake = !error.is_outage() && self.warnings.is_none();
        let failure = read_failure(error);
        if is_mistake || failure.kind == Kind::Usage {
            return Err(failure);
        }
        if self.outage.replace(failure.kind) != Some(failure.kind) {
            warn(format_args!("{failure}. Keeping the last answer, and trying again"));
        }
        Ok(())
    }

    pub fn reload(&mut self) {
        tell("SIGHUP: reading the answer again");
        self.outlet.repair_file();
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        [self.gate.deadline(), self.strict.deadline(), self.settled_at()].into_iter().flatten().min()
    }

    pub fn tick(&mut self, now: Instant) -> Result<(), Failure> {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        if is_due(self.settled_at()) {
            return self.show(now);
        }
        if is_due(self.gate.deadline()) {
            let notice = self.gate.end_hold();
            self.announce(notice);
        }
        if is_due(self.strict.deadline()) {
            self.strict.end_hold();
            warn("the grace period is over, and the answer counts although a function is failing");
        }
        self.redraft(now);
        Ok(())
    }

    fn settled_at(&self) -> Option<Instant> {
        self.settle.deadline(match self.outlet.last() {
            Some(_) => self.flags.settle,
            // With no earlier answer to compare, only time tells whether Consul is still filling up.
            None if self.has_seen_outage => self.flags.settle.max(REFILL),
            None => Duration::ZERO,
        })
    }

    fn redraft(&mut self, now: Instant) {
        let hosts =
            self.gate.hosts().and_then(|hosts| self.strict.filter(hosts, |id| self.losses.contains_key(id)));
        match hosts.map(|hosts| self.draft(hosts)) {
            Some(draft) if Some(draft.text.as_str()) != self.outlet.last() => self.settle.offer(draft, now),
            Some(_) => {
                self.settle.take();
                self.gate.commit(now);
                self.has_too_few = false;
            }
            // What was waiting to be shown may be out of date.
            None => _ = self.settle.take(),
        }
    }

    fn draft(&self, hosts: Hosts<Values>) -> Draft {
        let count = hosts.len().min(self.gate.live_hosts());
        let hosts = hosts.into_iter().map(|(id, Values(host))| (id, host)).collect();
        let answer = Answer { hosts, warnings: Vec::new(), ..self.request.answer(Found::default()) };
        Draft { text: output::render(&answer, Style { one_line: true, ..self.request.style }), hosts: count }
    }

    fn show(&mut self, now: Instant) -> Result<(), Failure> {
        let Some(Draft { text, hosts }) = self.settle.take() else { return Ok(()) };
        self.gate.commit(now);
        let had_too_few = std::mem::replace(&mut self.has_too_few, hosts < self.request.min_hosts);
        if !self.has_too_few {
            return self.outlet.show(text);
        }
        if !had_too_few {
            let least = self.request.min_hosts;
            warn(format_args!("holding back an answer of {hosts} host(s), fewer than --min-hosts {least}"));
        }
        Ok(())
    }

    fn announce(&self, notice: Option<Notice>) {
        match notice {
            Some(Notice::Holding { lost, of }) => warn(format_args!(
                "{lost} of {of} hosts vanished or failed together, or Consul lost their data; holding the old answer \
                 for them for up to {}",
                format_duration(self.flags.grace)
            )),
            Some(Notice::AllBack) => tell("all hosts are back, or have left on purpose"),
            Some(Notice::GraceOver) => warn("the grace period is over, and the missing hosts count as gone"),
            None => {}
        }
    }
}

fn tell(news: &str) {
    note(format_args!("consul-mine: {news}"));
}
