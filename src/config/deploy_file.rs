use std::collections::{BTreeMap, BTreeSet};

use super::Paths;
use super::de::Reader;
use super::entries::{
    Listed, check_entry, check_former_names, check_is_not_renamed, check_name, items_of,
};

use super::helm::HelmSettings;
use super::keys::{Apply, DEPLOY_YAML, FileKeys};
use super::paths::Matchers;
use super::requires::Promotions;
use super::settings::Settings;
use super::step::StepBuilder;
use super::targets::Scope;
use super::values::Texts;
use super::weight::weight;
use super::yaml::{self, Node};
use super::{Plan, Request, Stage, Step, Steps, Variables, limits, slack, targets};
use crate::domain::{Group, Operation, Problem, did_you_mean, is_ref_name};

/// A deploy.yaml whose keys and values have been checked. The default is no file at all.
#[derive(Debug, Default)]
pub struct DeployFile {
    root: Node,
    keys: FileKeys,
    pub notices: Vec<Problem>,
}

impl DeployFile {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let root = yaml::parse(file, bytes).map_err(|problem| vec![problem])?;
        let reader = Reader::new(&DEPLOY_YAML);
        let keys = reader.read(&root);
        for entry in items_of(&root, "pipeline") {
            check_entry(entry, &reader);
        }
        let notices = reader.finish()?;
        Ok(Self {
            root,
            keys,
            notices,
        })
    }

    pub fn exists(&self) -> bool {
        self.root.place.is_some()
    }

    /// The kube context that `clusters` gives a platform's cluster.
    pub fn context_of(&self, cluster: &str) -> Option<&str> {
        let clusters = &self.keys.clusters.as_ref()?.0;
        let entry = clusters.iter().find(|entry| entry.node.name == cluster)?;
        entry.value.as_ref()?.context.as_ref()?.text().ok()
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
        if request.helm.name_a_chart()
            && !request.operation.is_deploy()
            && request.operation != Operation::Inspect
        {
            return Err(Problem::invalid(
                "a chart and its values cannot be obeyed: this command deploys no new version",
                "leave them out; --release names the release",
            ));
        }

        let needs_steps = self.exists() && request.groups_in_use().is_none();
        if needs_steps && items_of(&self.root, "pipeline").is_empty() {
            return Err(self.root.problem(
                "the file has no steps",
                "add `pipeline:` with at least one `- step: NAME`",
            ));
        }
        let (variables, service, prefix) = self.naming(request)?;
        let mut stages = BTreeMap::<usize, Stage>::new();
        let listed = self.with_groups_in_use(self.list(&variables, request)?, request);
        self.check_weight(&listed)?;
        check_former_names(&listed)?;
        if request.operation == Operation::Remove
            && request.target.namespace.is_none()
            && request.target.contexts.is_empty()
        {
            check_is_not_renamed(&listed, &request.steps.only)?;
        }
        let mut promotions = Promotions::new(request);
        let mut matchers = Matchers::new();
        for (listed, is_selected) in self.select(listed, &request.steps)? {
            let mut layers = listed.layers.clone();
            // The defaults are for the steps of today, and a retired one may have run anywhere.
            if request.operation != Operation::Remove || !layers.is_empty() {
                layers.extend(self.root.get("defaults"));
            }
            let settings = Settings::read(&request.overrides, &layers)?;
            let stage = stages.entry(listed.stage).or_insert(Stage {
                steps: Vec::new(),
                gated: false,
                is_split: false,
            });
            // Leaving a gated step out does not open its gate for the steps on either side of it.
            stage.gated |= settings.trigger_next_step_manually.unwrap_or(false);
            let group = listed.group(&prefix, &variables)?;
            let paths = self.paths(&listed, &settings, &variables, request, &mut matchers)?;
            promotions.add(
                &listed,
                &group,
                &settings,
                &layers,
                is_selected,
                paths.clone(),
            )?;
            stage.is_split |=
                !is_selected && listed.all_or_none().is_some() && settings.disabled != Some(true);
            if is_selected {
                let requires =
                    promotions.required_by(&listed, &settings, &variables, paths.as_ref())?;
                let step = self.step(&listed, settings, group, &variables, request)?;
                stage.steps.push(Step {
                    requires,
                    paths,
                    ..step
                });
            }
        }
        let production = variables.render_key(&self.keys.production_deploy_group)?;
        let push_groups = match &self.keys.allowed_push_groups {
            Some(groups) => Some(group_names(groups)?),
            None => request.frontend().push_groups(),
        };
        Ok(Plan {
            service,
            push_groups,
            is_a_selection: !request.steps.only.is_empty(),
            version_of: promotions.source()?,
            production: production.map(|name| Group::new(prefix, name)),
            stages: without_empty(stages.into_values()),
        })
    }

    /// Only `deploy` skips a step. The other commands name the one that they mean.
    fn paths(
        &self,
        listed: &Listed<'_>,
        settings: &Settings,
        variables: &Variables,
        request: &Request,
        matchers: &mut Matchers,
    ) -> Result<Option<Paths>, Problem> {
        let written = settings.paths.as_ref().or(self.keys.paths.as_ref());
        let Some(written) = written.filter(|_| request.operation == Operation::Deploy) else {
            return Ok(None);
        };
        let mut variables = variables.clone();
        variables.set("step", &listed.name);
        Paths::read(written, &variables, matchers)
    }

    fn check_weight(&self, listed: &[Listed<'_>]) -> Result<(), Problem> {
        let shared = weight(&self.root);
        let mut total = 0;
        for step in listed {
            total += shared + step.layers.iter().copied().map(weight).sum::<usize>();
            let entry = step.layers.first().copied().unwrap_or(&self.root);
            entry.within(limits::PIPELINE_BYTES, total)?;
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
        let keys = &self.keys;
        let named = variables.render_key(&keys.service)?;
        let service = request.service.clone().or(named.clone());
        if let Some(service) = &service {
            match (&request.service, &keys.service) {
                (None, Some(written)) => written.within(limits::SERVICE_NAME, service.len())?,
                _ => limits::SERVICE_NAME.check(service.len())?,
            }
            variables.set("service", service);
        }
        let prefix = match (&request.tag_prefix, &keys.tag_prefix, &service) {
            (Some(prefix), ..) => variables.fill(prefix)?,
            (None, Some(node), _) => variables.render(node)?,
            (None, None, Some(service)) if named.is_some() => format!("deploy/{service}/"),
            (None, None, _) => request.frontend().tag_prefix().to_owned(),
        };
        if !is_ref_name(&format!("refs/tags/{prefix}x")) {
            let source = keys
                .tag_prefix
                .as_ref()
                .or(keys.service.as_ref())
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
                .map(|name| Listed::unlisted(name, 0))
                .collect());
        }
        let mut listed: Vec<Listed<'_>> = Vec::new();
        let mut unnamed = None;
        let mut count = 0;
        for (stage, entry) in items_of(&self.root, "pipeline").iter().enumerate() {
            let (steps, block) = match items_of(entry, "parallel") {
                [] => (std::slice::from_ref(entry), None),
                steps => (steps, Some(entry)),
            };
            let block_name = block
                .and_then(|block| block.get("step"))
                .map(Node::text)
                .transpose()?;
            for step in steps {
                let Some(node) = step.get("step") else {
                    continue;
                };
                count += 1;
                node.within(limits::STEPS, count)?;
                let name = match variables.render(node) {
                    Ok(name) => name,
                    Err(problem) => {
                        unnamed.get_or_insert(problem);
                        continue;
                    }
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
                    layers: [step].into_iter().chain(block).collect(),
                });
            }
        }
        let all_found = !wanted.only.is_empty()
            && wanted
                .only
                .iter()
                .all(|name| listed.iter().any(|step| step.is_called(name)));
        match unnamed {
            Some(problem) if !all_found => Err(problem),
            _ => Ok(listed),
        }
    }

    /// Where the front end lists the groups, a command for groups takes any, in the pipeline or
    /// not. "All of them" are then those in use.
    fn with_groups_in_use<'a>(
        &self,
        mut listed: Vec<Listed<'a>>,
        request: &Request,
    ) -> Vec<Listed<'a>> {
        let in_use = match request.groups_in_use() {
            Some(in_use) => in_use,
            // A step that has been taken out of the file can still be removed.
            None if request.operation == Operation::Remove => BTreeSet::new(),
            None => return listed,
        };
        let mut names: Vec<&str> = request.steps.only.iter().map(String::as_str).collect();
        if names.is_empty() && (request.operation == Operation::Rollback || !self.exists()) {
            listed.retain(|step| in_use.contains(step.name.as_str()));
            names.extend(in_use);
        }
        for name in names {
            if !listed.iter().any(|step| step.is_called(name)) {
                listed.push(Listed::unlisted(name, limits::STEPS.max));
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
            .map(|step| {
                let selected = is_selected(&step);
                (step, selected)
            })
            .collect())
    }

    fn step(
        &self,
        listed: &Listed<'_>,
        settings: Settings,
        group: Group,
        variables: &Variables,
        request: &Request,
    ) -> Result<Step, Problem> {
        let name = &listed.name;
        let place = listed
            .layers
            .first()
            .and_then(|step| step.get("step")?.place.clone());
        check_name(&group.prefix, name).map_err(|problem| problem.at(place.as_ref()))?;
        let mut variables = variables.clone();
        variables.set("step", name);
        let apply = if request.operation == Operation::Restart {
            Apply::Restart
        } else if request.helm.are_given() {
            settings.apply.unwrap_or(Apply::Helm)
        } else if request.operation == Operation::Remove && listed.layers.is_empty() {
            settings.apply.unwrap_or(Apply::Manifests)
        } else {
            settings.apply.unwrap_or(Apply::None)
        };
        let only_looks = request.operation.is_read_only() || apply == Apply::Restart;
        let mut helm = None;
        if apply == Apply::Helm || (only_looks && (settings.is_helm || request.helm.are_given())) {
            let deploys = request.operation.is_deploy() && settings.disabled != Some(true);
            helm = Some(HelmSettings::read(
                &settings,
                &request.helm,
                &variables,
                deploys || request.operation == Operation::Mark,
                place.as_ref(),
            )?);
        } else if request.helm.are_given() {
            return Err(Problem::invalid(
                format!("step {name} does not deploy with Helm, and Helm's flags are given"),
                "leave them out, or choose the steps with --step",
            )
            .at(place.as_ref()));
        }
        let has_release = settings.manifests.is_some() || settings.is_app || helm.is_some();
        let scope = match apply {
            Apply::Manifests | Apply::App | Apply::Helm => Scope::Applied,
            Apply::None | Apply::Restart if has_release => Scope::Recorded,
            _ => Scope::Nothing,
        };
        let targets = targets::read(
            settings.targets.as_deref(),
            &request.target,
            &variables,
            scope,
        )?;
        let frontend = request.frontend();
        let builder = StepBuilder {
            all_or_none: listed
                .all_or_none()
                .filter(|_| matches!(request.operation, Operation::Deploy | Operation::Inspect)),
            has_fixed_targets: targets::are_fixed(settings.targets.as_deref(), &request.target),
            group,
            place,
            defaults: request.audience.adapt(frontend.step_defaults(
                name,
                &settings,
                !targets.is_empty(),
            )?),
            slack: slack::read(&settings, &self.keys, &request.authors)?,
            settings,
            variables,
            apply,
            images: self.keys.image.as_deref(),
            helm,
            operation: request.operation,
            is_build: frontend.is_build_step(name, listed.layers.first().copied()),
            is_asked_for: !request.steps.only.is_empty(),
        };
        builder.finish(targets)
    }
}

/// A group's name may hold spaces, so only commas and line breaks part the names in one text.
fn group_names(groups: &Texts) -> Result<Vec<String>, Problem> {
    match groups {
        Texts::List(names) => names
            .iter()
            .map(|name| Ok(name.text()?.to_owned()))
            .collect(),
        Texts::Other(line) => {
            let names = line.text()?.split([',', '\n']).map(str::trim);
            Ok(names
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect())
        }
    }
}

fn without_empty(stages: impl Iterator<Item = Stage>) -> Vec<Stage> {
    let mut kept: Vec<Stage> = Vec::new();
    for stage in stages {
        if !stage.steps.is_empty() {
            kept.push(stage);
        } else if let Some(last) = kept.last_mut() {
            last.gated |= stage.gated;
        }
    }
    kept
}
