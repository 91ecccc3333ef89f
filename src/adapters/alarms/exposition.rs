//! Prometheus's text format and OpenMetrics, as a pod serves them.

use std::sync::LazyLock;

use regex::Regex;

use crate::domain::Sample;

pub const ACCEPT: &str =
    "text/plain;version=0.0.4, application/openmetrics-text;version=1.0.0;q=0.9, */*;q=0.1";

/// A line's name, its labels and its value. A timestamp or an exemplar may follow.
static PARTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"^([^\s{#]+)\s*(?:\{((?:[^"}]|"(?:[^"\\]|\\.)*")*?),?\})?\s*(\S+)"#).ok()
});

/// The samples of the metrics with these names, or of all. The library takes neither timestamps nor
/// exemplars, and fails a page for one odd line, so it is given each sample alone.
pub fn parse(page: &str, names: Option<&[&str]>) -> Result<Vec<Sample>, String> {
    let mut samples = Vec::new();
    for line in page.lines().map(str::trim) {
        let name = line.split([' ', '\t', '{']).next().unwrap_or_default();
        if names.is_some_and(|names| !names.contains(&name)) {
            continue;
        }
        match sample(line) {
            Some(sample) => samples.push(sample),
            // It may be the one that counts the errors.
            None if names.is_some() => return Err(format!("a line of {name} cannot be read")),
            None => {}
        }
    }
    Ok(samples)
}

fn sample(line: &str) -> Option<Sample> {
    let parts = PARTS.as_ref()?.captures(line)?;
    let labels = parts
        .get(2)
        .filter(|labels| !labels.is_empty())
        .map(|labels| format!("{{{}}}", labels.as_str()));
    let bare = format!(
        "{}{} {}\n",
        &parts[1],
        labels.unwrap_or_default(),
        &parts[3]
    );
    let (_, families) = nom_openmetrics::parser::prometheus(&bare).ok()?;
    let sample = families.first()?.samples.first()?;
    Some(Sample {
        name: sample.name().to_owned(),
        labels: sample
            .labels()
            .iter()
            .map(|label| (label.name.to_owned(), label.value.clone()))
            .collect(),
        value: sample.number(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_read_as_client_libraries_write_them() {
        let page = concat!(
            "# HELP hits Requests.\r\n# TYPE hits counter\r\n\r\n",
            "hits 1\n",
            "hits{} 2.0\n",
            "hits{path=\"/a/{id},b\",code=\"500\",} 3.0E0\n",
            "hits{path=\"say \\\"} 9\\\"\",empty=\"\"} 4e+00 1700000000000\n",
            "hits{code=\"200\"} 5 # {trace_id=\"a\"} 1 1700000000.5\n",
            "hits_created 1.7e9\n",
            "{\"odd.name\"} 1\n",
            "# EOF",
        );
        let samples = parse(page, Some(&["hits"])).unwrap();
        assert_eq!(
            Vec::from_iter(samples.iter().map(|sample| sample.value)),
            [1.0, 2.0, 3.0, 4.0, 5.0]
        );
        assert_eq!(samples[2].labels["path"], "/a/{id},b");
        assert_eq!(samples[3].labels["path"], "say \"} 9\"");
        assert_eq!(parse(page, None).unwrap().len(), 6);
        assert!(parse("hits{code=500} 1\n", Some(&["hits"])).is_err());
    }
}
