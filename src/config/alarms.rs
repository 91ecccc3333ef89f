//! A step's `alarms`.

use std::time::Duration;

use super::keys::{Key, Type, key};
use super::settings::Settings;
use super::yaml::Node;
use super::{Variables, limits};
use crate::domain::{Place, Problem};

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const WINDOW: Duration = Duration::from_secs(300);
const ROLLBACK_WINDOW: Duration = Duration::from_secs(600);

// A step may give these three for all of its alarms.
pub const ALLOWED_FAILING_QUERIES: Key = key(
    "allowed_failing_queries",
    Type::Count,
    "How many alarms may fail together before they count.",
);
pub const CHECK_INTERVAL_S: Key = key(
    "check_interval_s",
    Type::Duration,
    "The time between readings of an alarm.",
);
pub const ROLLBACK_WINDOW_S: Key = key(
    "rollback_window_s",
    Type::Duration,
    "How long alarms are watched after the rollout.",
);

pub const QUERY: Key = key(
    "query",
    Type::Text,
    "PromQL, a Splunk search or a SignalFlow program, with variables.",
);
pub const QUERY_TYPE: Key = key(
    "query_type",
    Type::Choice(&["results", "number"]),
    "For Splunk: judge the number of rows, or the number in them.",
);
pub const LOWER_BOUND: Key = key("lower_bound", Type::Number, "A value below this is bad.");
pub const UPPER_BOUND: Key = key("upper_bound", Type::Number, "A value above this is bad.");
pub const DRY_RUN: Key = key("dry_run", Type::Boolean, "Only report this alarm.");

pub const ALARM: &[Key] = &[
    key("name", Type::Text, "The alarm's name in reports."),
    key("prometheus", Type::Text, "The URL of a Prometheus."),
    key("alertmanager", Type::Text, "The URL of an Alertmanager."),
    key("splunk", Type::Text, "The URL of Splunk's management port."),
    key(
        "signalfx",
        Type::Text,
        "The URL of a SignalFx realm's stream API.",
    ),
    QUERY,
    QUERY_TYPE,
    key(
        "filters",
        Type::Texts,
        "For Alertmanager: the matchers that an alert must meet, with variables.",
    ),
    LOWER_BOUND,
    UPPER_BOUND,
    key(
        "window",
        Type::Duration,
        "How far back an SLO, a Splunk search or a SignalFlow program looks.",
    ),
    key(
        "allowed_bad_percent",
        Type::Percent,
        "Makes it an SLO: the share of the window's points that may be out of bounds.",
    ),
    key(
        "on_no_data",
        Type::Choice(&["warn", "fail"]),
        "What an empty answer, NaN or an unreachable source does.",
    ),
    DRY_RUN,
    ALLOWED_FAILING_QUERIES,
    CHECK_INTERVAL_S,
    ROLLBACK_WINDOW_S,
    key(
        "token_env",
        Type::Text,
        "The environment variable that holds a token.",
    ),
    key(
        "username_env",
        Type::Text,
        "The environment variable that holds the user for basic authentication.",
    ),
    key(
        "password_env",
        Type::Text,
        "The environment variable that holds the password for basic authentication.",
    ),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    Prometheus,
    Alertmanager,
    Splunk,
    SignalFx,
}

impl SourceKind {
    const ALL: [Self; 4] = [
        Self::Prometheus,
        Self::Alertmanager,
        Self::Splunk,
        Self::SignalFx,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Prometheus => "prometheus",
            Self::Alertmanager => "alertmanager",
            Self::Splunk => "splunk",
            Self::SignalFx => "signalfx",
        }
    }
}

