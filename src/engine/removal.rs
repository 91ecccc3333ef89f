//! `mfd remove`: deletes what a step owns.

use super::appliers::Removal;
use super::preflight::PreparedStep;
use super::request::RunRequest;
use super::session::Session;
use crate::config::Step;
use crate::decide::guards::{Objection, on_hold};
use crate::domain::{Act, Desired, Problem};

/// All that can be checked is checked, for every step, before anything is deleted.
pub async fn remove(session: &Session, request: &RunRequest) -> Result<Vec<Removal>, Problem> {
    for guard in &request.guards {
        guard.check().await?;
    }
    let (mut planned, mut steps) = (Vec::new(), Vec::new());
    for step in request.plan.steps() {
        let overrides = check_holds(session, request, step).await?;
        let prepared = PreparedStep::new(session, request, step, Desired::default()).await?;
        for target in &prepared.targets.all {
            planned.extend(prepared.applier.remove(target, true).await?);
        }
        steps.push((prepared, overrides));
    }
    if request.dry_run || planned.is_empty() {
        return Ok(planned);
    }

    let mut done = Vec::new();
    for (prepared, overrides) in steps {
        let places = prepared
            .targets
            .all
            .iter()
            .map(|target| target.place())
            .collect();
        let forced = request.force.then_some(Act::Force {
            version: None,
            overrides,
        });
        for act in forced.into_iter().chain([Act::Remove { places }]) {
            record(&prepared, act).await?;
        }
        for target in &prepared.targets.all {
            done.extend(prepared.applier.remove(target, false).await?);
        }
    }
    Ok(done)
}

/// Returns what `--force` has overridden.
async fn check_holds(
    session: &Session,
    request: &RunRequest,
    step: &Step,
) -> Result<Vec<String>, Problem> {
    let Some(store) = request.store(session, step) else {
        return Ok(Vec::new());
    };
    match on_hold(step.name(), &store.holds(&store.history().await?).await?) {
        Some(Objection::Refusal(refusal)) if request.force => Ok(vec![refusal.message]),
        Some(Objection::Refusal(refusal)) => Err(refusal),
        _ => Ok(Vec::new()),
    }
}

async fn record(prepared: &PreparedStep, act: Act) -> Result<(), Problem> {
    let marker = &prepared.marker;
    let entry = marker.recorder.entry(act);
    marker.recorder.audit(prepared.step.name(), &entry);
    if let Some(store) = &marker.store
        && let Some(newest) = store.tags().await?.newest()
    {
        prepared
            .log
            .or_warn(store.log(&newest.version.commit, &entry).await);
    }
    Ok(())
}
