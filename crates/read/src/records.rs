//! Reads the records of some hosts by name.

use std::collections::BTreeMap;

use consul_mine_client::{Entry, MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, HostId, HostRecord};

use crate::{Error, Mine, Session};

/// The record of a host whose session lives, whether the host is up or out.
#[derive(Debug)]
pub struct LiveRecord {
    pub session: Session,
    /// The index at which the record last changed.
    pub changed_at: u64,
    /// `None` if it cannot be read.
    pub record: Option<HostRecord>,
}

impl Mine {
    /// The records that these hosts hold in one datacenter: see [`Self::each_datacenter`].
    pub async fn records(&self, ids: &[HostId]) -> Result<BTreeMap<HostId, LiveRecord>, Error> {
        let reads: Vec<_> = ids.iter().map(|id| Read::Key(self.prefix.key(&Column::Hosts, id))).collect();
        self.patiently(|| async {
            self.client.probe(&self.prefix.folder(&Column::Hosts)).await?;
            let mut records = BTreeMap::new();
            for reads in reads.chunks(MAX_TXN_OPS) {
                self.client
                    .complete_snapshot(reads, |entry| records.extend(self.live_record(&entry)))
                    .await?;
            }
            Ok(records)
        })
        .await
    }

    fn live_record(&self, entry: &Entry) -> Option<(HostId, LiveRecord)> {
        let (_, id) = self.prefix.parse_key(&entry.key)?;
        let record = entry.decode().ok().and_then(|bytes| HostRecord::parse(&bytes).ok());
        Some((id, LiveRecord { session: Session::of(entry)?, changed_at: entry.modify_index, record }))
    }
}
