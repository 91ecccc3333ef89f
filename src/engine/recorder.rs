//! Keeps what people do to a group on record: on the remote, and in the audit log.

use std::rc::Rc;

use jiff::Timestamp;
use serde_json::json;

use super::session::Session;
use crate::adapters::audit_log::{AuditLog, Origin};
use crate::adapters::runner::Console;
use crate::domain::{Act, Intervention};

pub struct Recorder {
    audit: Rc<AuditLog>,
    console: Console,
    service: Option<String>,
    pub actor: String,
    pub run_url: Option<String>,
    pub reason: Option<String>,
}

impl Recorder {
    pub fn new(session: &Session, service: Option<&str>, reason: Option<&str>) -> Self {
        Self {
            audit: session.audit.clone(),
            console: session.console.clone(),
            service: service.map(str::to_owned),
            actor: session.actor.clone(),
            run_url: session.runner.run_url.clone(),
            // Whoever can read the remote can read it.
            reason: reason
                .map(|reason| session.console.hide(reason.trim()))
                .filter(|reason| !reason.is_empty()),
        }
    }

    pub fn entry(&self, mut act: Act) -> Intervention {
        if let Act::Force { overrides, .. } = &mut act {
            for message in overrides {
                *message = self.console.hide(message);
            }
        }
        Intervention {
            act,
            actor: self.actor.clone(),
            time: Timestamp::now(),
            reason: self.reason.clone(),
            url: self.run_url.clone(),
        }
    }

    pub fn audit(&self, group: &str, entry: &Intervention) {
        let mut details = json!(entry.act);
        details["reason"] = json!(entry.reason);
        let action = details
            .as_object_mut()
            .and_then(|details| details.remove("action"))
            .unwrap_or_default();
        let origin = Origin {
            user: &self.actor,
            service: self.service.as_deref(),
            group,
        };
        self.audit
            .append(&origin, action.as_str().unwrap_or_default(), details);
    }
}
