//! The agent's end of the socket.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use consul_mine_cli::Failure;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::{MAX_IMPORT_BYTES, Message, Reply, Request, socket};

const READ_DEADLINE: Duration = Duration::from_secs(30);

pub struct Asked {
    pub request: Request,
    pub timeout: Duration,
    pub reply: oneshot::Sender<Reply>,
}

/// Listens until it is dropped.
pub struct Server {
    state_dir: PathBuf,
    has_file: bool,
    listener: JoinSet<()>,
    sender: mpsc::Sender<Asked>,
    pub requests: mpsc::Receiver<Asked>,
}

impl Server {
    pub fn start(state_dir: &Path) -> Result<Self, Failure> {
        let (sender, requests) = mpsc::channel(16);
        let mut server = Self {
            state_dir: state_dir.to_owned(),
            has_file: false,
            listener: JoinSet::new(),
            sender,
            requests,
        };
        server.keep_file().or_else(|failure| {
            socket::listen_without_file(state_dir)
                .and_then(|socket| server.accept_on(socket))
                .map_err(|_| failure)
        })?;
        Ok(server)
    }

    /// Makes the socket's file, if it has been removed or could not be made before.
    pub fn keep_file(&mut self) -> Result<(), Failure> {
        let path = socket::path(&self.state_dir);
        if self.has_file && path.exists() {
            return Ok(());
        }
        let outcome = socket::listen(&self.state_dir).and_then(|socket| self.accept_on(socket));
        self.has_file = outcome.is_ok();
        outcome.map_err(|error| Failure::usage(format!("cannot listen on {}: {error}", path.display())))
    }

    fn accept_on(&mut self, socket: std::os::unix::net::UnixListener) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let socket = UnixListener::from_std(socket)?;
        self.listener = JoinSet::new();
        self.listener.spawn(accept(socket, self.sender.clone()));
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.has_file {
            let _ = fs::remove_file(socket::path(&self.state_dir));
        }
    }
}

async fn accept(listener: UnixListener, requests: mpsc::Sender<Asked>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let requests = requests.clone();
        tokio::spawn(async move {
            serve(stream, requests).await.inspect_err(|error| debug!("control socket: {error}"))
        });
    }
}

async fn serve(mut stream: UnixStream, requests: mpsc::Sender<Asked>) -> io::Result<()> {
    // A file's mode says the same only from a moment after it was made, and an abstract name has none.
    if ![0, nix::unistd::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let read = timeout(READ_DEADLINE, consul_mine_text::read_stream(&mut stream, 2 * MAX_IMPORT_BYTES));
    let bytes = read.await?.map_err(io::Error::other)?;
    let reply = match serde_json::from_slice(&bytes) {
        Ok(Message { request, timeout_ms }) => {
            let (reply, answer) = oneshot::channel();
            let timeout = Duration::from_millis(timeout_ms.min(u32::MAX.into()));
            requests.send(Asked { request, timeout, reply }).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            answer.await.map_err(io::Error::other)?
        }
        Err(error) => Err(Failure::usage(format!("the agent cannot read the request: {error}"))),
    };
    stream.write_all(&serde_json::to_vec(&reply)?).await
}
