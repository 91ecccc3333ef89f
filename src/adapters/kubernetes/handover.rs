//! A cluster's address and credentials, for another program.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::Cluster;
use crate::adapters::runner::{Scratch, lock};
use crate::domain::Problem;

impl Cluster {
    /// Writes a kubeconfig with this context alone. A token of mfd's own goes into a file that
    /// client-go reads again each minute, so calling this again renews it.
    pub async fn write_kubeconfig(&self, folder: &Scratch) -> Result<PathBuf, Problem> {
        let config = lock(&self.config).clone();
        let mut user = json!(config.auth_info);
        if let Some(identity) = &self.identity {
            let token = identity
                .token()
                .await
                .map_err(|error| error.problem(self, "get a token"))?;
            user["tokenFile"] = json!(folder.write("token", token.expose())?);
        }
        if user["exec"].is_object() {
            user["exec"]["interactiveMode"] = json!("Never");
        }
        let mut cluster = json!({
            "server": config.cluster_url.to_string().trim_end_matches('/'),
            "insecure-skip-tls-verify": config.accept_invalid_certs,
            "tls-server-name": config.tls_server_name,
            "proxy-url": config.proxy_url.as_ref().map(ToString::to_string),
        });
        if let Some(certificates) = config.root_cert.filter(|_| !config.accept_invalid_certs) {
            let pem: String = certificates.iter().map(|der| pem(der)).collect();
            cluster["certificate-authority-data"] = json!(BASE64_STANDARD.encode(pem));
        } else if !config.accept_invalid_certs {
            cluster["certificate-authority"] = json!(config.root_cert_file);
        }
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "mfd",
            "clusters": [{"name": "mfd", "cluster": cluster}],
            "users": [{"name": "mfd", "user": user}],
            "contexts": [{"name": "mfd", "context": {"cluster": "mfd", "user": "mfd"}}],
        });
        folder.write("kubeconfig", file.to_string())
    }
}

fn pem(der: &[u8]) -> String {
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(der)
    )
}
