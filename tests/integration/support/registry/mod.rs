//! Image registries: real ones that want a login, and a fake for what a real one cannot be made to
//! do.

mod fake;
mod real;

pub use fake::FakeRegistry;
pub use real::Registry;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const USER: &str = "ci";
pub const PASSWORD: &str = "registry-password";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";

pub fn digest(content: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

pub fn descriptor(media_type: &str, content: &str) -> Value {
    json!({"mediaType": media_type, "digest": digest(content), "size": content.len()})
}

pub fn basic() -> String {
    use base64::Engine;
    format!(
        "Basic {}",
        base64::prelude::BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))
    )
}
