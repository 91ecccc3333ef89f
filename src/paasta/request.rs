//! What PaaSTA adds to a run: stopped instances, guards and observers.

use std::rc::Rc;

use async_trait::async_trait;

use super::Paasta;
use super::audit::AuditObserver;
use super::metrics::MetricsObserver;
use crate::adapters::runner::Console;
use crate::domain::{Operation, Problem};
use crate::engine::guards::Guard;
use crate::engine::request::RunRequest;
use crate::engine::session::Session;

/// As in PaaSTA, a group that no instance uses can be marked, and cannot be waited for.
struct GroupsInUse {
    unused: Vec<Problem>,
    is_wait: bool,
    console: Console,
}

#[async_trait(?Send)]
impl Guard for GroupsInUse {
    async fn check(&self) -> Result<(), Problem> {
        for unused in &self.unused {
            if self.is_wait {
                return Err(unused.clone());
            }
            self.console.warn(format!(
                "{}; it is marked all the same\n{}",
                unused.message, unused.help
            ));
        }
        Ok(())
    }
}

impl Paasta {
    pub async fn extend(self: &Rc<Self>, request: &mut RunRequest, session: &Session) {
        let console = &session.console;
        self.excuse_stopped_instances(request, console).await;
        if request.operation == Operation::Inspect {
            return;
        }
        for step in request
            .plan
            .steps()
            .filter(|step| step.is_build && !step.disabled)
        {
            let warning = format!(
                "mfd did not run {}: run PaaSTA's build steps before this one",
                step.name()
            );
            console.warn_at(step.place.as_ref(), warning);
        }

        let running = request.plan.steps().filter(|step| !step.is_skipped());
        request.guards.push(Box::new(GroupsInUse {
            unused: running.filter_map(|step| self.unused(step)).collect(),
            is_wait: request.operation == Operation::Wait,
            console: console.clone(),
        }));

        let (log, user) = (session.audit.clone(), session.actor.clone());
        request.observers.push(Box::new(move |info| {
            Box::new(AuditObserver {
                log: log.clone(),
                user: user.clone(),
                info: info.clone(),
            })
        }));
        if session.metrics.is_on() {
            let (paasta, metrics) = (self.clone(), session.metrics.clone());
            request.observers.push(Box::new(move |info| {
                let instances = paasta.instances(&info.step).into_iter().cloned().collect();
                Box::new(MetricsObserver::new(metrics.clone(), info, instances))
            }));
        }
    }

    async fn excuse_stopped_instances(&self, request: &mut RunRequest, console: &Console) {
        let Some(remote) = &request.remote else {
            return;
        };
        let stops = match self.read_stops(&request.plan, remote.as_ref()).await {
            Ok(stops) => stops,
            Err(problem) => return console.warn(problem.message),
        };
        for step in request
            .plan
            .stages
            .iter_mut()
            .flat_map(|stage| &mut stage.steps)
        {
            let desired = request
                .desired_by_step
                .get(step.name())
                .unwrap_or(&request.desired);
            self.excuse_stopped(step, &stops, desired.commit());
        }
    }
}
