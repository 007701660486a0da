//! The commands that look at the fleet itself, rather than at its values.

mod doctor;
mod explain;
mod functions;

use consul_mine_cli::Failure;
use consul_mine_layout::HostId;

use crate::cli::{Context, OptionalTarget, TargetArgs};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List what is published, and by how many hosts
    Functions {
        #[command(flatten)]
        target: OptionalTarget,
    },
    /// Show why a host matches a target, or why not
    #[command(after_help = "Example:\n  consul-mine explain -C 'G@role:web and not G@env:dev' web1")]
    Explain {
        #[command(flatten)]
        target: TargetArgs,
        /// The host's id
        id: HostId,
    },
    /// Check the connection, the token and the health of the whole mine
    Doctor,
}

pub async fn run(command: Command, context: &Context) -> Result<(), Failure> {
    match command {
        Command::Functions { target } => functions::run(context, target.parse(&context.config)?).await,
        Command::Explain { target, id } => explain::run(context, &target.parse(&context.config)?, &id).await,
        Command::Doctor => doctor::run(&context.mine, context.common.out).await,
    }
}
