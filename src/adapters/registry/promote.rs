//! Copies an image by digest: first its blobs, then its manifests from the inside out, and last its
//! tag.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::manifest::{Descriptor, MAX_DEPTH, Manifest};
use super::push::Transfer;
use super::{Access, Fault, Login, Registries, Repository, missing};
use crate::domain::{Image, Outcome, Problem};

const MAX_MANIFESTS: usize = 1000;
const BLOBS_AT_ONCE: usize = 4;
const SOURCE_LOGIN: &str = "set source-username and source-password, or log in with Docker; \
    a private repository that does not exist answers the same";
const DESTINATION_LOGIN: &str = "give registry-username and registry-password, or Docker, \
    a login that may push there; for ghcr.io, grant the job `packages: write`";

pub struct Promotion {
    pub source: Image,
    /// Without a tag, the image is stored by its digest alone.
    pub destination: Image,
    pub source_login: Option<Login>,
    pub dry_run: bool,
}

/// What was done, or in a dry run what would be.
#[derive(Debug, Serialize)]
pub struct Promoted {
    pub digest: String,
    /// What the destination's tag named before.
    pub previous_digest: Option<String>,
    pub changed: bool,
    pub blobs: BlobCounts,
}

#[derive(Debug, Default, Serialize)]
pub struct BlobCounts {
    pub present: usize,
    pub mounted: usize,
    pub uploaded: usize,
    pub uploaded_bytes: u64,
    pub foreign: usize,
}

impl Registries {
    pub async fn promote(&self, promotion: &Promotion) -> Result<Promoted, Problem> {
        let Promotion {
            source: from,
            destination: to,
            ..
        } = promotion;
        let read = async {
            let source = self
                .open(from, self.source_login(promotion).await, Access::Pull)
                .await?;
            let root = source
                .manifest(from.reference())
                .await?
                .ok_or_else(|| Fault::Explained(missing(from)))?;
            let mut manifests = Vec::new();
            gather(&source, root.clone(), 0, &mut manifests).await?;
            Ok((source, root, manifests))
        };
        let (source, root, manifests) = read.await.map_err(|fault: Fault| {
            fault.if_denied(
                SOURCE_LOGIN,
                Outcome::Refused,
                format!("cannot read {from}"),
            )
        })?;
        if to.digest().is_some_and(|digest| digest != root.digest) {
            let message = format!(
                "{from} has the digest {}, and so cannot become {to}",
                root.digest
            );
            return Err(Problem::new(
                Outcome::Refused,
                message,
                "promote the image with that digest, or leave the digest out",
            ));
        }

        let failed = |failure: String| {
            move |fault: Fault| fault.if_denied(DESTINATION_LOGIN, Outcome::Failed, failure)
        };
        let copy = async {
            let destination = self
                .open(
                    to,
                    self.login_for(to.registry_and_path().0).await,
                    Access::Push,
                )
                .await?;
            let previous_digest = match to.tag() {
                Some(tag) => destination.digest(tag).await?,
                None => None,
            };
            let blobs = self
                .copy_blobs(&source, &destination, &manifests, promotion.dry_run)
                .await?;
            let mut changed = blobs.mounted + blobs.uploaded > 0;
            for manifest in &manifests {
                if !destination.has_manifest(&manifest.digest).await? {
                    changed = true;
                    if !promotion.dry_run {
                        destination.put_manifest(&manifest.digest, manifest).await?;
                    }
                }
            }
            Ok((
                destination,
                Promoted {
                    digest: root.digest.clone(),
                    previous_digest,
                    changed,
                    blobs,
                },
            ))
        };
        let (destination, promoted) = copy.await.map_err(failed(format!(
            "cannot copy {from} to {to}, and no tag has moved"
        )))?;

        let Some(tag) = to.tag() else {
            return Ok(promoted);
        };
        // A registry with immutable tags refuses even the same manifest again.
        if promoted.previous_digest.as_ref() == Some(&root.digest) {
            return Ok(promoted);
        }
        if !promotion.dry_run {
            move_tag(&destination, tag, &root)
                .await
                .map_err(failed(format!(
                    "the image is copied, but {to} is not known to name it"
                )))?;
        }
        Ok(Promoted {
            changed: true,
            ..promoted
        })
    }

