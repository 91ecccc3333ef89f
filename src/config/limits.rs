//! The bounds on what mfd reads. All are far above real use, and docs/configuration.md states them.

use std::fmt;

use crate::domain::Problem;

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub max: usize,
    unit: &'static str,
    help: &'static str,
}

const fn limit(max: usize, unit: &'static str, help: &'static str) -> Limit {
    Limit { max, unit, help }
}

const WRONG_FILE: &str = "check that this is the right file";
const SPLIT_STEP: &str = "split the step in two";
const FEWER_TARGETS: &str = "deploy to fewer targets in one run, with --step or --context";

pub const FILE_BYTES: Limit = limit(4 << 20, "in a file", WRONG_FILE);
pub const DEPTH: Limit = limit(64, "levels of nesting", WRONG_FILE);
pub const DOCUMENTS: Limit = limit(10_000, "documents in a file", "split the file");
pub const ALIASES: Limit = limit(
    50_000,
    "anchors, aliases or merge keys in a file",
    "split the file, or use `defaults`",
);
pub const NODES: Limit = limit(
    250_000,
    "keys and values in a file, with its aliases written out",
    "split the file, or nest fewer aliases",
);
pub const TEXT_BYTES: Limit = limit(
    16 << 20,
    "of text in a file, with its aliases written out",
    "use fewer aliases of long values",
);
pub const STEPS: Limit = limit(
    1000,
    "steps in a pipeline",
    "give a step several targets instead",
);
pub const PIPELINE_BYTES: Limit = limit(
    16 << 20,
    "in a pipeline, with its defaults and contexts written out",
    "move what few steps need out of `defaults`",
);
pub const TARGETS: Limit = limit(1000, "targets in a step, counting each context", SPLIT_STEP);
pub const CONTEXTS: Limit = limit(200, "contexts in a target", "split the target in two");
pub const WORKLOADS: Limit = limit(2000, "workloads named in a target", "use a `selector`");
pub const ALARMS: Limit = limit(100, "alarms in a step", "let one query cover several");
pub const CHECKS: Limit = limit(100, "checks in a step", "let one script cover several");
pub const SERVICE_NAME: Limit = limit(
    100,
    "characters in the service's name",
    "choose a shorter one",
);
pub const VALUE_BYTES: Limit = limit(
    64 << 10,
    "in a value, with its variables filled in",
    "check the value and each --var",
);
pub const PATH_BRACKETS: Limit = limit(
    10,
    "opening brackets in a rule's path",
    "write several rules",
);
pub const INSTANCES: Limit = limit(
    10_000,
    "instances in a service's soa-configs",
    "split the service",
);
pub const MANIFEST_BYTES: Limit = limit(
    64 << 20,
    "of manifests in a step",
    "check that `manifests` names the right folders",
);
pub const MANIFEST_FILE_BYTES: Limit = limit(64 << 20, "in a file of manifests", WRONG_FILE);
pub const MANIFEST_NODES: Limit = limit(
    5_000_000,
    "keys and values in a file of manifests",
    "split the file",
);
pub const ALIASED_NODES: Limit = limit(
    250_000,
    "keys and values that the aliases in a file stand for",
    "split the file, or nest fewer aliases",
);
pub const ALIASED_BYTES: Limit = limit(
    16 << 20,
    "of text that the aliases in a file stand for",
    "use fewer aliases of long values",
);
pub const RELEASE_NODES: Limit = limit(
    5_000_000,
    "keys and values in a step's files together, with their aliases and templates written out",
    SPLIT_STEP,
);
pub const RELEASE_BYTES: Limit = limit(
    128 << 20,
    "of text in a step's files together, with their aliases and templates written out",
    SPLIT_STEP,
);
pub const RUN_BYTES: Limit = limit(
    256 << 20,
    "of manifests in all steps together",
    "deploy fewer steps in one run",
);
pub const RUN_RELEASE_NODES: Limit = limit(
    30_000_000,
    "keys and values in the releases of all targets and steps together",
    FEWER_TARGETS,
);
pub const RUN_RELEASE_BYTES: Limit = limit(
    1024 << 20,
    "of text in the releases of all targets and steps together",
    FEWER_TARGETS,
);
pub const SOA_BYTES: Limit = limit(
    64 << 20,
    "in a service's soa-configs together, with their aliases written out",
    "split the service, or nest fewer aliases",
);
pub const OBJECTS: Limit = limit(5000, "objects in a step's manifests", SPLIT_STEP);
pub const FOLDER_DEPTH: Limit = limit(
    8,
    "levels of folders under `manifests`",
    "check for a link that leads back up",
);

impl Limit {
    pub fn check(self, count: usize) -> Result<(), Problem> {
        if count > self.max {
            Err(self.passed())
        } else {
            Ok(())
        }
    }

    pub fn passed(self) -> Problem {
        Problem::invalid(format!("this is past the limit of {self}"), self.help)
    }
}

impl fmt::Display for Limit {
    /// Only sizes are whole multiples of 1024.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.max {
            max if max.is_multiple_of(1 << 20) => write!(f, "{} MiB", max >> 20),
            max if max.is_multiple_of(1 << 10) => write!(f, "{} KiB", max >> 10),
            max if max.is_multiple_of(1_000_000) => write!(f, "{},000,000", max / 1_000_000),
            max if max >= 1000 => write!(f, "{},{:03}", max / 1000, max % 1000),
            max => write!(f, "{max}"),
        }?;
        write!(f, " {}", self.unit)
    }
}
