//! Time as a value. Nothing here reads a clock.

use std::ops::Add;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// A point on the run's own monotonic timeline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Duration);

impl Moment {
    pub const MAX: Self = Self(Duration::MAX);

    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// Reads seconds (`90`, `0.5`), units from large to small (`90s`, `10m`, `1h30m`, `2d`) or
/// ISO 8601 (`PT10M`), up to 30 days. A month or a year has no fixed length, and is refused.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    // jiff also reads `5ms`, `1:30` and `2h ago`, which are more likely slips than wishes here.
    let has_plain_units = text
        .split(|c| is_numeric(c) || c == ' ')
        .all(|unit| ["", "d", "h", "m", "s"].contains(&unit));
    let duration = if text.chars().all(is_numeric) {
        Duration::try_from_secs_f64(text.parse().ok()?).ok()?
    } else if has_plain_units || text.starts_with('p') {
        let span: Span = text.parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok()?
    } else {
        return None;
    };
    (duration <= MAX_DURATION).then_some(duration)
}

/// Writes a duration to the nearest second, in the form that [`parse_duration`] reads.
pub fn format_duration(span: Duration) -> String {
    let seconds = span.as_secs_f64().round() as u64;
    let parts = [
        (seconds / 3600, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let text: String = parts
        .iter()
        .filter(|(n, _)| *n > 0)
        .map(|(n, unit)| format!("{n}{unit}"))
        .collect();
    if text.is_empty() {
        "0s".to_owned()
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_seconds_and_units() {
        for (text, millis) in [
            ("90", 90_000),
            ("0.5", 500),
            ("10m", 600_000),
            ("1h30m", 5_400_000),
            (" 1H 5S ", 3_605_000),
            ("1.5h", 5_400_000),
            ("2d", 172_800_000),
            ("30d", 2_592_000_000),
            ("1M", 60_000),
            ("PT1M", 60_000),
            ("P1DT1S", 86_401_000),
        ] {
            assert_eq!(
                parse_duration(text),
                Some(Duration::from_millis(millis)),
                "{text}"
            );
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in [
            "", "-1", "m", "10x", "1m1h", "5ms", "1e3", "inf", "NaN", "1m30", "31d", "ten", "P1M",
            "P1Y", "P1MT1M", "-PT1M", "1mo",
        ] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn reads_back_what_it_writes(seconds in 0..=MAX_DURATION.as_secs()) {
            let span = Duration::from_secs(seconds);
            prop_assert_eq!(parse_duration(&format_duration(span)), Some(span));
        }

        #[test]
        fn units_add_up(parts in prop::array::uniform4(prop::option::of(0..40_u64)), gap in " ?") {
            let units = [('d', 86_400), ('H', 3600), ('m', 60), ('s', 1)];
            let mut text = String::new();
            let mut total = Duration::ZERO;
            for (count, (unit, seconds)) in parts.into_iter().zip(units) {
                if let Some(count) = count {
                    text += &format!("{count}{gap}{unit}{gap}");
                    total += Duration::from_secs(count * seconds);
                }
            }
            let is_valid = !text.is_empty() && total <= MAX_DURATION;
            prop_assert_eq!(parse_duration(&text), is_valid.then_some(total));
        }

        #[test]
        fn every_spelling_is_read_up_to_the_longest_and_no_further(
            (prefix, unit, seconds) in prop::sample::select(vec![
                ("", "", 1), ("", "s", 1), ("", "m", 60), ("", "h", 3600), ("", "d", 86_400),
                ("PT", "M", 60), ("P", "D", 86_400),
            ]),
            distance in prop_oneof![0..30_u64, 0..u64::MAX / 2],
        ) {
            let longest = MAX_DURATION.as_secs() / seconds;
            let read = |count: u64| parse_duration(&format!("{prefix}{count}{unit}"));
            let within = longest.saturating_sub(distance);
            prop_assert_eq!(read(within), Some(Duration::from_secs(within * seconds)));
            prop_assert_eq!(read(longest + 1 + distance), None);
        }
    }
}
