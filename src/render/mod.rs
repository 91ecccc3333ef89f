//! From manifests, templates and Procfiles to Kubernetes objects.

pub mod app;
pub mod canary;
pub mod edit;
pub mod helm_values;
mod kubelet;
pub mod manifests;
pub mod secrets;
pub mod task;