    /// registry-username is the destination's, and reaches the source only if that is the same
    /// registry.
    async fn source_login(&self, promotion: &Promotion) -> Option<Login> {
        let host = promotion.source.registry_and_path().0;
        match &promotion.source_login {
            Some(login) => Some(login.clone()),
            None if host == promotion.destination.registry_and_path().0 => {
                self.login_for(host).await
            }
            None => self
                .stored_login_for(host)
                .await
                .or_else(|| self.workflow_login_for(host)),
        }
    }

    async fn copy_blobs(
        &self,
        source: &Repository,
        destination: &Repository,
        manifests: &[Manifest],
        dry_run: bool,
    ) -> Result<BlobCounts, Fault> {
        let distinct: BTreeMap<&str, &Descriptor> = manifests
            .iter()
            .flat_map(Manifest::blobs)
            .map(|blob| (blob.digest.as_str(), blob))
            .collect();
        let (foreign, own): (Vec<_>, Vec<_>) =
            distinct.into_values().partition(|blob| blob.is_foreign());
        let copy = async |blob: &Descriptor| {
            if destination.has_blob(blob).await? {
                return Ok((None, blob.size));
            } else if dry_run {
                return if source.has_blob(blob).await? {
                    Ok((Some(Transfer::Uploaded), blob.size))
                } else {
                    Err(source.lacks(blob))
                };
            }
            self.console.say(format!(
                "Copying {} ({})",
                blob.digest,
                indicatif::HumanBytes(blob.size)
            ));
            Ok((Some(destination.take_blob(source, blob).await?), blob.size))
        };
        let mut counts = BlobCounts {
            foreign: foreign.len(),
            ..BlobCounts::default()
        };
        let mut copies = stream::iter(own).map(copy).buffer_unordered(BLOBS_AT_ONCE);
        while let Some((arrival, size)) = copies.try_next().await? {
            match arrival {
                None => counts.present += 1,
                Some(Transfer::Mounted) => counts.mounted += 1,
                Some(Transfer::Uploaded) => {
                    counts.uploaded += 1;
                    counts.uploaded_bytes = counts.uploaded_bytes.saturating_add(size);
                }
            }
        }
        Ok(counts)
    }
}

/// Adds a manifest after all that it lists, each of them once.
async fn gather(
    source: &Repository,
    manifest: Manifest,
    depth: usize,
    gathered: &mut Vec<Manifest>,
) -> Result<(), Fault> {
    if depth > MAX_DEPTH || gathered.len() >= MAX_MANIFESTS {
        return Err(Fault::Content(format!(
            "it has more than {MAX_MANIFESTS} manifests, or indexes more than {MAX_DEPTH} deep"
        )));
    }
    for child in &manifest.children {
        if !gathered.iter().any(|known| known.digest == child.digest) {
            Box::pin(gather(
                source,
                source.child(child).await?,
                depth + 1,
                gathered,
            ))
            .await?;
        }
    }
    gathered.push(manifest);
    Ok(())
}

async fn move_tag(destination: &Repository, tag: &str, root: &Manifest) -> Result<(), Fault> {
    let written = destination.put_manifest(tag, root).await;
    // Also after a failure: only the reply may have been lost.
    match destination.digest(tag).await {
        Ok(Some(digest)) if digest == root.digest => Ok(()),
        read => {
            written?;
            Err(Fault::Rejected(format!(
                "after the write, the tag names {}",
                read?.as_deref().unwrap_or("nothing")
            )))
        }
    }
}
