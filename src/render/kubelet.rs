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
