//! One request to an API server.

use http::Method;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub accept: &'a str,
    pub accepts_gzip: bool,
    pub content_type: &'a str,
    pub body: Option<&'a Value>,
}

impl<'a> Call<'a> {
    /// What a role must allow for it.
    pub(super) fn permission(&self) -> String {
        let (path, query) = self.path.split_once('?').unwrap_or((self.path, ""));
        let scope = query
            .split('&')
            .filter(|part| part.starts_with("watch=") || part.starts_with("fieldSelector="));
        format!("{} {path} {}", self.method, scope.collect::<String>())
    }

    pub fn get(path: &'a str) -> Self {
        Self {
            method: Method::GET,
            path,
            accept: "application/json, */*",
            accepts_gzip: false,
            content_type: "application/json",
            body: None,
        }
    }

    pub fn with_body(
        method: Method,
        path: &'a str,
        content_type: &'a str,
        body: &'a Value,
    ) -> Self {
        Self {
            method,
            content_type,
            body: Some(body),
            ..Self::get(path)
        }
    }
}
