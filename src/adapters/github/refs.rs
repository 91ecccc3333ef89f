//! A GitHub repository as a remote. It needs no checkout and no git.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{GitHub, Reply, Urgency};
use crate::adapters::git::Files;
use crate::adapters::git::{Entry, Fault, Remote};
use crate::adapters::http::encode;
use crate::domain::{Change, Changes, Commit, Relation};

const READ: &str = "contents: read";
const WRITE: &str = "contents: write";

pub struct Repository {
    pub github: Arc<GitHub>,
    /// `owner/name`
    pub name: String,
}

#[derive(Deserialize)]
struct Ref {
    #[serde(rename = "ref")]
    name: String,
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    sha: Commit,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Tag {
    sha: Commit,
    message: String,
    object: Object,
}

/// A ref's name as the API's paths take it.
fn path_of(name: &str) -> String {
    name.trim_start_matches("refs/")
        .split('/')
        .map(encode)
        .collect::<Vec<_>>()
        .join("/")
}

impl Repository {
    async fn get(&self, path: &str) -> Result<Reply, Fault> {
        self.github
            .get(&format!("/repos/{}{path}", self.name))
            .await
    }

    async fn write(&self, method: Method, path: &str, body: Option<Value>) -> Result<Reply, Fault> {
        self.github
            .call(
                method,
                &format!("/repos/{}{path}", self.name),
                body,
                Urgency::Deploy,
            )
            .await
    }

    /// GitHub hides a repository that a token cannot reach, and no `permissions` would help there.
    fn success(&self, reply: Reply, permission: &str) -> Result<Reply, Fault> {
        let home = &self.github.home;
        let is_denied = matches!(reply.status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND);
        if is_denied && self.github.has_workflow_token() && !self.name.eq_ignore_ascii_case(home) {
            let help = format!(
                "a workflow's own token reaches only {home}: give github-token one that has \
                 `{permission}` on {}, or use app-id and app-key",
                self.name
            );
            return Err(Fault::Refused {
                message: reply.message(),
                help,
            });
        }
        reply.success(permission)
    }

    /// `false` if there is no such ref to change. A ruleset and a passing clash both answer
    /// "Reference update failed", so only an answer that stays is a refusal.
    async fn write_ref(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<bool, Fault> {
        let mut tries_left = 2;
        loop {
            let reply = self.write(method.clone(), path, body.clone()).await?;
            let message = reply.message();
            if message.contains("update failed") && tries_left > 0 {
                tries_left -= 1;
            } else if message.contains("Reference does not exist") {
                return Ok(false);
            } else if message.contains("already exists")
                || (reply.status == StatusCode::CONFLICT && !message.contains("rule violations"))
            {
                return Err(Fault::Unclear(message));
            } else {
                return self.success(reply, WRITE).map(|_| true);
            }
        }
    }

    /// Looks for one commit among the other's ancestors of the same second, which takes no diff.
    async fn is_ancestor(&self, ancestor: &Commit, of: &Commit) -> Result<bool, Fault> {
        let listed = async |query: String| -> Result<Vec<Value>, Fault> {
            self.success(self.get(&format!("/commits?{query}")).await?, READ)?
                .json()
        };
        let own = listed(format!("sha={ancestor}&per_page=1")).await?;
        let time = own
            .first()
            .and_then(|own| own["commit"]["committer"]["date"].as_str())
            .unwrap_or_default();
        for page in 1.. {
            let found = listed(format!(
                "sha={of}&since={0}&until={0}&per_page=100&page={page}",
                encode(time)
            ))
            .await?;
            if found.iter().any(|found| found["sha"] == ancestor.as_str()) {
                return Ok(true);
            }
            if found.len() < 100 {
                break;
            }
        }
        Ok(false)
    }

    async fn relation_without_diff(&self, base: &Commit, head: &Commit) -> Result<Relation, Fault> {
        Ok(if base == head {
            Relation::Same
        } else if self.is_ancestor(base, head).await? {
            Relation::Ahead
        } else if self.is_ancestor(head, base).await? {
            Relation::Behind
        } else {
            Relation::Diverged
        })
    }

    async fn peel(&self, mut object: Object) -> Result<Entry, Fault> {
        let mut note = None;
        while object.kind == "tag" {
            let tag: Tag = self
                .get(&format!("/git/tags/{}", object.sha))
                .await?
                .success(READ)?
                .json()?;
            note.get_or_insert(tag.message.trim().to_owned());
            object = tag.object;
        }
        Ok(Entry {
            commit: object.sha,
            note,
        })
    }

    async fn workflows_at(&self, commit: Option<&Commit>) -> Option<Vec<(Value, Value)>> {
        let query = commit
            .map(|commit| format!("?ref={commit}"))
            .unwrap_or_default();
        let reply = self
            .get(&format!("/contents/.github/workflows{query}"))
            .await
            .ok()?;
        let files: Vec<Value> = if reply.status == StatusCode::NOT_FOUND {
            Vec::new()
        } else {
            reply.json().ok()?
        };
        Some(
            files
                .into_iter()
                .map(|file| (file["name"].clone(), file["sha"].clone()))
                .collect(),
        )
    }
}

#[async_trait(?Send)]
impl Remote for Repository {
    fn name(&self) -> String {
        self.name.clone()
    }

