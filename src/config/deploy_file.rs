use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::check::Checked;
use super::frontend::{Frontend, NoFrontend};
use super::settings::Settings;
use super::step::StepBuilder;
use super::targets::Scope;
use super::yaml::{self, Node};
use super::{Overrides, Plan, Stage, Step, TargetFlags, Variables, keys, limits, slack, targets};
use crate::domain::{Group, Operation, Problem, Version, did_you_mean, is_ref_name};

/// A deploy.yaml whose keys and values have been checked. The default is no file at all.
#[derive(Debug, Default)]
pub struct DeployFile {
    root: Node,
    pub notices: Vec<Problem>,
}

/// Which steps a command asks for. With neither, all.
#[derive(Debug, Clone, Default)]
pub struct Steps {
    pub only: Vec<String>,
    pub from: Option<String>,
}

impl Steps {
    /// Each text may name several, with commas between them.
    pub fn named<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Self {
        let mut only: Vec<String> = Vec::new();
        for text in names {
            // A text with no name in it, as from an unset shell variable, must not come to mean every step.
            let is_blank = yaml::split_words(text.as_ref()).next().is_none();
            for name in yaml::split_words(text.as_ref()).chain(is_blank.then_some("")) {
                only.extend((!only.iter().any(|known| known == name)).then(|| name.to_owned()));
            }
        }
        Self { only, from: None }
    }
}

/// What the command line adds to the file.
#[derive(Clone, Default)]
pub struct Request {
    pub operation: Operation,
    pub steps: Steps,
    pub service: Option<String>,
    pub tag_prefix: Option<String>,
    pub version: Option<Version>,
    pub variables: Variables,
    pub overrides: Overrides,
    pub target: TargetFlags,
    pub frontend: Option<Rc<dyn Frontend>>,
    pub authors: Vec<String>,
}

impl Request {
    fn frontend(&self) -> &dyn Frontend {
        self.frontend.as_deref().unwrap_or(&NoFrontend)
    }

    /// The groups that stand in for a pipeline. A deploy always follows the file.
    fn groups_in_use(&self) -> Option<BTreeSet<&str>> {
        if self.operation == Operation::Deploy {
            return None;
        }
        self.frontend().groups()
    }
}

/// A step of the file, before its settings are read.
struct Listed<'a> {
    name: String,
    stage: usize,
    block_name: Option<&'a str>,
    /// The step itself, then its parallel block.
    layers: Vec<&'a Node>,
}

impl Listed<'_> {
    fn is_called(&self, name: &str) -> bool {
        self.name == name || self.block_name == Some(name)
    }
}

