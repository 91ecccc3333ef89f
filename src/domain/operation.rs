/// What a command does with the steps that it is given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Operation {
    /// Takes a version through the pipeline.
    #[default]
    Deploy,
    /// Deploys to one group, whatever the pipeline says around it.
    Mark,
    /// Something else has made the mark, if there is one.
    Wait,
    /// To an older version, on purpose.
    Rollback,
    Restart,
    /// Deletes what a step owns.
    Remove,
    /// The steps are only looked at, so they need no target.
    Inspect,
}

impl Operation {
    /// It ships a new version, from the files of the checkout.
    pub fn is_deploy(self) -> bool {
        matches!(self, Self::Deploy | Self::Mark)
    }

    /// It writes neither to the remote nor to a cluster.
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Wait | Self::Inspect)
    }
}
