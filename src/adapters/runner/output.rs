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
    static IS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
    write(io::stdout().lock(), &IS_GIVEN_UP, bytes)
}

pub(super) fn to_stderr(bytes: &[u8]) -> io::Result<()> {
    static IS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
    write(io::stderr().lock(), &IS_GIVEN_UP, bytes)
}

fn write(mut stream: impl Write + AsFd, is_given_up: &AtomicBool, bytes: &[u8]) -> io::Result<()> {
    // A pipe that has room takes this much without blocking.
    for piece in bytes.chunks(PIPE_BUF) {
        if is_given_up.load(Ordering::Relaxed) || !wait_for_room(&stream) {
            is_given_up.store(true, Ordering::Relaxed);
            return Err(io::Error::other("nothing reads it"));
        }
        stream.write_all(piece)?;
        stream.flush()?;
    }
    Ok(())
}

/// `false` if there is none even after a signal.
fn wait_for_room(stream: &impl AsFd) -> bool {
    loop {
        let is_cancelled = signals::has_come();
        match poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&PATIENCE)) {
            Ok(0) if is_cancelled => return false,
            Ok(0) | Err(Errno::INTR) => {}
            // The write itself reports any fault.
            _ => return true,
        }
    }
}
