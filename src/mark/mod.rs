//! The names and contents of the refs that record deploys, and what follows from a listing of them.
//! docs/marks.md describes the formats.

mod history;
mod name;
mod note;
mod stamp;
mod stops;

pub use history::{History, Standing};
pub use name::{Group, Mark, Record, is_ref_name};
pub use note::{Claim, Hold, decode, encode};
pub use stamp::Stamp;
pub use stops::Stops;
