use super::Commit;

/// The commits that go out, newest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changes {
    pub commits: Vec<Change>,
    pub total: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub commit: Commit,
    pub subject: String,
    pub author: String,
    pub email: String,
}

/// Where a commit stands in relation to a base.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Same,
    Ahead,
    Behind,
    Diverged,
}
