//! The flags that say where the mine is.

use std::path::PathBuf;
use std::sync::Once;

use consul_mine_client::Settings;
use consul_mine_layout::Prefix;

use crate::{Failure, note};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Consul")]
pub struct ConnectionFlags {
    /// Consul's address [default: $CONSUL_HTTP_ADDR, or 127.0.0.1:8500]
    #[arg(long, global = true, value_name = "ADDRESS")]
    consul_addr: Option<String>,

    /// A file that holds the ACL token [default: $CONSUL_HTTP_TOKEN_FILE, or $CONSUL_HTTP_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// See [`Settings::fallback_token_file`].
    #[arg(skip)]
    pub fallback_token_file: Option<PathBuf>,

    /// The mine's folder in Consul KV [default: mine]
    #[arg(long, global = true, env = "CONSUL_MINE_PREFIX", hide_env_values = true)]
    prefix: Option<Prefix>,
}

impl ConnectionFlags {
    /// The flags, over the environment, over a config file's settings.
    pub fn quiet_settings(&self, config: &Settings) -> Result<Settings, Failure> {
        let flags = Settings {
            address: self.consul_addr.clone(),
            token_file: self.token_file.clone(),
            fallback_token_file: self.fallback_token_file.clone(),
            ..Settings::default()
        };
        Ok(flags.over(Settings::from_env()?).over(config.clone()))
    }

    /// The same, with a warning on standard error for each of Consul's variables that is not followed.
    pub fn settings(&self, config: &Settings) -> Result<Settings, Failure> {
        let settings = self.quiet_settings(config)?;
        // The environment does not change, so once is enough.
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            for warning in settings.ignored_variables() {
                note(format_args!("consul-mine: warning: {warning}"));
            }
        });
        Ok(settings)
    }

    /// The prefix of the flag or the environment, which makes a config file's irrelevant.
    pub fn given_prefix(&self) -> Option<&Prefix> {
        self.prefix.as_ref()
    }

    pub fn prefix(&self, config: Option<&Prefix>) -> Prefix {
        self.prefix.as_ref().or(config).cloned().unwrap_or_default()
    }
}
