use std::io::Read;
use std::path::Path;

use crate::config::limits;

/// Stops one byte past the limit, so that a file with no end is refused like a large one.
pub fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(limits::FILE_BYTES.max as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
