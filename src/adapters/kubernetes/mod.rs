//! Kubernetes: the one factory for clients, and what mfd reads through them.

mod access_review;
mod api_error;
pub mod attach;
mod call;
mod client;
mod context;
mod discovery;
pub mod evidence;
mod handover;
mod health;
mod identity;
mod kubeconfig;
mod list_watch;
pub mod log;
mod masked_client;
mod page;
mod pod_secrets;
mod pod_watch;
pub mod port_forward;
mod target;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use api_error::ApiError;
pub use call::Call;
pub use client::Cluster;
pub use identity::IdentityFlags;
pub use kubeconfig::Access;
pub use pod_secrets::PodSecrets;
pub use pod_watch::{PodUpdate, PodWatch};
pub use target::ResolvedTarget;
pub use watch::{WatchTiming, Watches};

use crate::adapters::http::Http;
use crate::adapters::runner::{Console, lock};
use crate::domain::Problem;

/// Hands out one client per context. The kubeconfig is read on first use.
pub struct Clusters {
    access: Arc<Access>,
    http: Http,
    console: Console,
    known: Mutex<HashMap<String, Arc<Cluster>>>,
}

impl Clusters {
    pub fn new(access: Access, http: Http, console: Console) -> Self {
        Self {
            access: Arc::new(access),
            http,
            console,
            known: Mutex::default(),
        }
    }

    /// Makes no request.
    pub async fn get(&self, context: Option<&str>) -> Result<Arc<Cluster>, Problem> {
        if let Some(known) = lock(&self.known).get(context.unwrap_or_default()) {
            return Ok(known.clone());
        }
        let (name, mut config) = self.access.load(context, &self.console)?;
        let identity = identity::choose(
            &name,
            &mut config.auth_info,
            &self.access.identity,
            &self.http,
            &self.console,
        )?;
        let cluster = Arc::new(Cluster::new(
            name.clone(),
            config,
            identity,
            self.access.clone(),
            self.console.clone(),
        ));
        let mut known = lock(&self.known);
        let cluster = known.entry(name).or_insert(cluster).clone();
        known.insert(context.unwrap_or_default().to_owned(), cluster.clone());
        Ok(cluster)
    }
}
