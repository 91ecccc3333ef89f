//! Time as a value. Nothing here reads a clock.

use std::ops::Add;
use std::time::Duration;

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

/// Reads seconds (`90`, `0.5`) or units from large to small (`90s`, `10m`, `1h30m`), up to 30 days.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let number = |digits: &str| {
        let plain = digits
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.');
        digits.parse::<f64>().ok().filter(|_| plain)
    };
    let text = text.trim().to_ascii_lowercase();
    let seconds = number(&text).or_else(|| {
        let (mut rest, mut total) = (text.as_str(), None);
        for (unit, size) in [('d', 86_400.0), ('h', 3600.0), ('m', 60.0), ('s', 1.0)] {
            if let Some((digits, after)) = rest.split_once(unit) {
                total = Some(total.unwrap_or(0.0) + number(digits.trim())? * size);
                rest = after;
            }
        }
        total.filter(|_| rest.is_empty())
    })?;
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|span| *span <= MAX_DURATION)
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
            "", "-1", "m", "10x", "1m1h", "5ms", "1e3", "inf", "NaN", "1m30", "31d", "ten",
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
            let given: Vec<_> = parts.into_iter().zip([('d', 86_400), ('H', 3600), ('m', 60), ('s', 1)]).filter_map(|(count, unit)| Some((count?, unit))).collect();
            let text: String = given.iter().map(|(count, (unit, _))| format!("{count}{gap}{unit}{gap}")).collect();
            let total = Duration::from_secs(given.iter().map(|(count, (_, size))| count * size).sum());
            prop_assert_eq!(parse_duration(&text), Some(total).filter(|_| !given.is_empty() && total <= MAX_DURATION));
        }

        #[test]
        fn no_text_gives_more_than_the_longest(text in "([0-9]{0,25}[.]?[0-9]{0,2}[dhmsé e-]?){1,3}") {
            prop_assert!(parse_duration(&text).is_none_or(|span| span <= MAX_DURATION));
        }
    }
}
