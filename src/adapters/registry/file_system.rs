//! Where a path leads, once an image's layers are laid over each other.

use std::collections::{HashMap, HashSet};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Entry {
    Folder,
    File { size: u64 },
    SymbolicLink(String),
    HardLink(String),
    Special,
}

/// The names in one layer, each in the form that [`normal`] gives.
#[derive(Debug, Default)]
pub(super) struct Listing {
    entries: HashMap<String, Entry>,
    whiteouts: HashSet<String>,
    opaque_folders: HashSet<String>,
}

impl Listing {
    pub fn add(&mut self, name: &str, entry: Entry) {
        // An archive need not list the folders that its files are in.
        for folder in folders_of(name) {
            if !self.entries.contains_key(folder) {
                self.entries.insert(folder.to_owned(), Entry::Folder);
            }
        }
        let Some((folder, base)) = name.rsplit_once('/') else {
            return;
        };
        match base.strip_prefix(".wh.") {
            Some(".wh..opq") => _ = self.opaque_folders.insert(folder.to_owned()),
            Some(removed) => _ = self.whiteouts.insert(format!("{folder}/{removed}")),
            None => _ = self.entries.insert(name.to_owned(), entry),
        }
    }

    /// Whether older layers have no say about a name.
    fn hides(&self, name: &str) -> bool {
        let is_replaced = |folder| {
            self.entries
                .get(folder)
                .is_some_and(|entry| *entry != Entry::Folder)
        };
        self.whiteouts.contains(name)
            || folders_of(name).any(|folder| {
                self.whiteouts.contains(folder)
                    || self.opaque_folders.contains(folder)
                    || is_replaced(folder)
            })
    }
}

/// `/a/b` for `./a//b/`. The root is empty.
pub(super) fn normal(name: &str) -> String {
    name.split('/')
        .fold(String::new(), |path, part| step(&path, part))
}

fn step(folder: &str, part: &str) -> String {
    match part {
        "" | "." => folder.to_owned(),
        ".." => folder.rsplit_once('/').unwrap_or_default().0.to_owned(),
        _ => format!("{folder}/{part}"),
    }
}

fn folders_of(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at])
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Location {
    File {
        layer: usize,
        name: String,
        size: u64,
    },
    /// Nothing is there, or no regular file.
    Absent,
    /// Only an older layer could tell.
    Unsettled,
}

/// Follows links as the kernel would, with the image as the root. The layers are the newest ones,
/// newest first.
pub(super) fn locate(layers: &[Listing], path: &str) -> Location {
    let reversed = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let mut folder = String::new();
    let mut parts = reversed(path);
    let mut links = 0;
    while let Some(part) = parts.pop() {
        let mut name = step(&folder, &part);
        if ["", ".", ".."].contains(&part.as_str()) {
            folder = name;
            continue;
        }
        let mut found = look_up(layers, 0, &name);
        // A hard link keeps the content of its own time, whatever newer layers do to its target.
        while let Ok((layer, Entry::HardLink(target))) = found
            && links < MAX_LINKS
        {
            name = normal(target);
            links += 1;
            found = look_up(layers, layer, &name);
        }
        match found {
            Ok((_, Entry::Folder)) => folder = name,
            Ok((layer, &Entry::File { size })) if parts.is_empty() => {
                return Location::File { layer, name, size };
            }
            Ok((_, Entry::SymbolicLink(target))) if links < MAX_LINKS => {
                if target.starts_with('/') {
                    folder.clear();
                }
                parts.extend(reversed(target));
                links += 1;
            }
            Ok(_) => return Location::Absent,
            Err(end) => return end,
        }
    }
    Location::Absent
}

fn look_up<'a>(
    layers: &'a [Listing],
    first: usize,
    name: &str,
) -> Result<(usize, &'a Entry), Location> {
    for (index, layer) in layers.iter().enumerate().skip(first) {
        match layer.entries.get(name) {
            Some(entry) => return Ok((index, entry)),
            None if layer.hides(name) => return Err(Location::Absent),
            None => {}
        }
    }
    Err(Location::Unsettled)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Layers are newest first, between bars. `a>b` is a symbolic link, and `a=b` a hard one.
    fn located(layers: &str, path: &str) -> String {
        let listing = |names: &str| {
            let mut listing = Listing::default();
            for word in names.split_whitespace() {
                let (name, entry) = match (word.split_once('>'), word.split_once('=')) {
                    (Some((name, target)), _) => (name, Entry::SymbolicLink(target.to_owned())),
                    (_, Some((name, target))) => (name, Entry::HardLink(target.to_owned())),
                    _ if word.ends_with('/') => (word, Entry::Folder),
                    _ => (word, Entry::File { size: 0 }),
                };
                listing.add(&normal(name), entry);
            }
            listing
        };
        match locate(&layers.split('|').map(listing).collect::<Vec<_>>(), path) {
            Location::File { layer, name, .. } => format!("{layer}{name}"),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_path_leads_where_it_would_in_a_container() {
        for (layers, expected) in [
            ("./app/P | app/P", "0/app/P"),
            ("./ app/ | /app/P", "1/app/P"),
            ("app/other", "Unsettled"),
            ("app/P/ | app/P", "Absent"),
            ("app | app/P", "Absent"),
            ("app/ | app | app/P", "Absent"),
            ("app/.wh.P | app/P", "Absent"),
            (".wh.app | app/P", "Absent"),
            ("app/x | .wh.app | app/P", "Absent"),
            ("app/P | app/.wh.P | app/P", "0/app/P"),
            ("app/P app/.wh.P", "0/app/P"),
            ("app/.wh..wh..opq | app/P", "Absent"),
            (".wh..wh..opq | app/P", "Absent"),
            ("app/P app/.wh..wh..opq | app/P", "0/app/P"),
            ("apple/.wh..wh..opq | app/P", "1/app/P"),
            ("srv/v2/P | app>srv/v2 | app/P", "0/srv/v2/P"),
            ("app/P>../../../etc/P | etc/P", "1/etc/P"),
            ("app/P>/etc/P | etc/.wh.P | etc/P", "Absent"),
            ("app>a/b a/b/P>../Q a/Q", "0/a/Q"),
            ("app/P>Q app/Q>P", "Absent"),
            ("app/P=app/P", "Absent"),
            ("first | first app/P=./first", "1/first"),
            (".wh.first | first app/P=first", "1/first"),
        ] {
            assert_eq!(located(layers, "/app/P"), expected, "{layers}");
        }
    }
}
