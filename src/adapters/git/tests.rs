//! The mark protocol under interleaved runs, skewed clocks, lost replies and crashes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::{AtomicRemote, Entry, Fault, MarkRequest, MarkStore, NewRef, Relation, Remote};
use crate::adapters::runner::Console;
use crate::decide::history::History;
use crate::domain::{Cause, Changes, Claim, Commit, Group, Mark, Outcome, Problem, Version};

const FOLLOWER: &str = "refs/heads/live";

/// Each call takes a random while on its way there and on its way back.
struct Memory {
    refs: RefCell<BTreeMap<String, Entry>>,
    /// In the order of their creation.
    tags: RefCell<Vec<String>>,
    random: RefCell<fastrand::Rng>,
    is_faulty: bool,
    is_atomic: bool,
}

impl Memory {
    async fn travel(&self) {
        let delay = self.random.borrow_mut().u64(0..20);
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }

    async fn exchange<T>(
        &self,
        is_write: bool,
        act: impl FnOnce(&mut BTreeMap<String, Entry>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let is_lost = || is_write && self.is_faulty && self.random.borrow_mut().u8(0..8) == 0;
        self.travel().await;
        let result = if is_lost() {
            Err(Fault::Unclear("the request was lost".into()))
        } else {
            act(&mut self.refs.borrow_mut())
        };
        self.travel().await;
        if is_lost() {
            Err(Fault::Unclear("the reply was lost".into()))
        } else {
            result
        }
    }
}

#[async_trait(?Send)]
impl Remote for Memory {
    fn name(&self) -> String {
        "memory".into()
    }

    async fn list(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        let is_listed = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        self.exchange(false, |refs| {
            Ok(refs
                .iter()
                .filter(|(name, _)| is_listed(name))
                .map(|(name, entry)| (name.clone(), entry.commit.clone()))
                .collect())
        })
        .await
    }

    async fn read(&self, name: &str) -> Result<Option<Entry>, Fault> {
        self.exchange(false, |refs| Ok(refs.get(name).cloned()))
            .await
    }

    async fn create(&self, name: &str, entry: &Entry) -> Result<(), Fault> {
        let (name, entry) = (name.to_owned(), entry.clone());
        self.create_all(&[NewRef { name, entry }]).await
    }

    fn as_atomic(&self) -> Option<&dyn AtomicRemote> {
        self.is_atomic.then_some(self)
    }

    async fn force(&self, name: &str, commit: &Commit) -> Result<(), Fault> {
        self.exchange(true, |refs| {
            Ok(refs.insert(
                name.to_owned(),
                Entry {
                    commit: commit.clone(),
                    note: None,
                },
            ))
        })
        .await
        .map(drop)
    }

    async fn delete(&self, name: &str) -> Result<(), Fault> {
        self.exchange(true, |refs| Ok(refs.remove(name)))
            .await
            .map(drop)
    }

    async fn resolve(&self, _: &Commit) -> Result<Option<Commit>, Fault> {
        unreachable!("marking resolves nothing")
    }

    async fn files(&self, _: &Commit, _: &[&str]) -> Result<super::Files, Fault> {
        unreachable!("marking reads no file")
    }

    async fn read_file(&self, _: &Commit, _: &str) -> Result<Option<String>, Fault> {
        unreachable!("marking reads no file")
    }

    async fn subject(&self, _: &Commit) -> Result<String, Fault> {
        unreachable!("marking reads no commit")
    }

    async fn compare(&self, _: &Commit, _: &Commit) -> Result<(Relation, Changes), Fault> {
        unreachable!("the test's guard compares by number")
    }
}

#[async_trait(?Send)]
impl AtomicRemote for Memory {
    async fn max_tags(&self) -> usize {
        1
    }

    async fn create_all(&self, new_refs: &[NewRef]) -> Result<(), Fault> {
        self.exchange(true, |refs| {
            if new_refs.iter().any(|new| refs.contains_key(&new.name)) {
                return Err(Fault::Unclear("it exists".into()));
            }
            for NewRef { name, entry } in new_refs {
                self.tags
                    .borrow_mut()
                    .extend(name.strip_prefix("refs/tags/").map(str::to_owned));
                refs.insert(name.clone(), entry.clone());
            }
            Ok(())
        })
        .await
    }
}

fn store(remote: &Rc<Memory>) -> MarkStore {
    MarkStore::new(
        remote.clone(),
        Group::new("paasta-", "prod"),
        Console::new(false, true),
    )
}

/// Marks commit `number`, unless a higher one is marked.
async fn run(remote: &Rc<Memory>, number: usize, skew: i64) -> Result<Mark, Problem> {
    let version = Version::of(Commit::parse(&format!("{number:040}")).unwrap());
    let claim = Claim {
        run: number.to_string(),
        ..Claim::default()
    };
    let clock = || Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_800_000_000 + skew);
    let guard = async |history: &History| {
        if history
            .newest()
            .is_some_and(|newest| newest.version.commit > version.commit)
        {
            return Err(Problem::caused(Outcome::Refused, Cause::OlderCommit, ""));
        }
        Ok(())
    };
    let store = store(remote);
    let mark = store
        .mark(
            &MarkRequest {
                version: &version,
                claim,
                clock: &clock,
                announce: &|_, _| Ok(()),
                claims_are_pruned: false,
            },
            guard,
        )
        .await?;
    store.move_follower(FOLLOWER, &mark).await.map(|()| mark)
}

#[tokio::test(start_paused = true)]
async fn racing_runs_never_mark_twice_out_of_order_or_past_the_guard() {
    let mut refusals = 0;
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_faulty = seed % 2 == 1;
        let remote = Rc::new(Memory {
            refs: RefCell::default(),
            tags: RefCell::default(),
            random: RefCell::new(random.fork()),
            is_faulty,
            is_atomic: seed % 4 >= 2,
        });
        let racers = (1..=5).map(|number| {
            let skew = random.choice([-3600, -1, 0, 0, 1, 3600]).unwrap();
            let dies_after = if is_faulty && random.bool() {
                random.u64(0..200)
            } else {
                1_000_000
            };
            tokio::time::timeout(
                Duration::from_millis(dies_after),
                run(&remote, number, skew),
            )
        });
        let results = join_all(racers.collect::<Vec<_>>()).await;
        let history = store(&remote).history().await.unwrap();

        let by_time: Vec<String> = history
            .marks
            .iter()
            .rev()
            .map(|mark| mark.tag.clone())
            .collect();
        assert_eq!(
            by_time,
            *remote.tags.borrow(),
            "seed {seed}: each new mark is the newest"
        );
        assert!(
            history
                .marks
                .is_sorted_by(|newer, older| newer.version.commit > older.version.commit),
            "seed {seed}"
        );
        for result in results.iter().flatten() {
            refusals += usize::from(result.is_err());
            assert!(
                result.as_ref().map_or_else(
                    |problem| is_faulty || problem.outcome == Outcome::Refused,
                    |mark| history.marks.contains(mark)
                ),
                "seed {seed}"
            );
        }
        if !is_faulty {
            assert_eq!(
                remote.refs.borrow()[FOLLOWER].commit,
                history.marks[0].version.commit,
                "seed {seed}"
            );
        }
    }
    assert!(refusals > 0, "the runs did race");
}
