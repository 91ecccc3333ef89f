//! krane's `secrets.ejson`: JSON whose strings are NaCl boxes, but for those under a key that
//! starts with `_`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crypto_box::aead::Aead;
use crypto_box::{PublicKey, SalsaBox, SecretKey};
use serde_json::{Map, Value, json};

use super::{Manifest, SourceFile};
use crate::domain::{Place, Problem, Secret};

pub struct Ejson {
    pub public_key: String,
    secrets: Map<String, Value>,
    place: Place,
}

impl Ejson {
    pub fn parse(source: &SourceFile) -> Result<Self, Problem> {
        let broken =
            |line, message: &str, help| Problem::invalid(message, help).at(Some(&source.at(line)));
        let file: Value = serde_json::from_str(&source.text).map_err(|error| {
            broken(
                error.line() as u64,
                "this is not valid JSON",
                "check its commas and quotes",
            )
        })?;
        let (public_key, secrets) = file["_public_key"]
            .as_str()
            .zip(file["kubernetes_secrets"].as_object())
            .ok_or_else(|| {
                broken(
                    1,
                    "the file needs `_public_key` and `kubernetes_secrets`",
                    "give each Secret a `_type` and `data` under kubernetes_secrets",
                )
            })?;
        Ok(Self {
            public_key: public_key.to_owned(),
            secrets: secrets.clone(),
            place: source.at(1),
        })
    }

    pub fn problem(&self, message: impl Into<String>, help: &str) -> Problem {
        Problem::invalid(message, help).at(Some(&self.place))
    }

    /// `private_key` is in hex.
    pub fn secrets(&self, private_key: &Secret) -> Result<Vec<Manifest>, Problem> {
        let bytes = hex::decode(private_key.expose().trim()).unwrap_or_default();
        let key = SecretKey::from_slice(&bytes);
        let key = key.map_err(|_| {
            self.problem(
                "the ejson private key is not 64 hex digits",
                "store it as `ejson keygen` prints it",
            )
        })?;
        self.secrets
            .iter()
            .map(|(name, secret)| self.secret(name, secret, &key))
            .collect()
    }

    fn secret(&self, name: &str, secret: &Value, key: &SecretKey) -> Result<Manifest, Problem> {
        let (kind, entries) = secret["_type"]
            .as_str()
            .zip(secret["data"].as_object())
            .ok_or_else(|| {
                self.problem(
                    format!("Secret {name} needs `_type` and `data`"),
                    "add them",
                )
            })?;
        let mut data = Map::new();
        for (entry, value) in entries {
            let value = open(entry, value, key).ok_or_else(|| {
                self.problem(
                    format!("cannot decrypt {entry} of Secret {name}"),
                    "run `ejson encrypt` on the file, and check that the private key is that of \
                     its _public_key",
                )
            })?;
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            data.insert(
                entry.strip_prefix('_').unwrap_or(entry).to_owned(),
                BASE64_STANDARD.encode(text).into(),
            );
        }
        super::checked(Manifest {
            object: json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "type": kind,
                "metadata": {"name": name},
                "data": data,
            }),
            place: Some(self.place.clone()),
        })
    }
}

fn open(name: &str, value: &Value, key: &SecretKey) -> Option<Value> {
    Some(match value {
        Value::String(sealed) if !name.starts_with('_') => {
            let parts: Vec<Vec<u8>> = sealed
                .strip_prefix("EJ[1:")?
                .strip_suffix(']')?
                .split(':')
                .map(|part| BASE64_STANDARD.decode(part).ok())
                .collect::<Option<_>>()?;
            let [sender, nonce, boxed] = &parts[..] else {
                return None;
            };
            let nonce: [u8; 24] = nonce[..].try_into().ok()?;
            String::from_utf8(
                SalsaBox::new(&PublicKey::from_slice(sender).ok()?, key)
                    .decrypt(&nonce.into(), &boxed[..])
                    .ok()?,
            )
            .ok()?
            .into()
        }
        Value::Array(items) => items
            .iter()
            .map(|item| open(name, item, key))
            .collect::<Option<_>>()?,
        Value::Object(entries) => Value::Object(
            entries
                .iter()
                .map(|(name, item)| Some((name.clone(), open(name, item, key)?)))
                .collect::<Option<_>>()?,
        ),
        other => other.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The file was sealed with libsodium.
    #[test]
    fn values_open_with_their_key_and_with_no_other() {
        let text = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/secrets.ejson"
        ))
        .unwrap();
        let file = Ejson::parse(&SourceFile {
            file: "secrets.ejson".into(),
            text,
        })
        .unwrap();
        let secrets = file
            .secrets(
                &(0..32)
                    .map(|byte| format!("{byte:02x}"))
                    .collect::<String>()
                    .into(),
            )
            .unwrap();
        let value = |key: &str| {
            String::from_utf8(
                BASE64_STANDARD
                    .decode(secrets[0].object["data"][key].as_str().unwrap())
                    .unwrap(),
            )
            .unwrap()
        };
        assert_eq!(
            ["api-key", "region", "settings.json"].map(value),
            [
                "sk-live-0123456789",
                "eu-west",
                r#"{"retries":3,"token":"nested-token-value"}"#
            ]
        );
        assert!(
            file.secrets(&"ab".repeat(32).into())
                .unwrap_err()
                .message
                .starts_with("cannot decrypt api-key")
        );
    }
}
