//! A blob on its way in. It may take any time, as long as it moves.

use std::time::Duration;

use bytes::Bytes;
use reqwest::Response;
use sha2::{Digest, Sha256};

use super::Fault;
use super::connection::host_of;
use super::manifest::{Descriptor, digest_of};

pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// In place of the shared client's deadline. No job on a hosted runner lasts longer.
pub(super) const MAX_TRANSFER: Duration = Duration::from_hours(6);

pub(super) async fn unless_stalled<T>(
    host: &str,
    progress: impl Future<Output = T>,
) -> Result<T, Fault> {
    let stalled = |_| {
        Fault::Transient(format!(
            "the transfer with {host} stood still for {}s",
            STALL_TIMEOUT.as_secs()
        ))
    };
    tokio::time::timeout(STALL_TIMEOUT, progress)
        .await
        .map_err(stalled)
}

pub(super) struct Download<'a> {
    response: Response,
    blob: &'a Descriptor,
    hasher: Sha256,
    received: u64,
}

impl<'a> Download<'a> {
    pub fn new(response: Response, blob: &'a Descriptor) -> Self {
        Self {
            response,
            blob,
            hasher: Sha256::new(),
            received: 0,
        }
    }

    /// The last chunk is handed out only if the digest is right, so nobody gets the whole of a
    /// wrong blob.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Fault> {
        let host = host_of(self.response.url());
        let chunk = unless_stalled(&host, self.response.chunk())
            .await?
            .map_err(|error| Fault::of_network(&host, error))?;
        if let Some(chunk) = &chunk {
            self.hasher.update(chunk);
            self.received += chunk.len() as u64;
        }
        let is_over = chunk.is_none() || self.received >= self.blob.size;
        if is_over
            && (self.received != self.blob.size
                || digest_of(self.hasher.clone()) != self.blob.digest)
        {
            return Err(Fault::Content(format!(
                "what {host} sent as {} does not match that digest and its size",
                self.blob.digest
            )));
        }
        Ok(chunk)
    }
}
