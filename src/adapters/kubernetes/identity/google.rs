//! GKE, by workload identity federation.

use std::time::Duration;

use serde_json::json;

use super::{ApiError, Exchange, IdentityFlags, Token, oidc};
use crate::adapters::runner::env;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct Federation {
    /// `projects/N/locations/global/workloadIdentityPools/POOL/providers/NAME`
    provider: String,
    service_account: Option<String>,
}

/// gcloud's variables name private endpoints.
fn endpoint(service: &str) -> String {
    let custom = env(&format!(
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_{}",
        service.to_uppercase()
    ));
    custom.map_or_else(
        || format!("https://{service}.googleapis.com"),
        |url| url.trim_end_matches('/').to_owned(),
    )
}

impl Federation {
    pub fn new(flags: &IdentityFlags) -> Option<Self> {
        let provider = flags
            .gcp_provider
            .as_deref()?
            .trim_start_matches("https:")
            .trim_start_matches("//iam.googleapis.com/")
            .to_owned();
        Some(Self {
            provider,
            service_account: flags.gcp_service_account.clone(),
        })
    }

    pub async fn token(&self, exchange: &Exchange) -> Result<Token, ApiError> {
        let audience = format!("//iam.googleapis.com/{}", self.provider);
        let assertion = oidc::token(exchange, &format!("https:{audience}"))
            .await?
            .value;
        let request = exchange
            .client()?
            .post(format!("{}/v1/token", endpoint("sts")))
            .json(&json!({
                "grantType": "urn:ietf:params:oauth:grant-type:token-exchange",
                "requestedTokenType": "urn:ietf:params:oauth:token-type:access_token",
                "subjectTokenType": "urn:ietf:params:oauth:token-type:jwt",
                "subjectToken": assertion.expose(), "audience": audience, "scope": SCOPE,
            }));
        let federated = exchange.oauth("Google's token service", request).await?;
        let Some(account) = &self.service_account else {
            return Ok(federated);
        };

        // GKE knows a service account by its e-mail address only if the token may reveal that.
        let body = json!({
            "scope": [SCOPE, "https://www.googleapis.com/auth/userinfo.email"],
            "lifetime": format!("{}s", LIFETIME.as_secs()),
        });
        let url = format!(
            "{}/v1/projects/-/serviceAccounts/{account}:generateAccessToken",
            endpoint("iamcredentials")
        );
        let answer = exchange
            .json(
                "Google's IAM",
                exchange
                    .client()?
                    .post(url)
                    .bearer_auth(federated.value.expose())
                    .json(&body),
            )
            .await?;
        Ok(Token {
            value: exchange.secret("Google's IAM", answer["accessToken"].as_str())?,
            lifetime: LIFETIME,
        })
    }
}
