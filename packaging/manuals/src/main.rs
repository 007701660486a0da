//! Man pages and shell completions, generated from the parsers that the programs really use.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;

/// Write the man pages and shell completions of both programs
#[derive(Parser)]
struct Args {
    /// The folder that becomes /usr/share
    share: PathBuf,
}

fn main() -> io::Result<()> {
    let Args { share } = Args::parse();
    for program in [consul_mine::Args::command(), consul_mine_agent::Args::command()] {
        write_completions(&program, &share)?;
        clap_mangen::generate_to(program, folder(&share, "man/man1")?)?;
    }
    Ok(())
}

fn write_completions(program: &Command, share: &Path) -> io::Result<()> {
    let name = program.get_name();
    for (shell, place, file) in [
        (Shell::Bash, "bash-completion/completions", name.to_owned()),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program.clone(), name, &mut script);
        fs::write(folder(share, place)?.join(file), script)?;
    }
    Ok(())
}

fn folder(share: &Path, place: &str) -> io::Result<PathBuf> {
    let path = share.join(place);
    fs::create_dir_all(&path)?;
    Ok(path)
}
