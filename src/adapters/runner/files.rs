use std::io::Read;
use std::path::Path;

use crate::config::limits::{self, Limit};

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
