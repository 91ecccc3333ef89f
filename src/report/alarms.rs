//! Each alarm's value before and after.

use super::text::{markdown, one_line};
use crate::domain::{AlarmView, Health, Reading};

pub const HEADER: [&str; 4] = ["Alarm", "Before", "After", "Healthy is"];

fn shown(reading: &Reading) -> String {
    format!(
        "{}{}",
        reading.text,
        if reading.health == Health::Failing {
            " (failing)"
        } else {
            ""
        }
    )
}

fn limit(alarm: &AlarmView) -> String {
    alarm.ignored.as_ref().map_or_else(
        || alarm.limit.clone(),
        |why| format!("{}; not counted: {why}", alarm.limit),
    )
}

pub fn lines(alarms: &[AlarmView]) -> impl Iterator<Item = String> {
    alarms.iter().map(|alarm| {
        let after = alarm
            .after
            .as_ref()
            .map(|after| format!(", {} after", shown(after)))
            .unwrap_or_default();
        one_line(&format!(
            "Alarm {}: {} before{after}; healthy is {}",
            alarm.name,
            shown(&alarm.before),
            limit(alarm)
        ))
    })
}

pub fn rows(alarms: &[AlarmView]) -> Vec<Vec<String>> {
    let row = |alarm: &AlarmView| {
        let after = alarm
            .after
            .as_ref()
            .map_or_else(|| "not read".to_owned(), shown);
        [&alarm.name, &shown(&alarm.before), &after, &limit(alarm)]
            .map(|cell| markdown(cell))
            .to_vec()
    };
    alarms.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sources_words_stay_text() {
        let before = Reading::of(0.0, false, "0".into());
        let after = Some(Reading::of(2.0, true, "2 for <b>|\n::error::x".into()));
        let alarms = [AlarmView {
            name: "errors".into(),
            limit: "at most 1".into(),
            ignored: Some("a dry run".to_owned()),
            before,
            after,
        }];
        let line = "Alarm errors: 0 before, 2 for <b>| ::error::x (failing) after; \
            healthy is at most 1; not counted: a dry run";
        assert_eq!(lines(&alarms).collect::<Vec<_>>(), [line]);
        assert_eq!(
            rows(&alarms)[0][2],
            r"2 for &lt;b&gt;\| \:\:error\:\:x (failing)"
        );
    }
}
