//! Seeded runs of the real comparison. `scripts/bench canary` prints their tables.

use fastrand::Rng;

use super::Comparison;
use crate::domain::{Measures, Sides, Traffic};

const SECONDS: u32 = 600;
const ERROR_RATE: f64 = 0.005;
/// The spread of single requests' latencies, which are log-normal.
const LATENCY_SIGMA: f64 = 1.0;
/// In an outage, this share of all requests fails, and all take five times as long.
const OUTAGE_ERRORS: f64 = 0.3;

#[derive(Clone, Copy)]
struct Case {
    runs: u32,
    /// On each side.
    requests_per_second: f64,
    /// The canary's, as multiples of the baseline's.
    errors: f64,
    latency: f64,
    /// The sigma of each side's own log-normal factor.
    uneven_errors: f64,
    uneven_latency: f64,
    has_outage: bool,
    /// The second from which the canary is worse.
    from: u32,
    /// Each side is read every 30 s at a time of its own, as by a Prometheus.
    is_offset: bool,
}

const SAME: Case = Case {
    runs: 1000,
    requests_per_second: 20.0,
    errors: 1.0,
    latency: 1.0,
    uneven_errors: 0.0,
    uneven_latency: 0.0,
    has_outage: false,
    from: 0,
    is_offset: false,
};

struct Tally {
    /// In percent of the runs.
    stopped: f64,
    inconclusive: f64,
    median_seconds: Option<u32>,
}

fn log_normal(rng: &mut Rng, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (sigma * normal).exp()
}

/// By the gaps between failures, which is quicker than by request.
fn failures(rng: &mut Rng, requests: f64, chance: f64) -> f64 {
    let (mut position, mut count) = (0.0, 0.0);
    loop {
        position += 1.0 + ((1.0 - rng.f64()).ln() / (1.0 - chance.min(1.0)).ln()).floor();
        if position > requests {
            return count;
        }
        count += 1.0;
    }
}

impl Case {
    /// What one side serves in each 10 s. `latencies` are sums over that time, to draw from.
    fn serve(
        self,
        rng: &mut Rng,
        is_canary: bool,
        outage_start: u32,
        latencies: &[f64],
    ) -> Vec<Traffic> {
        let requests = self.requests_per_second * 10.0;
        let (own_errors, own_latency) = (
            log_normal(rng, self.uneven_errors),
            log_normal(rng, self.uneven_latency),
        );
        let serve_from = |second: u32| {
            let (mut chance, mut slowness) = (ERROR_RATE * own_errors, own_latency);
            if is_canary && second >= self.from {
                (chance, slowness) = (chance * self.errors, slowness * self.latency);
            }
            if self.has_outage && (outage_start..outage_start + 60).contains(&second) {
                (chance, slowness) = (chance + OUTAGE_ERRORS, slowness * 5.0);
            }
            Traffic {
                requests,
                errors: failures(rng, requests, chance),
                latency_sum: slowness * latencies[rng.usize(..latencies.len())],
                latency_count: requests,
            }
        };
        (0..SECONDS).step_by(10).map(serve_from).collect()
    }

    fn run(self) -> Tally {
        let mut rng = Rng::with_seed(1);
        let requests = (self.requests_per_second * 10.0) as u32;
        let latencies: Vec<f64> = (0..5000)
            .map(|_| {
                (0..requests)
                    .map(|_| log_normal(&mut rng, LATENCY_SIGMA))
                    .sum()
            })
            .collect();
        let (mut stops, mut inconclusive) = (Vec::new(), 0);
        for _ in 0..self.runs {
            let outage_start = rng.u32(..SECONDS - 60);
            let [canary, baseline] = [true, false].map(|is_canary| {
                let served = self.serve(&mut rng, is_canary, outage_start, &latencies);
                let (offset, span) = if self.is_offset {
                    (rng.usize(..3), 3)
                } else {
                    (0, 1)
                };
                let sum = |parts: &[Traffic]| {
                    parts.iter().fold(Traffic::default(), |mut sum, part| {
                        sum += *part;
                        sum
                    })
                };
                Vec::from_iter(served[offset..].chunks_exact(span).map(sum))
            });
            let interval = if self.is_offset { 30 } else { 10 };
            let mut comparison = Comparison::new(
                Measures {
                    errors: true,
                    latency: true,
                },
                self.is_offset,
            );
            let stop = canary
                .into_iter()
                .zip(baseline)
                .position(|(canary, baseline)| {
                    comparison.observe(Sides { canary, baseline });
                    comparison.worse().is_some()
                });
            match stop {
                Some(index) => {
                    stops.push(((index as u32 + 1) * interval).saturating_sub(self.from))
                }
                None => inconclusive += u32::from(comparison.end_step(0.0).is_some()),
            }
        }
        stops.sort_unstable();
        let percent = |runs: u32| 100.0 * f64::from(runs) / f64::from(self.runs);
        Tally {
            stopped: percent(stops.len() as u32),
            inconclusive: percent(inconclusive),
            median_seconds: stops.get(stops.len() / 2).copied(),
        }
    }
}

