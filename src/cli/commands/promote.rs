use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::{Problems, Work, deliver};
use crate::adapters::registry::{Login, Promoted, Promotion};
use crate::adapters::runner::env;
use crate::domain::{Image, Problem, Secret, count};
use crate::engine::session::Session;

#[derive(Debug, Args)]
pub struct Promote {
    /// The image to copy, by tag or by digest
    #[arg(long, value_name = "REF")]
    image: String,
    /// Where to: a tag in the same repository, or another repository, with or without a tag
    #[arg(long, value_name = "TAG|REF")]
    to: String,
    /// Say what would be copied, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// The user for the source's registry; registry-username is the destination's [default: the
    /// Docker config's]
    #[arg(long, value_name = "NAME")]
    source_username: Option<String>,
    /// That user's password [default: MFD_SOURCE_PASSWORD]
    #[arg(long, value_name = "PASSWORD")]
    source_password: Option<Secret>,
}

impl Promote {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        let console = &session.console;
        let password = self
            .source_password
            .or_else(|| env("MFD_SOURCE_PASSWORD").map(Secret::from))
            .inspect(|secret| console.mask(secret));
        let source_login = match (self.source_username, password) {
            (Some(username), Some(password)) => Some(Login { username, password }),
            (None, None) => None,
            _ => Err(Problem::invalid(
                "the source's user and password go together",
                "set both source-username and source-password",
            ))?,
        };
        let source = checked(Image::new(self.image), "image")?;
        let promotion = Promotion {
            destination: destination(&source, &self.to)?,
            source,
            source_login,
            dry_run: self.dry_run,
        };
        let promoted = session.registries.promote(&promotion).await?;

        let Promotion {
            source,
            destination,
            dry_run,
            ..
        } = &promotion;
        let tag = destination
            .tag()
            .map(|tag| format!(":{tag}"))
            .unwrap_or_default();
        let pinned = format!("{}{tag}@{}", destination.name(), promoted.digest);
        console.say(account(&promotion, &promoted));
        console.data(&pinned);
        deliver::output(console, "digest", &promoted.digest);
        Ok(Work::Answered(json!({
            "schema": 1, "source": source, "image": pinned, "digest": promoted.digest,
            "previous_digest": promoted.previous_digest,
            "changed": promoted.changed, "dry_run": dry_run, "blobs": promoted.blobs,
        })))
    }
}

fn checked(image: Image, flag: &str) -> Result<Image, Problem> {
    match image.fault() {
        Some(fault) => Err(Problem::invalid(
            format!("`{image}` is no image: {fault}"),
            format!("correct --{flag}"),
        )),
        None => Ok(image),
    }
}

/// A word without a slash is a tag. Read as an image, it would send the login to Docker Hub.
fn destination(source: &Image, to: &str) -> Result<Image, Problem> {
    let given = Image::new(to);
    let whole = match source.tag() {
        _ if !to.contains('/') && to.contains([':', '@']) => {
            return Err(Problem::invalid(
                format!("`{to}` is neither a tag nor a repository"),
                "give --to TAG, or --to REGISTRY/NAME:TAG",
            ));
        }
        _ if !to.contains('/') => Image::new(format!("{}:{to}", source.name())),
        Some(tag) if given.name() == to => Image::new(format!("{to}:{tag}")),
        _ => given,
    };
    checked(whole, "to")
}

fn account(promotion: &Promotion, promoted: &Promoted) -> String {
    let (
        Promotion {
            source,
            destination,
            dry_run,
            ..
        },
        blobs,
    ) = (promotion, &promoted.blobs);
    if !promoted.changed {
        return format!("{destination} already has {source}. Nothing was changed.");
    }
    let moved = format!(
        "{} ({})",
        count(blobs.uploaded, "blob"),
        HumanBytes(blobs.uploaded_bytes)
    );
    let (mounted, present) = (blobs.mounted, blobs.present);
    let mut lines = vec![if *dry_run {
        format!(
            "Would promote {source} to {destination}: {moved} to copy, {present} already there. \
             Nothing was changed."
        )
    } else {
        format!(
            "Promoted {source} to {destination}: {moved} uploaded, {mounted} mounted, {present} \
             already there."
        )
    }];
    if let Some(previous) = promoted
        .previous_digest
        .as_ref()
        .filter(|previous| **previous != promoted.digest)
    {
        lines.push(format!(
            "The tag {} {previous}.",
            if *dry_run {
                "now names"
            } else {
                "used to name"
            }
        ));
    }
    if blobs.foreign > 0 {
        lines.push(format!(
            "Left at the vendor's address: {}.",
            count(blobs.foreign, "foreign layer")
        ));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_borrows_what_it_lacks_from_the_source() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let to = |source: &str, to: &str| {
            let found = destination(
                &Image::new(source.replace('D', &digest)),
                &to.replace('D', &digest),
            );
            found.ok().map(|image| image.as_str().replace(&digest, "D"))
        };
        for (source, given, expected) in [
            (
                "a.example:5000/shop:v1@D",
                "prod",
                Some("a.example:5000/shop:prod"),
            ),
            (
                "a.example/shop:v1",
                "b.example:5000/store",
                Some("b.example:5000/store:v1"),
            ),
            (
                "a.example/shop:v1",
                "b.example/store:v2",
                Some("b.example/store:v2"),
            ),
            (
                "a.example/shop:v1",
                "b.example/store@D",
                Some("b.example/store@D"),
            ),
            (
                "a.example/shop@D",
                "b.example/store",
                Some("b.example/store"),
            ),
            ("a.example/shop:v1", "shop:prod", None),
            ("a.example/shop:v1", "", None),
            ("a.example/shop:v1", "b.example/Store", None),
            ("a.example/shop:v1", "https://b.example/store", None),
        ] {
            assert_eq!(
                to(source, given).as_deref(),
                expected,
                "{source} to {given}"
            );
        }
    }
}
