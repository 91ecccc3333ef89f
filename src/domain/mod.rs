//! The words that every other module shares.

mod cause;
mod changes;
mod control;
mod desired;
mod evidence;
mod group;
mod image;
mod operator;
mod outcome;
mod problem;
mod reading;
mod recovery;
mod secret;
mod selector;
mod stamp;
mod stored;
mod target;
pub mod time;
mod version;
mod view;
mod words;

pub use cause::Cause;
pub use changes::{Change, Changes};
pub use control::{Alarm, Control};
pub use desired::{Desired, Snapshot};
pub use evidence::{Evidence, Finding, LogExcerpt, LogSource};
pub use group::{Group, Mark, Record, is_ref_name};
pub use image::Image;
pub use operator::{OperatorCommand, Sender, is_email, is_member_id};
pub use outcome::Outcome;
pub use problem::{Place, Problem, did_you_mean};
pub use reading::{AlarmView, Health, Reading};
pub use recovery::Recovery;
pub use secret::Secret;
pub use selector::{Labels, Selector};
pub use stamp::Stamp;
pub use stored::{Claim, Hold, decode, encode};
pub use target::{
    Criteria, Kind, Resource, Selection, StatusRule, StatusRules, Target, WorkloadRef,
};
pub use time::Moment;
pub use version::{Commit, VERSION_LABEL, Version};
pub use view::{Limit, TargetView, Verdict, VersionCount, WorkloadView};
pub use words::{clip, count, some_of};
