//! What the publisher has achieved, and what stands in its way.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::{Arc, OnceLock};

use consul_mine_client::Error;
use consul_mine_layout::{Column, FunctionName};
use tokio::sync::{mpsc, watch};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// As it was when the keys were last seen.
    pub(crate) publication: Publication,
    /// No renewal has succeeded for as long as Consul keeps a session.
    pub(crate) is_overdue: bool,
    /// The latest revision that Consul was seen to hold, but for what the token may not write.
    pub confirmed: Option<u64>,
    /// Live keys that the token may not write. The rest are published without them.
    pub denied: BTreeSet<Column>,
    /// The ACL rules that the token lacks, so that the host has no copies. Each is a line of HCL.
    pub missing_rules: Vec<String>,
    /// The token may not write the host's hints. It is remembered all the same, and slower to find.
    pub hints_denied: bool,
    /// The node that its session belongs to. `None` is the Consul client's, or that it has no session yet.
    pub session_node: Option<String>,
    /// The ACL rules that the token lacks, so that the session ends whenever the Consul client leaves.
    pub node_rules: Vec<String>,
    /// A restore or a wipe took the host's eviction mark, and the token may not write it. The host stays out
    /// until it is evicted again, and that is lifted.
    pub eviction_undone: bool,
    /// Why the last try to create or renew the session failed, if it did.
    pub lease_error: Option<Error>,
    /// Why the last try to read or write the keys failed, if it did.
    pub keys_error: Option<Error>,
    pub sessions_lost: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Publication {
    #[default]
    Unpublished,
    /// Consul holds what is desired, which may be that the host is out.
    Published,
    /// Another session holds this id's keys.
    Duplicate,
    /// The host has an eviction mark, and stays out of the mine until that is lifted.
    Evicted,
}

/// News for a log. Each is told once, not on every retry.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The host is published, for the first time or after any trouble.
    Published,
    Duplicate,
    Evicted,
    EvictionLifted,
    SessionLost,
    /// Someone else has changed or deleted keys.
    Repairing,
    /// Requests to Consul have begun to fail, or to fail in another way.
    Failed(Error),
    FunctionDenied(FunctionName),
    FunctionAllowed(FunctionName),
}

impl Report {
    pub fn state(&self) -> Publication {
        match self.publication {
            Publication::Published if self.is_overdue => Publication::Unpublished,
            publication => publication,
        }
    }

    pub fn error(&self) -> Option<&Error> {
        self.lease_error.as_ref().or(self.keys_error.as_ref())
    }

    pub(crate) fn unpublish(&mut self) {
        (self.publication, self.confirmed) = (Publication::Unpublished, None);
    }

    fn is_well(&self) -> bool {
        self.state() == Publication::Published && self.error().is_none()
    }

    /// The events that a change from `before` to this report amounts to.
    fn news_since(&self, before: &Self) -> Vec<Event> {
        let mut news = Vec::new();
        // The text of an outage changes from try to try, so its kind decides what is news.
        let kind = |error: &Error| (!error.leaves_doubt()).then(|| discriminant(error));
        if let Some(error) = self.error()
            && before.error().map(kind) != Some(kind(error))
        {
            news.push(Event::Failed(error.clone()));
        }
        match self.publication {
            Publication::Published if self.is_well() && !before.is_well() => news.push(Event::Published),
            Publication::Duplicate if before.publication != self.publication => news.push(Event::Duplicate),
            Publication::Evicted if before.publication != self.publication => news.push(Event::Evicted),
            _ => {}
        }
        news
    }
}

/// Where the parts of a publisher note their progress. Clones share one report.
#[derive(Clone)]
pub(crate) struct Reporter {
    report: watch::Sender<Report>,
    events: Arc<OnceLock<mpsc::UnboundedSender<Event>>>,
}

impl Reporter {
    pub fn new(report: watch::Sender<Report>) -> Self {
        report.send_replace(Report::default());
        Self { report, events: Arc::default() }
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.report.subscribe()
    }

    pub fn send_events_to(&self, events: mpsc::UnboundedSender<Event>) {
        self.events.get_or_init(|| events);
    }

    pub fn state(&self) -> Publication {
        self.report.borrow().state()
    }

    /// Wakes those who watch the report only if it changes.
    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            report.news_since(&before).into_iter().for_each(|event| self.tell(event));
            *report != before
        });
    }

    pub fn tell(&self, event: Event) {
        if let Some(events) = self.events.get() {
            // Nobody has to listen.
            let _ = events.send(event);
        }
    }
}
