//! Looks at Salt's files and at `grains_file` beside the main loop, and has them read again when they change.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::Failure;
use consul_mine_target::Grains;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::destination::Connection;
use crate::config::Config;
use crate::control::{Asked, Request};
use crate::host::Host;
use crate::salt::{self, Reply};
use crate::stamps::{STEADY, Stamps};
use crate::{collect::SaltCall, gather};

const POLL: Duration = Duration::from_secs(1);
/// A grain module may give something new while no file changes.
const READ_EVERY: Duration = Duration::from_hours(1);
/// A failure may pass without an edit. The wait doubles from the first of these to the second.
const RETRY: [Duration; 2] = [Duration::from_secs(5), Duration::from_mins(10)];

/// The new config, its connection, and the grains of its `grains_file`.
type Reloaded = (Arc<Config>, Connection, Option<Grains>);

pub enum Input {
    /// What was read for this config.
    Read(Arc<Config>, Reading),
    Reloaded(Result<Box<Reloaded>, Failure>),
    Request(Box<Asked>),
}

pub enum Reading {
    /// `None` on a host that is no minion.
    Salt(Result<Option<Box<Reply>>, String>),
    GrainsFile(Result<Grains, String>),
}

/// Follows the files of one config, until it is dropped.
pub struct Follower {
    _tasks: JoinSet<()>,
    hurries: Vec<UnboundedSender<Hurry>>,
    inputs: UnboundedSender<Input>,
}

/// Asks for a look at once. `_done` is dropped when whatever had changed has been read.
struct Hurry {
    must_read: bool,
    _done: oneshot::Sender<()>,
}

enum Subject {
    Salt(Box<SaltCall>),
    GrainsFile(PathBuf),
}

impl Follower {
    pub fn start(host: &Host, inputs: &UnboundedSender<Input>) -> Self {
        let config = host.config();
        let salt = salt::program(config, host.saved().answer.as_ref());
        let subjects = [
            config.salt_dir.is_some().then(|| Subject::Salt(Box::new(salt))),
            config.grains_file.clone().map(Subject::GrainsFile),
        ];
        let (mut tasks, mut hurries) = (JoinSet::new(), Vec::new());
        for subject in subjects.into_iter().flatten() {
            let (hurry, hurried) = mpsc::unbounded_channel();
            hurries.push(hurry);
            tasks.spawn(subject.follow(config.clone(), hurried, inputs.clone()));
        }
        Self { _tasks: tasks, hurries, inputs: inputs.clone() }
    }

    /// The receivers end when each has been looked at, and read if need be.
    pub fn hurry(&self, must_read: bool) -> Vec<oneshot::Receiver<()>> {
        let hurry = |task: &UnboundedSender<Hurry>| {
            let (_done, done) = oneshot::channel();
            let _ = task.send(Hurry { must_read, _done });
            done
        };
        self.hurries.iter().map(hurry).collect()
    }

    /// Hands a request back once the edits from before it are in, or half of its time is up.
    pub fn catch_up_before(&self, mut asked: Asked) {
        let (looks, inputs) = (self.hurry(matches!(asked.request, Request::Update)), self.inputs.clone());
        tokio::spawn(async move {
            let began = Instant::now();
            for look in looks {
                let _ = tokio::time::timeout_at(began + asked.timeout / 2, look).await;
            }
            asked.timeout = asked.timeout.saturating_sub(began.elapsed());
            let _ = inputs.send(Input::Request(Box::new(asked)));
        });
    }
}

impl Subject {
    async fn follow(
        mut self,
        config: Arc<Config>,
        mut hurries: UnboundedReceiver<Hurry>,
        inputs: UnboundedSender<Input>,
    ) {
        let mut files = match &self {
            Self::Salt(salt) => salt::usual_files(&salt.folder),
            Self::GrainsFile(path) => BTreeSet::from([path.clone()]),
        };
        let (mut seen, mut read_at, mut retry) = (Stamps::default(), Instant::now(), RETRY[0]);
        let mut hurried: Vec<Hurry> = Vec::new();
        loop {
            let is_due = read_at <= Instant::now() || hurried.iter().any(|hurry| hurry.must_read);
            if is_due || Stamps::look(&files).await != seen {
                let reading;
                (seen, reading) = self.read(&config, &mut files).await;
                let wait = if reading.is_whole() { READ_EVERY } else { retry };
                retry = if reading.is_whole() { RETRY[0] } else { RETRY[1].min(2 * retry) };
                read_at = Instant::now() + wait;
                let _ = inputs.send(Input::Read(config.clone(), reading));
            }
            hurried.clear();
            if timeout(POLL, hurries.recv_many(&mut hurried, usize::MAX)).await == Ok(0) {
                return;
            }
        }
    }

    /// Also says how the files looked.
    async fn read(&mut self, config: &Config, files: &mut BTreeSet<PathBuf>) -> (Stamps, Reading) {
        match self {
            Self::GrainsFile(path) => {
                let stamps = Stamps::once_steady(files).await;
                (stamps, Reading::GrainsFile(gather::read_grains_file(path).await))
            }
            Self::Salt(salt) => {
                let stamps = Stamps::look(files).await;
                // An editor may take a minion's only file away for a moment.
                if salt.id_file.is_some() && !salt::is_minion(&salt.folder).await {
                    sleep(STEADY).await;
                }
                if !salt::is_minion(&salt.folder).await {
                    return (stamps, Reading::Salt(Ok(None)));
                }
                let (stamps, reply) = salt::ask(salt, files, config.timeout()).await;
                (stamps, Reading::Salt(reply.map(|reply| Some(Box::new(reply)))))
            }
        }
    }
}

impl Reading {
    fn is_whole(&self) -> bool {
        match self {
            Self::Salt(reply) => {
                reply.as_ref().is_ok_and(|reply| reply.iter().all(|it| it.answer.faults.is_empty()))
            }
            Self::GrainsFile(grains) => grains.is_ok(),
        }
    }
}
