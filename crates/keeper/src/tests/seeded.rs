//! Fleets that shrink, grow and churn, under two keepers that restart and whose clocks are set.

use std::collections::BTreeMap;

use consul_mine_layout::Remember;
use fastrand::Rng;

use super::*;

const FORGET_AFTER: u64 = 100;
const STEP: u64 = 10;
const HINTS: usize = 2;
/// A record or a note, a manifest, two copies and the hints.
const KEYS_PER_HOST: usize = 4 + HINTS;
/// Once its keepers are left in peace, a host is gone this long after its death, and so is its node.
const GONE_AFTER: u64 = FORGET_AFTER + 10 * STEP;

struct Story {
    rng: Rng,
    consul: Consul,
    /// Each with how far its date is ahead.
    keepers: [(Keeper, i64); 2],
    now: u64,
    live: Vec<String>,
    /// When each host that is not live died.
    died: BTreeMap<String, u64>,
    hosts_made: usize,
}

fn new_keeper() -> Keeper {
    keeper(Some(FORGET_AFTER), Some("G@role:ca"))
}

impl Story {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            consul: fleet(&[]),
            keepers: [(new_keeper(), 0), (new_keeper(), 0)],
            now: 0,
            live: Vec::new(),
            died: BTreeMap::new(),
            hosts_made: 0,
        }
    }

    fn start(&mut self, host: String) {
        let remember = self.rng.choice([Remember::Always, Remember::TwoDays]).unwrap();
        self.consul.start_with(&host, remember, HINTS);
        self.died.remove(&host);
        self.live.push(host);
    }

    fn grow(&mut self, hosts: usize) {
        for _ in 0..hosts {
            self.hosts_made += 1;
            self.start(format!("web{}", self.hosts_made));
        }
    }

    fn shrink(&mut self, hosts: usize) {
        for _ in 0..hosts {
            let host = self.live.swap_remove(self.rng.usize(..self.live.len()));
            self.consul.kill(&host);
            self.died.insert(host, self.now);
        }
    }

    fn upset_something(&mut self) {
        let keeper = &mut self.keepers[self.rng.usize(..2)];
        match self.rng.u8(..12) {
            0 => keeper.0 = new_keeper(),
            1 => keeper.1 = self.rng.i64(-40..40) * DAY as i64,
            2 => {
                if let Some(host) = self.rng.choice(self.died.keys()).cloned() {
                    self.start(host);
                }
            }
            _ => {}
        }
    }

    /// Each keeper has a round, which may erase nothing that is live, kept or not yet due.
    async fn pass(&mut self, seconds: u64) {
        self.now += seconds;
        for (keeper, ahead) in &mut self.keepers {
            let now = Now { unix: (START + self.now).saturating_add_signed(*ahead), steady: self.now };
            keeper.round(&self.consul, now).await.unwrap();
        }
        let is_whole = |host: &str| {
            let keys =
                ["manifests/ID", "copies/ID/grains", "copies/ID/data/f", "hints/tag/0/ID", "hints/tag/1/ID"];
            keys.iter().all(|key| self.consul.has(&format!("mine/{}", key.replace("ID", host))))
        };
        assert!(is_whole("ca"));
        for host in &self.live {
            assert!(is_whole(host) && self.consul.has(&format!("mine/hosts/{host}")), "{host} is live");
        }
        for (host, _) in self.died.iter().filter(|(_, at)| self.now - **at <= FORGET_AFTER) {
            assert!(is_whole(host), "{host} was erased early");
        }
    }

    async fn churn(&mut self, rounds: usize, is_upset: bool) {
        for _ in 0..rounds {
            self.shrink(1);
            self.grow(1);
            if is_upset {
                self.upset_something();
            }
            self.pass(STEP).await;
        }
    }

    /// However many hosts there have been, Consul holds only the live, the kept and the lately dead.
    fn assert_bounded(&self) {
        let recent = self.died.values().filter(|at| self.now - **at <= GONE_AFTER).count();
        let (hosts, world) = (self.live.len() + 1 + recent, self.consul.world());
        assert!(
            world.data.keys.len() <= KEYS_PER_HOST * hosts,
            "{} keys, {hosts} hosts",
            world.data.keys.len()
        );
        assert!(world.data.nodes.len() <= hosts && world.data.sessions.len() <= 2 * hosts);
    }

    async fn run(mut self) {
        self.consul.start_with("ca", Remember::Always, HINTS);
        self.consul.kill("ca");
        self.grow(12);
        self.pass(STEP).await;
        for _ in 0..4 {
            let (more, fewer) = (self.rng.usize(..12), self.rng.usize(..self.live.len()));
            match self.rng.u8(..3) {
                0 => self.grow(more),
                1 => self.shrink(fewer),
                _ => self.shrink(self.live.len() - 1),
            }
            self.pass(STEP).await;
            self.churn(15, true).await;
            self.churn(35, false).await;
            self.assert_bounded();
        }
        // The last scale-in is for good, and no new host shows that Consul can still be reached.
        self.grow(8);
        self.pass(STEP).await;
        self.shrink(self.live.len() - 1);
        for _ in 0..(DAY + 2 * GONE_AFTER) / 100 {
            self.pass(100).await;
        }
        assert_eq!(self.consul.world().data.keys.len(), 2 * KEYS_PER_HOST);
        self.assert_bounded();
    }
}

#[tokio::test]
async fn no_host_goes_early_and_the_keys_stay_bounded() {
    for seed in 0..8 {
        println!("seed {seed}");
        Story::new(seed).run().await;
    }
}
