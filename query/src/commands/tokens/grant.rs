//! Brings one host's policy and tokens to what they should be.

use consul_mine_client::{Client, Error, Policy};
use consul_mine_layout::{HostId, Prefix};
use serde::Serialize;

use super::holdings::{Holding, policy_description, policy_name};
use super::needs::Needs;

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(multiple = false)]
pub struct Mode {
    /// Make a new token too. The old ones go on working
    #[arg(long)]
    rotate: bool,
    /// Delete all of a host's tokens but the newest
    #[arg(long)]
    retire: bool,
    /// Only update the policies that exist, and print no token
    #[arg(long)]
    pub update_only: bool,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Granted {
        changes: Vec<&'static str>,
        node: String,
        /// How many of its earlier tokens still work.
        old_tokens: usize,
        token: Option<String>,
    },
    Refused {
        refused: String,
    },
}

pub struct Granter<'a> {
    pub client: &'a Client,
    pub prefix: &'a Prefix,
    pub mode: Mode,
    /// Says what would change, and changes nothing.
    pub test: bool,
}

impl Granter<'_> {
    pub async fn grant(
        &self,
        id: &HostId,
        node: String,
        needs: Needs,
        holding: Option<&Holding>,
    ) -> Result<Outcome, Error> {
        let old = match holding {
            Some(holding) => self.client.policy(&holding.policy.id).await?,
            None => Policy::default(),
        };
        let rules = match needs.rules(self.prefix, id, &node, &old.rules) {
            Ok(rules) => rules,
            Err(refused) => return Ok(Outcome::Refused { refused }),
        };
        let (name, description) = (policy_name(self.prefix, id), policy_description(id, &node));
        let mut policy = Policy { id: old.id, name, description, rules };
        let mut changes = Vec::new();
        if policy.rules != old.rules {
            changes.push(if holding.is_some() { "policy updated" } else { "policy created" });
            if !self.test {
                policy.id = self.client.save_policy(&policy).await?;
            }
        }

        let tokens = holding.map_or(&[][..], |holding| &holding.tokens);
        let (token, old_tokens) = match tokens.split_last() {
            _ if self.mode.update_only => (None, tokens.len().saturating_sub(1)),
            Some((newest, older)) if !self.mode.rotate => {
                let mut old_tokens = older.len();
                if self.mode.retire && old_tokens > 0 {
                    changes.push("old tokens deleted");
                    old_tokens = 0;
                    for token in older {
                        self.unless_testing(self.client.delete_token(&token.accessor)).await?;
                    }
                }
                (self.unless_testing(self.client.token_secret(&newest.accessor)).await?, old_tokens)
            }
            _ => {
                changes.push("token created");
                (self.unless_testing(self.client.create_token(&policy.name, &policy.id)).await?, tokens.len())
            }
        };
        Ok(Outcome::Granted { changes, node, old_tokens, token })
    }

    async fn unless_testing<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        if self.test { Ok(None) } else { call.await.map(Some) }
    }
}
