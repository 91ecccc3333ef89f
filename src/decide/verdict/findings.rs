//! What a view says about a workload beside its verdict.

use std::collections::{BTreeMap, HashMap};

use super::memory::PodHistory;
use super::objects::Pod;
use super::pod_fault::{PodFault, Severity};
use super::reading::{Goal, Reading};
use super::version_match::version_of;
use crate::domain::Image;
use crate::domain::{Cause, Finding, VersionCount, VersionLabels, count, some_of};
use std::collections::BTreeSet;

const MAX_FINDINGS: usize = 5;

pub(super) fn findings(reading: &Reading<'_>, faults: &[(&Pod, PodFault)]) -> Vec<Finding> {
    let mut groups = BTreeMap::<(Cause, &str), (Severity, Finding)>::new();
    for (pod, fault) in faults {
        let new = || Finding {
            cause: fault.cause,
            detail: fault.detail.clone(),
            pods: Vec::new(),
            log: fault.log.clone(),
        };
        let (severity, finding) = groups
            .entry((fault.cause, &fault.detail))
            .or_insert_with(|| (fault.severity, new()));
        *severity = fault.severity.max(*severity);
        finding.pods.push(pod.metadata.name.clone());
    }
    let obstacle = reading.obstacle.iter().map(|obstacle| Finding {
        cause: obstacle.cause,
        detail: obstacle.detail.clone(),
        pods: Vec::new(),
        log: None,
    });
    let mut all: Vec<_> = groups
        .into_values()
        .chain(obstacle.map(|finding| (Severity::Passing, finding)))
        .collect();
    all.sort_by_key(|(severity, finding)| {
        (
            std::cmp::Reverse(*severity),
            finding.cause,
            finding.log.is_none(),
        )
    });
    all.into_iter()
        .take(MAX_FINDINGS)
        .map(|(_, finding)| finding)
        .collect()
}

pub(super) fn summary(finding: &Finding) -> String {
    match finding.pods.len() {
        0 => finding.detail.clone(),
        pods => format!("{} ({})", finding.detail, count(pods, "pod")),
    }
}

pub(super) fn notes(reading: &Reading<'_>, memories: &HashMap<String, PodHistory>) -> Vec<String> {
    let names = |pods: &[&Pod]| some_of(pods.iter().map(|pod| &pod.metadata.name), 3);
    let mut notes = reading.notes.clone();
    notes.extend(reading.warning.clone());
    if reading.goal == Goal::Serving {
        let lost: Vec<&Pod> = reading
            .ended
            .iter()
            .copied()
            .filter(|pod| pod.status.phase == "Failed")
            .collect();
        if let Some(pod) = lost.first() {
            notes.push(format!(
                "{} ended ({}) and did not count: {}",
                count(lost.len(), "new pod"),
                pod.status.reason,
                names(&lost)
            ));
        }
        let has_crashed = |pod: &&Pod| {
            memories
                .get(&pod.metadata.uid)
                .is_some_and(PodHistory::has_crashed)
        };
        let recovered: Vec<&Pod> = reading
            .ours
            .iter()
            .copied()
            .filter(|pod| pod.is_ready())
            .filter(has_crashed)
            .collect();
        if !recovered.is_empty() {
            notes.push(format!(
                "{} crashed and then recovered: {}",
                count(recovered.len(), "pod"),
                names(&recovered)
            ));
        }
    }
    notes
}

/// Pod counts by version, the new one first.
pub(super) fn versions(
    reading: &Reading<'_>,
    is_wanted: bool,
    labels: VersionLabels,
) -> Vec<VersionCount> {
    let mut counts = BTreeMap::<(bool, String), (u32, u32)>::new();
    for (pods, new) in [(&reading.ours, is_wanted), (&reading.old, false)] {
        for pod in pods {
            let (ready, all) = counts.entry((!new, version_of(pod, labels))).or_default();
            (*ready, *all) = (*ready + u32::from(pod.is_ready()), *all + 1);
        }
    }
    counts
        .into_iter()
        .map(|((old, version), (ready, pods))| VersionCount {
            version,
            new: !old,
            ready,
            pods,
        })
        .collect()
}

pub(super) fn pulled(reading: &Reading<'_>) -> BTreeSet<(Image, Image)> {
    let ready = reading.ours.iter().filter(|pod| pod.is_ready());
    let pairs: BTreeSet<_> = ready
        .flat_map(|pod| pod.containers())
        .map(|container| (&container.spec.image, &container.status.image_id))
        .collect();
    pairs
        .into_iter()
        .map(|(asked, run)| (asked.clone(), run.clone()))
        .collect()
}
