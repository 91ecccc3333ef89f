use http_body_util::{BodyExt, Limited};

use super::explain;

/// A busy pod's metrics take some megabytes.
const MAX_BYTES: usize = 64 << 20;

/// From a server that is not mfd's to understand, such as a user's own.
pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    pub async fn read<B>(response: http::Response<B>) -> Result<Self, String>
    where
        B: http_body::Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    {
        let status = response.status().as_u16();
        let body = Limited::new(response.into_body(), MAX_BYTES)
            .collect()
            .await
            .map_err(|error| explain(&*error))?;
        Ok(Self {
            status,
            body: String::from_utf8_lossy(&body.to_bytes()).into_owned(),
        })
    }
}
