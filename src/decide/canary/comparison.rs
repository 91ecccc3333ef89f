//! Two sequential tests, of errors and of latency.
//!
//! Each bets, reading by reading, that the canary is worse by more than a margin. If it is not, no
//! bet gains on average, so by Ville's inequality the stake ever grows [`ODDS`]-fold in at most one
//! run in [`ODDS`], however often it is looked at.

use std::time::Duration;

use crate::config::canary::MIN_LATENCY_READINGS;
use crate::domain::{Measures, Sides};

const ODDS: f64 = 20.0;
/// Pods of one version differ by this much through their nodes and their clients.
const ERROR_MARGIN: f64 = 1.7;
const LATENCY_MARGIN: f64 = 1.83;
/// The sizes of "worse" that the test of errors bets on.
const ERROR_RATIOS: [f64; 4] = [3.0, 6.0, 12.0, 50.0];
/// The shares of its wealth that the test of latency bets on one reading.
const LATENCY_BETS: [f64; 4] = [0.3, 0.5, 0.7, 0.95];
/// A reading this far past the margin wins the whole bet, so one slow request cannot win more.
const LATENCY_CLIP: f64 = 0.15;
/// Readings are joined until each side has timed this many requests.
const REQUESTS_PER_BET: f64 = 10.0;
/// The share of the stake that is kept back for later readings, so that a good start does not hide
/// a fault that comes late.
const RESERVE: f64 = 0.25;
/// The share of what is left of it that each reading takes.
const DRAW: f64 = 0.03;
/// On each side, in each step.
pub const MIN_REQUESTS: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Symptom {
    Errors,
    Latency,
}

/// Why "not seen to be worse" does not mean "no worse".
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    FewRequests {
        canary: f64,
        baseline: f64,
        needed: f64,
    },
    FewReadings {
        taken: u32,
        needed: u32,
    },
    /// Against such a baseline, even a canary that fails every request is within the margin.
    MostlyErrors,
    /// For this long, some pod of the canary, or all of the baseline, could not be read.
    Blind(Duration),
}

/// A stake of 1, split evenly over four ways to bet.
#[derive(Debug, Clone)]
struct Wealth {
    in_play: [f64; 4],
    reserve: f64,
    has_won: bool,
}

impl Wealth {
    fn new() -> Self {
        Self {
            in_play: [(1.0 - RESERVE) / 4.0; 4],
            reserve: RESERVE,
            has_won: false,
        }
    }

    /// What is drawn from the reserve is first multiplied by `entry`.
    fn bet(&mut self, factors: [f64; 4], entry: [f64; 4]) {
        let drawn = self.reserve * DRAW;
        self.reserve -= drawn;
        for (way, wealth) in self.in_play.iter_mut().enumerate() {
            *wealth = (*wealth + drawn / 4.0 * entry[way]) * factors[way];
        }
        self.has_won |= self.in_play.iter().sum::<f64>() + self.reserve >= ODDS;
    }
}

#[derive(Debug, Clone)]
pub struct Comparison {
    measures: Measures,
    errors: Wealth,
    latency: Wealth,
    latency_bets: u32,
    /// What is too little to bet on yet.
    unjudged_errors: Sides,
    unjudged_latency: Sides,
    /// Present if the two sides are read at different times.
    offset: Option<Offset>,
    /// What has been judged in the present step.
    judged: Sides,
}

/// Prometheus scrapes each pod at a time of its own, so an outage can show on the canary a reading
/// before or after it shows on the baseline. The canary's errors are therefore held against the
/// baseline's from one reading earlier to one reading later.
#[derive(Debug, Clone, Default)]
struct Offset {
    held: Option<Sides>,
    /// The baseline's errors in the last two bets. A stake that comes in now must answer for them.
    lead_in: [f64; 2],
}

impl Offset {
    fn align(&mut self, reading: Sides) -> Sides {
        let Some(mut earlier) = self.held else {
            let mut first = Sides::default();
            first.baseline.errors = reading.baseline.errors;
            self.held = Some(first);
            return Sides::default();
        };
        earlier.baseline.errors += reading.baseline.errors;
        let mut held = reading;
        held.baseline.errors = 0.0;
        self.held = Some(held);
        earlier
    }
}

impl Comparison {
    /// `is_offset`: the pods are not read at the same time.
    pub fn new(measures: Measures, is_offset: bool) -> Self {
        Self {
            measures,
            errors: Wealth::new(),
            latency: Wealth::new(),
            latency_bets: 0,
            unjudged_errors: Sides::default(),
            unjudged_latency: Sides::default(),
            offset: is_offset.then(Offset::default),
            judged: Sides::default(),
        }
    }

    /// Takes what both sides have served since the last reading.
    pub fn observe(&mut self, reading: Sides) {
        self.unjudged_errors += self
            .offset
            .as_mut()
            .map_or(reading, |offset| offset.align(reading));
        self.unjudged_latency += reading;
        self.bet_on_errors();
        self.bet_on_latency();
    }

    /// Whatever the overall rate does, each error falls on the canary with a chance that only the
    /// ratio of the two rates decides. So an outage that hits both sides is no evidence.
    fn bet_on_errors(&mut self) {
        let Sides { canary, baseline } = self.unjudged_errors;
        if canary.requests <= 0.0 || baseline.requests <= 0.0 {
            return;
        }
        self.judged += std::mem::take(&mut self.unjudged_errors);
        let chance =
            |ratio: f64| ratio * canary.requests / (ratio * canary.requests + baseline.requests);
        let usual = chance(ERROR_MARGIN);
        let factors = |ours: f64, theirs: f64| {
            ERROR_RATIOS.map(|ratio| {
                let worse = chance(ratio);
                let log =
                    ours * (worse / usual).ln() + theirs * ((1.0 - worse) / (1.0 - usual)).ln();
                // Neither infinity nor zero would ever change again.
                log.clamp(-600.0, 600.0).exp()
            })
        };
        let mut lead_in = 0.0;
        if let Some(offset) = &mut self.offset {
            lead_in = offset.lead_in.iter().sum();
            offset.lead_in = [offset.lead_in[1], baseline.errors];
        }
        self.errors.bet(
            factors(canary.errors, baseline.errors),
            factors(0.0, lead_in),
        );
    }

