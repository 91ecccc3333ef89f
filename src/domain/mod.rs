//! The words that every other module shares.

mod cause;
mod changes;
mod claim;
mod control;
mod desired;
mod evidence;
mod fence;
mod group;
mod image;
mod intervention;
mod object_key;
mod operation;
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
mod version_labels;
mod view;
mod words;

pub use cause::Cause;
pub use changes::{Change, Changes, Relation};
pub use claim::{Claim, Hold, Proof};
pub use control::{Alarm, Control};
pub use desired::{Desired, Release, Snapshot, WriteTrace};
pub use evidence::{Evidence, LogExcerpt};
pub use fence::{Fence, Fences};
pub use group::{Group, Mark, Record, is_ref_name};
pub use image::Image;
pub use intervention::{Act, Intervention, StandingHold};
pub use object_key::ObjectKey;
pub use operation::Operation;
pub use operator::{OperatorCommand, Sender, is_email, is_member_id};
pub use outcome::Outcome;
pub use problem::{Place, Problem, did_you_mean};
pub use reading::{AlarmView, Health, Reading};
pub use recovery::Recovery;
pub use secret::Secret;
pub use selector::{Labels, Selector};
pub use stamp::Stamp;
pub use stored::{FormatError, Stored};
pub use target::{
    Criteria, Kind, Resource, Selection, StatusRule, StatusRules, Target, WorkloadRef,
};
pub use time::Moment;
pub use version::{Commit, Version};
pub use version_labels::{VERSION_LABEL, VersionLabels};
pub use view::{Finding, Limit, LogSource, TargetView, Verdict, VersionCount, WorkloadView};
pub use words::{clip, count, some_of};
