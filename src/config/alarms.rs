//! A step's `alarms`.

use std::time::Duration;

use super::keys::{AlarmKeys, OnNoData, PacingKeys, QueryType, StepKeys};
use super::values::{Located, Text, node_of, value_of};
use super::yaml::Node;
use super::{Variables, limits};
use crate::domain::{Place, Problem};

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const WINDOW: Duration = Duration::from_secs(300);
const ROLLBACK_WINDOW: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    Prometheus,
    Alertmanager,
    Splunk,
    SignalFx,
}

impl SourceKind {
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
    /// With none, no data holds the step's certification up.
    pub on_no_data: Option<OnNoData>,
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
            on_no_data: None,
            dry_run: false,
            dry_run_label: None,
            pool: String::new(),
            allowed_failing: 0,
            check_interval: CHECK_INTERVAL,
            rollback_window: ROLLBACK_WINDOW,
        }
    }

    pub fn fails_on_no_data(&self) -> bool {
        self.on_no_data == Some(OnNoData::Fail)
    }

    /// An alarm's `own` keys outrank those that it shares with others.
    pub fn paced(self, own: &PacingKeys, shared: &PacingKeys) -> Result<Self, Problem> {
        let allowed_failing = own
            .allowed_failing_queries
            .or(shared.allowed_failing_queries);
        let check_interval = own
            .check_interval_s
            .as_ref()
            .or(shared.check_interval_s.as_ref());
        let rollback_window = own.rollback_window_s.or(shared.rollback_window_s);
        Ok(Self {
            allowed_failing: allowed_failing.unwrap_or(0) as usize,
            check_interval: check_interval.map_or(Ok(CHECK_INTERVAL), whole_span)?,
            rollback_window: rollback_window.unwrap_or(ROLLBACK_WINDOW),
            ..self
        })
    }

    /// `node` is where the alarm was written.
    pub fn bounded(
        self,
        bounds: Bounds,
        query_type: Option<QueryType>,
        node: &Node,
    ) -> Result<Self, Problem> {
        if let (Some(lower), Some(upper)) = (bounds.lower, bounds.upper)
            && lower > upper
        {
            let message = format!(
                "alarm {} has its lower_bound above its upper_bound",
                self.name
            );
            return Err(node.problem(message, "swap them"));
        }
        Ok(Self {
            place: node.place.clone(),
            counts_rows: self.kind == SourceKind::Splunk && query_type != Some(QueryType::Number),
            bounds,
            ..self
        })
    }
}

/// The default of `auto_certify_delay` for a step with these alarms, if it has any.
pub fn certify_delay(alarms: &[AlarmSpec]) -> Option<Duration> {
    alarms.iter().map(|alarm| alarm.rollback_window).max()
}

pub fn whole_span(span: &Located<Duration>) -> Result<Duration, Problem> {
    if span.value.as_secs() == 0 {
        return Err(span
            .node
            .is_not("at least a second", "write it as 30 or 5m"));
    }
    Ok(span.value)
}

