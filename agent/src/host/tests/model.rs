//! Random edits, reports, sends, restarts and reboots, against a simple model of Salt.
//!
//! The model knows where each part of a report came from, which the agent has to work out. It expects what Salt
//! would have, had the last reporter read the files as they are now.

use std::collections::BTreeMap;

use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A grain's value, or a function's one argument, which is also its result.
type Table = BTreeMap<&'static str, String>;

#[derive(Clone, Default)]
struct MinionFiles {
    grains_file: Table,
    config_grains: Table,
    functions: Table,
}

#[derive(Clone, Default)]
struct Process {
    started_ms: u64,
    read: MinionFiles,
}

#[derive(Default)]
struct Salt {
    now_ms: u64,
    boots: u32,
    files: MinionFiles,
    custom_grains: Table,
    pillar: Table,
    minion: Process,
    /// The parts of the last report that did not come from the files.
    reported_grains: Table,
    reported_functions: Table,
    sent: Table,
}

fn over(base: &Table, top: &Table) -> Table {
    base.clone().into_iter().chain(top.clone()).collect()
}

fn without(base: &Table, top: &Table) -> Table {
    base.clone().into_iter().filter(|(name, _)| !top.contains_key(name)).collect()
}

fn change(table: &mut Table, kind: &str, rng: &mut fastrand::Rng) {
    let name = NAMES[rng.usize(..NAMES.len())];
    match rng.u8(..4) {
        0 | 1 => table.remove(name),
        value => table.insert(name, format!("{kind} {value}")),
    };
}

impl MinionFiles {
    fn grains(&self) -> Table {
        over(&self.grains_file, &self.config_grains)
    }
}

impl Salt {
    fn machine(&self) -> Native {
        native(&format!("boot {}", self.boots), &format!("6.{}", self.boots))
    }

    fn new_process(&self) -> Process {
        Process { started_ms: self.now_ms, read: self.files.clone() }
    }

    fn show_files_to(&self, host: &mut Host) {
        let MinionFiles { grains_file, config_grains, functions } = &self.files;
        let functions: Value = functions.iter().map(|(name, argument)| (*name, json!([argument]))).collect();
        edit(
            host,
            self.now_ms,
            json!({"grains_file": grains_file, "grains": config_grains, "mine_functions": functions}),
        );
    }

    fn update(&mut self, Process { started_ms, read }: Process, host: &mut Host, rng: &mut fastrand::Rng) {
        let mut grains = json!(over(&self.custom_grains, &read.grains()));
        grains["kernelrelease"] = self.machine().system["kernelrelease"].clone();
        // The extension leaves some functions for the agent to run.
        let mut entry = |argument| {
            if rng.bool() {
                json!({"args": [argument]})
            } else {
                json!({"args": [argument], "value": argument})
            }
        };
        let functions: Value = over(&self.pillar, &read.functions)
            .into_iter()
            .map(|(name, argument)| (name, entry(argument)))
            .collect();
        report(
            host,
            self.now_ms,
            Some(started_ms),
            json!({"complete": true, "grains": grains, "functions": functions}),
        );
        self.reported_grains = without(&self.custom_grains, &read.grains());
        self.reported_functions = without(&self.pillar, &read.functions);
    }

    fn step(&mut self, host: &mut Host, rng: &mut fastrand::Rng) {
        self.now_ms += 1000;
        match rng.u8(..13) {
            0 => change(&mut self.files.grains_file, "file", rng),
            1 => change(&mut self.files.config_grains, "file", rng),
            2 | 3 => change(&mut self.files.functions, "file", rng),
            4 => change(&mut self.custom_grains, "custom", rng),
            5 => change(&mut self.pillar, "pillar", rng),
            6 | 7 => self.update(self.minion.clone(), host, rng),
            8 => self.update(self.new_process(), host, rng),
            9 => self.minion = self.new_process(),
            10 => {
                self.sent.insert("sent", self.now_ms.to_string());
                import(host, json!({"functions": {"sent": {"value": self.sent["sent"]}}}));
            }
            11 => *host = restarted(host, self.machine()),
            _ => {
                (self.boots, self.minion) = (self.boots + 1, self.new_process());
                *host = restarted(host, self.machine());
            }
        }
        self.show_files_to(host);
    }
}

#[test]
fn what_is_published_is_what_salt_would_have() {
    let empty = host(json!({"mine_functions": {}}));
    for seed in 0..80 {
        let (mut rng, mut salt) = (fastrand::Rng::with_seed(seed), Salt::default());
        let mut host = restarted(&empty, salt.machine());
        for step in 0..60 {
            salt.step(&mut host, &mut rng);
            run(&mut host, Instant::now(), |call| Ok(call.args[0].clone()));

            let mut grains = json!(over(&salt.reported_grains, &salt.files.grains()));
            grains["kernelrelease"] = salt.machine().system["kernelrelease"].clone();
            (grains["id"], grains["ipv4"]) = (json!("web1"), json!(["live"]));
            assert_eq!(json!(host.merged.grains), grains, "seed {seed}, step {step}");
            let values = over(&over(&salt.reported_functions, &salt.files.functions), &salt.sent);
            assert_eq!(published(&host), json!(values), "seed {seed}, step {step}");
        }
    }
}
