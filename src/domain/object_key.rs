/// Names an object of a release, whatever its API version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub group: String,
    pub kind: String,
    pub name: String,
    /// `None` for the target's own.
    pub namespace: Option<String>,
}
