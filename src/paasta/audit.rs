//! A step's marks, rollbacks and controls, as records of PaaSTA's audit log.

use std::rc::Rc;

use serde_json::{Value, json};

use super::names::{desired_name, version_name};
use super::rollback_type::{BY_A_PERSON, rollback_type};
use crate::adapters::audit_log::{AuditLog, Origin};

use crate::decide::machine::Notification;
use crate::domain::{Desired, OperatorCommand, Sender};
use crate::engine::observers::{Observer, StepEvent, StepInfo, StepState};

pub struct AuditObserver {
    pub log: Rc<AuditLog>,
    pub user: String,
    pub info: StepInfo,
}

impl Observer for AuditObserver {
    fn on_event(&mut self, event: &StepEvent<'_>, state: &StepState) {
        let info = &self.info;
        match (event, &state.last_good) {
            (StepEvent::Marked(mark), _) => {
                let version = &mark.version;
                self.record(
                    "mark-for-deployment",
                    json!({"commit": version.commit, "image_version": version.build()}),
                );
            }
            (StepEvent::Replaced(bad), _) => {
                self.rollback(&version_name(bad), &info.desired, BY_A_PERSON)
            }
            (StepEvent::Decided(Notification::RollingBack(failure)), Some(good)) => {
                let kind = rollback_type(failure, &info.step, &state.alarms);
                self.rollback(&desired_name(&info.desired), good, kind);
            }
            _ => {}
        }
    }

    fn on_command(&mut self, command: OperatorCommand, sender: &Sender, is_obeyed: bool) {
        let details = json!({
            "control": command.to_string(),
            "sender": sender.to_string(),
            "obeyed": is_obeyed,
        });
        self.record("control", details);
    }
}

impl AuditObserver {
    fn rollback(&self, from: &str, to: &Desired, kind: &str) {
        let details = json!({
            "rolled_back_from": from,
            "rolled_back_to": desired_name(to),
            "rollback_type": kind,
            "dry_run": "False",
        });
        self.record("rollback", details);
    }

    fn record(&self, action: &str, details: Value) {
        let origin = Origin {
            user: &self.user,
            service: self.info.run.service.as_deref(),
            group: self.info.step.name(),
        };
        self.log.append(&origin, action, details);
    }
}
