//! Refs, as the git program shows them.

use std::collections::BTreeMap;

use crate::domain::Commit;

pub(super) fn of_ls_remote(output: &str) -> BTreeMap<String, Commit> {
    // A peeled line follows its tag's own, and so replaces it.
    let refs = output.lines().filter_map(|line| line.split_once('\t'));
    refs.filter_map(|(id, name)| {
        Some((name.trim_end_matches("^{}").to_owned(), Commit::parse(id)?))
    })
    .collect()
}

/// The answer to `ls-refs` (gitprotocol-v2) in a fetch's packet trace. A missing mark would be a
/// wrong verdict, so this is `None` unless the request, every line of the answer and its end are
/// all as that protocol has them.
pub(super) fn in_trace(trace: &str, prefixes: &[String]) -> Option<BTreeMap<String, Commit>> {
    let packets = trace
        .lines()
        .filter_map(|line| Some(line.split_once("packet: ")?.1.trim_start()));
    let answer = packets
        .skip_while(|packet| *packet != "fetch> command=ls-refs")
        .filter_map(|packet| packet.strip_prefix("fetch< "));
    let mut refs = BTreeMap::new();
    for packet in answer {
        match packet.split(' ').collect::<Vec<_>>()[..] {
            ["0000"] => return Some(refs),
            // Prefixes are only a hint to the remote.
            [_, name, ..] if !prefixes.iter().any(|prefix| name.starts_with(prefix)) => {}
            [id, name, ref attributes @ ..] => {
                let peeled = attributes
                    .iter()
                    .find_map(|attribute| attribute.strip_prefix("peeled:"));
                refs.insert(
                    name.to_owned(),
                    Commit::parse(peeled.unwrap_or(id)).filter(Commit::is_whole)?,
                );
            }
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_answer_is_believed() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(40));
        let packets = [
            "fetch< version 2",
            "fetch< 0000",
            "fetch> command=ls-refs",
            "upload-pack> 0000",
            "fetch< unborn HEAD symref-target:refs/heads/main",
            &format!("fetch< {a} refs/tags/prod-1"),
            &format!("fetch< {a} refs/tags/prod-2 peeled:{b}"),
            &format!("fetch< {a} refs/tags/stage-1"),
            "fetch< 0000",
        ];
        let trace: String = packets
            .iter()
            .map(|packet| format!("15:12:39.087361 pkt-line.c:86    packet:   {packet}\n"))
            .collect();
        let read = |trace: &str| in_trace(trace, &["refs/tags/prod".to_owned()]);
        let listed =
            format!("{a}\trefs/tags/prod-1\n{a}\trefs/tags/prod-2\n{b}\trefs/tags/prod-2^{{}}\n");
        assert_eq!(read(&trace), Some(of_ls_remote(&listed)));
        assert!((0..trace.len() - 1).all(|cut| read(&trace[..cut]).is_none()));
        for (from, to) in [
            ("command=ls-refs", "want"),
            ("packet:", "frame:"),
            ("fetch<", "git<"),
            (&a, "a?"),
            (" refs/tags/prod-1", ""),
        ] {
            assert_eq!(read(&trace.replace(from, to)), None, "{from}");
        }
    }
}