impl DeployFile {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let root = yaml::parse(file, bytes).map_err(|problem| vec![problem])?;
        let mut checked = Checked::default();
        checked.mapping(&root, &[keys::TOP]);
        if checked.errors.is_empty() {
            Ok(Self {
                root,
                notices: checked.notices,
            })
        } else {
            Err(checked.errors)
        }
    }

    pub fn exists(&self) -> bool {
        self.root.place.is_some()
    }

    /// The kube context that `clusters` gives a platform's cluster.
    pub fn context_of(&self, cluster: &str) -> Option<&str> {
        self.root
            .get("clusters")?
            .get(cluster)?
            .get("context")?
            .text()
            .ok()
    }

    /// Whether it has any key that only mfd reads.
    pub fn has_own_keys(&self) -> bool {
        self.root
            .any(&|node| ["service", "image", "defaults", "targets"].contains(&node.name.as_str()))
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.root.any(&|node| {
            node.text()
                .is_ok_and(|text| Variables::names_in(text).any(|name| name == variable))
        })
    }

    pub fn plan(&self, request: &Request) -> Result<Plan, Problem> {
        request.overrides.check()?;

        let needs_steps = self.exists() && request.groups_in_use().is_none();
        if needs_steps
            && self
                .root
                .get("pipeline")
                .is_none_or(|pipeline| pipeline.items().is_empty())
        {
            return Err(self.root.problem(
                "the file has no steps",
                "add `pipeline:` with at least one `- step: NAME`",
            ));
        }
        let (variables, service, prefix) = self.naming(request)?;
        let mut stages = BTreeMap::<usize, Stage>::new();
        let listed = self.with_groups_in_use(self.list(&variables, request)?, request);
        self.check_weight(&listed)?;
        for (listed, is_selected) in self.select(listed, &request.steps)? {
            let settings = Settings {
                overrides: &request.overrides,
                layers: listed
                    .layers
                    .iter()
                    .copied()
                    .chain(self.root.get("defaults"))
                    .collect(),
            };
            let gated = settings.is_on("trigger_next_step_manually", false)?;
            if is_selected {
                let step = self.step(&listed, settings, &prefix, &variables, request)?;
                stages
                    .entry(listed.stage)
                    .or_insert(Stage {
                        steps: Vec::new(),
                        gated: false,
                    })
                    .steps
                    .push(step);
            }
            // Leaving a gated step out does not open its gate for the steps on either side of it.
            stages
                .entry(listed.stage)
                .or_insert(Stage {
                    steps: Vec::new(),
                    gated: false,
                })
                .gated |= gated;
        }
        let production = self
            .root
            .get("production_deploy_group")
            .map(|node| variables.render(node))
            .transpose()?;
        let push_groups = self
            .root
            .get("allowed_push_groups")
            .map(group_names)
            .transpose()?
            .or_else(|| request.frontend().push_groups());
        Ok(Plan {
            service,
            push_groups,
            is_a_selection: !request.steps.only.is_empty(),
            production: production.map(|name| Group { prefix, name }),
            stages: without_empty(stages.into_values()),
        })
    }

    fn check_weight(&self, listed: &[Listed<'_>]) -> Result<(), Problem> {
        let (shared, mut total) = (limits::weight(&self.root), 0);
        for step in listed {
            total += shared
                + step
                    .layers
                    .iter()
                    .copied()
                    .map(limits::weight)
                    .sum::<usize>();
            step.layers
                .first()
                .unwrap_or(&&self.root)
                .within(limits::PIPELINE_BYTES, total)?;
        }
        Ok(())
    }

    /// The variables, the service and the tag prefix.
    pub fn naming(
        &self,
        request: &Request,
    ) -> Result<(Variables, Option<String>, String), Problem> {
        let mut variables = request
            .version
            .as_ref()
            .map_or(request.variables.clone(), |version| {
                request.variables.with_version(version)
            });
        let named = self
            .root
            .get("service")
            .map(|node| variables.render(node))
            .transpose()?;
        let service = request.service.clone().or(named.clone());
        if let Some(service) = &service {
            self.root
                .get("service")
                .filter(|_| request.service.is_none())
                .unwrap_or(&Node::default())
                .within(limits::SERVICE_NAME, service.len())?;
            variables.set("service", service);
        }
        let prefix = match (
            &request.tag_prefix,
            self.root.get("tag_prefix"),
            service.as_ref().filter(|_| named.is_some()),
        ) {
            (Some(prefix), ..) => variables.fill(prefix)?,
            (None, Some(node), _) => variables.render(node)?,
            (None, None, Some(service)) => format!("deploy/{service}/"),
            (None, None, None) => request.frontend().tag_prefix().to_owned(),
        };
        if !is_ref_name(&format!("refs/tags/{prefix}x")) {
            let source = self
                .root
                .get("tag_prefix")
                .or(self.root.get("service"))
                .unwrap_or(&self.root);
            return Err(source.problem(
                format!("a tag's name cannot start with `{prefix}`"),
                "use letters, digits and . _ - / in `service` and `tag_prefix`",
            ));
        }
        Ok((variables, service, prefix))
    }

    /// A step whose name needs a variable is passed over when other steps are asked for by name.
    fn list(&self, variables: &Variables, request: &Request) -> Result<Vec<Listed<'_>>, Problem> {
        let wanted = &request.steps;
        if !self.exists() {
            return Ok(wanted
                .only
                .iter()
                .map(|name| Listed {
                    name: name.clone(),
                    stage: 0,
                    block_name: None,
                    layers: Vec::new(),
                })
                .collect());
        }
        let mut listed: Vec<Listed<'_>> = Vec::new();
        let (mut unnamed, mut count) = (None, 0);
        for (stage, entry) in self
            .root
            .get("pipeline")
            .map(Node::items)
            .unwrap_or_default()
            .iter()
            .enumerate()
        {
            let block = entry
                .get("parallel")
                .map(Node::items)
                .filter(|steps| !steps.is_empty());
            let block_name = block.and(entry.get("step")).map(Node::text).transpose()?;
            for step in block.unwrap_or(std::slice::from_ref(entry)) {
                let Some(node) = step.get("step") else {
                    continue;
                };
                count += 1;
                node.within(limits::STEPS, count)?;
                let Ok(name) = variables
                    .render(node)
                    .map_err(|problem| unnamed.get_or_insert(problem))
                else {
                    continue;
                };
                if listed.iter().any(|earlier| earlier.name == name)
                    && !request.frontend().is_build_step(&name, Some(step))
                {
                    return Err(node.problem(
                        format!("step {name} is listed twice"),
                        "give each step a name of its own",
                    ));
                }
                listed.push(Listed {
                    name,
                    stage,
                    block_name,
                    layers: [step].into_iter().chain(block.map(|_| entry)).collect(),
                });
            }
        }
        let all_found = !wanted.only.is_empty()
            && wanted
                .only
                .iter()
                .all(|name| listed.iter().any(|step| step.is_called(name)));
        unnamed.filter(|_| !all_found).map_or(Ok(listed), Err)
    }

    /// Where the front end lists the groups, a command for groups takes any, in the pipeline or
    /// not. "All of them" are then those in use.
    fn with_groups_in_use<'a>(
        &self,
        mut listed: Vec<Listed<'a>>,
        request: &Request,
    ) -> Vec<Listed<'a>> {
        let Some(in_use) = request.groups_in_use() else {
            return listed;
        };
        let mut names: Vec<&str> = request.steps.only.iter().map(String::as_str).collect();
        if names.is_empty() && (request.operation == Operation::Rollback || !self.exists()) {
            listed.retain(|step| in_use.contains(step.name.as_str()));
            names.extend(in_use);
        }
        for name in names {
            if !listed.iter().any(|step| step.is_called(name)) {
                listed.push(Listed {
                    name: name.to_owned(),
                    stage: limits::STEPS.most,
                    block_name: None,
                    layers: Vec::new(),
                });
            }
        }
        listed
    }

    fn select<'a>(
        &self,
        listed: Vec<Listed<'a>>,
        wanted: &Steps,
    ) -> Result<Vec<(Listed<'a>, bool)>, Problem> {
        let stage_of = |name: &String| {
            listed
                .iter()
                .find(|step| step.is_called(name))
                .map(|step| step.stage)
                .ok_or_else(|| {
                    let help = did_you_mean(name, listed.iter().map(|step| step.name.as_str()));
                    self.root
                        .get("pipeline")
                        .unwrap_or(&self.root)
                        .problem(format!("the pipeline has no step `{name}`"), help)
                })
        };
        let first = wanted.from.as_ref().map(stage_of).transpose()?.unwrap_or(0);
        for name in &wanted.only {
            if stage_of(name)? < first {
                return Err(Problem::invalid(
                    format!("step {name} comes before the step that --from names"),
                    "pass --step or --from, not both",
                ));
            }
        }
        let is_selected = |step: &Listed<'_>| {
            step.stage >= first
                && (wanted.only.is_empty() || wanted.only.iter().any(|name| step.is_called(name)))
        };
        Ok(listed
            .into_iter()
            .map(|step| (is_selected(&step), step))
            .map(|(selected, step)| (step, selected))
            .collect())
    }

    fn step(
        &self,
        listed: &Listed<'_>,
        settings: Settings<'_>,
        prefix: &str,
        variables: &Variables,
        request: &Request,
    ) -> Result<Step, Problem> {
        let name = &listed.name;
        let place = listed
            .layers
            .first()
            .and_then(|step| step.get("step")?.place.clone());
        let group = Group {
            prefix: prefix.to_owned(),
            name: name.clone(),
        };
        if name.is_empty()
            || name.len() > 100
            || name.contains(['/', '+'])
            || !is_ref_name(&group.hold_ref())
        {
            return Err(Problem::invalid(
                format!("`{name}` cannot be a step's name"),
                "use up to 100 letters, digits and . _ -",
            )
            .at(place.as_ref()));
        }
        let mut variables = variables.clone();
        variables.set("step", name);
        let scope = match settings
            .get("apply", Node::text)?
            .filter(|_| request.operation != Operation::Restart)
        {
            Some("manifests" | "app") => Scope::Applied,
            None | Some("none") if settings.node("manifests").is_some() || settings.is_app() => {
                Scope::Recorded
            }
            _ => Scope::Nothing,
        };
        let targets = targets::read(settings.node("targets"), &request.target, &variables, scope)?;
        let frontend = request.frontend();
        let builder = StepBuilder {
            group,
            place,
            defaults: frontend.step_defaults(name, &settings, !targets.is_empty())?,
            slack: slack::read(&settings, &self.root, &request.authors)?,
            settings,
            variables,
            image: self.root.get("image"),
            operation: request.operation,
            is_build: frontend.is_build_step(name, listed.layers.first().copied()),
            is_asked_for: !request.steps.only.is_empty(),
        };
        builder.finish(targets)
    }
}

/// A group's name may hold spaces, so only commas and line breaks part the names in one text.
fn group_names(list: &Node) -> Result<Vec<String>, Problem> {
    let names = match list.text() {
        Ok(text) => text
            .split([',', '\n'])
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .collect(),
        Err(_) => list
            .items()
            .iter()
            .map(Node::text)
            .collect::<Result<Vec<_>, _>>()?,
    };
    Ok(names.into_iter().map(str::to_owned).collect())
}

fn without_empty(stages: impl Iterator<Item = Stage>) -> Vec<Stage> {
    let mut kept: Vec<Stage> = Vec::new();
    for stage in stages {
        match kept.last_mut() {
            _ if !stage.steps.is_empty() => kept.push(stage),
            Some(last) => last.gated |= stage.gated,
            None => {}
        }
    }
    kept
}
