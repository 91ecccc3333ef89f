//! One repository, `shop`, in memory. Like old registries, it states no digests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{MANIFEST, descriptor, digest};
use crate::support::server::{Request, Response, Server};

/// By path within the repository.
type Store = BTreeMap<String, String>;

pub struct FakeRegistry {
    server: Server,
    store: Arc<Mutex<Store>>,
}

impl FakeRegistry {
    pub const LAYER: &str = "the layer's content";

    /// `meddle` sees each request first, and may answer it.
    pub fn empty(meddle: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        let store = Arc::new(Mutex::new(Store::new()));
        let shared = store.clone();
        Self {
            server: Server::start(move |request| {
                meddle(&request).unwrap_or_else(|| answer(&mut shared.lock().unwrap(), &request))
            }),
            store,
        }
    }

    /// With an image of one layer, tagged v1.
    pub fn stocked(meddle: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        let registry = Self::empty(meddle);
        let manifest = json!({
            "mediaType": MANIFEST,
            "config": descriptor("config", "{}"),
            "layers": [descriptor("layer", Self::LAYER)],
        });
        let blobs =
            ["{}", Self::LAYER].map(|blob| (format!("blobs/{}", digest(blob)), blob.to_owned()));
        registry.store.lock().unwrap().extend(
            blobs
                .into_iter()
                .chain([("manifests/v1".to_owned(), manifest.to_string())]),
        );
        registry
    }

    pub fn repository(&self) -> String {
        format!("{}/shop", self.server.url.trim_start_matches("http://"))
    }

    pub fn get(&self, path: &str) -> Option<String> {
        self.store.lock().unwrap().get(path).cloned()
    }

    pub fn is_for_layer(request: &Request) -> bool {
        request.method == "GET" && request.path.ends_with(&digest(Self::LAYER))
    }
}

fn answer(store: &mut Store, request: &Request) -> Response {
    let path = request.path.trim_start_matches("/v2/shop/");
    let body = String::from_utf8_lossy(&request.body).into_owned();
    match request.method.as_str() {
        "POST" => {
            Response::text(202, "").header("location", "/v2/shop/blobs/uploads/1?state=signed")
        }
        "PUT" if path.starts_with("blobs/") => {
            assert_eq!(
                (request.param("digest"), request.param("state").as_deref()),
                (Some(digest(&body)), Some("signed"))
            );
            store.insert(format!("blobs/{}", digest(&body)), body);
            Response::text(201, "")
        }
        "PUT" => {
            assert_eq!(request.header("content-type"), MANIFEST);
            store.insert(path.to_owned(), body);
            Response::text(201, "")
        }
        _ => store.get(path).map_or_else(
            || Response::text(404, ""),
            |content| Response::text(200, content),
        ),
    }
}
