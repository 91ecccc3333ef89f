//! Everything that is checked before a step's first write.

mod hold;
mod last_good;
mod marks;
mod push_groups;

pub use hold::put_hold;
use jiff::Timestamp;
pub use last_good::LastGood;
pub use marks::vet;
pub use push_groups::check_push_groups;

use crate::config::Apply;
use crate::decide::history::History;
use crate::domain::{Cause, Criteria, Desired, Mark, Outcome, Problem, Stamp, TargetView, Verdict};
use crate::engine::appliers::{self, Applied};
use crate::engine::checks::alarms::Alarms;
use crate::engine::job::{Job, Purpose};

/// How many marks back the search for a good version reads claims.
pub const CLAIM_DEPTH: usize = 10;

/// What the checks found out on their way.
#[derive(Debug, Default)]
pub struct Preflight {
    pub history: History,
    pub last_good: Option<LastGood>,
    /// For a wait: the mark that it waits for.
    pub awaited_mark: Option<Mark>,
    /// For a wait on a step with manifests: what its release holds.
    pub recorded: Applied,
    pub preview: appliers::Preview,
    pub alarms: Alarms,
}

impl Preflight {
    /// The fence time of a step that makes no mark.
    pub fn unmarked_stamp(&self) -> Stamp {
        Stamp::next(Timestamp::now(), self.preview.newest_fence.as_ref())
            .unwrap_or_else(|| Stamp::at(Timestamp::now()))
    }
}

pub async fn check(job: &Job<'_>) -> Result<Preflight, Problem> {
    if job.order.purpose == Purpose::Wait {
        return Ok(Preflight {
            awaited_mark: marks::awaited(job).await?,
            recorded: appliers::recorded(job).await?,
            ..Preflight::default()
        });
    }
    let history = async {
        let Some(store) = &job.store else {
            return Ok(History::default());
        };
        let mut history = store.history().await?;
        vet(job, &history).await?;
        // Only their claims know the images of earlier runs that were given theirs outright, as this one is.
        store
            .read_claims(
                &mut history,
                CLAIM_DEPTH,
                job.order.desired_for(job.step).image.is_some(),
            )
            .await?;
        Ok(history)
    };
    let cluster = async {
        if !job.step.applies() && job.sites.iter().any(|site| site.resources.is_empty()) {
            return Err(Problem::invalid(
                format!("step {} has no workloads to wait for", job.step.name()),
                "name some, or set `apply: manifests`",
            )
            .at(job.step.place.as_ref()));
        }
        let preview = appliers::preview(job).await?;
        Ok((look(job, &preview.readable).await?, preview))
    };
    let alarms = Alarms::check(
        job.step,
        &job.session.http,
        &job.session.console,
        |warning| job.warn(warning),
    );
    let (history, (), (views, preview), alarms) =
        futures::try_join!(history, verify_image(job), cluster, alarms)?;
    let last_good = match job.step.apply {
        Apply::Manifests | Apply::App => last_good::of_releases(&history, &preview.good_releases),
        Apply::Restart => None,
        _ => last_good::find(job, &history, &views).await,
    };
    if job.step.recovery.may_roll_back() {
        warn_of_weak_rollback(job, last_good.as_ref()).await;
    }
    Ok(Preflight {
        history,
        last_good,
        preview,
        alarms,
        ..Preflight::default()
    })
}

async fn verify_image(job: &Job<'_>) -> Result<(), Problem> {
    match job.desired.image.as_ref().filter(|_| job.step.verify_image) {
        Some(image) if !job.session.registries.has(image).await? => Err(Problem::caused(
            Outcome::Refused,
            Cause::ImageMissing,
            format!("the registry has no image {image}"),
        )),
        _ => Ok(()),
    }
}

/// Every target as it is now, read in the way that a wait would, so that missing access shows before the mark.
pub async fn look(job: &Job<'_>, applied: &Applied) -> Result<Vec<TargetView>, Problem> {
    let criteria = Criteria {
        arrival_timeout: None,
        healthcheck_timeout: None,
        require_pods: false,
        ..job.step.criteria.clone()
    };
    let mut watches = job.watch(&Desired::default(), applied, false, &criteria);
    let mut views: Vec<Option<TargetView>> = vec![None; job.sites.len()];
    // A version whose pods have only just started may yet prove to be the one to go back to.
    let settled = tokio::time::Instant::now() + criteria.settle + std::time::Duration::from_secs(3);
    let is_settling = |view: &TargetView| {
        job.step.recovery.may_roll_back()
            && view.verdict == Verdict::Waiting
            && view.awaited().all(|workload| workload.settling)
    };
    while views
        .iter()
        .any(|view| view.as_ref().is_none_or(is_settling))
    {
        let (index, view) = tokio::select! {
            next = watches.next() => next,
            () = tokio::time::sleep_until(settled), if views.iter().all(Option::is_some) => break,
        };
        match view.verdict {
            Verdict::Blind => {}
            Verdict::Unknown => {
                return Err(Problem::caused(
                    Outcome::Unknown,
                    view.cause.unwrap_or(Cause::ClusterUnreachable),
                    view.message,
                ));
            }
            _ => views[index] = Some(view),
        }
    }
    Ok(views.into_iter().flatten().collect())
}

async fn warn_of_weak_rollback(job: &Job<'_>, last_good: Option<&LastGood>) {
    let Some(good) = last_good else {
        return job
            .warn("there is no earlier good version, so auto_rollback has nothing to go back to");
    };
    // With soa-configs, PaaSTA follows the marks.
    if !job.step.applies() && job.step.follow_ref.is_none() && job.step.instances.is_empty() {
        job.warn("with `apply: none`, a rollback only moves the tag: it restores the cluster only if something follows the marks");
    }
    if let Some((store, commit)) = job.store.as_ref().zip(good.desired.commit())
        && let Some(why) = store.remote.foresee_refusal(commit).await
    {
        job.warn(format!(
            "a rollback to {} may not get its mark: {why}",
            good.desired
        ));
    }
}
