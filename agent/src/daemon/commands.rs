//! What each request on the control socket does to the host.

use std::collections::BTreeMap;

use consul_mine_cli::{Failure, unix_time};
use consul_mine_layout::FunctionName;
use tokio::time::Instant;

use super::waiter::Purpose;
use crate::control::Request;
use crate::host::{Entry, Host, Import};
use crate::state::{Saved, StateFile};

/// Makes the change, on disk first, and says what the client has to wait for.
pub fn apply(request: Request, host: &mut Host, file: &StateFile) -> Result<Purpose, Failure> {
    match request {
        Request::Status => Ok(Purpose::Status),
        Request::Send { name, .. } if host.functions.is_restricted(&name) => Err(Failure::usage(format!(
            "{name} was refused: it has allow_tgt, so its value stays out of Consul"
        ))),
        Request::Send { name, value } => {
            let functions = BTreeMap::from([(name, Entry { value: Some(value), ..Entry::default() })]);
            import(Import { functions, ..Import::default() }, host, file)
        }
        Request::Import(document) => import(document, host, file),
        Request::Delete(deleted) => delete(|name| *name == deleted, host, file),
        Request::Flush => delete(|_| true, host, file),
        Request::Update => {
            host.functions.restore();
            host.functions.rerun(|_, _| true);
            let functions =
                host.functions.names().filter(|name| host.functions.is_busy(name)).cloned().collect();
            Ok(Purpose::Change { functions, refusals: Vec::new() })
        }
    }
}

fn import(document: Import, host: &mut Host, file: &StateFile) -> Result<Purpose, Failure> {
    // Salt knows of the calls that failed there, and reports them itself.
    let succeeded = document.functions.iter().filter(|(_, entry)| entry.error.is_none());
    let functions: Vec<_> = succeeded.map(|(name, _)| name.clone()).collect();
    let complete = document.complete;
    let mut saved = host.saved().clone();
    let refusals = document.apply(&mut saved, host.config(), unix_time());
    save(saved, host, file)?;
    if complete {
        host.functions.restore();
        host.functions.rerun(|name, _| functions.contains(name));
    } else {
        functions.iter().for_each(|name| host.functions.make_way(name, Instant::now()));
    }
    Ok(Purpose::Change { functions, refusals })
}

fn delete(
    pick: impl Fn(&FunctionName) -> bool,
    host: &mut Host,
    file: &StateFile,
) -> Result<Purpose, Failure> {
    let mut saved = host.saved().clone();
    saved.forget_values(&pick);
    save(saved, host, file)?;
    host.functions.delete(pick, Instant::now());
    Ok(Purpose::Change { functions: Vec::new(), refusals: Vec::new() })
}

fn save(saved: Saved, host: &mut Host, file: &StateFile) -> Result<(), Failure> {
    let outcome = host.set_saved(saved, |saved| file.save(saved).map_err(|failure| failure.message));
    outcome.map_err(|cause| Failure::usage(format!("nothing was changed: {cause}")))
}
