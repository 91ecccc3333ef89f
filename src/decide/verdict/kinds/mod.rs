//! Each kind's own rules, a file each.

mod argo_rollout;
mod claim;
mod cron_job;
pub(super) mod custom;
mod daemon_set;
mod definition;
mod deployment;
pub(super) mod job;
mod pod;
mod replica_set;
mod service;
mod stateful_set;

use std::fmt::Debug;
use std::sync::Arc;

pub use claim::Claim;
pub use replica_set::ReplicaSet;
use serde::de::DeserializeOwned;

use super::object_index::{Source, Surroundings};
use super::objects::{Meta, Template};
use super::reading::{Context, Reading};
use crate::domain::{Kind, Resource, Selector};

trait Rules: Debug + Send + Sync {
    fn meta(&self) -> &Meta;

    fn read<'a>(&'a self, context: Context<'a, '_>) -> Reading<'a>;

    /// Where its version is written, if anywhere.
    fn template<'a>(&'a self, _around: &Surroundings<'a>) -> Option<&'a Template> {
        None
    }

    /// The labels of the objects that it needs beside itself.
    fn selector(&self) -> Option<Selector> {
        None
    }

    /// How many pods it is meant to keep up, for a kind that does so.
    fn wanted_pods(&self) -> Option<u32> {
        None
    }

    /// The workload that it takes its template from.
    fn referent(&self) -> Option<(Resource, String)> {
        None
    }

    /// It has a result that its removal does not change. `was_seen`: before that removal began.
    fn keeps_its_result(&self, _was_seen: bool) -> bool {
        false
    }
}

/// An object that is waited for.
#[derive(Debug)]
pub struct Workload {
    kind: Kind,
    rules: Box<dyn Rules>,
}

impl Workload {
    pub fn parse(resource: &Resource, json: &str) -> serde_json::Result<Self> {
        fn read<T: Rules + DeserializeOwned + 'static>(
            json: &str,
        ) -> serde_json::Result<Box<dyn Rules>> {
            Ok(Box::new(serde_json::from_str::<T>(json)?))
        }
        let rules = match resource.kind {
            Kind::Deployment => read::<deployment::Deployment>(json),
            Kind::StatefulSet => read::<stateful_set::StatefulSet>(json),
            Kind::DaemonSet => read::<daemon_set::DaemonSet>(json),
            Kind::ReplicaSet => read::<ReplicaSet>(json),
            Kind::Job => read::<job::Job>(json),
            Kind::CronJob => read::<cron_job::CronJob>(json),
            Kind::Pod => read::<pod::BarePod>(json),
            Kind::Service => read::<service::Service>(json),
            Kind::Claim => read::<claim::Claim>(json),
            Kind::Definition => read::<definition::Definition>(json),
            Kind::ArgoRollout => read::<argo_rollout::Rollout>(json),
            Kind::Custom => read::<custom::Custom>(json),
        }?;
        Ok(Self {
            kind: resource.kind,
            rules,
        })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn meta(&self) -> &Meta {
        self.rules.meta()
    }

    pub(super) fn kind_runs_pods(&self) -> bool {
        !matches!(
            self.kind,
            Kind::Service | Kind::Claim | Kind::Definition | Kind::Custom
        )
    }

    pub(super) fn read<'a>(&'a self, context: Context<'a, '_>) -> Reading<'a> {
        self.rules.read(context)
    }

    pub(super) fn template<'a>(&'a self, around: &Surroundings<'a>) -> Option<&'a Template> {
        self.rules.template(around)
    }

    pub(super) fn selector(&self) -> Option<Selector> {
        self.rules.selector()
    }

    pub(super) fn wanted_pods(&self) -> Option<u32> {
        self.rules.wanted_pods()
    }

    pub(super) fn referent(&self) -> Option<(Resource, String)> {
        self.rules.referent()
    }

    pub(super) fn keeps_its_result(&self, was_seen: bool) -> bool {
        self.rules.keeps_its_result(was_seen)
    }

    /// What must be watched beside it, given a label selector that covers [`Self::selector`].
    pub(super) fn sources(&self, cover: &Arc<str>) -> Vec<Source> {
        match self.kind {
            Kind::Deployment | Kind::ArgoRollout => {
                let mut sources = vec![
                    Source::Pods(cover.clone()),
                    Source::ReplicaSets(cover.clone()),
                ];
                sources.extend(
                    self.referent()
                        .map(|(kind, name)| Source::Referent(kind, name)),
                );
                sources
            }
            Kind::DaemonSet => vec![
                Source::Pods(cover.clone()),
                Source::Revisions(cover.clone()),
                Source::Nodes,
            ],
            Kind::Service => vec![Source::Slices(cover.clone())],
            _ => vec![Source::Pods(cover.clone())],
        }
    }
}

/// The parts of [`Rules`] for a kind whose spec has a `template` and a `selector`.
macro_rules! controls_pods {
    () => {
        fn meta(&self) -> &$crate::decide::verdict::objects::Meta {
            &self.metadata
        }

        fn template<'a>(
            &'a self,
            _: &$crate::decide::verdict::object_index::Surroundings<'a>,
        ) -> Option<&'a Template> {
            Some(&self.spec.template)
        }

        fn selector(&self) -> Option<Selector> {
            Some(self.spec.selector.clone())
        }
    };
}
use controls_pods;
