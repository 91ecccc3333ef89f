use std::collections::BTreeMap;

use crate::domain::Commit;

/// PaaSTA's `<cluster>.<instance>-<force bounce>-start` and `-stop` tags. Each holds for the commit
/// that it is on.
#[derive(Debug, Clone, Default)]
pub struct Stops(BTreeMap<(String, Commit), (String, bool)>);

impl Stops {
    const PREFIXES: [&str; 3] = [
        "refs/tags/paasta-paasta-",
        "refs/tags/paasta-",
        "refs/tags/",
    ];

    pub fn prefixes(cluster: &str) -> [String; 3] {
        Self::PREFIXES.map(|prefix| format!("{prefix}{cluster}."))
    }

    pub fn read<'a>(refs: impl IntoIterator<Item = (&'a String, &'a Commit)>) -> Self {
        let mut stops = BTreeMap::new();
        for (name, commit) in refs {
            let tag = Self::PREFIXES
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix))
                .unwrap_or_default();
            if let [state @ ("start" | "stop"), bounce, branch] =
                tag.rsplitn(3, '-').collect::<Vec<_>>()[..]
            {
                let latest: &mut (String, bool) = stops
                    .entry((branch.to_owned(), commit.clone()))
                    .or_default();
                *latest = (bounce.to_owned(), state == "stop").max(latest.clone());
            }
        }
        Self(stops)
    }

    /// The commits at which an instance is stopped.
    pub fn stopped_at(&self, instance: &str) -> Vec<&Commit> {
        let mut commits = Vec::new();
        for ((name, commit), (_, is_stop)) in &self.0 {
            if name == instance && *is_stop {
                commits.push(commit);
            }
        }
        commits
    }
}
