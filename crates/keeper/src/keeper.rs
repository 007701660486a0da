//! One round of a keeper: read the hosts, report and note what has changed, and erase what is due.

use std::collections::BTreeSet;

use consul_mine_client::{Error, Kv, MAX_TXN_OPS};
use consul_mine_layout::{HostId, Prefix};

use crate::hold::Holds;
use crate::plan::{Cause, Plan};
use crate::read::Reading;
use crate::retire::Copies;
use crate::states::States;
use crate::sweep::{remove_nodes, sweep, unknown_hosts_with_nodes};
use crate::writes::{HostKeys, Transaction, is_one_hosts_fault};
use crate::{Fleet, Hold, Now, Rules, StateChange};

/// A note takes two checks and a write.
const NOTES_PER_TRANSACTION: usize = MAX_TXN_OPS / 3;
/// The rest wait for the next round, so that Consul has time for others.
const MAX_ERASURES_PER_ROUND: usize = 100;
/// A sweep lists every copy and hint, so a larger fleet is swept less often.
const MANIFESTS_SWEPT_PER_SECOND: u64 = 10;
const MIN_SECONDS_BETWEEN_SWEEPS: u64 = 30;
/// After a longer gap between two rounds, the keeper was suspended or its clock was set.
const LONGEST_GAP_SECONDS: u64 = 120;

/// Something that a round saw or did, for the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Changed(StateChange),
    Forgot(HostId),
    /// A host is overdue, and `keep` matches it.
    Kept(HostId),
    /// A host is overdue, and its copied grains cannot tell whether `keep` matches it.
    KeptInDoubt(HostId),
    /// Keys of this host that no reader uses were deleted.
    Swept(HostId),
    /// The catalog node of a host that is gone was removed.
    RemovedNode(HostId),
    /// Keys of this host could not be deleted. It is tried again.
    Failed(HostId, Error),
}

#[derive(Debug)]
pub struct Keeper {
    prefix: Prefix,
    rules: Rules,
    /// The last time that was given, and the seconds of it that count as watched.
    clock: Option<(Now, u64)>,
    reading: Reading,
    states: States,
    holds: Holds,
    hold: Option<Hold>,
    plan: Plan,
    last_sweep: Option<LastSweep>,
    events: Vec<Event>,
}

#[derive(Debug)]
struct LastSweep {
    at: u64,
    index: Option<u64>,
    /// The hosts that had a node and nothing else. One that is starting looks so too, but not twice.
    only_nodes: BTreeSet<HostId>,
    has_new_nodes: bool,
    failed: BTreeSet<HostId>,
}

impl Keeper {
    pub fn new(prefix: Prefix, rules: Rules) -> Self {
        Self {
            prefix,
            plan: Plan::new(rules.forget_after),
            rules,
            clock: None,
            reading: Reading::default(),
            states: States::default(),
            holds: Holds::default(),
            hold: None,
            last_sweep: None,
            events: Vec::new(),
        }
    }

    /// Call it every few seconds, and again after an error.
    pub async fn round(&mut self, kv: &impl Kv, now: Now) -> Result<(), Error> {
        self.events.clear();
        let now = self.leave_out_gaps(now);
        self.try_round(kv, now).await.inspect_err(|_| self.holds.lose_touch())
    }

    /// The hosts as the last round found them.
    pub fn fleet(&self) -> &Fleet {
        &self.reading.fleet
    }

    /// What the last round did, even if it then failed.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Why the last round could erase nothing.
    pub fn hold(&self) -> Option<Hold> {
        self.hold
    }

    /// Nobody watched during a long gap, so the steady clock skips it.
    fn leave_out_gaps(&mut self, now: Now) -> Now {
        let (last, mut watched) = self.clock.unwrap_or((now, 0));
        let gap = now.steady.saturating_sub(last.steady);
        if gap <= LONGEST_GAP_SECONDS {
            watched += gap;
        }
        if gap.max(now.unix.abs_diff(last.unix)) > LONGEST_GAP_SECONDS {
            self.holds.lose_touch();
        }
        self.clock = Some((now, watched));
        Now { steady: watched, ..now }
    }

