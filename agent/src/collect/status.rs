//! `status.loadavg`.

use serde_json::{Value, json};

use super::{Args, Call, Error};

pub(super) fn loadavg(call: &Call) -> Result<Value, Error> {
    Args::bind(call, &[])?;
    let load = sysinfo::System::load_average();
    Ok(json!({"1-min": load.one, "5-min": load.five, "15-min": load.fifteen}))
}
