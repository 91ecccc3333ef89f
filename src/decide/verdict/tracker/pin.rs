//! The version that a workload had when it was first seen, for a wait that names none.

use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::template::{Fingerprint, Template};
use crate::decide::verdict::version_match::{VersionMatch, by_snapshot};
use crate::domain::{Snapshot, VersionLabels};

#[derive(Debug)]
pub(super) struct Pin {
    snapshot: Snapshot,
    /// The workload's other revisions at that time. They may have the same images.
    earlier: Vec<Fingerprint>,
}

impl Pin {
    pub fn new(
        uid: &str,
        template: &Template,
        around: &Surroundings<'_>,
        labels: VersionLabels,
    ) -> Self {
        let sets = around.replica_sets_of(uid).map(|set| set.template());
        let revisions = around
            .revisions_of(uid)
            .map(|revision| &revision.data.spec.template);
        let mut earlier: Vec<_> = sets.chain(revisions).map(|copy| copy.fingerprint).collect();
        earlier.retain(|fingerprint| *fingerprint != template.fingerprint);
        Self {
            snapshot: template.whole_snapshot(labels),
            earlier,
        }
    }

    pub fn compare(&self, template: &Template) -> VersionMatch {
        match by_snapshot(template, &self.snapshot) {
            VersionMatch::Ours(_) if self.earlier.contains(&template.fingerprint) => {
                VersionMatch::Another("an earlier revision".to_owned())
            }
            matched => matched,
        }
    }
}
