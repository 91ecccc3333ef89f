//! What mfd makes of a Helm release: its revisions, and what an upgrade does to its objects.

mod objects;
mod past;

pub use objects::{Arrival, arrival, drop_removed};
pub use past::{Entry, Ledger, Past, Revision};
