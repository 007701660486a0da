//! One round of a keeper: count the hosts, note those that are away, and erase what is due.

use consul_mine_client::{Error, MAX_TXN_OPS};
use consul_mine_layout::{HostId, Prefix, State};

use crate::change::{Change, HostKeys};
use crate::outage::OutageWatch;
use crate::plan::{self, Cause, Watchlist};
use crate::retire::Remains;
use crate::survey::Survey;
use crate::sweep::sweep;
use crate::{Census, Hold, Rules, Store};

/// A note takes two checks and a write.
const NOTES_PER_TRANSACTION: usize = MAX_TXN_OPS / 3;
/// The rest wait for the next round, so that Consul has time for others.
const MAX_ERASURES_PER_ROUND: usize = 100;
/// A sweep lists every copy and hint, so a larger fleet is swept less often.
const MANIFESTS_SWEPT_PER_SECOND: u64 = 10;
const MIN_SECONDS_BETWEEN_SWEEPS: u64 = 30;

/// Something that a round did, for the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A host was first seen down or stopped.
    Noted(HostId, State),
    Forgot(HostId),
    /// A host is overdue, and `keep` matches it.
    Kept(HostId),
    /// A host is overdue, and its copied grains cannot tell whether `keep` matches it.
    KeptInDoubt(HostId),
    /// Keys of this host that no reader uses were deleted.
    Swept(HostId),
}

#[derive(Debug)]
pub struct Keeper {
    prefix: Prefix,
    rules: Rules,
    survey: Survey,
    outage: OutageWatch,
    hold: Option<Hold>,
    watchlist: Watchlist,
    last_sweep: Option<LastSweep>,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
struct LastSweep {
    at: u64,
    index: Option<u64>,
}

impl Keeper {
    pub fn new(prefix: Prefix, rules: Rules) -> Self {
        Self {
            prefix,
            rules,
            survey: Survey::default(),
            outage: OutageWatch::default(),
            hold: None,
            watchlist: Watchlist::default(),
            last_sweep: None,
            events: Vec::new(),
        }
    }

    /// `now` is in seconds since 1970. Call it every few seconds, and again after an error.
    pub async fn round(&mut self, store: &impl Store, now: u64) -> Result<(), Error> {
        self.events.clear();
        let outcome = self.try_round(store, now).await;
        if outcome.is_err() {
            self.outage.lose_touch();
        }
        outcome
    }

    /// The hosts as the last round found them.
    pub fn census(&self) -> &Census {
        &self.survey.census
    }

    /// What the last round did, even if it then failed.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Why the last round could erase nothing.
    pub fn hold(&self) -> Option<Hold> {
        self.hold
    }

    async fn try_round(&mut self, store: &impl Store, now: u64) -> Result<(), Error> {
        let last_index = self.survey.index;
        self.survey = std::mem::take(&mut self.survey).refreshed(store, &self.prefix).await?;
        if self.survey.index < last_index {
            self.outage.lose_touch();
        }
        self.hold = self.outage.observe(&self.survey.census, now);
        self.watchlist.update(&self.survey.census, now);

        self.note(store, now).await?;
        if self.hold.is_some() {
            return Ok(());
        }
        if self.is_time_to_sweep(now) {
            let swept = sweep(store, &self.prefix, &self.survey.census).await?;
            self.events.extend(swept.into_iter().map(Event::Swept));
            self.last_sweep = Some(LastSweep { at: now, index: self.survey.index });
        }
        let due = self.watchlist.due(&self.survey.census, self.rules.forget_after, now);
        for (id, cause) in due.into_iter().take(MAX_ERASURES_PER_ROUND) {
            self.erase(store, id, cause).await?;
        }
        Ok(())
    }

    async fn note(&mut self, store: &impl Store, now: u64) -> Result<(), Error> {
        let (prefix, census) = (&self.prefix, &self.survey.census);
        let notes: Vec<_> = plan::notes(census, now).into_iter().collect();
        for notes in notes.chunks(NOTES_PER_TRANSACTION) {
            let changes = notes.iter().map(|&(id, sighting)| HostKeys { prefix, id }.note(census, sighting));
            if !Change::joined(changes).apply(store).await? {
                continue;
            }
            for &(id, sighting) in notes {
                if let (Some(_), Some(state)) = (sighting, census.state(id)) {
                    self.events.push(Event::Noted(id.clone(), state));
                }
            }
        }
        Ok(())
    }

    async fn erase(&mut self, store: &impl Store, id: HostId, cause: Cause) -> Result<(), Error> {
        let host = HostKeys { prefix: &self.prefix, id: &id };
        let Some(remains) = Remains::read(store, &host, &self.survey.census).await? else { return Ok(()) };
        let is_kept = match cause {
            Cause::Overdue => {
                self.rules.keeps(&id, remains.grains.as_ref(), &remains.manifest.withheld_grains)
            }
            Cause::LeftOver => Some(false),
        };
        if is_kept != Some(false) {
            self.watchlist.keep(&id);
            self.events.push(if is_kept.is_some() { Event::Kept(id) } else { Event::KeptInDoubt(id) });
        } else if remains.erase(store, &host).await? {
            self.events.push(if cause == Cause::Overdue { Event::Forgot(id) } else { Event::Swept(id) });
        }
        Ok(())
    }

    fn is_time_to_sweep(&self, now: u64) -> bool {
        let manifests = self.survey.census.manifests.len() as u64;
        let pause = (manifests / MANIFESTS_SWEPT_PER_SECOND).max(MIN_SECONDS_BETWEEN_SWEEPS);
        self.last_sweep.is_none_or(|last| last.index != self.survey.index && now.abs_diff(last.at) >= pause)
    }
}
