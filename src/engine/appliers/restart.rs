//! `mfd restart`: a new revision of the same template, made in the way that kubectl makes one.

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::workloads::{read_all, refusal};
use super::{Applied, MAX_CONCURRENT, Preview, manifests};
use crate::adapters::kubernetes::{Call, ResolvedTarget};
use crate::decide::verdict::objects::Template;
use crate::domain::{Cause, Desired, Kind, Outcome, Problem, Resource, Version};
use crate::engine::job::Job;

const ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
/// Not `mfd`, or the next apply would take the annotation off, and so restart the pods again.
const MANAGER: &str = "mfd-restart";

pub(super) async fn preview(job: &Job<'_>) -> Result<Preview, Problem> {
    let readable = restart_all(job, true).await?;
    Ok(Preview {
        diff: readable
            .snapshots
            .keys()
            .map(|key| format!("{key} restarts"))
            .collect(),
        readable,
        ..Preview::default()
    })
}

pub(super) async fn apply(job: &Job<'_>) -> Result<Applied, Problem> {
    restart_all(job, false).await
}

async fn restart_all(job: &Job<'_>, is_dry: bool) -> Result<Applied, Problem> {
    let released = manifests::recorded(job).await?;
    // With fractions of a second, so that a restart right after another is one too.
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {ANNOTATION: Timestamp::now()}}}}});
    let sites = join_all(job.sites.iter().map(async |site| {
        let are_named = site.selector.is_none() && !site.resources.is_empty();
        Restarter {
            job,
            site: &released.site(site),
            are_named,
            patch: &patch,
            is_dry,
        }
        .restart_site()
        .await
    }));
    let applied = sites
        .await
        .into_iter()
        .try_fold(Applied::default(), |all, one| {
            Ok::<_, Problem>(all.merge(one?))
        })?;
    if applied.objects == 0 {
        let help = "check the namespace and the selector; Deployments, StatefulSets, DaemonSets and Rollouts can be restarted";
        return Err(
            Problem::invalid("there is no workload to restart", help).at(job.step.place.as_ref())
        );
    }
    Ok(applied)
}

struct Restarter<'a> {
    job: &'a Job<'a>,
    site: &'a ResolvedTarget,
    /// By a person, and not found by a selector or in a release.
    are_named: bool,
    patch: &'a Value,
    is_dry: bool,
}

impl Restarter<'_> {
    async fn restart_site(&self) -> Result<Applied, Problem> {
        let (job, site) = (self.job, self.site);
        let has_pods = |resource: &Resource| {
            matches!(
                resource.kind,
                Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet | Kind::ArgoRollout
            )
        };
        let (kinds, others): (Vec<_>, Vec<_>) = site
            .resources
            .iter()
            .partition(|(resource, _)| has_pods(resource));
        // A step's targets may hold a Service or a Job, for its deploys to wait for.
        if let Some((other, _)) = others
            .first()
            .filter(|_| self.are_named && !job.order.steps_are_named)
        {
            return Err(Problem::invalid(
                format!("a {} cannot be restarted", other.singular),
                "leave it out",
            ));
        }
        let found = try_join_all(
            kinds
                .iter()
                .map(|(resource, names)| read_all(job, site, resource, names, self.is_dry)),
        )
        .await?;
        let workloads = kinds
            .iter()
            .zip(&found)
            .flat_map(|((resource, _), objects)| {
                objects.iter().map(move |object| (resource, object))
            });
        let chosen =
            workloads.filter(|(_, object)| self.are_named || self.runs_the_service(object));
        let restarts = stream::iter(chosen)
            .map(|(resource, object)| self.restart(resource, object))
            .buffered(MAX_CONCURRENT);
        restarts
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .try_fold(Applied::default().covering(site), |all, one| {
                Ok(all.merge(one?))
            })
    }

    /// A step's selector or release may hold other software, such as a database.
    fn runs_the_service(&self, object: &Value) -> bool {
        let any_version = Desired {
            version: Some(Version::placeholder()),
            ..Desired::default()
        };
        let Some(own) = self
            .job
            .step
            .desired(&any_version)
            .ok()
            .and_then(|desired| desired.image)
        else {
            return true;
        };
        let template = Template::from_value(&object["spec"]["template"]).unwrap_or_default();
        template
            .images
            .iter()
            .any(|(_, image)| image.repository() == own.repository())
    }

    async fn restart(&self, resource: &Resource, object: &Value) -> Result<Applied, Problem> {
        let (site, own_name) = (
            self.site,
            object["metadata"]["name"].as_str().unwrap_or_default(),
        );
        let name = format!("{}/{own_name}", resource.singular);
        if object["spec"]["paused"] == true {
            return Err(Problem::caused(
                Outcome::Refused,
                Cause::WorkloadPaused,
                format!("{name} is paused, so it would not restart"),
            ));
        } else if !object["spec"]["template"]["spec"].is_object() {
            return Err(Problem::invalid(
                format!("{name} has no pod template of its own"),
                "restart the workload that it refers to",
            ));
        }
        let path = format!(
            "{}/{own_name}?fieldManager={MANAGER}{}",
            resource.path(&site.namespace),
            if self.is_dry { "&dryRun=All" } else { "" }
        );
        let call = Call::with_body(
            Method::PATCH,
            &path,
            "application/merge-patch+json",
            self.patch,
        );
        let stored = site
            .cluster
            .json(&call, self.job.write_patience(self.is_dry))
            .await
            .map_err(|error| refusal(site, &error, &name))?;
        let mut applied = Applied {
            objects: 1,
            ..Applied::default()
        };
        applied.wait_for(
            site,
            resource,
            own_name,
            Template::from_value(&stored["spec"]["template"])
                .ok()
                .map(|template| template.exact_snapshot()),
        );
        Ok(applied)
    }
}
