//! A loopback HTTP server for the fakes. It has a thread of its own, so that tests can stay
//! synchronous.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use axum::body::{Body, to_bytes};
use axum::http;
use serde_json::Value;
use tokio::sync::oneshot;
use url::form_urlencoded;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// Percent-decoded.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// From the query, or else from a form in the body.
    pub fn param(&self, name: &str) -> Option<String> {
        let is_form = self
            .header("content-type")
            .starts_with("application/x-www-form-urlencoded");
        let form = form_urlencoded::parse(if is_form { &self.body } else { &[] }).into_owned();
        self.query
            .iter()
            .cloned()
            .chain(form)
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(&name.to_lowercase())
            .map_or("", String::as_str)
    }

    async fn receive(request: http::Request<Body>) -> Option<Self> {
        let (parts, body) = request.into_parts();
        let joined = |name| {
            parts
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect::<Vec<_>>()
        };
        Some(Self {
            method: parts.method.to_string(),
            path: percent_decode(parts.uri.path()),
            query: form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            headers: parts
                .headers
                .keys()
                .map(|name| (name.to_string(), joined(name).join(", ")))
                .collect(),
            body: to_bytes(body, usize::MAX).await.ok()?.to_vec(),
        })
    }
}

fn percent_decode(path: &str) -> String {
    // These have a meaning in a form, and none in a path.
    let escaped = path
        .replace('+', "%2B")
        .replace('&', "%26")
        .replace('=', "%3D");
    form_urlencoded::parse(escaped.as_bytes())
        .map(|(text, _)| text)
        .collect()
}

#[derive(Debug, Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn json(status: u16, body: Value) -> Self {
        Self::text(status, &body.to_string()).header("content-type", "application/json")
    }

    pub fn text(status: u16, body: &str) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.into(),
        }
        .header("content-type", "text/plain; charset=utf-8")
    }

    /// Replaces a header of the same name.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers
            .retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
        self.headers.push((name.to_lowercase(), value.to_string()));
        self
    }

    fn into_http(self) -> http::Response<Body> {
        let head = self
            .headers
            .into_iter()
            .fold(http::Response::builder(), |head, (name, value)| {
                head.header(name, value)
            });
        head.status(self.status)
            .body(self.body.into())
            .expect("a valid status and headers")
    }
}

pub struct Server {
    /// With no slash at its end.
    pub url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    handler_panicked: Arc<AtomicBool>,
}

impl Server {
    /// The handler may block. If it panics, so does dropping the server: a client's retry would
    /// hide it.
    pub fn start(handler: impl Fn(Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!(
            "http://{}",
            listener.local_addr().expect("the bound address")
        );
        let (handler, handler_panicked) = (Arc::new(handler), Arc::new(AtomicBool::new(false)));
        let panicked = handler_panicked.clone();
        let router = axum::Router::new().fallback(move |request: http::Request<Body>| async move {
            let Some(request) = Request::receive(request).await else {
                return Response::text(400, "the body was cut short").into_http();
            };
            tokio::task::spawn_blocking(move || handler(request).into_http())
                .await
                .unwrap_or_else(|error| {
                    panicked.fetch_or(error.is_panic(), Ordering::SeqCst);
                    Response::text(500, &error.to_string()).into_http()
                })
        });
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || serve(listener, router, stopped));
        Self {
            url,
            running: Some((stop, thread)),
            handler_panicked,
        }
    }
}

fn serve(listener: TcpListener, router: axum::Router, stopped: oneshot::Receiver<()>) {
    listener
        .set_nonblocking(true)
        .expect("a non-blocking socket");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime");
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
        tokio::select! {
            served = axum::serve(listener, router) => served.expect("the server runs"),
            _ = stopped => {}
        }
    });
    // A handler that is still asleep must not hold up the test.
    runtime.shutdown_background();
}

impl Drop for Server {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else {
            return;
        };
        drop(stop);
        let is_sound = thread.join().is_ok() && !self.handler_panicked.load(Ordering::SeqCst);
        assert!(
            is_sound || thread::panicking(),
            "the fake at {} panicked",
            self.url
        );
    }
}
