use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::config::limits::{self, Limit};
use crate::domain::Problem;

pub fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    read_file_within(path, limits::FILE_BYTES)
}

/// Stops one byte past the limit, so that a file with no end is refused like a large one.
pub fn read_file_within(path: &Path, size: Limit) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(size.max as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A temporary folder that only this user can read.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Result<Self, Problem> {
        let folder = tempfile::Builder::new()
            .prefix("mfd-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        folder.map(Self).map_err(Self::problem)
    }

    pub fn problem(error: std::io::Error) -> Problem {
        Problem::invalid(
            format!("cannot write to a temporary folder: {error}"),
            "free some space, or set TMPDIR",
        )
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A program that reads the file meanwhile gets all of the old content or all of the new.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf, Problem> {
        let (path, draft) = (self.path().join(name), self.path().join(".draft"));
        std::fs::write(&draft, content)
            .and_then(|()| std::fs::rename(&draft, &path))
            .map_err(Self::problem)?;
        Ok(path)
    }
}