    async fn list(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        let mut refs = BTreeMap::new();
        for prefix in prefixes {
            // This listing has no pages: asking for more would never end.
            let reply = self
                .get(&format!("/git/matching-refs/{}", path_of(prefix)))
                .await?;
            let listed: Vec<Ref> = self.success(reply, READ)?.json()?;
            for Ref { name, object } in listed {
                let commit = if name.starts_with("refs/tags/") {
                    self.peel(object).await?.commit
                } else {
                    object.sha
                };
                refs.insert(name, commit);
            }
        }
        Ok(refs)
    }

    async fn read(&self, name: &str) -> Result<Option<Entry>, Fault> {
        let reply = self.get(&format!("/git/ref/{}", path_of(name))).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.peel(reply.success(READ)?.json::<Ref>()?.object)
            .await
            .map(Some)
    }

    async fn create(&self, name: &str, entry: &Entry) -> Result<(), Fault> {
        let sha = match &entry.note {
            None => entry.commit.clone(),
            Some(note) => {
                let tag = json!({
                    "tag": "mfd",
                    "message": note,
                    "object": entry.commit,
                    "type": "commit",
                });
                let reply = self.write(Method::POST, "/git/tags", Some(tag)).await?;
                self.success(reply, WRITE)?.json::<Tag>()?.sha
            }
        };
        self.write_ref(
            Method::POST,
            "/git/refs",
            Some(json!({"ref": name, "sha": sha})),
        )
        .await
        .map(drop)
    }

    async fn force(&self, name: &str, commit: &Commit) -> Result<(), Fault> {
        let (path, body) = (
            format!("/git/refs/{}", path_of(name)),
            json!({"sha": commit, "force": true}),
        );
        if self.write_ref(Method::PATCH, &path, Some(body)).await? {
            return Ok(());
        }
        self.create(
            name,
            &Entry {
                commit: commit.clone(),
                note: None,
            },
        )
        .await
    }

    async fn delete(&self, name: &str) -> Result<(), Fault> {
        self.write_ref(
            Method::DELETE,
            &format!("/git/refs/{}", path_of(name)),
            None,
        )
        .await
        .map(drop)
    }

    async fn resolve(&self, commit: &Commit) -> Result<Option<Commit>, Fault> {
        let reply = self.get(&format!("/commits/{commit}?per_page=1")).await?;
        if reply.status == StatusCode::UNPROCESSABLE_ENTITY {
            return Ok(None);
        }
        let found: Value = self.success(reply, READ)?.json()?;
        Ok(found["sha"]
            .as_str()
            .and_then(Commit::parse)
            .filter(|whole| whole.agrees_with(commit)))
    }