#[expect(clippy::print_stdout, reason = "the benchmark shows it")]
fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

#[test]
fn the_comparison_meets_its_goals() {
    let uneven = Case {
        uneven_errors: 0.25,
        uneven_latency: 0.25,
        ..SAME
    };
    let offset = Case {
        is_offset: true,
        ..SAME
    };
    let (rarely, seldom, surely) = (0.0..=1.0, 0.0..=5.0, 99.0..=100.0);
    let goals = [
        ("The same version", SAME, &rarely),
        (
            "The same, with an outage that hits both sides",
            Case {
                has_outage: true,
                ..SAME
            },
            &rarely,
        ),
        (
            "The same, with uneven error rates",
            Case {
                uneven_latency: 0.0,
                ..uneven
            },
            &seldom,
        ),
        (
            "The same, with uneven latencies",
            Case {
                uneven_errors: 0.0,
                ..uneven
            },
            &seldom,
        ),
        // It is closer to its goal than 1,000 runs can tell.
        (
            "The same, with both uneven (20,000 runs)",
            Case {
                runs: 20_000,
                ..uneven
            },
            &seldom,
        ),
        (
            "10 times the errors",
            Case {
                errors: 10.0,
                ..SAME
            },
            &surely,
        ),
        (
            "10 times the errors, only after 5 minutes",
            Case {
                errors: 10.0,
                from: 300,
                ..SAME
            },
            &surely,
        ),
        (
            "4 times the errors",
            Case {
                errors: 4.0,
                ..SAME
            },
            &surely,
        ),
        (
            "Twice the latency",
            Case {
                latency: 2.0,
                ..SAME
            },
            &surely,
        ),
        (
            "No traffic",
            Case {
                requests_per_second: 0.0,
                ..SAME
            },
            &rarely,
        ),
        (
            "Prometheus: the same, with an outage",
            Case {
                has_outage: true,
                ..offset
            },
            &rarely,
        ),
        (
            "Prometheus: 10 times the errors",
            Case {
                errors: 10.0,
                ..offset
            },
            &surely,
        ),
    ];
    row(&["Case", "Stopped", "Median time to stop", "Inconclusive"].map(String::from));
    let mut missed = Vec::new();
    for (name, case, goal) in goals {
        let Tally {
            stopped,
            inconclusive,
            median_seconds,
        } = case.run();
        let median = median_seconds
            .filter(|_| stopped > 50.0)
            .map(|seconds| format!("{seconds} s"));
        row(&[
            name.to_owned(),
            format!("{stopped:.1}%"),
            median.unwrap_or_default(),
            format!("{inconclusive:.0}%"),
        ]);
        let is_late = name == "10 times the errors" && median_seconds > Some(30);
        let idle = if case.requests_per_second == 0.0 {
            100.0
        } else {
            0.0
        };
        if !goal.contains(&stopped) || is_late || inconclusive != idle {
            missed.push(name);
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn more_traffic_detects_more() {
    let faults = [
        (2.0, 1.0),
        (4.0, 1.0),
        (10.0, 1.0),
        (40.0, 1.0),
        (1.0, 1.5),
        (1.0, 2.0),
        (1.0, 3.0),
    ];
    row(&[
        "Requests a second",
        "1% errors",
        "2%",
        "5%",
        "20%",
        "1.5 times the latency",
        "2 times",
        "3 times",
    ]
    .map(String::from));
    let mut last_total = 0.0;
    for requests_per_second in [0.3, 1.0, 5.0, 20.0] {
        let stopped = faults.map(|(errors, latency)| {
            Case {
                requests_per_second,
                errors,
                latency,
                ..SAME
            }
            .run()
            .stopped
        });
        row(&[
            &[requests_per_second.to_string()],
            &stopped.map(|percent| format!("{percent:.0}%"))[..],
        ]
        .concat());
        let total = stopped.iter().sum();
        assert!(total > last_total);
        last_total = total;
    }
}
