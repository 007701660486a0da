//! Cuts the reads of many hosts into transactions. All keys of a host are in the same one.

use consul_mine_client::Read;
use consul_mine_layout::escape::initials;

use super::span::Span;
use super::{MAX_READS, Parts, Plan};

/// A transaction is closed at this many hosts, so that Consul builds several replies side by side.
const HOSTS_PER_BATCH: usize = 700;

/// One transaction.
pub struct Batch<'a> {
    pub spans: &'a [Span],
    pub reads: Vec<Read>,
}

pub fn batches<'s>(plan: &Plan, spans: &'s [Span], parts: Parts) -> Vec<Batch<'s>> {
    let per_host = plan.folders(parts).len() + plan.copied_columns(parts).len();
    let room = (MAX_READS - plan.sparse_folders(parts).len()) / per_host.max(1);
    let mut batches = Vec::new();
    let mut rest = spans;
    while !rest.is_empty() {
        let mut hosts = 0;
        let mut size = 0;
        while size < room.min(rest.len()) && hosts < HOSTS_PER_BATCH {
            hosts += rest[size].hosts();
            size += 1;
        }
        let (spans, after) = rest.split_at(size);
        batches.push(Batch { spans, reads: plan.reads(spans, parts) });
        rest = after;
    }
    batches
}

/// The spans of the plan's scope. The whole fleet is cut up by its ids' first characters, so that we can parse one
/// reply while Consul builds the next.
pub fn scope_spans(plan: &Plan) -> Vec<Span> {
    if !plan.scope.is_all() || plan.folders(plan.live_parts()).len() > 1 {
        return plan.scope.spans();
    }
    // Most ids start with a small letter, and the batches each get a third of those.
    let weight = |initial: char| if initial.is_ascii_lowercase() { HOSTS_PER_BATCH.div_ceil(9) } else { 0 };
    initials().map(|initial| Span::Prefix { text: initial.into(), hosts: weight(initial) }).collect()
}
