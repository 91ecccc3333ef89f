use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Rules;
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{HasTemplate, Meta, Shape, Template};
use crate::decide::verdict::reading::{Context, Reading};

pub type CronJob = Shape<Spec, IgnoredAny>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    job_template: Shape<HasTemplate, IgnoredAny>,
    suspend: bool,
}

impl Rules for CronJob {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn template<'a>(&'a self, _: &Surroundings<'a>) -> Option<&'a Template> {
        Some(&self.spec.job_template.spec.template)
    }

    fn read<'a>(&'a self, _: Context<'a, '_>) -> Reading<'a> {
        let mut reading =
            Reading::condition("its template is up to date, and no run is waited for", None);
        if self.spec.suspend {
            reading.notes.push("it is suspended".to_owned());
        }
        reading
    }
}
