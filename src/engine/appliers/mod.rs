//! What mfd itself changes in a cluster. A new way is a file here, and a line in [`for_step`].

mod abort;
mod applier;
mod drift;
mod files;
mod gitops;
mod helm;
mod image;
mod image_patch;
mod inputs;
mod none;
mod release;
mod restart;

mod workloads;

use std::rc::Rc;

pub use applier::{
    Applied, Applier, ApplyFailure, Foreseen, Preview, Removal, Setup, WayBack, Write,
};
pub use gitops::Repositories;
pub use inputs::Inputs;
pub use release::api::{Api, JSON, MERGE_PATCH};
#[cfg(test)]
pub use release::record_format;

use crate::config::{Apply, Step};

pub fn for_step(setup: &Setup) -> Rc<dyn Applier> {
    let has_controller = setup
        .targets
        .all
        .iter()
        .any(|target| target.controller.is_some());
    match setup.step.apply {
        Apply::Git => Rc::new(gitops::GitOps::new(setup)),
        Apply::None if has_controller => Rc::new(gitops::GitOps::new(setup)),
        Apply::None => Rc::new(none::NoApplier::new(setup)),
        Apply::Image => Rc::new(image::ImageApplier::new(setup)),
        Apply::Manifests | Apply::App => Rc::new(release::ReleaseApplier::new(setup)),
        Apply::Helm => Rc::new(helm::HelmApplier::new(setup)),
        Apply::Restart => Rc::new(restart::Restarter::new(setup)),
    }
}

/// The other ways write to the objects that a target names, whatever their kinds.
pub fn follows_controllers(step: &Step) -> bool {
    matches!(step.apply, Apply::Git | Apply::None)
}

fn released(setup: &Setup) -> Box<dyn applier::Released> {
    match setup.step.helm {
        Some(_) => Box::new(helm::HelmApplier::new(setup)),
        None => Box::new(release::ReleaseApplier::new(setup)),
    }
}

/// A rollout changes its workload's status often, and each change spoils a write that is on its
/// way.
const MAX_CONFLICTS: usize = 40;
const MAX_CONCURRENT: usize = 16;
