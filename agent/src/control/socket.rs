//! Where the control socket is.
//!
//! It is a file in the state directory. Where none can be made, as on a read-only disk, it has an abstract
//! name instead, which stands for that directory.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("agent.sock")
}

/// The caller holds the lock of `state_dir`, so a socket that is there is a dead agent's.
pub fn listen(state_dir: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path(state_dir));
    let listener = with_short_path(state_dir, UnixListener::bind)?;
    fs::set_permissions(path(state_dir), Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub fn listen_without_file(state_dir: &Path) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&abstract_name(state_dir)?)
}

pub fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    with_short_path(state_dir, UnixStream::connect)
        .or_else(|error| connect_without_file(state_dir).map_err(|_| error))
}

/// Anyone can take an abstract name, so it counts only if it is the directory's owner, root or ourselves.
fn connect_without_file(state_dir: &Path) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&abstract_name(state_dir)?)?;
    let trusted = [0, fs::metadata(state_dir)?.uid(), nix::unistd::geteuid().as_raw()];
    if !trusted.contains(&getsockopt(&stream, PeerCredentials)?.uid()) {
        return Err(ErrorKind::PermissionDenied.into());
    }
    Ok(stream)
}

fn abstract_name(state_dir: &Path) -> io::Result<SocketAddr> {
    let folder = fs::metadata(state_dir)?;
    SocketAddr::from_abstract_name(format!("consul-mine-agent/{}/{}", folder.dev(), folder.ino()))
}

/// Calls `open` with a name for the socket that fits the 108 bytes of a socket address.
fn with_short_path<T>(state_dir: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    if path(state_dir).as_os_str().len() < 100 {
        return open(path(state_dir));
    }
    let folder = File::open(state_dir)?;
    open(path(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd()))))
}
