//! Reading images from the lab's real registry.

use std::io::Write;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::manifest::{MEDIA_TYPES, digest_of};
use super::*;

/// `name=content`, or `name>target` for a symbolic link.
fn tar(entries: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries {
        let mut header = tar::Header::new_gnu();
        let (name, content) = entry.split_once('=').unwrap_or((entry, ""));
        header.set_size(content.len() as u64);
        match entry.split_once('>') {
            Some((name, target)) => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, name, target).unwrap();
            }
            None => archive
                .append_data(&mut header, name, content.as_bytes())
                .unwrap(),
        }
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// In several frames, with a skippable one before each.
fn zstd(bytes: &[u8]) -> Vec<u8> {
    let frames = |part| {
        [
            b"\x50\x2a\x4d\x18\x02\0\0\0ab".to_vec(),
            compress_to_vec(part, CompressionLevel::Fastest),
        ]
        .concat()
    };
    bytes.chunks(700).flat_map(frames).collect()
}

struct Lab {
    registries: Registries,
    name: String,
}

impl Lab {
    fn new() -> Self {
        assert!(
            crate::adapters::runner::env("MFD_LAB").is_some(),
            "this test needs the lab: run scripts/test"
        );
        crate::adapters::http::install_crypto();
        let registries = Registries::new(Http::default(), Console::new(false, false), None, None);
        Self {
            registries,
            name: format!("test-{:08x}", fastrand::u32(..)),
        }
    }

    fn image(&self, tag: &str) -> Image {
        Image::new(format!("127.0.0.1:5000/{}:{tag}", self.name))
    }

    async fn blob(&self, bytes: Vec<u8>) -> Value {
        let client = self.registries.http.client().unwrap();
        let digest = digest_of(Sha256::new_with_prefix(&bytes));
        let size = bytes.len();
        let begun = client
            .post(format!(
                "http://127.0.0.1:5000/v2/{}/blobs/uploads/",
                self.name
            ))
            .send()
            .await
            .unwrap();
        let put = client
            .put(connection::header(&begun, "location").unwrap())
            .query(&[("digest", &digest)])
            .body(bytes);
        put.send().await.unwrap().error_for_status().unwrap();
        json!({
            "mediaType": "application/vnd.oci.image.layer.v1.tar",
            "digest": digest,
            "size": size,
        })
    }

    async fn manifest(&self, tag: &str, mut manifest: Value) -> Value {
        let media_type = MEDIA_TYPES[usize::from(manifest["manifests"].is_array())];
        manifest["schemaVersion"] = 2.into();
        manifest["mediaType"] = media_type.into();
        let put = self.registries.http.client().unwrap().put(format!(
            "http://127.0.0.1:5000/v2/{}/manifests/{tag}",
            self.name
        ));
        let text = manifest.to_string();
        put.header("content-type", media_type)
            .body(text.clone())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        json!({
            "mediaType": media_type,
            "digest": digest_of(Sha256::new_with_prefix(&text)),
            "size": text.len(),
        })
    }

    /// Layers are oldest first.
    async fn push(&self, tag: &str, config: Value, layers: Vec<Vec<u8>>) -> Value {
        let config = self
            .blob(
                json!({"config": config, "test": self.name})
                    .to_string()
                    .into_bytes(),
            )
            .await;
        let layers =
            futures::future::join_all(layers.into_iter().map(|layer| self.blob(layer))).await;
        self.manifest(tag, json!({"config": config, "layers": layers}))
            .await
    }

    /// As `path=content`.
    async fn read(&self, tag: &str, paths: &[&str]) -> Result<Vec<String>, Problem> {
        let image = self.image(tag);
        let paths = paths
            .iter()
            .map(|path| (*path).to_owned())
            .collect::<Vec<_>>();
        let files = self
            .registries
            .read_files(&image, &self.registries.inspect(&image).await?, &paths)
            .await?;
        Ok(files
            .into_iter()
            .map(|(path, content)| format!("{path}={}", String::from_utf8_lossy(&content)))
            .collect())
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_facts_of_an_index_are_those_of_its_amd64_image() {
    let lab = Lab::new();
    let ports = json!({"9090/tcp": {}, "53/udp": {}, "10000": {}, "80/tcp": {}});
    let config = json!({
        "ExposedPorts": ports,
        "WorkingDir": "/app",
        "Entrypoint": null,
        "Cmd": ["serve", "-v"],
    });
    let mut arm = lab.push("arm", Value::Null, vec![]).await;
    let mut amd = lab.push("amd", config, vec![]).await;
    arm["platform"] = json!({"os": "linux", "architecture": "arm64"});
    amd["platform"] = json!({"os": "linux", "architecture": "amd64"});
    lab.manifest("both", json!({"manifests": [arm, amd]})).await;

    let facts = lab.registries.inspect(&lab.image("both")).await.unwrap();
    assert_eq!(
        (facts.ports, facts.working_dir.as_str()),
        (vec![80, 9090, 10000], "/app")
    );
    assert_eq!(
        (facts.entrypoint.len(), facts.cmd.join(" ").as_str()),
        (0, "serve -v")
    );
    assert_eq!(
        lab.registries.inspect(&lab.image("arm")).await,
        Ok(ImageFacts::default())
    );
    assert_eq!(
        lab.registries
            .inspect(&lab.image("absent"))
            .await
            .unwrap_err()
            .cause,
        Some(Cause::ImageMissing)
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn files_are_read_through_whiteouts_links_and_compression() {
    let lab = Lab::new();
    let long = format!("/{}/file", "long".repeat(40));
    let large = format!("large={}", "x".repeat((1 << 20) + 1));
    let layers = vec![
        b"no archive, and never read unless a path is still open".repeat(20),
        tar(&[
            "app/Procfile=old",
            "app/gone=1",
            "app/kept=plain",
            "etc/conf/a=1",
            "srv/real=linked",
            &large,
        ]),
        gzip(&tar(&[
            "app/Procfile=gzip",
            "app/.wh.gone",
            &format!("{}=long", &long[1..]),
        ])),
        zstd(&tar(&[
            "etc/conf/b=zstd",
            "etc/conf/.wh..wh..opq",
            "app/link>../srv/real",
        ])),
    ];
    lab.push("whole", json!({}), layers[1..].to_vec()).await;
    lab.push("on-rubbish", json!({}), layers).await;

    let paths = [
        "/app/Procfile",
        "/app/gone",
        "/app/kept",
        "/app/link",
        "/etc/conf/a",
        "/etc/conf/b",
        "/etc",
        &long,
    ];
    let expected = [
        "/app/Procfile=gzip",
        "/app/kept=plain",
        "/app/link=linked",
        "/etc/conf/b=zstd",
        &format!("{long}=long"),
    ];
    assert_eq!(lab.read("on-rubbish", &paths).await.unwrap(), expected);
    assert!(
        lab.read("on-rubbish", &["/never"])
            .await
            .unwrap_err()
            .message
            .contains("a layer cannot be read")
    );
    assert_eq!(
        lab.read("whole", &["/never", "/app/./kept"]).await.unwrap(),
        ["/app/./kept=plain"]
    );
    assert!(
        lab.read("whole", &["/large"])
            .await
            .unwrap_err()
            .message
            .contains("larger than 1 MiB")
    );
}
