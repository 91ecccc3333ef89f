//! `--verify-image-exists`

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
        let (registry, project) = (guarded_registry(uses_tokens), Project::new());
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
