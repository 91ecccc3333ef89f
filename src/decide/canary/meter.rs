//! From one pod's counters to what it has served since they were last read.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::canary::Metrics;
use crate::domain::{Labels, Sample, SeriesSelector, Traffic, some_of};

const NEAREST: usize = 3;

/// By name and labels.
type Counters = BTreeMap<(String, Labels), f64>;

#[derive(Debug, Default)]
pub struct Meter {
    last: Option<Counters>,
}

impl Meter {
    /// `None` at first, since what came before was only the pod's start. An error says why this
    /// reading is no evidence.
    pub fn read(
        &mut self,
        metrics: &Metrics,
        samples: &[Sample],
    ) -> Result<Option<Traffic>, String> {
        let key = |sample: &Sample| (sample.name.clone(), sample.labels.clone());
        let samples: Vec<&Sample> = samples
            .iter()
            .filter(|sample| sample.value.is_finite())
            .collect();
        let now: Counters = samples
            .iter()
            .map(|sample| (key(sample), sample.value))
            .collect();
        let Some(last) = self.last.replace(now.clone()) else {
            return Ok(None);
        };
        if last
            .iter()
            .any(|(series, before)| now.get(series).is_none_or(|value| value < before))
        {
            return Err("a counter went down, or its series went away".to_owned());
        }
        // A series appears with its first event, so a new one has grown from zero.
        let growth = |selector: &SeriesSelector| {
            let matching = samples.iter().filter(|sample| selector.matches(sample));
            matching.fold(0.0, |sum, sample| {
                sum + sample.value - last.get(&key(sample)).unwrap_or(&0.0)
            })
        };
        let [latency_sum, latency_count] = metrics
            .latency
            .as_ref()
            .map_or([0.0; 2], |parts| parts.each_ref().map(growth));
        Ok(Some(Traffic {
            requests: growth(&metrics.requests),
            errors: metrics.errors.as_ref().map_or(0.0, growth),
            latency_sum,
            latency_count,
        }))
    }
}

/// What these samples lack for a comparison. No series has to match `errors`, but its metric and
/// labels must be there: otherwise a renamed one would read as no errors.
pub fn missing_metric(metrics: &Metrics, samples: &[Sample]) -> Option<String> {
    let counted = metrics.latency.iter().flatten().chain([&metrics.requests]);
    for selector in counted.clone().chain(&metrics.errors) {
        let named = || samples.iter().filter(|sample| sample.name == selector.name);
        if named().next().is_none() {
            return Some(format!(
                "no metric {}{}",
                selector.name,
                nearest(&selector.name, samples.iter().map(|sample| &sample.name))
            ));
        }
        let labels = || named().flat_map(|sample| sample.labels.keys());
        if let Some(label) = selector
            .needed_labels()
            .find(|needed| labels().all(|label| label != needed))
        {
            return Some(format!(
                "no label `{label}` on {}{}",
                selector.name,
                nearest(label, labels())
            ));
        }
    }
    let mut unmatched =
        counted.filter(|selector| !samples.iter().any(|sample| selector.matches(sample)));
    unmatched
        .next()
        .map(|selector| format!("no series that matches {selector}"))
}

fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a String>) -> String {
    let mut names = Vec::from_iter(BTreeSet::from_iter(names));
    names.sort_by(|a, b| {
        strsim::sorensen_dice(wanted, b).total_cmp(&strsim::sorensen_dice(wanted, a))
    });
    names.truncate(NEAREST);
    if names.is_empty() {
        String::new()
    } else {
        format!(" (the nearest: {})", some_of(names, NEAREST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metrics() -> Metrics {
        let selector = |text| SeriesSelector::parse(text).unwrap();
        Metrics {
            requests: selector("hits"),
            errors: Some(selector(r#"hits{code=~"5.."}"#)),
            latency: None,
        }
    }

    fn hits(label: &str, counts: &[(&str, f64)]) -> Vec<Sample> {
        let sample = |(code, value): &(&str, f64)| Sample {
            name: "hits".to_owned(),
            labels: [(label.to_owned(), (*code).to_owned())].into(),
            value: *value,
        };
        counts.iter().map(sample).collect()
    }

    #[test]
    fn a_reset_is_no_evidence_and_the_next_reading_is() {
        let mut meter = Meter::default();
        let mut read = |counts: &[(&str, f64)]| {
            meter
                .read(&metrics(), &hits("code", counts))
                .map(|read| read.map(|traffic| (traffic.requests, traffic.errors)))
        };
        assert_eq!(read(&[("200", 50.0)]), Ok(None));
        assert_eq!(read(&[("200", 80.0), ("500", 9.0)]), Ok(Some((39.0, 9.0))));
        assert!(
            read(&[("200", 500.0), ("500", 2.0)]).is_err(),
            "the sum has grown, and one series has not"
        );
        assert_eq!(read(&[("200", 510.0), ("500", 3.0)]), Ok(Some((11.0, 1.0))));
        assert!(read(&[("200", 600.0), ("500", f64::NAN)]).is_err());
    }

    #[test]
    fn a_renamed_label_is_not_a_lack_of_errors() {
        assert_eq!(
            missing_metric(&metrics(), &hits("code", &[("200", 1.0)])),
            None
        );
        assert_eq!(
            missing_metric(&metrics(), &hits("status", &[("500", 1.0)])).unwrap(),
            "no label `code` on hits (the nearest: status)"
        );
        assert_eq!(missing_metric(&metrics(), &[]).unwrap(), "no metric hits");
    }
}
