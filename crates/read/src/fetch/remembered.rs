//! Adds the hosts that only their copies can answer for.
//!
//! A remembered host has a manifest at every moment, so it is among the candidates whatever it does during the
//! query. Unless its live keys say all that is wanted, it is read by name, with all its keys in one snapshot.

use std::collections::BTreeSet;

use consul_mine_client::Kv;
use consul_mine_layout::{Column, LastingFolder};
use futures_util::future::try_join;

use super::requests::{Requests, unless_denied};
use super::rows;
use crate::answer::{Progress, Row};
use crate::error::Error;
use crate::plan::span::{self, Span, common_prefix_of};
use crate::plan::{Parts, Plan};

/// Past this many hosts to read by name, and past one in [`SHARE_TO_LIST`] of the candidates, it costs less to
/// list all copies first. That is the case of a function that few hosts publish.
const MAX_UNLISTED: usize = 256;
const SHARE_TO_LIST: usize = 8;

/// `candidates` are escaped and sorted.
pub async fn read(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    candidates: &[String],
    progress: &mut Progress<'_>,
) -> Result<(), Error> {
    let (mut live, mut absent) = progress.left_to_read(candidates);
    if live.len() + absent.len() > MAX_UNLISTED.max(candidates.len() / SHARE_TO_LIST) {
        keep_those_with_copies(requests, plan, &mut live, &mut absent).await?;
    }
    let copies = Parts { record: true, manifest: true, copies: true, ..Parts::default() };
    let everything = Parts { grains: plan.needs_grains(), values: true, ..copies };
    let check = requests.check_readable(plan.folders(copies));
    let absent: Vec<_> = absent.iter().map(|id| &**id).collect();
    let spans: Vec<_> = absent.iter().map(|id| span_of(id, plan, candidates)).collect();
    // While a host is away its copies stay as they are, and its return changes its manifest.
    let manifests = plan.prefix.lasting_folder(LastingFolder::Manifests);
    let tables =
        requests.depending_only_on(&manifests, rows::in_spans(requests, plan, &spans, Some(&absent), copies));
    let (tables, ()) = try_join(tables, check).await?;

    let mut lacking = Vec::new();
    let mut add = |id: Box<str>, row: Row| {
        lacking.extend(lacking_copies(plan, &id, &row));
        progress.add_remembered(id, row)
    };
    for (id, row) in tables.into_iter().flatten() {
        if row.has_record {
            live.push(id);
        } else {
            add(id, row);
        }
    }
    live.sort_unstable();
    let live: Vec<_> = live.iter().map(|id| &**id).collect();
    for (id, row) in rows::in_spans(requests, plan, &span::by_name(&live), Some(&live), everything)
        .await?
        .into_iter()
        .flatten()
    {
        add(id, row);
    }
    requests.check_readable(lacking).await
}

/// The record of such a host is most likely missing, and a missing key makes Consul refuse a transaction, which
/// is then sent again. So its id is read as a prefix, unless that is known or likely to take in other hosts.
fn span_of(id: &str, plan: &Plan, candidates: &[String]) -> Span {
    let next = candidates.get(candidates.partition_point(|other| other.as_str() <= id));
    if plan.scope.names_few() || next.is_some_and(|next| next.starts_with(id)) {
        Span::Host(id.to_owned())
    } else {
        Span::Prefix { text: id.to_owned(), hosts: 1 }
    }
}

async fn keep_those_with_copies(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    live: &mut Vec<Box<str>>,
    absent: &mut Vec<Box<str>>,
) -> Result<(), Error> {
    if plan.functions.is_empty() || plan.keeps_records() || plan.query.want.every_host {
        return Ok(());
    }
    let folder = plan.prefix.lasting_folder(LastingFolder::Copies);
    let id_prefix = common_prefix_of(live.iter().chain(&*absent).map(|id| &**id)).to_owned();
    let Some(copies) = unless_denied(requests.list(&folder, &id_prefix).await)? else { return Ok(()) };
    let names = plan.functions.iter().map(|function| function.name);
    let columns = names.flat_map(|name| [Column::Data(name.clone()), Column::Restricted(name.clone())]);
    let wanted: BTreeSet<_> = columns.map(|column| column.to_string()).collect();
    let copies = copies.iter().filter_map(|key| key.split_once('/'));
    let holders: BTreeSet<_> =
        copies.filter(|(_, column)| wanted.contains(*column)).map(|(id, _)| id).collect();
    live.retain(|id| holders.contains(&**id));
    absent.retain(|id| holders.contains(&**id));
    Ok(())
}

/// The keys of the wanted copies that the manifest names and the snapshot lacks. The token may not read them.
fn lacking_copies(plan: &Plan, id: &str, row: &Row) -> Vec<String> {
    let (Some(manifest), Some(extra)) = (row.manifest(), row.extra()) else { return Vec::new() };
    let wanted = plan.copied_columns(Parts { copies: true, ..Parts::default() }).into_iter();
    let lacking = wanted.filter(|column| !extra.copies.contains(column) && manifest.names(column));
    lacking
        .map(|column| format!("{}{id}/{column}", plan.prefix.lasting_folder(LastingFolder::Copies)))
        .collect()
}