/// The names of the environment variables that hold the credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Login {
    Anonymous,
    Token(String),
    Basic { username: String, password: String },
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Bounds {
    pub lower: Option<f64>,
    pub upper: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AlarmSpec {
    pub name: String,
    pub place: Option<Place>,
    pub kind: SourceKind,
    /// With none, MFD_<KIND>_URL and MFD_<KIND>_TOKEN name the server.
    pub server: Option<(String, Login)>,
    pub query: String,
    /// An alert must meet every matcher of one of these.
    pub filters: Vec<Vec<String>>,
    /// A Splunk search's value is its number of rows.
    pub counts_rows: bool,
    /// It asks about the new version alone, so it has no data until that serves.
    pub names_version: bool,
    pub bounds: Bounds,
    pub window: Duration,
    /// Present for an SLO.
    pub allowed_bad_percent: Option<f64>,
    pub fails_on_no_data: bool,
    pub dry_run: bool,
    /// An alert with this label set to `true` is only reported.
    pub dry_run_label: Option<&'static str>,
    /// It counts only while more than `allowed_failing` alarms of its pool fail.
    pub pool: String,
    pub allowed_failing: usize,
    pub check_interval: Duration,
    pub rollback_window: Duration,
}

impl AlarmSpec {
    pub fn new(name: impl Into<String>, kind: SourceKind) -> Self {
        Self {
            name: name.into(),
            place: None,
            kind,
            server: None,
            query: String::new(),
            filters: Vec::new(),
            counts_rows: false,
            names_version: false,
            bounds: Bounds::default(),
            window: WINDOW,
            allowed_bad_percent: None,
            fails_on_no_data: false,
            dry_run: false,
            dry_run_label: None,
            pool: String::new(),
            allowed_failing: 0,
            check_interval: CHECK_INTERVAL,
            rollback_window: ROLLBACK_WINDOW,
        }
    }

    /// With the keys that PaaSTA's files have too. Those that may be given for several alarms come from `shared`.
    pub fn read<'a>(
        self,
        node: &'a Node,
        shared: impl Fn(&str) -> Option<&'a Node>,
    ) -> Result<Self, Problem> {
        let either = |key| node.get(key).or_else(|| shared(key));
        let number = |key| node.get(key).map(Node::number).transpose();
        let bounds = Bounds {
            lower: number("lower_bound")?,
            upper: number("upper_bound")?,
        };
        if bounds
            .lower
            .zip(bounds.upper)
            .is_some_and(|(lower, upper)| lower > upper)
        {
            return Err(node.problem(
                format!(
                    "alarm {} has its lower_bound above its upper_bound",
                    self.name
                ),
                "swap them",
            ));
        }
        Ok(Self {
            place: node.place.clone(),
            counts_rows: self.kind == SourceKind::Splunk
                && node.get("query_type").map(Node::text).transpose()? != Some("number"),
            bounds,
            dry_run: node.get("dry_run").map_or(Ok(false), Node::boolean)?,
            allowed_failing: either("allowed_failing_queries").map_or(Ok(0), Node::count)? as usize,
            check_interval: either("check_interval_s").map_or(Ok(CHECK_INTERVAL), whole_span)?,
            rollback_window: either("rollback_window_s")
                .map_or(Ok(ROLLBACK_WINDOW), Node::duration)?,
            ..self
        })
    }
}

/// The default of `auto_certify_delay` for a step with these alarms, if it has any.
pub fn certify_delay(alarms: &[AlarmSpec]) -> Option<Duration> {
    alarms.iter().map(|alarm| alarm.rollback_window).max()
}

pub fn whole_span(node: &Node) -> Result<Duration, Problem> {
    Some(node.duration()?)
        .filter(|span| span.as_secs() > 0)
        .ok_or_else(|| node.is_not("at least a second", "write it as 30 or 5m"))
}

pub fn read(settings: &Settings<'_>, variables: &Variables) -> Result<Vec<AlarmSpec>, Problem> {
    let mut alarms: Vec<AlarmSpec> = Vec::new();
    for node in settings.node("alarms").map(Node::items).unwrap_or_default() {
        node.within(limits::ALARMS, alarms.len() + 1)?;
        let alarm = read_one(node, settings, variables)?;
        if alarms.iter().any(|earlier| earlier.name == alarm.name) {
            return Err(node.problem(
                format!("alarm {} is listed twice", alarm.name),
                "give each alarm a name of its own",
            ));
        }
        alarms.push(alarm);
    }
    Ok(alarms)
}

fn read_one(
    node: &Node,
    settings: &Settings<'_>,
    variables: &Variables,
) -> Result<AlarmSpec, Problem> {
    let text = |key| {
        Ok::<_, Problem>(
            node.get(key)
                .map(|value| variables.render(value))
                .transpose()?
                .filter(|text| !text.is_empty()),
        )
    };
    let name = text("name")?.ok_or_else(|| {
        node.problem(
            "this alarm has no `name`",
            "add one, such as `name: errors`",
        )
    })?;
    let mut sources = SourceKind::ALL
        .into_iter()
        .filter_map(|kind| Some((kind, node.get(kind.key())?)));
    let (Some((kind, address)), None) = (sources.next(), sources.next()) else {
        let help = "give it one of `prometheus`, `alertmanager`, `splunk` and `signalfx`, with the server's URL";
        return Err(node.problem(format!("alarm {name} must have exactly one source"), help));
    };
    let filters = node
        .get("filters")
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .map(|filter| variables.render(filter));
    let filters = filters.collect::<Result<Vec<_>, _>>()?;
    let template = node.get("query").map_or(Ok(""), Node::text)?;
    let alarm = AlarmSpec {
        server: Some((url(address, variables)?, login(node)?)),
        query: text("query")?.unwrap_or_default(),
        filters: if filters.is_empty() {
            Vec::new()
        } else {
            vec![filters]
        },
        names_version: Variables::names_in(template)
            .any(|name| Variables::is_builtin(name) && !["service", "step"].contains(&name)),
        window: node.get("window").map_or(Ok(WINDOW), whole_span)?,
        allowed_bad_percent: node
            .get("allowed_bad_percent")
            .map(Node::percent)
            .transpose()?,
        fails_on_no_data: node.get("on_no_data").map(Node::text).transpose()? == Some("fail"),
        ..AlarmSpec::new(name, kind).read(node, |key| settings.node(key))?
    };
    check(&alarm, node)?;
    Ok(alarm)
}

