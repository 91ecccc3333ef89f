//! Gives mfd's own parsers and editors damaged copies of valid input. `MFD_FUZZ_SEED` and
//! `MFD_FUZZ_ROUNDS` make another run, or a longer one.

mod config;
mod edit;
mod helm_values;
mod manifests;
mod mutate;
mod outside;
mod refs;

use std::panic::catch_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fastrand::Rng;

use crate::config::SourceFile;
use crate::domain::Problem;

/// Only a hang reaches this.
const PATIENCE: Duration = Duration::from_secs(120);

/// That of a main thread, where mfd parses. A debug build needs it at the limit of nesting.
const STACK: usize = 8 << 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// `check` asserts what must hold for any text, and returns whether the text was accepted. It may
/// draw further input from the generator.
fn fuzz(samples: &[impl AsRef<str>], check: fn(&str, &mut Rng) -> bool) {
    let (seed, rounds) = (setting("MFD_FUZZ_SEED", 1), setting("MFD_FUZZ_ROUNDS", 500));
    let samples: Vec<String> = samples.iter().map(|text| text.as_ref().into()).collect();
    let (tell, inputs) = mpsc::channel();
    let work = move || {
        let (mut rng, mut accepted) = (Rng::with_seed(seed), 0);
        for _ in 0..rounds {
            let text = mutate::one_of(&samples, &mut rng);
            tell.send(text.clone()).unwrap();
            let own_seed = rng.u64(..);
            match catch_unwind(|| check(&text, &mut Rng::with_seed(own_seed))) {
                Ok(is_accepted) => accepted += u64::from(is_accepted),
                Err(_) => panic!("seed {seed} fails on {text:?}"),
            }
        }
        accepted
    };
    let worker = std::thread::Builder::new()
        .stack_size(STACK)
        .spawn(work)
        .unwrap();
    let mut latest = String::new();
    loop {
        match inputs.recv_timeout(PATIENCE) {
            Ok(text) => latest = text,
            Err(RecvTimeoutError::Timeout) => panic!("seed {seed} hangs on {latest:?}"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let accepted = worker.join().unwrap();
    assert!(
        accepted * 50 >= rounds,
        "only {accepted} of {rounds} texts were accepted"
    );
}

fn source(file: &str, text: &str) -> SourceFile {
    SourceFile {
        file: file.to_owned(),
        text: text.to_owned(),
    }
}

/// It says what is wrong and what to do, and any line that it names is in the text.
#[track_caller]
fn assert_is_helpful(problem: &Problem, text: &str) {
    let lines = text.split(['\n', '\r']).count() as u64;
    let line = problem.place.as_ref().map_or(1, |place| place.line);
    assert!(
        !problem.message.is_empty() && !problem.help.is_empty() && (1..=lines + 1).contains(&line),
        "{problem:?}"
    );
}
