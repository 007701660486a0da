//! Bounds the time that one read spends on a regular expression that backtracks.

use std::cell::{Cell, OnceCell};

use consul_mine_target::Runaway;

/// More than one host's id, index keys and hints can cause. Past that the pattern is at fault, and no host is.
const MAX_RUNAWAYS: usize = 256;

#[derive(Default)]
pub struct Runaways {
    count: Cell<usize>,
    too_many: OnceCell<Runaway>,
}

impl Runaways {
    /// Runs a match, unless too many have run away already.
    pub fn limit<T>(&self, matching: impl FnOnce() -> Result<T, Runaway>) -> Result<T, Runaway> {
        self.check()?;
        matching().inspect_err(|runaway| self.note(runaway))
    }

    fn note(&self, runaway: &Runaway) {
        self.count.update(|count| count + 1);
        if self.count.get() > MAX_RUNAWAYS {
            self.too_many.get_or_init(|| runaway.clone());
        }
    }

    pub fn check(&self) -> Result<(), Runaway> {
        self.too_many.get().cloned().map_or(Ok(()), Err)
    }
}
