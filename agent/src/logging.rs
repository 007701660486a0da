//! The log, on standard error: for a terminal, for the journal, or as JSON.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;

use consul_mine_cli::{format_time, printable, unix_time};
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// How many lines may wait for whoever reads them. Later ones are dropped.
const QUEUE_LINES: usize = 1000;

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The form of log lines
    #[arg(long, value_name = "FORM", env = "CONSUL_MINE_LOG_FORMAT", default_value = "text")]
    log_format: Format,

    /// The least level to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "CONSUL_MINE_LOG_LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Dropping the guard gives the last lines a moment to be written.
pub fn start(flags: &Flags) -> WorkerGuard {
    let (queue, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUE_LINES).finish(Stderr { told: 0 });
    DROPPED.get_or_init(|| queue.error_counter());
    // Only our own events, so that no library can log a header.
    let filter = Targets::new().with_target("consul_mine", flags.log_level);
    let layer = tracing_subscriber::fmt::layer().with_writer(queue).log_internal_errors(false);
    let layer = match flags.log_format {
        Format::Json => layer.json().flatten_event(true).with_target(false).boxed(),
        Format::Text => {
            layer.event_format(Line { for_journal: std::env::var_os("JOURNAL_STREAM").is_some() }).boxed()
        }
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
    guard
}

/// Says how many lines were dropped, whenever the queue has been emptied.
struct Stderr {
    told: usize,
}

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        let dropped = DROPPED.get().map_or(0, ErrorCounter::dropped_lines);
        if let count @ 1.. = dropped - std::mem::replace(&mut self.told, dropped) {
            tracing::warn!("{count} log line(s) were dropped, since standard error was not read");
        }
        Ok(())
    }
}

struct Line {
    /// The journal has its own clock, and reads the level from a `<N>` prefix.
    for_journal: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for Line
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let (level, message) = (*event.metadata().level(), printable(&message));
        if !self.for_journal {
            return writeln!(out, "{} {level:<5} {message}", format_time(unix_time()));
        }
        let priority = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        writeln!(out, "<{priority}>{message}")
    }
}
