//! Hashes that are equal for values that differ only in spelling.
//!
//! Controllers compare quantities by their amount, and whatever passes through Go types or the API
//! server gains defaults and empty fields, or loses them.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::domain::Image;

const QUANTITY_MAPS: [&str; 3] = ["limits", "requests", "overhead"];
/// Their keys are the user's own, so an empty value counts and nothing has a default.
const TEXT_MAPS: [&str; 4] = ["labels", "annotations", "nodeSelector", "matchLabels"];

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `None` for a value that says no more than its absence would.
pub fn meaning(key: &str, value: &Value) -> Option<u64> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| meaning("", item)).collect();
            Some(hash(items))
        }
        Value::Object(fields) => {
            let of_field = |(name, field): (&String, &Value)| {
                let meant = if TEXT_MAPS.contains(&key) {
                    hash(field)
                } else if QUANTITY_MAPS.contains(&key) || name == "sizeLimit" {
                    amount(field).map(hash).or_else(|| meaning(name, field))?
                } else if is_default(name, field, value) {
                    return None;
                } else {
                    meaning(name, field)?
                };
                Some(hash((name, meant)))
            };
            let sum = fields.iter().filter_map(of_field).reduce(u64::wrapping_add);
            // An empty label selector matches everything, and an absent one nothing.
            if matches!(key, "labelSelector" | "namespaceSelector") {
                return Some(sum.unwrap_or(0));
            }
            sum
        }
        _ if key == "divisor" => amount(value).filter(|amount| *amount != 0).map(hash),
        _ => Some(hash(value)),
    }
}

fn is_default(key: &str, value: &Value, parent: &Value) -> bool {
    match key {
        "dnsPolicy" => value == "ClusterFirst",
        "schedulerName" => value == "default-scheduler",
        // On an init container, it makes a sidecar.
        "restartPolicy" => value == "Always" && parent.get("containers").is_some(),
        "serviceAccount" => *value == parent["serviceAccountName"],
        "terminationGracePeriodSeconds" => value == 30 && parent.get("containers").is_some(),
        "terminationMessagePath" => value == "/dev/termination-log",
        "terminationMessagePolicy" => value == "File",
        "imagePullPolicy" => {
            let image = Image::new(parent["image"].as_str().unwrap_or_default());
            let is_latest = match image.tag() {
                Some(tag) => tag == "latest",
                None => image.digest().is_none(),
            };
            value == if is_latest { "Always" } else { "IfNotPresent" }
        }
        "protocol" => value == "TCP",
        "scheme" => value == "HTTP",
        "apiVersion" => value == "v1" && parent.get("fieldPath").is_some(),
        "defaultMode" => value == 0o644,
        "initialDelaySeconds" => value == 0,
        "timeoutSeconds" | "successThreshold" => value == 1,
        "failureThreshold" => value == 3,
        "periodSeconds" => value == 10,
        "readOnly" | "hostNetwork" | "hostPID" | "hostIPC" | "stdin" | "tty" => value == false,
        _ => value == "",
    }
}

/// A quantity in billionths, which is as fine as Kubernetes keeps it.
fn amount(quantity: &Value) -> Option<u128> {
    let text = match quantity {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    let text = text.trim_start_matches('+');
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = 9 - fraction.len() as i64;
    if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        digits = digits.checked_mul(1024 << (10 * index))?;
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        exponent += 3 * index as i64 - 9;
    } else {
        exponent += i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?);
    }
    let scale = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
    if exponent < 0 {
        Some(digits.div_ceil(scale))
    } else {
        digits.checked_mul(scale)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quantity_is_its_amount() {
        for same in [
            json!(["1Gi", "1073741824", 1073741824, "1024Mi", "1073741824000m"]),
            json!(["500m", "0.5", 0.5, ".5", "5e-1", "+500000u"]),
            json!(["1.5Gi", "1536Mi"]),
            json!(["1E", "1e18", "1000P"]),
        ] {
            for spelling in same.as_array().unwrap() {
                assert_eq!(amount(spelling), amount(&same[0]), "{spelling}");
                assert!(amount(spelling).is_some());
            }
        }
        assert_ne!(amount(&json!("1G")), amount(&json!("1Gi")));
        for odd in ["", "512mb", "Gi", "1e99", "1.2.3", "1e-99999999999"] {
            assert_eq!(amount(&json!(odd)), None, "{odd}");
        }
    }

    #[test]
    fn empty_fields_and_defaults_mean_nothing_and_all_else_does() {
        let of = |container: Value| meaning("spec", &json!({"containers": [container]}));
        let plain = of(json!({"image": "shop:1"}));
        let filled = json!({
            "image": "shop:1", "imagePullPolicy": "IfNotPresent", "resources": {"limits": {}},
            "env": [], "args": null, "terminationMessagePolicy": "File", "workingDir": "",
        });
        assert_eq!(of(filled), plain);
        for (key, value) in [
            ("imagePullPolicy", json!("Always")),
            ("restartPolicy", json!("Always")),
            ("args", json!([""])),
            ("securityContext", json!({"runAsUser": 0})),
            ("labelSelector", json!({})),
            ("labels", json!({"spot": ""})),
        ] {
            assert_ne!(of(json!({"image": "shop:1", key: value})), plain, "{key}");
        }
        let variable = |value: &str| of(json!({"env": [{"name": "MEMORY", "value": value}]}));
        assert_ne!(variable("1Gi"), variable("1024Mi"));
    }
}
