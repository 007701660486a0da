//! The agent's end of the socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use consul_mine_cli::Failure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::request::MAX_IMPORT_BYTES;
use super::{Message, Reply, Request, SOCKET, with_socket_path};

const READ_DEADLINE: Duration = Duration::from_secs(30);

pub struct Asked {
    pub request: Request,
    pub timeout: Duration,
    pub reply: oneshot::Sender<Reply>,
}

/// Listens until it is dropped.
pub struct Server {
    path: PathBuf,
    pub requests: mpsc::Receiver<Asked>,
}

impl Server {
    /// The caller holds the lock of `state_dir`, so a socket that is there is a dead agent's.
    pub fn start(state_dir: &Path) -> Result<Self, Failure> {
        let path = state_dir.join(SOCKET);
        let _ = fs::remove_file(&path);
        let listener = with_socket_path(state_dir, UnixListener::bind)
            .and_then(|listener| fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener))
            .map_err(|error| Failure::usage(format!("cannot listen on {}: {error}", path.display())))?;
        let (sender, requests) = mpsc::channel(16);
        tokio::spawn(accept(listener, sender));
        Ok(Self { path, requests })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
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
    // The socket's mode says the same, but only from a moment after it was made.
    if ![0, nix::unistd::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut bytes = Vec::new();
    timeout(READ_DEADLINE, (&mut stream).take(2 * MAX_IMPORT_BYTES as u64).read_to_end(&mut bytes)).await??;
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
