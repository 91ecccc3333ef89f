//! The output of `git ls-remote`, as git-ls-remote(1) documents it.

use std::collections::BTreeMap;

use crate::domain::Commit;

/// The refs that start with one of the prefixes, peeled to their commits.
pub fn parse(output: &str, prefixes: &[String]) -> BTreeMap<String, Commit> {
    let mut refs = BTreeMap::new();
    for (id, name) in output.lines().filter_map(|line| line.split_once('\t')) {
        // git's own patterns also match after any slash in a name.
        if prefixes.iter().any(|prefix| name.starts_with(prefix))
            && let Some(commit) = Commit::parse(id)
        {
            // A peeled line follows its tag's own, and so replaces it.
            refs.insert(name.trim_end_matches("^{}").to_owned(), commit);
        }
    }
    refs
}

/// The part of a listing that starts with one of the prefixes.
pub fn under(refs: &BTreeMap<String, Commit>, prefixes: &[String]) -> BTreeMap<String, Commit> {
    let own = prefixes.iter().flat_map(|prefix| {
        refs.range(prefix.clone()..)
            .take_while(move |(name, _)| name.starts_with(prefix))
    });
    own.map(|(name, commit)| (name.clone(), commit.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_peeled_and_a_branch_that_is_named_like_one_is_left_out() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(40));
        let output = format!(
            "{a}\trefs/heads/refs/tags/prod-3\n\
             {a}\trefs/tags/prod-1\n\
             {a}\trefs/tags/prod-2\n\
             {b}\trefs/tags/prod-2^{{}}\n"
        );
        let entry = |name: &str, id| (name.to_owned(), Commit::parse(id).unwrap());
        assert_eq!(
            parse(&output, &["refs/tags/prod".to_owned()]),
            BTreeMap::from([entry("refs/tags/prod-1", &a), entry("refs/tags/prod-2", &b)])
        );
    }
}
