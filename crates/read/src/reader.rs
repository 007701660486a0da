//! Answers a query from one datacenter.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::{Column, Prefix};
use futures_util::future::{try_join, try_join3};

use crate::fetch::{Fetcher, unless_denied};
use crate::plan::Plan;
use crate::source::Source;
use crate::{Error, Found, Query, States, candidates, functions, live, remembered};

/// From this many functions on, it is first asked which of them any host publishes. Consul walks all values to
/// say so, but a key that is missing costs a second request.
const MIN_FUNCTIONS_TO_LIST: usize = 8;
/// It does not pay for fewer keys than this.
const MIN_KEYS_TO_LIST: usize = 256;

/// At most `connections` requests are in flight at a time.
pub async fn read(
    source: &impl Source,
    prefix: &Prefix,
    query: &Query,
    connections: usize,
) -> Result<Found, Error> {
    let fetcher = Fetcher::new(source, connections);
    let mut plan = Plan::new(prefix, query);
    let folders = if should_list_functions(&plan) { list_functions(&fetcher, &plan).await? } else { None };
    let mut found = Found::default();
    for group in functions::groups(prefix, query, folders.as_ref()) {
        plan.functions = group;
        found.append(read_group(&fetcher, &plan).await?);
    }
    found.dependencies.push(fetcher.dependencies());
    Ok(found.finish())
}

async fn read_group(fetcher: &Fetcher<'_, impl Source>, plan: &Plan<'_>) -> Result<Found, Error> {
    let start = plan.scope.common_start();
    for function in &plan.functions {
        let (values, markers) =
            (Column::Data(function.name.clone()), Column::Restricted(function.name.clone()));
        for (exists, column) in [(function.has_values, values), (function.has_markers, markers)] {
            if !exists {
                fetcher.depend_on(plan.prefix.folder(&column) + start, 0);
            }
        }
    }
    if plan.query.states == States::Up {
        return live::read(fetcher, plan).await?.finish(&BTreeMap::new());
    }
    let (mut tally, candidates) =
        try_join(live::read(fetcher, plan), candidates::find(fetcher, plan)).await?;
    remembered::read(fetcher, plan, &candidates.ids, &mut tally).await?;
    tally.finish(&candidates.evicted)
}

fn should_list_functions(plan: &Plan) -> bool {
    let functions = plan.query.want.functions.len();
    // A start of ids is read as such, but the hosts that grains pick from it may be read by name.
    let may_name_any_number = plan.needs_grains() && !plan.scope.starts.is_empty();
    functions >= MIN_FUNCTIONS_TO_LIST
        && (may_name_any_number || functions * plan.scope.ids.len() >= MIN_KEYS_TO_LIST)
}

/// The folders under `data/` and `restricted/`, if the token may list them.
async fn list_functions(
    fetcher: &Fetcher<'_, impl Source>,
    plan: &Plan<'_>,
) -> Result<Option<BTreeSet<String>>, Error> {
    let [values, markers] = ["data", "restricted"].map(|name| format!("{}{name}/", plan.prefix.root()));
    // The index is needed later, and costs no time now.
    let folders =
        try_join3(fetcher.children(&values), fetcher.children(&markers), fetcher.index(&values)).await;
    Ok(unless_denied(folders)?.map(|(values, markers, _)| values.into_iter().chain(markers).collect()))
}