fn check(alarm: &AlarmSpec, node: &Node) -> Result<(), Problem> {
    let foreign: &[&str] = match alarm.kind {
        SourceKind::Alertmanager => &[
            "query",
            "query_type",
            "lower_bound",
            "upper_bound",
            "window",
            "allowed_bad_percent",
        ],
        SourceKind::Prometheus => &["filters", "query_type"],
        SourceKind::Splunk => &["filters"],
        SourceKind::SignalFx => &["filters", "query_type", "username_env", "password_env"],
    };
    if let Some(stray) = foreign.iter().find_map(|key| node.get(key)) {
        return Err(stray.problem(
            format!("`{}` does not go with `{}`", stray.name, alarm.kind.key()),
            "remove it",
        ));
    }
    let is_slo = alarm.allowed_bad_percent.is_some();
    let (what, help) = match alarm.kind {
        SourceKind::Alertmanager if alarm.filters.is_empty() => (
            "has no `filters`",
            r#"say which alerts count, such as ['service="shop"']"#,
        ),
        SourceKind::Alertmanager => return Ok(()),
        _ if alarm.query.is_empty() => ("has no `query`", "add one that gives a number"),
        _ if alarm.bounds == Bounds::default() => (
            "has no bound, so it could never fail",
            "add `upper_bound` or `lower_bound`",
        ),
        SourceKind::Prometheus if !is_slo && node.get("window").is_some() => (
            "has a `window` and is not an SLO",
            "add `allowed_bad_percent`, or put the range in the query",
        ),
        SourceKind::Splunk if is_slo && alarm.counts_rows => (
            "is an SLO over a single count of rows",
            "add `query_type: number`",
        ),
        SourceKind::SignalFx if node.get("token_env").is_none() => (
            "has no `token_env`",
            "name the variable that holds an API token",
        ),
        _ => return Ok(()),
    };
    Err(node.problem(format!("alarm {} {what}", alarm.name), help))
}

/// Its faults do not repeat the value, which may hold a password.
fn url(node: &Node, variables: &Variables) -> Result<String, Problem> {
    let address = variables.render(node)?;
    match url::Url::parse(&address)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
    {
        None => Err(node.problem(
            format!("`{}` is not a server's URL", node.name),
            "write it as https://HOST:PORT, with no `?` part",
        )),
        Some(url) if !url.username().is_empty() || url.password().is_some() => Err(node.problem(
            format!("the URL of `{}` holds credentials", node.name),
            "use `username_env` and `password_env`",
        )),
        Some(_) => Ok(address),
    }
}

