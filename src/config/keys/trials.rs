//! The keys of `checks` and `canary`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::{Located, Named, Percent, Text, Words};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct CheckKeys {
    /// The check's name in reports.
    pub name: Option<Text>,
    /// A GET to every new pod, or to a URL.
    pub http: Option<Located<HttpKeys>>,
    /// A shell command, run where mfd runs.
    pub run: Option<Text>,
    /// A file with a Job or a Pod, run in the target's namespace.
    pub job: Option<Text>,
    /// Run the chart's tests.
    pub helm_test: Option<bool>,
    /// How long the check may take. An http check is tried until then.
    pub timeout: Option<Located<Duration>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct HttpKeys {
    /// The pods' port, by its number or its name.
    pub port: Option<Text>,
    /// What to GET from each pod.
    pub path: Option<Text>,
    /// KIND/NAME of the only workload whose pods are asked.
    pub workload: Option<Text>,
    /// What to GET, in place of asking the pods.
    pub url: Option<Text>,
    /// The status that passes, in place of any from 200 to 299.
    pub status: Option<Located<u32>>,
    /// A text that the answer must hold.
    pub contains: Option<Text>,
    /// Headers for the request.
    pub headers: Option<Named<Text>>,
    /// The environment variable that holds a token.
    pub token_env: Option<Text>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct CanaryKeys {
    /// The canary's size in each step, in percent of the replicas.
    pub steps: Option<Located<Vec<Percent>>>,
    /// How long each step lasts.
    pub duration: Option<Located<Duration>>,
    /// The time between comparisons.
    pub interval: Option<Located<Duration>>,
    /// deployment/NAME of each that gets a canary, in place of all that change.
    pub workloads: Option<Located<Words>>,
    /// Where each pod serves its metrics.
    pub scrape: Option<Located<ScrapeKeys>>,
    /// The URL of a Prometheus that has the pods' metrics.
    pub prometheus: Option<Text>,
    /// The label that holds a pod's name in that Prometheus.
    pub pod_label: Option<Text>,
    /// The environment variable that holds a token.
    pub token_env: Option<Text>,
    /// The environment variable that holds the user for basic authentication.
    pub username_env: Option<Text>,
    /// The environment variable that holds the password for basic authentication.
    pub password_env: Option<Text>,
    /// The counter of requests, with any label matchers.
    pub requests: Option<Text>,
    /// The counter of failed requests, with any label matchers.
    pub errors: Option<Text>,
    /// The histogram or summary of latency, with any label matchers.
    pub latency: Option<Text>,
    /// What too little traffic to tell does.
    pub on_inconclusive: Option<Located<OnInconclusive>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct ScrapeKeys {
    /// The pods' port, by its number or its name.
    pub port: Option<Text>,
    /// What to GET from each pod.
    pub path: Option<Text>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnInconclusive {
    Fail,
    Warn,
}
