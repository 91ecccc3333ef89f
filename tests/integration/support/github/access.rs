//! Who is calling and what they may do: tokens, the App, and teams.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, format_time};
use super::openapi::Call;
use super::{PERSONAL_TOKEN, TOKEN, traffic};
use crate::support::server::{Request, Response};

const INSTALLATION: u64 = 4242;
const LONGEST_JWT_SECONDS: i64 = 600;
/// Every write to a ref names both, whichever is missing.
const REF_PERMISSIONS: &str = "contents=write; contents=write,workflows=write";

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Workflow,
    Person,
    App,
    Installation,
}

struct App {
    id: u64,
    key: DecodingKey,
    token_lifetime: Duration,
}

#[derive(Default)]
pub struct Access {
    pub denied: Vec<String>,
    /// Installation tokens, and when each expires.
    pub minted: BTreeMap<String, Timestamp>,
    app: Option<App>,
    /// The state of each member, by `org/team`. GitHub ignores the case of names.
    teams: BTreeMap<String, BTreeMap<String, String>>,
}

impl Access {
    pub fn install_app(&mut self, id: u64, public_key_pem: &str, token_lifetime: Duration) {
        let key =
            DecodingKey::from_rsa_pem(public_key_pem.as_bytes()).expect("an RSA public key in PEM");
        self.app = Some(App {
            id,
            key,
            token_lifetime,
        });
    }

    pub fn add_team_member(&mut self, org: &str, team: &str, user: &str, state: &str) {
        self.teams
            .entry(format!("{org}/{team}").to_lowercase())
            .or_default()
            .insert(user.to_lowercase(), state.to_owned());
    }

    pub fn authorize(&self, request: &Request, call: &Call) -> Result<Caller, Refusal> {
        let (token, (group, _)) = (
            traffic::token(request),
            call.operation.split_once('/').unwrap_or_default(),
        );
        let caller = if group == "apps" {
            self.verify_jwt(token)?
        } else {
            self.identify(token)?
        };
        let repository =
            format!("{}/{}", call.argument("owner"), call.argument("repo")).to_lowercase();
        if !["/", "acme/shop"].contains(&repository.as_str())
            || (group == "teams" && caller == Caller::Workflow)
        {
            return Err(Refusal::not_found());
        }
        let permission = match group {
            _ if request.method == "GET" || caller == Caller::App => return Ok(caller),
            "checks" if caller == Caller::Person => {
                return Err(Refusal::new(403, "You must authenticate via a GitHub App."));
            }
            "checks" => "checks",
            "git" => "contents",
            "issues" | "pulls" => "pull_requests",
            _ => "deployments",
        };
        if !self.denied.iter().any(|denied| denied == permission) {
            return Ok(caller);
        }
        let accepted = if call.operation.ends_with("-ref") {
            REF_PERMISSIONS.to_owned()
        } else {
            format!("{permission}=write")
        };
        Err(not_accessible(caller, &accepted))
    }

    fn identify(&self, token: &str) -> Result<Caller, Refusal> {
        match token {
            TOKEN => Ok(Caller::Workflow),
            PERSONAL_TOKEN => Ok(Caller::Person),
            _ if self
                .minted
                .get(token)
                .is_some_and(|expiry| Timestamp::now() < *expiry) =>
            {
                Ok(Caller::Installation)
            }
            _ => Err(Refusal::new(401, "Bad credentials")),
        }
    }

    fn verify_jwt(&self, jwt: &str) -> Result<Caller, Refusal> {
        let undecodable = || Refusal::new(401, "A JSON web token could not be decoded");
        let app = self.app.as_ref().ok_or_else(undecodable)?;
        let mut validation = Validation::new(Algorithm::RS256);
        validation.leeway = 0;
        let claims = jsonwebtoken::decode::<Value>(jwt, &app.key, &validation)
            .map_err(|_| undecodable())?
            .claims;
        if claims["iss"]
            .as_u64()
            .or_else(|| claims["iss"].as_str()?.parse().ok())
            != Some(app.id)
        {
            return Err(undecodable());
        }
        let now = Timestamp::now().as_second();
        let is_at_most =
            |claim: &str, latest| claims[claim].as_i64().is_some_and(|time| time <= latest);
        if !is_at_most("iat", now) || !is_at_most("exp", now + LONGEST_JWT_SECONDS) {
            let message = "'Issued at' claim ('iat') must be in the past, and 'Expiration time' \
                claim ('exp') at most 10 minutes away";
            return Err(Refusal::new(401, message).breach(message));
        }
        Ok(Caller::App)
    }

    pub fn installation(&self) -> Answer {
        let app = self.app.as_ref().ok_or_else(Refusal::not_found)?;
        Ok(Response::json(
            200,
            json!({
                "id": INSTALLATION,
                "app_id": app.id,
                "account": {"login": "acme"},
                "permissions": permissions(),
            }),
        ))
    }

    pub fn mint_token(&mut self, call: &Call) -> Answer {
        let app = self
            .app
            .as_ref()
            .filter(|_| call.argument("installation_id").parse() == Ok(INSTALLATION))
            .ok_or_else(Refusal::not_found)?;
        let (token, expiry) = (
            format!("ghs_fakeInstallationToken{:04}", self.minted.len() + 1),
            Timestamp::now() + app.token_lifetime,
        );
        self.minted.insert(token.clone(), expiry);
        Ok(Response::json(
            201,
            json!({
                "token": token,
                "expires_at": format_time(expiry),
                "permissions": permissions(),
            }),
        ))
    }

    fn members(&self, call: &Call) -> Result<&BTreeMap<String, String>, Refusal> {
        self.teams
            .get(&format!("{}/{}", call.argument("org"), call.argument("team_slug")).to_lowercase())
            .ok_or_else(Refusal::not_found)
    }

    pub fn team(&self, call: &Call) -> Answer {
        let slug = call.argument("team_slug");
        Ok(Response::json(
            200,
            json!({
                "id": 1,
                "name": slug,
                "slug": slug,
                "members_count": self.members(call)?.len(),
            }),
        ))
    }

    pub fn membership(&self, call: &Call) -> Answer {
        let state = self
            .members(call)?
            .get(&call.argument("username").to_lowercase())
            .ok_or_else(Refusal::not_found)?;
        Ok(Response::json(
            200,
            json!({"role": "member", "state": state}),
        ))
    }
}

fn permissions() -> Value {
    json!({
        "checks": "write",
        "contents": "write",
        "deployments": "write",
        "members": "read",
        "metadata": "read",
        "workflows": "write",
    })
}

fn not_accessible(caller: Caller, accepted: &str) -> Refusal {
    let by = if caller == Caller::Person {
        "personal access token"
    } else {
        "integration"
    };
    Refusal::new(403, &format!("Resource not accessible by {by}"))
        .header("x-accepted-github-permissions", accepted)
}

pub fn needs_workflows_permission() -> Refusal {
    not_accessible(Caller::Workflow, REF_PERMISSIONS)
}
