//! Brings a policy and its tokens to what they should be, under a rate limit and beside other runs.

use std::cell::Cell;
use std::time::Duration;

use consul_mine_client::{Backoff, Client, Error, Policy};
use consul_mine_read::Mine;
use futures_util::future::try_join;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::holdings::{Holding, Holdings, Token};

/// A server that is catching up does not know a good token either. This is about a second's worth.
const UNKNOWN_TOKEN_RETRIES: u32 = 3;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(multiple = false)]
pub struct Mode {
    /// Make a new token too. The old ones go on working
    #[arg(long)]
    pub rotate: bool,
    /// Delete all of a host's tokens but the newest
    #[arg(long)]
    pub retire: bool,
    /// Only update the policies that exist, and print no token
    #[arg(long)]
    pub update_only: bool,
}

/// What one policy's holder has, and what this run did for it.
#[derive(Debug, Default, Serialize)]
pub struct Granted {
    pub changes: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datacenter: Option<String>,
    /// Names the current token, and is no secret.
    pub accessor: Option<String>,
    /// How many of its earlier tokens still work.
    pub old_tokens: usize,
    pub token: Option<String>,
    /// The least generation that will do. It is fixed at the first try, so that a second rotates no further.
    #[serde(skip)]
    generation: Option<u64>,
    /// The name of the policy, if this run made its token.
    #[serde(skip)]
    made_for: Option<String>,
}

impl Granted {
    pub fn note(&mut self, change: &'static str) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }
}

pub struct Acl<'a> {
    pub mine: &'a Mine,
    /// Says what would change, and changes nothing.
    pub test: bool,
    last_reply: Cell<Instant>,
}

impl<'a> Acl<'a> {
    pub fn new(mine: &'a Mine, test: bool) -> Self {
        Self { mine, test, last_reply: Cell::new(Instant::now()) }
    }

    /// Backs off through a rate limit or an election, until no request of this run has worked for a whole timeout.
    pub async fn call<T>(&self, request: impl AsyncFn(&Client) -> Result<T, Error>) -> Result<T, Error> {
        let (mut backoff, started) = (Backoff::new(Duration::from_secs(2)), Instant::now());
        loop {
            match request(&self.mine.client).await {
                Err(error) if error.is_passing() && !error.is_acl_conflict() => {
                    if self.last_reply.get().max(started).elapsed() > self.mine.timeout {
                        return Err(error);
                    }
                }
                outcome => return outcome.inspect(|_| self.last_reply.set(Instant::now())),
            }
            sleep(backoff.next(fastrand::f64())).await;
        }
    }

    /// A [`Self::call`] that a test run leaves out.
    pub async fn unless_testing<T>(
        &self,
        request: impl AsyncFn(&Client) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.test { Ok(None) } else { self.call(request).await.map(Some) }
    }

    pub async fn list(&self) -> Result<Holdings, Error> {
        let (mut backoff, mut tries) = (Backoff::new(Duration::from_secs(2)), 0..UNKNOWN_TOKEN_RETRIES);
        loop {
            let policies = self.call(async |client| client.policies().await);
            match try_join(policies, self.call(async |client| client.tokens().await)).await {
                Err(error) if error.is_unknown_token() && tries.next().is_some() => {}
                listed => {
                    return listed
                        .map(|(policies, tokens)| Holdings::new(&self.mine.prefix, policies, &tokens));
                }
            }
            sleep(backoff.next(fastrand::f64())).await;
        }
    }

    /// The policy with its rules, or an empty one.
    pub async fn policy(&self, holding: Option<&Holding>) -> Result<Policy, Error> {
        match holding {
            Some(holding) => self.call(async |client| client.policy(&holding.policy.id).await).await,
            None => Ok(Policy::default()),
        }
    }

    /// Returns the policy with its id, which is empty only in a test run.
    pub async fn save(&self, old: &Policy, new: Policy, granted: &mut Granted) -> Result<Policy, Error> {
        let mut new = Policy { id: old.id.clone(), ..new };
        if new != *old {
            new.id =
                self.unless_testing(async |client| client.save_policy(&new).await).await?.unwrap_or(new.id);
            granted.note(if old.id.is_empty() { "policy created" } else { "policy updated" });
        }
        Ok(new)
    }

    /// Finds or makes the current token. A new one has `policy`, and `other_policy` if there is one.
    pub async fn issue(
        &self,
        policy: &Policy,
        other_policy: Option<&str>,
        holding: Option<&Holding>,
        mode: Mode,
        granted: &mut Granted,
    ) -> Result<(), Error> {
        let tokens = holding.map_or(&[][..], |holding| &holding.tokens);
        let last = tokens.last().map_or(0, |token| token.generation);
        let generation = *granted.generation.get_or_insert(last + u64::from(mode.rotate));
        match tokens.split_last() {
            Some((current, older)) if current.generation >= generation => {
                granted.old_tokens = older.len();
                if mode.retire && !older.is_empty() {
                    self.delete_tokens(older).await?;
                    granted.note("old tokens deleted");
                    granted.old_tokens = 0;
                }
                granted.accessor = Some(current.info.accessor.clone());
                if !mode.update_only {
                    granted.token = self.secret(current).await?;
                }
            }
            _ if mode.update_only => {}
            _ => {
                let description = Token::description(&policy.name, generation.max(1));
                let ids: Vec<_> = [policy.id.as_str()].into_iter().chain(other_policy).collect();
                let made = self.unless_testing(async |client| client.create_token(&description, &ids).await);
                if let Some(made) = made.await? {
                    (granted.accessor, granted.token) = (Some(made.info.accessor), Some(made.secret));
                    granted.made_for = Some(policy.name.clone());
                }
                granted.old_tokens = tokens.len();
                granted.note("token created");
            }
        }
        Ok(())
    }

    /// Where another run made a token first, takes that one and deletes ours, which nobody has seen.
    pub async fn settle(&self, mut grants: Vec<&mut Granted>) -> Result<(), Error> {
        grants.retain(|granted| granted.made_for.is_some());
        if grants.is_empty() {
            return Ok(());
        }
        let holdings = self.list().await?;
        for granted in grants {
            let holding = granted.made_for.as_ref().and_then(|name| holdings.named(name));
            let Some((current, older)) = holding.and_then(|holding| holding.tokens.split_last()) else {
                continue;
            };
            let is_ours = |token: &&Token| Some(&token.info.accessor) == granted.accessor.as_ref();
            if let Some(ours) =
                older.iter().find(is_ours).filter(|ours| ours.generation == current.generation)
            {
                self.delete_tokens(std::slice::from_ref(ours)).await?;
                (granted.accessor, granted.token) =
                    (Some(current.info.accessor.clone()), self.secret(current).await?);
            }
        }
        Ok(())
    }

    pub async fn delete_tokens(&self, tokens: &[Token]) -> Result<(), Error> {
        for token in tokens {
            self.unless_testing(async |client| client.delete_token(&token.info.accessor).await).await?;
        }
        Ok(())
    }

    /// Has a policy count only in these datacenters.
    pub async fn confine(&self, holding: &Holding, datacenters: Vec<String>) -> Result<(), Error> {
        let policy = Policy { datacenters, ..self.policy(Some(holding)).await? };
        self.unless_testing(async |client| client.save_policy(&policy).await).await.map(drop)
    }

    async fn secret(&self, token: &Token) -> Result<Option<String>, Error> {
        self.unless_testing(async |client| client.token_secret(&token.info.accessor).await).await
    }
}
