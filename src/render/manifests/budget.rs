//! Many files, each within its own limits, can still fill the memory together.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::config::limits;
use crate::domain::Problem;

/// What the files of one step have come to so far.
#[derive(Debug, Default, Clone, Copy)]
pub struct Budget {
    nodes: usize,
    bytes: usize,
}

impl Budget {
    pub fn spend(&mut self, value: &Value) -> Result<(), Problem> {
        self.add(value);
        limits::RELEASE_NODES.check(self.nodes)?;
        limits::RELEASE_BYTES.check(self.bytes)
    }

    fn add(&mut self, value: &Value) {
        self.nodes += 1;
        match value {
            Value::String(text) => self.bytes += text.len(),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(entries) => {
                for (key, entry) in entries {
                    self.nodes += 1;
                    self.bytes += key.len();
                    self.add(entry);
                }
            }
            _ => {}
        }
    }
}

/// Each target has a release of its own, and a run holds them all at once.
#[derive(Debug, Default)]
pub struct RunBudget {
    by_target: BTreeMap<String, Budget>,
    total: Budget,
}

impl RunBudget {
    /// `spent` stands in place of the target's earlier figure: a run renders a release more than once.
    pub fn note(&mut self, target: &str, spent: Budget) -> Result<(), Problem> {
        let earlier = self
            .by_target
            .insert(target.to_owned(), spent)
            .unwrap_or_default();
        self.total.nodes = self.total.nodes - earlier.nodes + spent.nodes;
        self.total.bytes = self.total.bytes - earlier.bytes + spent.bytes;
        limits::RUN_RELEASE_NODES.check(self.total.nodes)?;
        limits::RUN_RELEASE_BYTES.check(self.total.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_counts_once_towards_the_runs_limits() {
        let (nodes, bytes) = (limits::RUN_RELEASE_NODES, limits::RUN_RELEASE_BYTES);
        for (limit, half) in [
            (
                nodes,
                Budget {
                    nodes: nodes.max / 2,
                    bytes: 0,
                },
            ),
            (
                bytes,
                Budget {
                    nodes: 0,
                    bytes: bytes.max / 2,
                },
            ),
        ] {
            let mut run = RunBudget::default();
            let results = ["eu", "us", "eu", "asia"].map(|target| run.note(target, half).err());
            assert_eq!(results, [None, None, None, Some(limit.passed())]);
        }
    }
}
