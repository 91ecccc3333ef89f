//! `run` checks.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Miss, OUTPUT_LINES, Site, SmokeTests, clipped, shown};
use crate::adapters::runner::{Program, Scratch};
use crate::config::checks::CheckSpec;
use crate::domain::time::format_duration;
use crate::domain::{Commit, Image, Problem};

/// Of the output's end, for the log.
const MAX_BYTES: u64 = 1 << 20;

impl SmokeTests {
    /// A script that is not there must not roll a good version back.
    pub(super) fn prepare_command(&self, line: &str) -> Result<(), Problem> {
        let first = line.split_whitespace().next().unwrap_or_default();
        if !first.contains('/')
            || !first
                .chars()
                .all(|c| c.is_alphanumeric() || "./_-".contains(c))
        {
            return Ok(());
        }
        match std::fs::metadata(self.inputs.folder.join(first)) {
            Err(error) => Err(Problem::invalid(
                format!("cannot run {first}: {error}"),
                "check the path, which starts at deploy.yaml's folder",
            )),
            Ok(found) if found.permissions().mode() & 0o111 == 0 => Err(Problem::invalid(
                format!("{first} is not executable"),
                format!("commit it after chmod +x, or write `sh {first}`"),
            )),
            Ok(_) => Ok(()),
        }
    }

    pub(super) async fn run_command(
        &self,
        check: &CheckSpec,
        line: &str,
        site: &Site<'_>,
    ) -> Result<String, Miss> {
        let files = Scratch::new()?;
        let path = files.path().join("output");
        // The action's inputs hold credentials.
        let program = Program::shell(
            line,
            &self.inputs.folder,
            File::create(&path).map_err(Scratch::problem)?,
        )
        .without_variables("INPUT_")
        .variable(
            "MFD_COMMIT",
            self.desired.commit().map_or("", Commit::as_str),
        )
        .variable(
            "MFD_IMAGE",
            self.desired.image.as_ref().map_or("", Image::as_str),
        )
        .variable("MFD_STEP", self.step.name())
        .variable("MFD_CONTEXT", &site.target.cluster.context)
        .variable("MFD_NAMESPACE", &site.target.namespace);
        let mut is_late = false;
        let timeout = async {
            tokio::time::sleep(check.timeout).await;
            is_late = true;
        };
        let output = program.run_until(timeout).await?;
        let message = match output.code {
            // Even if it then exits with 0.
            _ if is_late => format!(
                "the command was ended after {}",
                format_duration(check.timeout)
            ),
            Some(0) => return Ok("the command exited with code 0".to_owned()),
            Some(code) => format!("the command exited with code {code}"),
            None => "the command was killed".to_owned(),
        };
        let said = shown(
            &end_of(&path).map_err(Scratch::problem)?,
            &site.secrets().await,
        );
        let lines: Vec<&str> = said.lines().collect();
        let (earlier, last) = lines.split_at(lines.len().saturating_sub(OUTPUT_LINES));
        if !earlier.is_empty() {
            self.log.say(format!(
                "the output of check {}:\n  {}",
                check.name,
                lines.join("\n  ")
            ));
        }
        // The shell has not found a program, or may not run it.
        if !is_late && matches!(output.code, Some(126 | 127)) {
            let message = format!(
                "{message}: {}",
                clipped(last.iter().rev().take(1).copied()).concat()
            );
            return Err(Problem::invalid(
                message,
                "install the program where mfd runs; the container action has only a shell and git",
            )
            .into());
        }
        Err(Miss::Failed {
            message,
            output: clipped(last.iter().copied()),
            evidence: Vec::new(),
        })
    }
}

fn end_of(path: &Path) -> std::io::Result<String> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(MAX_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    // The line that is cut may begin in the middle of a secret.
    Ok(text
        .split_inclusive('\n')
        .skip(usize::from(start > 0))
        .collect())
}
