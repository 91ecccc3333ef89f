//! Helm takes the objects of a rollback or an uninstall only from its stored revisions, so mfd
//! changes those while it runs. Each keeps its original in a comment, for whichever run puts it
//! back.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::store::{Store, is_hook};
use crate::decide::helm::Past;
use crate::domain::Problem;
use crate::render::manifests::Manifest;

const MARK: &str = "# mfd: the original of revision ";

impl Store {
    /// Only under the lease. `change` is given the manifest.
    pub async fn amend(
        &self,
        revision: u32,
        change: impl Fn(&str) -> String,
    ) -> Result<(), Problem> {
        // A rollback copies the comment to its new revision.
        let next = self.revisions().await?.next_number();
        self.update_lease(|lease| {
            lease.ledger.amended.extend([revision, next]);
            Ok(())
        })
        .await?;
        self.edit(revision, |content| {
            let stored = content["manifest"].as_str().unwrap_or_default();
            let original = without_amendment(stored, revision);
            content["manifest"] = json!(format!(
                "{MARK}{revision} {}\n{}",
                BASE64_STANDARD.encode(&original),
                change(
                    stored
                        .strip_prefix(MARK)
                        .and_then(|rest| Some(rest.split_once('\n')?.1))
                        .unwrap_or(stored)
                )
            ));
        })
        .await
    }

    pub async fn undo_amendments(&self, past: &Past) -> Result<(), Problem> {
        if past.ledger.amended.is_empty() {
            return Ok(());
        }
        for revision in past
            .revisions
            .iter()
            .map(|revision| revision.number)
            .filter(|number| past.ledger.amended.contains(number))
        {
            self.edit(revision, |content| {
                content["manifest"] = json!(without_amendment(
                    content["manifest"].as_str().unwrap_or_default(),
                    revision
                ));
            })
            .await?;
        }
        self.update_lease(|lease| {
            lease.ledger.amended.clear();
            Ok(())
        })
        .await
    }
}

/// A revision that was made from an amended one keeps what it has really applied.
fn without_amendment(manifest: &str, revision: u32) -> String {
    let Some((comment, amended)) = manifest
        .strip_prefix(MARK)
        .and_then(|rest| rest.split_once('\n'))
    else {
        return manifest.to_owned();
    };
    let original = comment
        .strip_prefix(&format!("{revision} "))
        .and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    original.unwrap_or_else(|| amended.to_owned())
}

/// As the `manifest` of a revision.
pub fn manifest_of<'a>(objects: impl IntoIterator<Item = &'a Arc<Manifest>>) -> String {
    let mut text = String::new();
    for manifest in objects.into_iter().filter(|manifest| !is_hook(manifest)) {
        let mut manifest = Manifest::clone(manifest);
        manifest.set_other_namespace(None);
        text += &format!("\n---\n# Written by mfd\n{}\n", manifest.object);
    }
    text
}
