pub mod alarms;
pub mod audit;
pub mod soa;
pub mod stops;
