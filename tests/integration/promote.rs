//! `mfd promote`

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::lab::{Space, lab_file, with};
use crate::support::registry::{FakeRegistry, PASSWORD, Registry, basic, descriptor, digest};
use crate::support::server::{Request, Response, Server};
use crate::support::{Mfd, PATIENCE, Project};

const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

fn mfd(line: &str) -> Mfd {
    Mfd::new(&std::env::temp_dir(), line)
}

fn promote(source: &FakeRegistry, destination: &FakeRegistry) -> Mfd {
    mfd(&format!(
        "promote -v --image {}:v1 --to {}",
        source.repository(),
        destination.repository()
    ))
}

fn counts(result: &Value) -> [u64; 4] {
    ["present", "mounted", "uploaded", "foreign"]
        .map(|name| result["blobs"][name].as_u64().unwrap())
}

#[test]
#[ignore = "needs the lab"]
fn a_promoted_image_keeps_its_digest_and_runs() {
    let space = Space::new();
    let lab = Registry::of_the_lab();
    let away = Registry::with_tokens();
    let built = space.image(
        "built",
        &format!(
            "echo {}; touch /tmp/ready; {}",
            space.name,
            crate::support::lab::IDLE
        ),
    );
    let manifest = lab.get(&space.name, "manifests/built").unwrap();
    let same = digest(manifest);
    let host = &away.host;
    let login = Registry::login("registry");

    let staging = format!("promote --image {built} --to {host}/staging/shop");
    mfd(&staging)
        .run()
        .ends(1, "failed")
        .says("401")
        .says("a login that may push");
    assert_eq!(
        counts(&mfd(&format!("{staging} {login}")).run().exits(0).result),
        [0, 0, 2, 0]
    );
    let mounted = mfd(&format!(
        "promote --image {host}/staging/shop:built --to {host}/prod/shop:v1 {login}"
    ))
    .run()
    .exits(0);
    assert_eq!(counts(&mounted.result), [0, 2, 0, 0]);

    // Back to where the node can pull, and into a repository that has nothing yet.
    let home = format!("{}/prod:v1", space.repository());
    let back = format!("promote --image {host}/prod/shop@{same} --to {home}");
    mfd(&format!("{back} {login}"))
        .run()
        .ends(1, "refused")
        .says("set source-username");
    let run = mfd(&format!("{back} {}", Registry::login("source")))
        .run()
        .exits(0)
        .never_says(PASSWORD);
    assert_eq!(
        (run.stdout.trim(), &run.outputs["digest"]),
        (format!("{home}@{same}").as_str(), &same)
    );
    space.serve(&with(
        space.web("unused"),
        &[("APP/image", run.stdout.trim().into())],
    ));
    assert!(space.kubectl("logs deployment/web").contains(&space.name));
}

