//! The distribution API's writes, on one repository.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use tokio::sync::mpsc;
use url::Url;

use super::blob::{Download, MAX_TRANSFER, unless_stalled};
use super::manifest::{Descriptor, Manifest};
use super::repository::stated_digest;
use super::{Fault, Repository, retrying};

/// After the last byte, a registry hashes the blob and moves it into its store.
const COMMIT_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    Mounted,
    Uploaded,
}

impl Repository {
    pub async fn put_manifest(&self, reference: &str, manifest: &Manifest) -> Result<(), Fault> {
        retrying(|| async {
            let request = self
                .request(Method::PUT, &format!("manifests/{reference}"))
                .header(CONTENT_TYPE, &manifest.media_type);
            self.stored(
                self.send(request.body(manifest.bytes.clone())).await?,
                &manifest.digest,
            )
            .await
        })
        .await
    }

    /// Each try starts from the first byte.
    pub async fn take_blob(&self, source: &Self, blob: &Descriptor) -> Result<Transfer, Fault> {
        retrying(|| async {
            let begun = match self.mount(source, blob).await? {
                Some(response) if response.status() == StatusCode::CREATED => {
                    return Ok(Transfer::Mounted);
                }
                Some(response) => response,
                None => {
                    self.connection
                        .successful(self.send(self.begin_upload()).await?)
                        .await?
                }
            };
            self.upload(
                self.connection.location(&begun)?,
                source.download(blob).await?,
                blob,
            )
            .await
            .map(|()| Transfer::Uploaded)
        })
        .await
    }

    fn begin_upload(&self) -> RequestBuilder {
        self.request(Method::POST, "blobs/uploads/")
            .header(CONTENT_LENGTH, 0)
    }

    /// A registry that will not mount either begins an upload in its place, or refuses.
    async fn mount(&self, source: &Self, blob: &Descriptor) -> Result<Option<Response>, Fault> {
        if source.connection.host != self.connection.host {
            return Ok(None);
        }
        let request = self
            .begin_upload()
            .query(&[("mount", &blob.digest), ("from", &source.path)]);
        match self
            .connection
            .send(&[self.scope.clone(), source.scope.clone()], request)
            .await
        {
            Err(fault @ Fault::Transient(_)) => Err(fault),
            answer => Ok(answer
                .ok()
                .filter(|response| response.status().is_success())),
        }
    }

    async fn upload(
        &self,
        location: Url,
        mut download: Download<'_>,
        blob: &Descriptor,
    ) -> Result<(), Fault> {
        let host = &self.connection.host;
        let (sender, mut receiver) = mpsc::channel::<Result<Frame<Bytes>, Infallible>>(4);
        let body = Body::wrap(StreamBody::new(futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context)
        })));
        let request = self
            .connection
            .client
            .put(location)
            .query(&[("digest", &blob.digest)])
            .timeout(MAX_TRANSFER);
        let request = request
            .header(CONTENT_TYPE, "application/octet-stream")
            .header(CONTENT_LENGTH, blob.size)
            .body(body);
        let feed = async move {
            while let Some(chunk) = download.chunk().await? {
                if unless_stalled(host, sender.send(Ok(Frame::data(chunk))))
                    .await?
                    .is_err()
                {
                    break;
                }
            }
            Ok(())
        };
        let mut put = std::pin::pin!(self.send(request));
        let response = tokio::select! {
            // A fault of the source breaks the upload too, and explains more.
            biased;
            fed = feed => {
                fed?;
                let seconds = COMMIT_TIMEOUT.as_secs();
                let late = |_| {
                    Fault::Transient(format!("{host} did not confirm an upload in {seconds}s"))
                };
                tokio::time::timeout(COMMIT_TIMEOUT, put).await.map_err(late)?
            }
            response = &mut put => response,
        };
        unless_stalled(host, self.stored(response?, &blob.digest)).await?
    }

    async fn stored(&self, response: Response, digest: &str) -> Result<(), Fault> {
        match stated_digest(&self.connection.successful(response).await?)
            .filter(|stated| stated != digest)
        {
            Some(stated) => Err(Fault::Rejected(format!(
                "{} stored {digest} as {stated}",
                self.connection.host
            ))),
            None => Ok(()),
        }
    }
}
