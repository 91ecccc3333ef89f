//! A canary's figures, in words and as a chart.

use crate::decide::canary::{Doubt, Symptom};
use crate::domain::time::format_duration;
use crate::domain::{CanaryView, Sides, Traffic, count};

pub const HEADER: [&str; 5] = ["Workload", "Side", "Requests", "Errors", "Mean latency"];
/// More would not fit the axis.
const MAX_POINTS: usize = 20;

fn errors(traffic: Traffic) -> String {
    traffic
        .error_percent()
        .map_or("none".to_owned(), |percent| format!("{percent:.1}%"))
}

/// With three digits. The unit is the histogram's own.
fn latency(traffic: Traffic) -> String {
    match traffic.mean_latency() {
        Some(mean) if mean > 0.0 => format!(
            "{mean:.*}",
            (2.0 - mean.log10().floor()).clamp(0.0, 9.0) as usize
        ),
        _ => "none".to_owned(),
    }
}

pub fn share(view: &CanaryView) -> String {
    format!(
        "step {} of {}, {} with {:.0}% of the traffic",
        view.step,
        view.steps,
        count(view.pods, "pod"),
        view.percent
    )
}

pub fn subject(view: &CanaryView) -> String {
    format!("{} in {}", view.workload, view.place)
}

pub fn line(view: &CanaryView) -> String {
    let Sides { canary, baseline } = view.total;
    let mut line = format!("canary of {}: {}", subject(view), share(view));
    if view.measures.errors || view.measures.latency {
        line += &format!(
            "; {:.0} requests against the baseline's {:.0}",
            canary.requests, baseline.requests
        );
    }
    if view.measures.errors && canary.requests > 0.0 {
        line += &format!(", errors {} against {}", errors(canary), errors(baseline));
    }
    if view.measures.latency && canary.requests > 0.0 {
        line += &format!(
            ", mean latency {} against {}",
            latency(canary),
            latency(baseline)
        );
    }
    line
}

pub fn worse(view: &CanaryView, symptom: Symptom) -> String {
    let Sides { canary, baseline } = view.total;
    let what = match symptom {
        Symptom::Errors => format!(
            "fails {} of its requests, and the baseline {}",
            errors(canary),
            errors(baseline)
        ),
        Symptom::Latency => format!(
            "is slower: its mean latency is {}, and the baseline's {}",
            latency(canary),
            latency(baseline)
        ),
    };
    format!("the canary of {} {what}", subject(view))
}

pub fn inconclusive(view: &CanaryView, doubt: Doubt) -> String {
    let why = match doubt {
        Doubt::FewRequests {
            canary,
            baseline,
            needed,
        } => format!(
            "{canary:.0} of its requests and {baseline:.0} of the baseline's could be \
                compared, and each side needs {needed:.0}"
        ),
        Doubt::FewReadings { taken, needed } => format!(
            "latency could be compared {}, and must be {needed} times",
            count(taken, "time")
        ),
        Doubt::Blind(span) => format!(
            "its metrics could not be read for {}",
            format_duration(span)
        ),
        Doubt::MostlyErrors => "most requests fail, on the baseline too".to_owned(),
    };
    format!(
        "step {} of the canary of {} proves nothing: {why}",
        view.step,
        subject(view)
    )
}

/// As plain text.
pub fn rows(view: &CanaryView) -> Vec<Vec<String>> {
    let row = |(side, traffic): (&str, Traffic)| {
        let if_measured =
            |is_measured: bool, text: String| if is_measured { text } else { String::new() };
        vec![
            view.workload.clone(),
            side.to_owned(),
            format!("{:.0}", traffic.requests),
            if_measured(view.measures.errors, errors(traffic)),
            if_measured(view.measures.latency, latency(traffic)),
        ]
    };
    if view.readings.is_empty() {
        return Vec::new();
    }
    [
        ("canary", view.total.canary),
        ("baseline", view.total.baseline),
    ]
    .map(row)
    .into()
}

/// Mermaid blocks, which GitHub draws. They hold only numbers and mfd's own words.
pub fn charts(view: &CanaryView) -> String {
    let mut points = Vec::new();
    for readings in view
        .readings
        .chunks(view.readings.len().div_ceil(MAX_POINTS).max(1))
    {
        let mut point = (0.0, Sides::default());
        for (seconds, reading) in readings {
            point.0 = *seconds;
            point.1 += *reading;
        }
        points.push(point);
    }
    let chart = |title: &str, figure: fn(Traffic) -> Option<f64>| {
        let (mut times, mut line, mut bars) = (Vec::new(), Vec::new(), Vec::new());
        let mut top: f64 = 0.0;
        for (seconds, sides) in &points {
            if let (Some(canary), Some(baseline)) = (figure(sides.canary), figure(sides.baseline)) {
                times.push(format!("\"{seconds:.0}\""));
                line.push(format!("{canary:.4}"));
                bars.push(format!("{baseline:.4}"));
                top = top.max(canary).max(baseline);
            }
        }
        if times.is_empty() {
            return String::new();
        }
        [
            "```mermaid\nxychart-beta".to_owned(),
            format!("title \"{title} of the canary (line) and the baseline (bars)\""),
            format!("x-axis \"seconds\" [{}]", times.join(", ")),
            format!(
                "y-axis 0 --> {:.4}",
                if top > 0.0001 { top * 1.1 } else { 1.0 }
            ),
            format!("bar [{}]", bars.join(", ")),
            format!("line [{}]\n```\n", line.join(", ")),
        ]
        .join("\n  ")
    };
    let mut charts = Vec::new();
    if view.measures.errors {
        charts.push(chart("Errors in percent", Traffic::error_percent));
    }
    if view.measures.latency {
        charts.push(chart("Mean latency", Traffic::mean_latency));
    }
    charts.join("\n")
}
