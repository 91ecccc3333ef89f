//! Distribution itself, and curl as a client that shares nothing with mfd.

use std::fs::File;
use std::process::{Child, Command};
use std::time::{SystemTime, UNIX_EPOCH};

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{INDEX, MANIFEST, PASSWORD, USER, basic, descriptor, digest};
use crate::support::lab::lab_file;
use crate::support::server::{Response, Server};
use crate::support::{output_of, until};

/// [`PASSWORD`], in bcrypt.
const HTPASSWD: &str = "ci:$2y$04$abcdefghijklmnopqrstuuvMfIFKvu0UMo4ROgipiW53f9qa5YK3q";

pub struct Registry {
    pub host: String,
    scheme: &'static str,
    daemon: Option<(Child, TempDir)>,
    tokens: Option<Server>,
}

impl Registry {
    pub fn of_the_lab() -> Self {
        Self {
            host: "127.0.0.1:5000".to_owned(),
            scheme: "http",
            daemon: None,
            tokens: None,
        }
    }

    /// Over TLS, with the lab's CA.
    pub fn with_password() -> Self {
        let tls = json!({"certificate": lab_file("tls.crt"), "key": lab_file("tls.key")});
        Self::start(
            json!({"htpasswd": {"realm": "test", "path": "htpasswd"}}),
            json!({"addr": "127.0.0.1:0", "tls": tls}),
            None,
        )
    }

    /// Its token service grants the user all that is asked for, and nobody else anything.
    pub fn with_tokens() -> Self {
        let tokens = Server::start(|request| {
            // containerd tries OAuth's form first.
            if request.method == "POST" {
                return Response::text(404, "");
            }
            let scopes = request
                .query
                .iter()
                .filter(|(name, _)| name == "scope" && request.header("authorization") == basic());
            Response::json(
                200,
                json!({"token": token(scopes.map(|(_, scope)| scope.as_str()))}),
            )
        });
        let auth = json!({
            "token": {
                "realm": tokens.url,
                "service": "test",
                "issuer": "test",
                "rootcertbundle": lab_file("ca.crt"),
            },
        });
        Self::start(auth, json!({"addr": "127.0.0.1:0"}), Some(tokens))
    }

    fn start(auth: Value, http: Value, tokens: Option<Server>) -> Self {
        let folder = TempDir::new().unwrap();
        let scheme = if http["tls"].is_null() {
            "http"
        } else {
            "https"
        };
        let storage = json!({"filesystem": {"rootdirectory": folder.path().join("store")}});
        // Validation would refuse foreign layers.
        let config = json!({
            "version": "0.1",
            "storage": storage,
            "auth": auth,
            "http": http,
            "validation": {"disabled": true},
        });
        std::fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        std::fs::write(folder.path().join("htpasswd"), HTPASSWD).unwrap();
        let log = folder.path().join("log");
        let file = File::create(&log).unwrap();
        let mut command = Command::new("docker-registry");
        let child = command
            .args(["serve", "config.yml"])
            .current_dir(&folder)
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn();
        let mut registry = Self {
            host: String::new(),
            scheme,
            daemon: Some((child.unwrap(), folder)),
            tokens,
        };
        until("a listening registry", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert!(
                registry
                    .daemon
                    .as_mut()
                    .unwrap()
                    .0
                    .try_wait()
                    .unwrap()
                    .is_none(),
                "{said}"
            );
            let address = said
                .split_once("listening on ")
                .and_then(|(_, rest)| rest.split_once(['"', ',']));
            address
                .map(|(address, _)| address.clone_into(&mut registry.host))
                .is_some()
        });
        registry
    }

    fn curl(&self, repository: &str, args: &[&str], body: &str) -> String {
        let authorization = match self.tokens {
            Some(_) => format!(
                "Bearer {}",
                token([format!("repository:{repository}:pull,push").as_str()].into_iter())
            ),
            None => basic(),
        };
        let headers = [
            "-H",
            &format!("Authorization: {authorization}"),
            "-H",
            &format!("Accept: {MANIFEST}, {INDEX}"),
        ];
        output_of(
            Command::new("curl")
                .args(["-sS", "--cacert"])
                .arg(lab_file("ca.crt"))
                .args(headers)
                .args(args),
            body,
        )
    }

    fn url(&self, repository: &str, path: &str) -> String {
        format!("{}://{}/v2/{repository}/{path}", self.scheme, self.host)
    }

    /// `None` is a 404.
    pub fn get(&self, repository: &str, path: &str) -> Option<String> {
        let answer = self.curl(
            repository,
            &["-w", "%{http_code}", &self.url(repository, path)],
            "",
        );
        let (body, status) = answer.split_at(answer.len() - 3);
        assert!(["200", "404"].contains(&status), "{answer}");
        (status == "200").then(|| body.to_owned())
    }

    pub fn put_blob(&self, repository: &str, media_type: &str, content: &str) -> Value {
        let location = self.curl(
            repository,
            &[
                "-f",
                "-XPOST",
                "-w",
                "%header{location}",
                &self.url(repository, "blobs/uploads/"),
            ],
            "",
        );
        self.put(
            repository,
            &format!("{location}&digest={}", digest(content)),
            "application/octet-stream",
            content,
        );
        descriptor(media_type, content)
    }

    /// Indented, so that a client that wrote the JSON anew would change the digest.
    pub fn put_manifest(&self, repository: &str, tag: &str, mut manifest: Value) -> Value {
        let media_type = if manifest["manifests"].is_array() {
            INDEX
        } else {
            MANIFEST
        };
        manifest["schemaVersion"] = 2.into();
        manifest["mediaType"] = media_type.into();
        let text = format!("{manifest:#}").replace("  ", "   ");
        self.put(
            repository,
            &self.url(repository, &format!("manifests/{tag}")),
            media_type,
            &text,
        );
        descriptor(media_type, &text)
    }

    fn put(&self, repository: &str, url: &str, media_type: &str, content: &str) {
        self.curl(
            repository,
            &[
                "-f",
                "-XPUT",
                "-H",
                &format!("Content-Type: {media_type}"),
                "--data-binary",
                "@-",
                url,
            ],
            content,
        );
    }

    pub fn login(flag: &str) -> String {
        format!("--{flag}-username {USER} --{flag}-password {PASSWORD}")
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.daemon {
            drop((child.kill(), child.wait()));
        }
    }
}

fn token<'a>(scopes: impl Iterator<Item = &'a str>) -> String {
    let grant = |scope: &str| {
        let parts: Vec<&str> = scope.split(':').collect();
        json!({
            "type": parts[0],
            "name": parts[1],
            "actions": parts[2].split(',').collect::<Vec<_>>(),
        })
    };
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let claims = json!({
        "iss": "test",
        "aud": "test",
        "sub": USER,
        "exp": now + 600,
        "access": scopes.map(grant).collect::<Vec<_>>(),
    });
    let certificate = std::fs::read_to_string(lab_file("tls.crt"))
        .unwrap()
        .lines()
        .filter(|line| !line.starts_with('-'))
        .collect();
    let header = Header {
        x5c: Some(vec![certificate]),
        ..Header::new(Algorithm::RS256)
    };
    jsonwebtoken::encode(
        &header,
        &claims,
        &EncodingKey::from_rsa_pem(&std::fs::read(lab_file("tls.key")).unwrap()).unwrap(),
    )
    .unwrap()
}
