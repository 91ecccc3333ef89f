//! From one answer to a [`Reading`]. No I/O and no clock.

use super::{Alert, Series};
use crate::config::{AlarmSpec, Bounds};
use crate::domain::{Reading, count, some_of};

/// What healthy means, in words.
pub(super) fn limit(alarm: &AlarmSpec) -> String {
    let bounds = match (alarm.bounds.lower, alarm.bounds.upper) {
        (Some(lower), Some(upper)) => format!("{lower} to {upper}"),
        (Some(lower), None) => format!("at least {lower}"),
        (None, Some(upper)) => format!("at most {upper}"),
        (None, None) => return "no new alert".to_owned(),
    };
    let window = crate::domain::time::format_duration(alarm.window);
    alarm.allowed_bad_percent.map_or(bounds.clone(), |percent| {
        format!("{bounds} for all but {percent}% of {window}")
    })
}

/// The worst series decides. One with no number hides no failure, and lets nothing pass.
pub(super) fn series(alarm: &AlarmSpec, all: &[Series]) -> Reading {
    let of = |series: &Series| {
        if all.len() > 1 && !series.label.is_empty() {
            format!(" for {}", series.label)
        } else {
            String::new()
        }
    };
    let limits = alarm
        .allowed_bad_percent
        .map_or(alarm.bounds, |percent| Bounds {
            lower: None,
            upper: Some(percent),
        });
    let values: Vec<(&Series, Option<f64>)> = all
        .iter()
        .map(|series| (series, value(alarm, series)))
        .collect();
    let numbers = values
        .iter()
        .filter_map(|(series, value)| Some((*series, (*value)?)));
    let worst = numbers.max_by(|(_, a), (_, b)| excess(limits, *a).total_cmp(&excess(limits, *b)));
    let is_failing = worst.is_some_and(|(_, value)| excess(limits, value) > 0.0);
    match (worst, values.iter().find(|(_, value)| value.is_none())) {
        (_, Some((blank, _))) if !is_failing => Reading::no_data(format!("NaN{}", of(blank))),
        (None, _) => Reading::no_data("the query matches nothing"),
        (Some((series, value)), _) => {
            let unit = if alarm.allowed_bad_percent.is_some() {
                "% bad"
            } else {
                ""
            };
            Reading::of(
                value,
                is_failing,
                format!("{}{unit}{}", rounded(value), of(series)),
            )
        }
    }
}

pub(super) fn alerts(firing: &[&Alert]) -> Reading {
    let text = match firing.len() {
        0 => "no new alert".to_owned(),
        number => format!(
            "{}: {}",
            count(number, "new alert"),
            some_of(firing.iter().map(|alert| &alert.name), 3)
        ),
    };
    Reading::of(firing.len() as f64, !firing.is_empty(), text)
}

/// The last point, or for an SLO the percentage of bad ones.
fn value(alarm: &AlarmSpec, series: &Series) -> Option<f64> {
    if alarm.allowed_bad_percent.is_none() {
        return series
            .points
            .last()
            .copied()
            .filter(|point| !point.is_nan());
    }
    let known = || series.points.iter().filter(|point| !point.is_nan());
    let bad = known()
        .filter(|point| excess(alarm.bounds, **point) > 0.0)
        .count();
    known()
        .next()
        .map(|_| 100.0 * bad as f64 / known().count() as f64)
}

/// How far outside the bounds it lies. Inside them, this is not positive.
fn excess(bounds: Bounds, value: f64) -> f64 {
    [
        bounds.lower.map(|lower| lower - value),
        bounds.upper.map(|upper| value - upper),
    ]
    .into_iter()
    .flatten()
    .fold(f64::MIN, f64::max)
}

/// To six significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::SourceKind;
    use crate::domain::Health::{self, Failing, Healthy, NoData};

    const NAN: f64 = f64::NAN;

    #[track_caller]
    fn holds(allowed_bad_percent: Option<f64>, all: &[&[f64]], health: Health, text: &str) {
        let bounds = Bounds {
            lower: Some(0.0),
            upper: Some(1.0),
        };
        let alarm = AlarmSpec {
            bounds,
            allowed_bad_percent,
            ..AlarmSpec::new("errors", SourceKind::Prometheus)
        };
        let all: Vec<_> = all
            .iter()
            .zip('a'..)
            .map(|(points, label)| Series {
                label: label.into(),
                points: points.to_vec(),
            })
            .collect();
        let reading = series(&alarm, &all);
        assert_eq!((reading.health, reading.text.as_str()), (health, text));
    }

    #[test]
    fn the_last_point_of_the_worst_series_decides_and_a_bound_itself_is_healthy() {
        holds(None, &[&[5.0, 1.0]], Healthy, "1");
        holds(None, &[&[0.1 + 0.2]], Healthy, "0.3");
        holds(None, &[&[-0.5]], Failing, "-0.5");
        holds(None, &[&[f64::INFINITY]], Failing, "inf");
        holds(None, &[&[0.5], &[3.0], &[2.0]], Failing, "3 for b");
    }

    #[test]
    fn nothing_and_nan_are_never_healthy_and_hide_no_failure() {
        holds(None, &[], NoData, "no data (the query matches nothing)");
        holds(None, &[&[0.5, NAN]], NoData, "no data (NaN)");
        holds(None, &[&[0.5], &[NAN]], NoData, "no data (NaN for b)");
        holds(None, &[&[2.0], &[NAN]], Failing, "2 for a");
        holds(Some(25.0), &[&[NAN, NAN]], NoData, "no data (NaN)");
    }

    #[test]
    fn an_slo_fails_above_its_share_of_the_known_points() {
        holds(Some(25.0), &[&[0.0, 0.0, 0.0, 2.0]], Healthy, "25% bad");
        holds(
            Some(25.0),
            &[&[2.0, NAN, 0.0, 0.0]],
            Failing,
            "33.3333% bad",
        );
        holds(Some(0.0), &[&[0.0, 1.0]], Healthy, "0% bad");
    }
}
