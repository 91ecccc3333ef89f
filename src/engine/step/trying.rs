//! The effects that try the version out: its canary, and its smoke tests.

use futures::FutureExt;

use super::driver::Driver;
use super::effects::{Done, Task};
use crate::engine::checks::CheckStage;
use crate::engine::news::News;
use crate::engine::observers::StepEvent;

impl Driver<'_> {
    pub(super) fn run_canary(&mut self) -> Option<Task> {
        self.reporter.is_before_mark = true;
        self.parts.checks.start(CheckStage::RollingOut);
        let (canary, marker) = (self.parts.canary.clone()?, self.parts.marker.clone());
        let (write, news) = (self.write(), self.news_sender.clone());
        let running = async move { Done::CanaryEnded(canary.run(&write, &marker, &news).await) };
        Some(running.boxed_local())
    }

    pub(super) fn remove_canary(&mut self) -> Task {
        self.reporter.is_before_mark = true;
        self.reporter.note("removing the canary");
        let (canary, run) = (
            self.parts.canary.clone(),
            self.checkpoints.latest.borrow().run.clone(),
        );
        let removing = async move {
            if let Some(canary) = canary {
                canary.remove(&run).await;
            }
            Done::CanaryRemoved
        };
        removing.boxed_local()
    }

    pub(super) fn run_smoke_tests(&mut self) -> Task {
        self.reporter.report.checks.clear();
        let (tests, views, news) = (
            self.parts.smoke_tests.clone(),
            self.reporter.state.views.clone(),
            self.news_sender.clone(),
        );
        async move { Done::Tested(tests.run(&views, &news).await) }.boxed_local()
    }

    pub(super) fn on_news(&mut self, news: News) {
        match news {
            News::Note(line) => self.reporter.note(&line),
            News::Checked(check) => self.reporter.report.checks.push(check),
            News::Canary(view) => {
                let all = &mut self.reporter.state.canaries;
                match all
                    .iter_mut()
                    .find(|known| (&known.place, &known.workload) == (&view.place, &view.workload))
                {
                    Some(known) => known.clone_from(&view),
                    None => all.push(view.clone()),
                }
                self.reporter.emit(StepEvent::Measured(&view));
            }
        }
    }
}