#[test]
#[ignore = "needs the lab"]
fn a_multi_arch_image_reaches_a_second_registry_whole_and_only_once() {
    let from = Registry::with_tokens();
    let to = Registry::with_password();
    let project = Project::new();
    let shared = from.put_blob("shop", LAYER, &"large ".repeat(500_000));
    let image = |os: &str, architecture: &str, layer: Value| {
        let platform = json!({"os": os, "architecture": architecture});
        let config = from.put_blob(
            "shop",
            "application/vnd.oci.image.config.v1+json",
            &platform.to_string(),
        );
        with(
            from.put_manifest("shop", os, json!({"config": config, "layers": [layer]})),
            &[("/platform", platform)],
        )
    };
    let foreign = descriptor(
        "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip",
        "Windows",
    );
    let windows = image(
        "windows",
        "amd64",
        with(
            foreign,
            &[("/urls", json!(["https://vendor.invalid/base"]))],
        ),
    );
    let attestation = image(
        "unknown",
        "unknown",
        from.put_blob("shop", "application/vnd.in-toto+json", "provenance"),
    );
    let linux = [
        image("linux", "amd64", shared.clone()),
        image("linux", "arm64", shared.clone()),
        attestation,
    ];
    let nested = from.put_manifest("shop", "nested", json!({"manifests": linux}));
    let root = from.put_manifest(
        "shop",
        "v1",
        json!({"manifests": [nested, windows, linux[0]]}),
    );

    let auth = json!({"auth": basic().strip_prefix("Basic ")});
    project.write(
        "config.json",
        json!({"auths": {&from.host: auth, &to.host: auth}}).to_string(),
    );
    let action = |image: &str, to: &str| {
        let step = mfd("action")
            .env("DOCKER_CONFIG", &project.folder)
            .input("ca-file", lab_file("ca.crt").to_str().unwrap());
        step.input("command", "promote")
            .input("image", image)
            .input("to", to)
    };
    let source = format!("{}/shop:v1", from.host);
    let destination = format!("{}/prod/shop", to.host);
    let rehearsal = action(&source, &destination)
        .input("dry-run", "true")
        .run()
        .exits(0)
        .says("Would promote");
    assert_eq!(
        (counts(&rehearsal.result), to.get("prod/shop", "tags/list")),
        ([0, 0, 6, 1], None)
    );

    let run = action(&source, &destination)
        .run()
        .exits(0)
        .never_says(PASSWORD);
    assert_eq!(
        (counts(&run.result), &run.result["digest"]),
        ([0, 0, 6, 1], &root["digest"])
    );
    let path = |kind: &str, part: &Value| format!("{kind}/{}", part["digest"].as_str().unwrap());
    let manifests = linux
        .iter()
        .chain([&nested, &windows])
        .map(|part| path("manifests", part));
    for path in manifests.chain(["manifests/v1".to_owned(), path("blobs", &shared)]) {
        assert!(
            to.get("prod/shop", &path).unwrap() == from.get("shop", &path).unwrap(),
            "{path}"
        );
    }
    let again = action(&source, &destination)
        .run()
        .exits(0)
        .says("Nothing was changed");
    assert_eq!(
        (counts(&again.result), &again.result["changed"]),
        ([6, 0, 0, 1], &json!(false))
    );

    let moved = action(
        &format!("{destination}@{}", nested["digest"].as_str().unwrap()),
        "v1",
    )
    .run()
    .exits(0);
    assert_eq!(moved.result["previous_digest"], root["digest"]);
    assert_eq!(
        digest(to.get("prod/shop", "manifests/v1").unwrap()),
        nested["digest"]
    );
}

