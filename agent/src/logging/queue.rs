//! Takes log lines without ever waiting for whoever reads them.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

/// How many lines may wait. Later ones are dropped, and counted.
const CAPACITY: usize = 1000;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

pub struct Queue {
    entries: SyncSender<Entry>,
    dropped: Arc<AtomicU64>,
}

enum Entry {
    Line(Vec<u8>),
    /// Dropped once the lines before it are written.
    Flush(mpsc::Sender<()>),
}

impl Queue {
    pub fn start(mut out: impl Write + Send + 'static) -> Self {
        let (entries, waiting) = mpsc::sync_channel(CAPACITY);
        let queue = Self { entries, dropped: Arc::default() };
        let dropped = queue.dropped.clone();
        thread::spawn(move || {
            for entry in waiting {
                match entry {
                    Entry::Line(line) => _ = out.write_all(&line),
                    Entry::Flush(done) => drop(done),
                }
                let count = dropped.swap(0, Ordering::Relaxed);
                if count > 0 {
                    tracing::warn!("{count} log line(s) were dropped, since standard error was not read");
                }
            }
        });
        queue
    }

    /// Gives the last lines a moment to be written, before the program ends.
    pub fn finish(&self) {
        let (done, flushed) = mpsc::channel();
        if self.entries.try_send(Entry::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_PATIENCE);
        }
    }
}

/// The formatter writes each line in one call.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.entries.try_send(Entry::Line(line.to_vec())).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
