use crate::domain::Place;

/// A file's name and text.
#[derive(Debug, Clone)]
pub struct SourceFile {
    pub file: String,
    pub text: String,
}

impl SourceFile {
    pub fn at(&self, line: u64) -> Place {
        Place {
            file: self.file.clone(),
            line: line.max(1),
        }
    }
}