pub fn read(step: &StepKeys, variables: &Variables) -> Result<Vec<AlarmSpec>, Problem> {
    let mut alarms: Vec<AlarmSpec> = Vec::new();
    for written in step.alarms.iter().flatten() {
        let node = &written.node;
        node.within(limits::ALARMS, alarms.len() + 1)?;
        let alarm = read_one(written, &step.pacing, variables)?;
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
    written: &Located<AlarmKeys>,
    shared: &PacingKeys,
    variables: &Variables,
) -> Result<AlarmSpec, Problem> {
    let Located {
        value: keys, node, ..
    } = written;
    let name = variables.render_key(&keys.name)?.unwrap_or_default();
    if name.is_empty() {
        return Err(node.problem(
            "this alarm has no `name`",
            "add one, such as `name: errors`",
        ));
    }
    let (kind, address) =
        match (
            &keys.prometheus,
            &keys.alertmanager,
            &keys.splunk,
            &keys.signalfx,
        ) {
            (Some(address), None, None, None) => (SourceKind::Prometheus, address),
            (None, Some(address), None, None) => (SourceKind::Alertmanager, address),
            (None, None, Some(address), None) => (SourceKind::Splunk, address),
            (None, None, None, Some(address)) => (SourceKind::SignalFx, address),
            _ => return Err(node.problem(
                format!("alarm {name} must have exactly one source"),
                "give it one of `prometheus`, `alertmanager`, `splunk` and `signalfx`, with the \
                 server's URL",
            )),
        };
    let filters = keys
        .filters
        .iter()
        .flat_map(|filters| &filters.value)
        .map(|filter| variables.render(filter))
        .collect::<Result<Vec<_>, _>>()?;
    let template = keys.query.as_ref().map_or(Ok(""), Node::text)?;
    let bounds = Bounds {
        lower: value_of(&keys.lower_bound),
        upper: value_of(&keys.upper_bound),
    };
    let alarm = AlarmSpec {
        server: Some((url(address, variables)?, login(keys, node)?)),
        query: variables.render_key(&keys.query)?.unwrap_or_default(),
        filters: if filters.is_empty() {
            Vec::new()
        } else {
            vec![filters]
        },
        names_version: Variables::names_in(template)
            .any(|name| Variables::is_builtin(name) && !["service", "step"].contains(&name)),
        window: keys.window.as_ref().map_or(Ok(WINDOW), whole_span)?,
        allowed_bad_percent: value_of(&keys.allowed_bad_percent).map(|percent| percent.0),
        on_no_data: keys.on_no_data,
        dry_run: keys.dry_run.unwrap_or(false),
        ..AlarmSpec::new(name, kind)
    };
    let alarm = alarm
        .bounded(bounds, value_of(&keys.query_type), node)?
        .paced(&keys.pacing, shared)?;
    check(&alarm, keys, node)?;
    Ok(alarm)
}

fn check(alarm: &AlarmSpec, keys: &AlarmKeys, node: &Node) -> Result<(), Problem> {
    let filters = node_of(&keys.filters);
    let query_type = node_of(&keys.query_type);
    let foreign = match alarm.kind {
        SourceKind::Alertmanager => vec![
            keys.query.as_ref(),
            query_type,
            node_of(&keys.lower_bound),
            node_of(&keys.upper_bound),
            node_of(&keys.window),
            node_of(&keys.allowed_bad_percent),
        ],
        SourceKind::Prometheus => vec![filters, query_type],
        SourceKind::Splunk => vec![filters],
        SourceKind::SignalFx => vec![
            filters,
            query_type,
            keys.username_env.as_ref(),
            keys.password_env.as_ref(),
        ],
    };
    if let Some(stray) = foreign.into_iter().flatten().next() {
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
        SourceKind::Prometheus if !is_slo && keys.window.is_some() => (
            "has a `window` and is not an SLO",
            "add `allowed_bad_percent`, or put the range in the query",
        ),
        SourceKind::Splunk if is_slo && alarm.counts_rows => (
            "is an SLO over a single count of rows",
            "add `query_type: number`",
        ),
        SourceKind::SignalFx if keys.token_env.is_none() => (
            "has no `token_env`",
            "name the variable that holds an API token",
        ),
        _ => return Ok(()),
    };
    Err(node.problem(format!("alarm {} {what}", alarm.name), help))
}

/// Its faults do not repeat the value, which may hold a password.
pub(super) fn url(node: &Node, variables: &Variables) -> Result<String, Problem> {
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

pub(super) fn variable_name(key: &Option<Text>) -> Result<Option<String>, Problem> {
    let Some(value) = key else {
        return Ok(None);
    };
    match value.text()? {
        name if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            Ok(Some(name.to_owned()))
        }
        _ => Err(value.problem(
            format!(
                "`{}` is not the name of an environment variable",
                value.name
            ),
            "give the name alone, with no `$`",
        )),
    }
}

pub(super) fn login(keys: &AlarmKeys, node: &Node) -> Result<Login, Problem> {
    match (
        variable_name(&keys.token_env)?,
        variable_name(&keys.username_env)?,
        variable_name(&keys.password_env)?,
    ) {
        (None, None, None) => Ok(Login::Anonymous),
        (Some(token), None, None) => Ok(Login::Token(token)),
        (None, Some(username), Some(password)) => Ok(Login::Basic { username, password }),
        _ => Err(node.problem(
            "these credentials do not fit together",
            "give `token_env`, or both `username_env` and `password_env`",
        )),
    }
}
