//! A target, as the command line gives it.

use std::io;

use consul_mine_cli::Failure;
use consul_mine_target::{Kind, Target, Test};

use super::config::Config;

const MAX_TARGET_BYTES: usize = 16 << 20;

#[derive(Debug, clap::Args)]
pub struct TargetArgs {
    #[command(flatten)]
    kind: KindFlags,
    /// Which hosts: a glob of ids, unless a flag says otherwise. - reads it from standard input
    #[arg(value_name = "TARGET")]
    pub text: String,
}

#[derive(Debug, clap::Args)]
pub struct OptionalTarget {
    #[command(flatten)]
    kind: KindFlags,
    /// Which hosts: a glob of ids, unless a flag says otherwise [default: all]
    #[arg(value_name = "TARGET")]
    pub text: Option<String>,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
struct KindFlags {
    /// glob, pcre, list, grain, grain_pcre, ipcidr, compound or nodegroup
    #[arg(long, value_name = "TYPE", help_heading = "Target type")]
    tgt_type: Option<Kind>,
    /// A regular expression on ids
    #[arg(short = 'E', long, help_heading = "Target type")]
    pcre: bool,
    /// Ids with commas between
    #[arg(short = 'L', long, help_heading = "Target type")]
    list: bool,
    /// A grain and a glob: role:web*
    #[arg(short = 'G', long, help_heading = "Target type")]
    grain: bool,
    /// A grain and a regular expression: 'os:(Debian|Ubuntu)'
    #[arg(short = 'P', long, help_heading = "Target type")]
    grain_pcre: bool,
    /// An address or a subnet
    #[arg(short = 'S', long, help_heading = "Target type")]
    ipcidr: bool,
    /// Several joined by and, or and not: 'G@role:web and not web1*'
    #[arg(short = 'C', long, help_heading = "Target type")]
    compound: bool,
    /// The name of a nodegroup
    #[arg(short = 'N', long, help_heading = "Target type")]
    nodegroup: bool,
    #[arg(short = 'I', short_alias = 'J', long, hide = true)]
    pillar: bool,
    #[arg(short = 'R', long, hide = true)]
    range: bool,
}

impl KindFlags {
    fn kind(&self) -> Option<Kind> {
        let flags = [
            (self.pcre, Kind::Pcre),
            (self.list, Kind::List),
            (self.grain, Kind::Grain),
            (self.grain_pcre, Kind::GrainPcre),
            (self.ipcidr, Kind::Ipcidr),
            (self.compound, Kind::Compound),
            (self.nodegroup, Kind::Nodegroup),
            (self.pillar, Kind::Pillar),
            (self.range, Kind::Range),
        ];
        flags.into_iter().find_map(|(given, kind)| given.then_some(kind)).or(self.tgt_type)
    }
}

// The target's type as a last word, where `salt-run mine.get` has it. A doc comment would become help.
#[derive(Debug, clap::Args)]
pub struct TypeWord {
    /// The target's type, as for --tgt-type
    #[arg(value_name = "TYPE", value_parser = parse_type_word, conflicts_with = "KindFlags")]
    type_word: Option<Kind>,
}

fn parse_type_word(word: &str) -> Result<Kind, String> {
    let name = word.strip_prefix("tgt_type=").unwrap_or(word);
    name.parse().map_err(|_| {
        "only a type of target, such as grain, can stand here. Several ids or functions take commas: \
         consul-mine get -L web1,web2 network.ip_addrs,test.ping"
            .to_owned()
    })
}

impl TargetArgs {
    pub fn parse(&self, config: &Config) -> Result<Target, Failure> {
        parse_target(self.kind.kind().unwrap_or(Kind::Glob), &self.text, config)
    }

    /// Keeps the terms that only the Salt master can answer.
    pub fn parse_for_salt(&self, config: &Config) -> Result<Target, Failure> {
        let kind = self.kind.kind().unwrap_or(Kind::Glob);
        Ok(Target::parse_for_salt(kind, &target_text(kind, &self.text)?, &config.nodegroups)?)
    }

    pub fn typed_by(mut self, word: &TypeWord) -> Self {
        self.kind.tgt_type = self.kind.tgt_type.or(word.type_word);
        self
    }
}

impl OptionalTarget {
    pub fn parse(&self, config: &Config) -> Result<Target, Failure> {
        match (self.kind.kind(), &self.text) {
            (Some(_), None) => Err(Failure::usage("a target type was given, but no target")),
            (kind, text) => parse_target(kind.unwrap_or(Kind::Glob), text.as_deref().unwrap_or("*"), config),
        }
    }

    pub fn typed_by(mut self, word: &TypeWord) -> Self {
        self.kind.tgt_type = self.kind.tgt_type.or(word.type_word);
        self
    }
}

fn parse_target(kind: Kind, text: &str, config: &Config) -> Result<Target, Failure> {
    let target = Target::parse(kind, &target_text(kind, text)?, &config.nodegroups)?;
    for term in target.terms() {
        if let Test::Grain(test) = &term.test {
            config.warn_of_secrets(test.names());
        }
    }
    Ok(target)
}

/// `-` stands for standard input, where a list may have an id on each line.
fn target_text(kind: Kind, word: &str) -> Result<String, Failure> {
    if word != "-" {
        return Ok(word.to_owned());
    }
    let text = consul_mine_text::read_text(io::stdin(), MAX_TARGET_BYTES)
        .map_err(|cause| Failure::usage(format!("cannot read the target from standard input: {cause}")))?;
    let text = text.trim_end_matches(['\r', '\n']);
    if kind == Kind::List {
        return Ok(text.lines().map(str::trim).collect::<Vec<_>>().join(","));
    }
    Ok(text.to_owned())
}
