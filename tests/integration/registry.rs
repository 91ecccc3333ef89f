//! `--verify-image-exists`

use std::io::{Read, Write};
use std::net::TcpListener;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::support::Project;
use crate::support::lab::Space;
use crate::support::server::{Response, Server};

const PASSWORD: &str = "registry-password";

fn basic() -> String {
    BASE64_STANDARD.encode(format!("ci:{PASSWORD}"))
}

fn guarded_registry(uses_tokens: bool) -> Server {
    Server::start(move |request| {
        let wanted = if uses_tokens && request.path != "/token" {
            "Bearer short-lived-token".to_owned()
        } else {
            format!("Basic {}", basic())
        };
        let bearer = format!(
            r#"Bearer realm="http://{}/token",service="registry.test""#,
            request.header("host")
        );
        match request.path.as_str() {
            _ if request.header("authorization") != wanted => Response::text(401, "").header(
                "www-authenticate",
                if uses_tokens {
                    &bearer
                } else {
                    r#"Basic realm="r""#
                },
            ),
            "/token" => {
                assert_eq!(
                    (
                        request.param("service").unwrap(),
                        request.param("scope").unwrap()
                    ),
                    ("registry.test".into(), "repository:acme/shop:pull".into())
                );
                Response::json(200, json!({"access_token": "short-lived-token"}))
            }
            "/v2/acme/shop/manifests/there" if request.header("accept").contains("image.index") => {
                Response::text(200, "")
            }
            _ => Response::text(404, ""),
        }
    })
}

#[test]
fn bearer_and_basic_registries_take_a_flag_a_docker_config_or_a_helper() {
    for uses_tokens in [true, false] {
        let registry = guarded_registry(uses_tokens);
        let project = Project::new();
        project.commit();
        let host = registry.url.trim_start_matches("http://");
        let mark = |tag: &str| {
            project
                .mfd(&format!(
                    "mark -v -l prod --verify-image-exists --image {host}/acme/shop:{tag}"
                ))
                .env("DOCKER_CONFIG", &project.folder)
        };
        mark("there").run().ends(1, "refused").says("answered 401");
        mark("absent")
            .arg("--registry-username=ci")
            .env("MFD_REGISTRY_PASSWORD", PASSWORD)
            .run()
            .ends(1, "refused/image-missing");
        assert!(project.marks("prod").is_empty());

        project.write(
            "config.json",
            json!({"auths": {format!("https://{host}"): {"auth": basic()}}}).to_string(),
        );
        mark("there")
            .run()
            .ends(0, "marked")
            .never_says(PASSWORD)
            .never_says("short-lived-token");
        project.write(
            "config.json",
            json!({"credHelpers": {host: "test"}}).to_string(),
        );
        project.write_program(
            "docker-credential-test",
            &format!(r#"cat >/dev/null; echo '{{"Username": "ci", "Secret": "{PASSWORD}"}}'"#),
        );
        mark("there")
            .env(
                "PATH",
                format!("{}:{}", project.folder.display(), env!("PATH")),
            )
            .run()
            .ends(0, "marked");
    }
}

/// A proxy at the end of whose every tunnel is a server that does not know TLS.
fn tunnel_to_plain_http() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            for status in ["200 OK", "400 Bad Request"] {
                if client.read(&mut [0; 16384]).is_ok() {
                    let _ = write!(client, "HTTP/1.1 {status}\r\n\r\n");
                }
            }
            let _ = client.read_to_end(&mut Vec::new());
        }
    });
    url
}

#[test]
fn plain_http_beyond_loopback_is_believed_only_if_listed_and_never_gets_a_login() {
    let registry = Server::start(|_| Response::text(200, ""));
    let project = Project::new();
    project.commit();
    let tunnel = tunnel_to_plain_http();
    let mark = |insecure: &str| {
        project
            .mfd("mark -l prod --verify-image-exists --image registry.test:5000/shop:v1")
            .env("HTTPS_PROXY", &tunnel)
            .env("HTTP_PROXY", &registry.url)
            .env("MFD_INSECURE_REGISTRIES", insecure)
    };
    for insecure in ["", "registry.test,other.test:5000"] {
        mark(insecure)
            .run()
            .ends(1, "refused")
            .says("registry.test:5000 does not answer with TLS")
            .says("MFD_INSECURE_REGISTRIES");
    }
    let listed = "other.test, registry.test:5000";
    mark(listed)
        .arg("--registry-username=ci")
        .env("MFD_REGISTRY_PASSWORD", PASSWORD)
        .run()
        .ends(1, "refused")
        .says("a login goes without it only to localhost");
    assert!(project.marks("prod").is_empty());
    mark(listed).run().ends(0, "marked");
}

#[test]
#[ignore = "needs the lab"]
fn a_real_registry_is_asked_before_the_mark() {
    let (space, project) = (Space::new(), Project::new());
    project.write("deploy.yaml", space.pipeline(""));
    let commit = project.commit();
    project
        .mfd("mark -l prod --apply none --verify-image-exists")
        .run()
        .ends(1, "refused/image-missing");
    space.image(&commit, "healthy");
    project
        .mfd("mark -l prod --apply none --verify-image-exists")
        .run()
        .ends(0, "marked");
    assert_eq!(project.marks("prod"), [commit]);
}
