//! Text from users and clusters stays text, wherever it is written.

use std::io::Write;

use tabwriter::TabWriter;

/// Drops terminal escapes, control characters and direction overrides. Line breaks become `\n`.
pub fn plain(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    // Line by line, or an escape that is never closed would swallow all that follows.
    let lines: Vec<String> = text
        .split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'])
        .map(plain_line)
        .collect();
    lines.join("\n")
}

fn plain_line(line: &str) -> String {
    let mut clean = String::with_capacity(line.len());
    for c in anstream::adapter::strip_str(line).flat_map(str::chars) {
        match c {
            '\t' => clean.push_str("    "),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => {}
            c if c.is_control() => {}
            c => clean.push(c),
        }
    }
    clean
}

pub fn one_line(text: &str) -> String {
    plain(text).replace('\n', " ")
}

/// Lines that the runner cannot take for workflow commands: it reads `::` after blanks, and `##[`
/// anywhere.
pub fn log_lines(text: &str) -> Vec<String> {
    let defuse = |line: &str| {
        let line = line.replace("##[", "## [");
        if line.trim_start().starts_with("::") {
            format!("| {line}")
        } else {
            line
        }
    };
    plain(text).split('\n').map(defuse).collect()
}

/// One line of Markdown with no markup, link or mention in it.
pub fn markdown(text: &str) -> String {
    let line = one_line(text);
    let mut escaped = String::with_capacity(line.len());
    for (index, c) in line.char_indices() {
        match c {
            '&' | '<' | '>' => escaped += &html(&line[index..=index]),
            // GitHub finds mentions and references after it has parsed the Markdown, so only a gap
            // stops them.
            '@' | '#' => escaped.extend(['\\', c, '\u{200b}']),
            ':' if !line[index + 1..].starts_with(' ') => escaped += "\\:",
            '.' if line.as_bytes()[..index]
                .last_chunk::<3>()
                .is_some_and(|last| last.eq_ignore_ascii_case(b"www")) =>
            {
                escaped += "\\."
            }
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '!' => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

pub fn html(text: &str) -> String {
    plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// A block that is shown as it is.
pub fn preformatted<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> String {
    let lines: Vec<String> = lines.into_iter().map(|line| html(line.as_ref())).collect();
    format!("<pre>{}</pre>\n", lines.join("\n"))
}

/// One word of a command that can be pasted into a shell.
pub fn shell(word: &str) -> String {
    // shlex refuses only a NUL, and `one_line` has dropped those.
    shlex::try_quote(&one_line(word))
        .unwrap_or_default()
        .into_owned()
}

/// The data of a workflow command.
pub fn command_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

pub fn command_property(text: &str) -> String {
    command_data(&one_line(text))
        .replace(':', "%3A")
        .replace(',', "%2C")
        .replace("##[", "## [")
}

/// Rows as columns that line up.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| one_line(cell)).collect();
        // A write to memory cannot fail.
        let _ = writeln!(table, "{}", cells.join("\t"));
    }
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default())
        .lines()
        .map(|line| line.trim_end().to_owned())
        .collect()
}