    async fn try_round(&mut self, kv: &impl Kv, now: Now) -> Result<(), Error> {
        self.refresh(kv).await?;
        let differences = self.states.differences(&self.reading.fleet);
        if !differences.is_empty() {
            self.refresh(kv).await?;
        }
        let fleet = &self.reading.fleet;
        self.events.extend(self.states.confirm(differences, fleet, now).into_iter().map(Event::Changed));
        self.hold = self.holds.observe(fleet, now.steady);
        self.plan.update(fleet, now);

        self.note(kv, now).await?;
        if self.hold.is_some() {
            return Ok(());
        }
        if self.is_time_to_sweep(now) {
            self.sweep(kv, now).await?;
        }
        for (id, cause) in self.plan.due(&self.reading.fleet, now).into_iter().take(MAX_ERASURES_PER_ROUND) {
            let event = self.erase(kv, &id, cause, now).await?;
            self.events.extend(event);
        }
        Ok(())
    }

    async fn refresh(&mut self, kv: &impl Kv) -> Result<(), Error> {
        let last_index = self.reading.index;
        self.reading = std::mem::take(&mut self.reading).refreshed(kv, &self.prefix).await?;
        if self.reading.index < last_index {
            self.holds.lose_touch();
        }
        Ok(())
    }

    async fn note(&self, kv: &impl Kv, now: Now) -> Result<(), Error> {
        let (prefix, fleet) = (&self.prefix, &self.reading.fleet);
        let notes: Vec<_> =
            self.plan.notes(fleet, self.hold == Some(Hold::Outage), now).into_iter().collect();
        for notes in notes.chunks(NOTES_PER_TRANSACTION) {
            let each = || notes.iter().map(|&(id, note)| HostKeys { prefix, id }.note(fleet, note));
            // One host that keeps changing would fail the checks of all in every round.
            if !Transaction::joined(each()).apply(kv).await? && notes.len() > 1 {
                for transaction in each() {
                    transaction.apply(kv).await?;
                }
            }
        }
        Ok(())
    }

    async fn erase(
        &mut self,
        kv: &impl Kv,
        id: &HostId,
        cause: Cause,
        now: Now,
    ) -> Result<Option<Event>, Error> {
        let host = HostKeys { prefix: &self.prefix, id };
        let Some(copies) = Copies::read(kv, &host, &self.reading.fleet).await? else { return Ok(None) };
        let event = match cause {
            Cause::LeftOver => Event::Swept(id.clone()),
            Cause::Overdue => {
                match self.rules.keeps(id, copies.grains.as_ref(), &copies.manifest.withheld_grains) {
                    Some(false) => Event::Forgot(id.clone()),
                    Some(true) => Event::Kept(id.clone()),
                    None => Event::KeptInDoubt(id.clone()),
                }
            }
        };
        if matches!(event, Event::Kept(_) | Event::KeptInDoubt(_)) {
            self.plan.keep(id);
            return Ok(Some(event));
        }
        match copies.erase(kv, &host).await {
            Err(error) if is_one_hosts_fault(&error) => {
                Ok(self.plan.fail(id, now).then(|| Event::Failed(id.clone(), error)))
            }
            erased => Ok(erased?.then_some(event)),
        }
    }

    async fn sweep(&mut self, kv: &impl Kv, now: Now) -> Result<(), Error> {
        let (prefix, fleet, last) = (&self.prefix, &self.reading.fleet, self.last_sweep.as_ref());
        let mut failed = BTreeSet::new();
        for (id, outcome) in sweep(kv, prefix, fleet).await? {
            match outcome {
                Ok(()) => self.events.push(Event::Swept(id)),
                Err(error) => {
                    failed.insert(id.clone());
                    let is_new = !last.is_some_and(|last| last.failed.contains(&id));
                    self.events.extend(is_new.then_some(Event::Failed(id, error)));
                }
            }
        }
        let only_nodes = unknown_hosts_with_nodes(kv, fleet).await?;
        let twice = last.map(|last| &last.only_nodes & &only_nodes).unwrap_or_default();
        self.events.extend(remove_nodes(kv, prefix, &twice).await?.into_iter().map(Event::RemovedNode));
        let has_new_nodes = twice.len() < only_nodes.len();
        self.last_sweep =
            Some(LastSweep { at: now.steady, index: self.reading.index, only_nodes, has_new_nodes, failed });
        Ok(())
    }

    fn is_time_to_sweep(&self, now: Now) -> bool {
        let manifests = self.reading.fleet.manifests.len() as u64;
        let pause = (manifests / MANIFESTS_SWEPT_PER_SECOND).max(MIN_SECONDS_BETWEEN_SWEEPS);
        self.last_sweep.as_ref().is_none_or(|last| {
            (last.index != self.reading.index || last.has_new_nodes) && now.steady - last.at >= pause
        })
    }
}
