//! From manifests, templates and Procfiles to Kubernetes objects.

pub mod app;
pub mod manifests;
pub mod task;
