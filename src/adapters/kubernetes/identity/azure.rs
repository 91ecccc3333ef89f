//! AKS, by a federated credential in Microsoft Entra ID.

use kube::config::ExecConfig;

use super::{ApiError, Exchange, IdentityFlags, Token, oidc, option};
use crate::adapters::runner::env;
use crate::domain::Problem;

/// The application that stands for every AKS cluster's API server.
const AKS_SERVER: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

pub(super) struct Federation {
    client: String,
    tenant: String,
    server: String,
}

impl Federation {
    pub fn new(
        flags: &IdentityFlags,
        plugin: Option<&ExecConfig>,
    ) -> Result<Option<Self>, Problem> {
        let Some(client) = flags.azure_client_id.clone() else {
            return Ok(None);
        };
        let tenant = flags
            .azure_tenant_id
            .clone()
            .or_else(|| option(plugin?, &["--tenant-id", "-t"]));
        let tenant = tenant.ok_or_else(|| {
            Problem::invalid(
                "azure-client-id is given without a tenant",
                "set azure-tenant-id",
            )
        })?;
        let server = plugin
            .and_then(|plugin| option(plugin, &["--server-id"]))
            .unwrap_or_else(|| AKS_SERVER.to_owned());
        Ok(Some(Self {
            client,
            tenant,
            server,
        }))
    }

    pub async fn token(&self, exchange: &Exchange) -> Result<Token, ApiError> {
        let assertion = oidc::token(exchange, "api://AzureADTokenExchange")
            .await?
            .value;
        let authority = env("AZURE_AUTHORITY_HOST")
            .unwrap_or_else(|| "https://login.microsoftonline.com".to_owned());
        let request = exchange
            .client()?
            .post(format!(
                "{}/{}/oauth2/v2.0/token",
                authority.trim_end_matches('/'),
                self.tenant
            ))
            .form(&[
                ("grant_type", "client_credentials"),
                ("client_id", &self.client),
                ("scope", &format!("{}/.default", self.server)),
                (
                    "client_assertion_type",
                    "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
                ),
                ("client_assertion", assertion.expose()),
            ]);
        exchange.oauth("Microsoft Entra ID", request).await
    }
}
