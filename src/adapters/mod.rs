//! A folder for each outside thing. They carry decisions out, and make none.

pub mod alarms;
pub mod audit_log;
pub mod git;
pub mod github;
pub mod helm;
pub mod http;
pub mod kubernetes;
pub mod kustomize;
pub mod ldap;
pub mod registry;
pub mod runner;
pub mod slack;
pub mod statsd;