fn wants_login(request: &Request) -> Option<Response> {
    (request.header("authorization") != basic())
        .then(|| Response::text(401, "").header("www-authenticate", r#"Basic realm="r""#))
}

#[test]
fn a_login_reaches_neither_the_other_registry_nor_the_host_of_a_blob_or_an_upload() {
    let visits = Arc::new(Mutex::new(Vec::new()));
    let seen = visits.clone();
    let storage = Server::start(move |request| {
        seen.lock().unwrap().push(format!(
            "{} {}",
            request.path,
            request.header("authorization")
        ));
        match request.path.as_str() {
            "/signed" => Response::text(307, "").header("location", "/layer"),
            _ => Response::text(200, FakeRegistry::LAYER),
        }
    });
    let signed = format!("{}/signed?key=signature", storage.url);
    let upload = format!("{}/upload", storage.url);
    let source = FakeRegistry::stocked(move |request| {
        wants_login(request).or_else(|| {
            FakeRegistry::is_for_layer(request)
                .then(|| Response::text(307, "").header("location", &signed))
        })
    });
    let destination = FakeRegistry::empty(move |request| {
        wants_login(request).or_else(|| {
            (request.method == "POST").then(|| Response::text(202, "").header("location", &upload))
        })
    });
    let with = |flags: &[&str]| {
        let words: Vec<String> = flags.iter().map(|flag| Registry::login(flag)).collect();
        words
            .join(" ")
            .split(' ')
            .fold(promote(&source, &destination), Mfd::arg)
            .run()
    };
    // Both take the same login, so a leak would be a success.
    with(&["registry"]).ends(1, "refused").says("401");
    with(&["source"]).ends(1, "failed").says("401");
    with(&["source", "registry"])
        .exits(0)
        .never_says(PASSWORD)
        .never_says("signature");
    visits.lock().unwrap().sort();
    assert_eq!(
        *visits.lock().unwrap(),
        ["/layer ", "/signed ", "/upload ", "/upload "]
    );
}

#[test]
fn a_copy_outlasts_a_slow_blob_an_overload_and_an_expired_token() {
    let tries = AtomicUsize::new(0);
    let source = FakeRegistry::stocked(move |request| {
        match FakeRegistry::is_for_layer(request).then(|| tries.fetch_add(1, Ordering::SeqCst))? {
            0 => Some(Response::text(429, "")),
            // Longer than the deadline of any other request.
            1 => {
                std::thread::sleep(Duration::from_secs(21));
                None
            }
            _ => None,
        }
    });
    let valid = AtomicUsize::new(0);
    let issued = Arc::new(AtomicUsize::new(0));
    let counter = issued.clone();
    let destination = FakeRegistry::empty(move |request| {
        if request.path == "/token" {
            counter.fetch_add(1, Ordering::SeqCst);
            return Some(Response::json(
                200,
                json!({"token": format!("token-{}", valid.load(Ordering::SeqCst))}),
            ));
        } else if request.body == FakeRegistry::LAYER.as_bytes() {
            valid.store(1, Ordering::SeqCst);
        }
        let challenge = format!(r#"Bearer realm="http://{}/token""#, request.header("host"));
        (request.header("authorization")
            != format!("Bearer token-{}", valid.load(Ordering::SeqCst)))
        .then(|| Response::text(401, "").header("www-authenticate", challenge))
    });
    promote(&source, &destination).run().exits(0);
    assert_eq!(
        (
            destination.get("manifests/v1"),
            issued.load(Ordering::SeqCst)
        ),
        (source.get("manifests/v1"), 2)
    );
}

#[test]
fn a_copy_that_goes_wrong_writes_no_tag() {
    let sound = FakeRegistry::stocked(|_| None);
    let layer = format!("blobs/{}", digest(FakeRegistry::LAYER));
    for (status, body, said) in [
        (200, "The Layer's Content", "does not match"),
        (200, "short", "does not match"),
        (404, "", "lacks sha256:"),
    ] {
        let source = FakeRegistry::stocked(move |request| {
            FakeRegistry::is_for_layer(request).then(|| Response::text(status, body))
        });
        let destination = FakeRegistry::empty(|_| None);
        promote(&source, &destination)
            .run()
            .ends(1, "failed")
            .says(said)
            .says("no tag has moved");
        assert_eq!(
            (destination.get("manifests/v1"), destination.get(&layer)),
            (None, None)
        );
    }
    for (path, reply, said) in [
        (
            "manifests/sha256",
            Response::text(201, "").header("docker-content-digest", digest("rewritten")),
            "stored sha256:",
        ),
        ("uploads", Response::text(503, ""), "503"),
        (
            "manifests/v1",
            Response::json(
                400,
                json!({"errors": [{"message": "the tag is immutable"}]}),
            ),
            "the tag is immutable",
        ),
        (
            "manifests/v1",
            Response::text(201, ""),
            "the tag names nothing",
        ),
    ] {
        let destination = FakeRegistry::empty(move |request| {
            (request.method == "PUT" && request.path.contains(path)).then(|| reply.clone())
        });
        let run = promote(&sound, &destination)
            .run()
            .ends(1, "failed")
            .says(said);
        assert_eq!(
            (destination.get("manifests/v1"), run.outputs.get("digest")),
            (None, None)
        );
    }
}

#[test]
fn a_cancelled_copy_writes_no_tag() {
    let (release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let source = FakeRegistry::stocked(move |request| {
        if FakeRegistry::is_for_layer(request) {
            let _ = held.lock().unwrap().recv_timeout(PATIENCE);
        }
        None
    });
    let destination = FakeRegistry::empty(|_| None);
    promote(&source, &destination)
        .spawn()
        .until_it_says("Copying")
        .signal("TERM")
        .finish()
        .ends(1, "cancelled/cancelled");
    drop(release);
    assert_eq!(destination.get("manifests/v1"), None);
}

#[test]
fn a_wrong_source_or_flag_is_refused_before_the_destination_is_asked() {
    let other = digest("another image");
    let source = FakeRegistry::stocked(|request| {
        request
            .path
            .contains("manifests/sha256")
            .then(|| Response::json(200, json!({"manifests": []})))
    });
    let destination = FakeRegistry::empty(|request| panic!("{request:?}"));
    let from = source.repository();
    let to = destination.repository();
    mfd(&format!("promote --image {from}:absent --to {to}"))
        .run()
        .ends(1, "refused/image-missing");
    mfd(&format!("promote --image {from}@{other} --to {to}"))
        .run()
        .ends(1, "refused")
        .says("as the manifest");
    mfd(&format!("promote --image {from}:v1 --to {to}@{other}"))
        .run()
        .ends(1, "refused")
        .says("cannot become");
    mfd(&format!("promote --image {from}:v1 --to {to}:-v1"))
        .run()
        .ends(2, "invalid")
        .says("correct --to");
    promote(&source, &destination)
        .arg("--source-username=ci")
        .run()
        .ends(2, "invalid")
        .says("go together");
}
