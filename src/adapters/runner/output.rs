//! Writes to standard output or standard error, which a pager or a stalled log may have stopped
//! reading. That must not keep a run from answering a signal.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;

use super::signals;

/// How long a reader may take after a signal.
const PATIENCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 400_000_000,
};

pub(super) fn to_stdout(bytes: &[u8]) -> io::Result<()> {
    static IS_STALLED: AtomicBool = AtomicBool::new(false);
    write(io::stdout().lock(), &IS_STALLED, bytes)
}

pub(super) fn to_stderr(bytes: &[u8]) -> io::Result<()> {
    static IS_STALLED: AtomicBool = AtomicBool::new(false);
    write(io::stderr().lock(), &IS_STALLED, bytes)
}

fn write(mut stream: impl Write + AsFd, is_stalled: &AtomicBool, bytes: &[u8]) -> io::Result<()> {
    // A pipe that has room takes this much without blocking.
    for piece in bytes.chunks(PIPE_BUF) {
        // A rollback goes on after the signal, and the reader may come back for the rest of its log.
        let patience = if is_stalled.load(Ordering::Relaxed) {
            Timespec::default()
        } else {
            PATIENCE
        };
        let has_room = wait_for_room(&stream, &patience);
        is_stalled.store(!has_room, Ordering::Relaxed);
        if !has_room {
            return Err(io::Error::other("nothing reads it"));
        }
        stream.write_all(piece)?;
        stream.flush()?;
    }
    Ok(())
}

/// `false` if there is none even after a signal.
fn wait_for_room(stream: &impl AsFd, patience: &Timespec) -> bool {
    loop {
        let is_cancelled = signals::has_come();
        match poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(patience)) {
            Ok(0) if is_cancelled => return false,
            Ok(0) | Err(Errno::INTR) => {}
            // The write itself reports any fault.
            _ => return true,
        }
    }
}
