//! The kubelet replaces `$(NAME)` and `$$` in a container's commands and variables.

/// The text that the kubelet turns back into `text`. A `$` that means nothing to it stays single:
/// a change of spelling here would change the pod templates of apps, and restart them.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        if text[at..].starts_with("$$") || text[at..].starts_with("$(") {
            escaped.push('$');
        }
        escaped.push(c);
    }
    escaped
}

/// Replaces each `$(NAME)` that the kubelet would look up, and that `replace` has a text for.
pub fn replace_references(text: &str, mut replace: impl FnMut(&str) -> Option<String>) -> String {
    let mut replaced = String::new();
    let mut rest = text;
    while let Some(dollar) = rest.find('$') {
        replaced += &rest[..dollar];
        rest = &rest[dollar..];
        let length = if rest.starts_with("$(") {
            let Some(close) = rest.find(')') else { break };
            replaced += replace(&rest[2..close])
                .as_deref()
                .unwrap_or(&rest[..=close]);
            close + 1
        } else {
            let length = if rest.starts_with("$$") { 2 } else { 1 };
            replaced += &rest[..length];
            length
        };
        rest = &rest[length..];
    }
    replaced + rest
}