fn login(node: &Node) -> Result<Login, Problem> {
    let variable = |key| {
        let Some(value) = node.get(key) else {
            return Ok(None);
        };
        match value.text()? {
            name if !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') =>
            {
                Ok(Some(name.to_owned()))
            }
            _ => Err(value.problem(
                format!("`{key}` is not the name of an environment variable"),
                "give the name alone, with no `$`",
            )),
        }
    };
    match (
        variable("token_env")?,
        variable("username_env")?,
        variable("password_env")?,
    ) {
        (None, None, None) => Ok(Login::Anonymous),
        (Some(token), None, None) => Ok(Login::Token(token)),
        (None, Some(username), Some(password)) => Ok(Login::Basic { username, password }),
        _ => Err(node.problem(
            "this alarm's credentials do not fit together",
            "give `token_env`, or both `username_env` and `password_env`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{DeployFile, Request, Step};
    use super::*;
    use crate::domain::Operation;
    use crate::domain::{Commit, Version};

    const ERRORS: &str =
        "name: errors, prometheus: 'http://prom.example', query: up, upper_bound: 1";

    fn step(operation: Operation, defaults: &str, alarm: &str) -> Result<Step, String> {
        let text = format!(
            "service: shop\ndefaults: {{{defaults}}}\npipeline:\n- step: prod\n  targets: {{selector: a}}\n  alarms:\n  - {{{alarm}}}\n"
        );
        let said = |problem: &Problem| format!("{problem} | {}", problem.help);
        let version = Commit::parse(&"a".repeat(40)).map(|commit| Version {
            commit,
            image_version: None,
            digest: None,
        });
        let file = DeployFile::parse("deploy.yaml", text.as_bytes())
            .map_err(|problems| said(&problems[0]))?;
        let plan = file
            .plan(&Request {
                operation,
                version,
                ..Request::default()
            })
            .map_err(|problem| said(&problem))?;
        Ok(plan.stages[0].steps[0].clone())
    }

    #[test]
    fn variables_are_filled_in_and_promql_keeps_its_braces() {
        let written = ERRORS.replace(
            "up,",
            r#"'sum(e{job="{service}",v="{short_sha}",c=~"5.{2}"}) / sum(all{})',"#,
        );
        let alarm = step(Operation::Deploy, "", &written)
            .unwrap()
            .alarms
            .remove(0);
        assert_eq!(
            (alarm.query.as_str(), alarm.names_version),
            (
                r#"sum(e{job="shop",v="aaaaaaa",c=~"5.{2}"}) / sum(all{})"#,
                true
            )
        );
        assert_eq!(
            [&written, ERRORS]
                .map(|alarm| step(Operation::Restart, "", alarm).unwrap().alarms.len()),
            [0, 1]
        );
        let alerts = step(
            Operation::Deploy,
            "",
            r#"name: a, alertmanager: 'http://am.example', filters: 'team="a, {step}"'"#,
        )
        .unwrap();
        assert_eq!(alerts.alarms[0].filters, [[r#"team="a, prod""#]]);
    }

    #[test]
    fn alarms_set_the_certify_delay_except_where_they_are_off() {
        for (operation, defaults, alarms, seconds) in [
            (Operation::Deploy, "", 1, 600),
            (Operation::Mark, "rollback_window_s: 90", 1, 90),
            (
                Operation::Deploy,
                "rollback_window_s: 90, auto_certify_delay: 5",
                1,
                5,
            ),
            (Operation::Deploy, "wait_for_deployment: false", 0, 0),
            (Operation::Rollback, "", 0, 0),
            (Operation::Wait, "", 0, 0),
        ] {
            let step = step(operation, defaults, ERRORS).unwrap();
            assert_eq!(
                (step.alarms.len(), step.recovery.certify_delay.as_secs()),
                (alarms, seconds),
                "{operation:?} {defaults}"
            );
        }
    }

    #[test]
    fn an_alarms_own_key_beats_the_steps() {
        let step = step(
            Operation::Deploy,
            "check_interval_s: 5, allowed_failing_queries: 2",
            &format!("{ERRORS}, check_interval_s: 1m"),
        );
        let alarm = step.unwrap().alarms.remove(0);
        assert_eq!(
            (alarm.check_interval.as_secs(), alarm.allowed_failing),
            (60, 2)
        );
    }

    #[test]
    fn each_fault_has_its_line_and_a_remedy_and_shows_no_secret() {
        for (from, to, said) in [
            ("name: errors,", "", "has no `name`"),
            (
                "query: up",
                "query: up, splunk: 'http://s.example'",
                "exactly one source",
            ),
            ("query: up,", "", "has no `query`"),
            (", upper_bound: 1", "", "add `upper_bound` or `lower_bound`"),
            ("upper_bound", "uper_bound", "did you mean `upper_bound`?"),
            ("query: up", "query: up, lower_bound: 2", "swap them"),
            (
                "query: up",
                "query: up, window: 5m",
                "add `allowed_bad_percent`",
            ),
            (
                "query: up",
                "query: up, check_interval_s: 0",
                "at least a second",
            ),
            (
                "query: up",
                "query: up, username_env: U",
                "both `username_env` and `password_env`",
            ),
            (
                "query: up",
                "query: up, token_env: hunter2-x",
                "give the name alone",
            ),
            ("http://", "http://me:hunter2@", "holds credentials"),
            ("http://", "", "not a server's URL"),
            (
                "prometheus",
                "alertmanager",
                "`query` does not go with `alertmanager`",
            ),
            ("prometheus", "signalfx", "has no `token_env`"),
            (
                "prometheus",
                "allowed_bad_percent: 5, splunk",
                "add `query_type: number`",
            ),
        ] {
            let error = step(Operation::Deploy, "", &ERRORS.replace(from, to)).unwrap_err();
            assert!(
                error.starts_with("deploy.yaml:7: ")
                    && error.contains(said)
                    && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
