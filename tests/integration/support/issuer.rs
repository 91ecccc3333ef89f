//! An OpenID Connect issuer that the lab's API server trusts, and the runner's endpoint for its
//! tokens.

use std::process::Command;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

use super::lab::lab_file;
use super::output_of;
use super::server::{Response, Server};

const ISSUER: &str = "https://127.0.0.1:9443";

/// The key is the lab's own, so that it stays the same for as long as the API server caches it.
static DISCOVERY: LazyLock<Server> = LazyLock::new(|| {
    let modulus = output_of(
        Command::new("openssl")
            .args(["rsa", "-noout", "-modulus", "-in"])
            .arg(lab_file("tls.key")),
        "",
    );
    let modulus: Vec<u8> = modulus.as_bytes()["Modulus=".len()..]
        .chunks(2)
        .map(|hex| u8::from_str_radix(str::from_utf8(hex).unwrap(), 16).unwrap())
        .collect();
    let keys = json!({
        "keys": [{
            "kty": "RSA",
            "alg": "RS256",
            "use": "sig",
            "n": BASE64_URL_SAFE_NO_PAD.encode(modulus),
            "e": "AQAB",
        }]
    });
    let server = Server::start(move |request| match request.path.as_str() {
        "/keys" => Response::json(200, keys.clone()),
        _ => Response::json(
            200,
            json!({
                "issuer": ISSUER,
                "jwks_uri": format!("{ISSUER}/keys"),
                "id_token_signing_alg_values_supported": ["RS256"],
            }),
        ),
    });
    behind_tls(&server.url, 9443);
    server
});

/// Serves a plain server under the lab's certificate, and returns the port.
pub fn behind_tls(url: &str, port: u16) -> u16 {
    let certificates = CertificateDer::pem_file_iter(lab_file("tls.crt"))
        .unwrap()
        .map(Result::unwrap)
        .collect();
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(
        certificates,
        PrivateKeyDer::from_pem_file(lab_file("tls.key")).unwrap(),
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let (listener, plain) = (
        std::net::TcpListener::bind(("127.0.0.1", port)).unwrap(),
        url.split('/').nth(2).unwrap().to_owned(),
    );
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((client, _)) = listener.accept().await {
            let (acceptor, plain) = (acceptor.clone(), plain.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut acceptor.accept(client).await?,
                    &mut tokio::net::TcpStream::connect(plain).await?,
                )
                .await
            });
        }
    };
    std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(serve)
    });
    port
}

/// A token that the API server takes for the user `oidc:SUBJECT`.
pub fn signed_token(subject: &str, audience: &str, seconds: i64) -> String {
    LazyLock::force(&DISCOVERY);
    let now = jiff::Timestamp::now().as_second();
    let claims =
        json!({"iss": ISSUER, "sub": subject, "aud": audience, "iat": now, "exp": now + seconds});
    jsonwebtoken::encode(
        &Header::new(Algorithm::RS256),
        &claims,
        &EncodingKey::from_rsa_pem(&std::fs::read(lab_file("tls.key")).unwrap()).unwrap(),
    )
    .unwrap()
}
