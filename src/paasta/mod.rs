//! PaaSTA's soa-configs, names and defaults, turned into an ordinary plan, guards and observers.

mod alarms;
mod audit;
mod frontend;
mod metrics;
pub mod names;
mod request;
mod rollback_type;
mod soa;
pub mod soa_dir;
mod stops;
#[cfg(test)]
mod tests;

pub use frontend::Paasta;