    fn bet_on_latency(&mut self) {
        let Sides { canary, baseline } = self.unjudged_latency;
        if canary.latency_count.min(baseline.latency_count) < REQUESTS_PER_BET {
            return;
        }
        self.unjudged_latency = Sides::default();
        let ratio = canary.latency_sum
            / canary.latency_count
            / (baseline.latency_sum / baseline.latency_count);
        if ratio.is_nan() {
            return;
        }
        let gain = ((ratio / LATENCY_MARGIN).ln() / LATENCY_CLIP).clamp(-1.0, 1.0);
        self.latency
            .bet(LATENCY_BETS.map(|share| 1.0 + share * gain), [1.0; 4]);
        self.latency_bets += 1;
    }

    /// Latency is being compared, and not yet often enough.
    pub fn needs_more_readings(&self) -> bool {
        (1..MIN_LATENCY_READINGS).contains(&self.latency_bets)
    }

    pub fn worse(&self) -> Option<Symptom> {
        if self.errors.has_won {
            Some(Symptom::Errors)
        } else {
            self.latency.has_won.then_some(Symptom::Latency)
        }
    }

    /// At the end of a step. The evidence carries over to the next, which needs traffic of its own.
    /// `own_requests` may be probes and scrapes, on each side.
    pub fn end_step(&mut self, own_requests: f64) -> Option<Doubt> {
        let Sides { canary, baseline } = std::mem::take(&mut self.judged);
        let needed = (MIN_REQUESTS + own_requests).ceil();
        if canary.requests.min(baseline.requests) < needed {
            Some(Doubt::FewRequests {
                canary: canary.requests,
                baseline: baseline.requests,
                needed,
            })
        } else if canary.errors > canary.requests / 2.0 {
            Some(Doubt::MostlyErrors)
        } else if self.measures.latency && self.latency_bets < MIN_LATENCY_READINGS {
            Some(Doubt::FewReadings {
                taken: self.latency_bets,
                needed: MIN_LATENCY_READINGS,
            })
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Traffic;

    const BOTH: Measures = Measures {
        errors: true,
        latency: true,
    };

    fn side(requests: f64, errors: f64, latency: f64) -> Traffic {
        Traffic {
            requests,
            errors,
            latency_sum: requests * latency,
            latency_count: requests,
        }
    }

    fn after(readings: u32, canary: Traffic, baseline: Traffic) -> Comparison {
        let mut comparison = Comparison::new(BOTH, false);
        for _ in 0..readings {
            comparison.observe(Sides { canary, baseline });
        }
        comparison
    }

    #[test]
    fn errors_are_weighed_by_requests() {
        assert_eq!(
            after(30, side(2000.0, 100.0, 1.0), side(200.0, 10.0, 1.0)).worse(),
            None
        );
        assert_eq!(
            after(30, side(200.0, 10.0, 1.0), side(2000.0, 10.0, 1.0)).worse(),
            Some(Symptom::Errors)
        );
    }

    #[test]
    fn an_outage_does_not_hide_a_later_fault() {
        for is_offset in [false, true] {
            let mut comparison = Comparison::new(BOTH, is_offset);
            let mut feed = |readings, ours, theirs| {
                for _ in 0..readings {
                    comparison.observe(Sides {
                        canary: side(600.0, ours, 1.0),
                        baseline: side(600.0, theirs, 1.0),
                    });
                }
                comparison.worse()
            };
            assert_eq!(feed(4, 200.0, 200.0), None);
            assert_eq!(feed(5, 60.0, 3.0), Some(Symptom::Errors));
        }
    }

    #[test]
    fn the_fewest_readings_that_pass_could_also_have_failed() {
        let (slow, fast) = (side(200.0, 0.0, 3.0), side(200.0, 0.0, 1.0));
        assert_eq!(
            after(MIN_LATENCY_READINGS, slow, fast).worse(),
            Some(Symptom::Latency)
        );
        assert_eq!(after(MIN_LATENCY_READINGS, fast, fast).end_step(0.0), None);
        assert!(matches!(
            after(3, slow, fast).end_step(0.0),
            Some(Doubt::FewReadings { taken: 3, .. })
        ));
    }

    #[test]
    fn what_proves_nothing_is_never_a_pass() {
        let (busy, broken) = (side(20.0, 0.0, 1.0), side(20.0, 20.0, 1.0));
        assert!(matches!(
            after(30, busy, Traffic::default()).end_step(0.0),
            Some(Doubt::FewRequests { .. })
        ));
        assert!(
            matches!(
                after(30, busy, busy).end_step(600.0),
                Some(Doubt::FewRequests { .. })
            ),
            "only probes"
        );
        assert_eq!(
            after(30, broken, broken).end_step(0.0),
            Some(Doubt::MostlyErrors)
        );
        let mut mended = after(30, busy, broken);
        assert_eq!(mended.end_step(0.0), None);
        assert!(
            mended.end_step(0.0).is_some(),
            "the next step has had no traffic"
        );
    }
}