    async fn compare(&self, base: &Commit, head: &Commit) -> Result<(Relation, Changes), Fault> {
        let reply = match self.get(&format!("/compare/{base}...{head}")).await {
            Ok(reply) if ![406, 422].contains(&reply.status.as_u16()) => reply,
            // GitHub gives up on a diff that is large.
            _ => {
                return Ok((
                    self.relation_without_diff(base, head).await?,
                    Changes::default(),
                ));
            }
        };
        if reply.message().contains("No common ancestor") {
            return Ok((Relation::Diverged, Changes::default()));
        }
        let comparison: Value = reply.success(READ)?.json()?;
        let relation = match comparison["status"].as_str() {
            Some("identical") => Relation::Same,
            Some("ahead") => Relation::Ahead,
            Some("behind") => Relation::Behind,
            _ => Relation::Diverged,
        };
        let text = |value: &Value| {
            value
                .as_str()
                .and_then(|text| text.lines().next())
                .unwrap_or_default()
                .to_owned()
        };
        let commits = comparison["commits"]
            .as_array()
            .into_iter()
            .flatten()
            .rev()
            .filter_map(|found| {
                let (commit, author) = (&found["commit"], &found["commit"]["author"]);
                Some(Change {
                    commit: Commit::parse(found["sha"].as_str()?)?,
                    subject: text(&commit["message"]),
                    author: text(&author["name"]),
                    email: text(&author["email"]),
                })
            });
        Ok((
            relation,
            Changes {
                commits: commits.collect(),
                total: comparison["ahead_by"].as_u64().unwrap_or(0) as usize,
            },
        ))
    }

    async fn files(&self, commit: &Commit, stems: &[&str]) -> Result<Files, Fault> {
        let tree = async |id: &str, query: &str| -> Result<Value, Fault> {
            self.success(self.get(&format!("/git/trees/{id}{query}")).await?, READ)?
                .json()
        };
        let mut files = Files::new();
        let mut folders = vec![(String::new(), commit.to_string())];
        while let Some((folder, id)) = folders.pop() {
            let mut listing = tree(&id, "?recursive=1").await?;
            // GitHub cuts a listing off at 100,000 entries. The folder is then read level by level.
            let is_cut = listing["truncated"] == true;
            if is_cut {
                listing = tree(&id, "").await?;
            }
            if listing["truncated"] == true {
                return Err(Fault::Unclear(format!(
                    "GitHub cannot list all of `{folder}`"
                )));
            }
            for entry in listing["tree"].as_array().into_iter().flatten() {
                let [name, mode, id] =
                    ["path", "mode", "sha"].map(|key| entry[key].as_str().unwrap_or_default());
                let path = format!("{folder}{name}");
                if entry["type"] != "tree" {
                    files.insert(path, format!("{mode} {id}"));
                } else if is_cut
                    && stems
                        .iter()
                        .any(|stem| path.starts_with(stem) || stem.starts_with(&path))
                {
                    folders.push((path + "/", id.to_owned()));
                }
            }
        }
        Ok(files)
    }

    async fn read_file(&self, commit: &Commit, path: &str) -> Result<Option<String>, Fault> {
        let path: Vec<String> = path.split('/').map(encode).collect();
        let reply = self
            .get(&format!("/contents/{}?ref={commit}", path.join("/")))
            .await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let file: Value = self.success(reply, READ)?.json()?;
        let bytes = file["content"]
            .as_str()
            .and_then(|content| BASE64_STANDARD.decode(content.replace('\n', "")).ok());
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    async fn subject(&self, commit: &Commit) -> Result<String, Fault> {
        let found: Value = self
            .success(
                self.get(&format!("/commits/{commit}?per_page=1")).await?,
                READ,
            )?
            .json()?;
        Ok(found["commit"]["message"]
            .as_str()
            .and_then(|message| message.lines().next())
            .unwrap_or_default()
            .to_owned())
    }

    async fn foresee_refusal(&self, commit: &Commit) -> Option<String> {
        let differs = self.github.has_workflow_token()
            && self.workflows_at(Some(commit)).await? != self.workflows_at(None).await?;
        if !differs {
            return None;
        }
        Some(
            "its .github/workflows differ from the default branch's, and GITHUB_TOKEN may be \
             refused a tag on such a commit; use app-id and app-key"
                .to_owned(),
        )
    }

    fn is_metered(&self) -> bool {
        true
    }
}
