//! The process's own surroundings: its console, its clock, its signals, and the runner that started
//! it.

pub mod clock;
mod console;
pub mod container;
mod debug_log;
mod event;
mod files;
mod journal;
pub mod keyboard;
pub mod other_ci;
mod output;
mod program;
pub mod signals;
mod workflow;

pub use console::Console;
pub use files::{Scratch, read_file, read_file_within};
pub use journal::Journal;
pub use program::{Output, Program, is_installed};
use tokio::sync::Semaphore;
pub use workflow::Runner;

/// An environment variable. An empty one counts as unset. One that is not UTF-8 does not: a default
/// could name another cluster.
pub fn env(name: &str) -> Option<String> {
    std::env::var_os(name)
        .map(|value| value.to_string_lossy().trim().to_owned())
        .filter(|value| !value.is_empty())
}

pub fn random_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// A poisoned lock still holds usable data here: every update under one is a single step.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// For work that can take seconds. The runtime's one thread must go on answering watches and
/// signals.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Hundreds of targets would otherwise each hold a file half parsed, before any limit sees it.
    static TURNS: Semaphore = Semaphore::const_new(8);
    let _turn = TURNS.acquire().await;
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
