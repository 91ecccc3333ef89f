//! The names and the messages of what mfd keeps on a remote and in a cluster.

use std::sync::Arc;

use serde_json::json;

use super::{fuzz, mutate};
use crate::adapters::git::listing;
use crate::decide::release::Heading;
use crate::domain::{
    Claim, Commit, Desired, Fence, Group, Hold, Intervention, Proof, Stamp, Stored,
};
use crate::engine::appliers::record_format::{self, Outlines};
use crate::render::manifests::Manifest;

#[test]
fn a_ref_that_is_read_is_written_the_same() {
    let digest = "ab".repeat(32);
    let names = [
        "refs/tags/deploy/shop/prod-20261225T093000-deploy",
        "refs/tags/deploy/shop/prod+7-20261225T093000-deploy",
        &format!("refs/tags/deploy/shop/prod+v1+sha256-{digest}-20261225T093000-deploy"),
        "refs/tags/deploy/shop/prod.mfd/verified/20261225T093000",
        "refs/mfd/deploy/shop/prod/after/20261225T093000",
        "refs/mfd/deploy/shop/prod/until/20261225T093000-20261225T094000",
    ];
    fuzz(&names, |name, _| {
        let group = Group::new("deploy/shop/", "prod");
        let commit = Commit::parse("abc1234").unwrap();
        let mark = group.read_tag(name, &commit, "deploy").inspect(|mark| {
            assert_eq!(mark.ref_name(), name);
            assert_eq!(Group::named_by(name), Some("deploy/shop/prod"));
            // Another tool may have spelt the build in another way.
            let own = group.deploy_tag(&mark.version, mark.stamp.clone());
            assert_eq!(
                group.read_tag(&own.ref_name(), &commit, "deploy"),
                Some(own)
            );
        });
        let written = [
            group
                .read_record(name)
                .map(|(kind, stamp)| group.record_ref(kind, &stamp)),
            group
                .read_extension(name)
                .map(|(mark, end)| group.extension_ref(&mark, &end)),
            group
                .as_record(name)
                .map(|record| group.as_tag(&record).unwrap()),
            mark.map(|mark| mark.ref_name()),
        ];
        let written = Vec::from_iter(written.into_iter().flatten());
        assert!(written.is_empty() || written == [name], "{written:?}");
        !written.is_empty()
    });
}

#[test]
fn the_next_stamp_is_later_than_any() {
    let stamps = ["20261225T093000", "20991231T235959", "99991230T215959"];
    fuzz(&stamps, |text, rng| {
        let mut text = text.to_owned();
        if text.len() != Stamp::LENGTH || !text.is_ascii() {
            text = format!("{:08}T{:06}", rng.u32(..100_000_000), rng.u32(..240_000));
        }
        let (newest, now) = (Stamp::parse(&text), "2026-12-25T09:30:00Z".parse().unwrap());
        Stamp::next(now, newest.as_ref())
            .inspect(|next| {
                assert!(
                    Some(next) > newest.as_ref() && next.time().is_some(),
                    "{text}"
                )
            })
            .is_some()
    });
}

fn is_read_back<T: Stored>(text: &str) -> bool {
    T::decode(text)
        .inspect(|read| {
            let written = read.encode();
            assert_eq!(written.lines().count(), 1);
            assert_eq!(T::decode(&written).unwrap().encode(), written);
        })
        .is_ok()
}

#[test]
fn a_message_that_is_read_can_be_written_and_read_again() {
    let messages = [
        r#"{"format":1, "mark":"a", "run":"b", "actor":"c", "url":null, "waits_until":"2026-12-25T09:30:00Z", "rollback":false, "places":["a/b"], "recipe":{"vars":{"a":"b"}, "entry":{"step":"prod"}}}"#,
        r#"{"format":1, "images":["shop:abc1234"], "time":"2026-12-25T09:30:00.5+01:00", "cause":"oom"}"#,
        r#"{"format":1, "actor":"a", "reason":"an incident", "since":"2026-12-25T09:30:00Z"}"#,
        r#"{"format":1, "action":"force", "version":{"commit":"ABC1234"}, "overrides":["x"], "actor":"a", "time":"2026-12-25T09:30:00Z"}"#,
        r#"{"format":2, "time":"20261225T093000", "version":{"commit":"abc1234"}, "parts":1}"#,
        r#"{"format":1, "group":"deploy/shop/prod", "time":"20261225T093000"}"#,
    ];
    fuzz(&messages, |text, _| {
        [
            is_read_back::<Claim>(text),
            is_read_back::<Proof>(text),
            is_read_back::<Hold>(text),
            is_read_back::<Intervention>(text),
            is_read_back::<Heading>(text),
            is_read_back::<Fence>(text),
        ]
        .contains(&true)
    });
}

#[test]
fn a_listing_has_only_refs_that_were_asked_for_and_sent() {
    let [a, b] = ["a", "b"].map(|digit| digit.repeat(40));
    let output = format!(
        "{a}\tHEAD\n{a}\trefs/heads/refs/tags/prod-1\n{a}\trefs/tags/prod-2\n\
         {b}\trefs/tags/prod-2^{{}}\n{b}\trefs/tags/stage-1\n"
    );
    fuzz(&[output], |text, _| {
        let refs = listing::parse(text, &["refs/tags/prod".to_owned()]);
        for (name, commit) in &refs {
            let line = format!("{commit}\t{name}").to_lowercase();
            assert!(name.starts_with("refs/tags/prod") && text.to_lowercase().contains(&line));
        }
        !refs.is_empty()
    });
}

#[test]
fn a_release_record_is_read_back_and_a_damaged_one_is_not_misread() {
    fuzz(&["level: debug\n"], |setting, rng| {
        let objects = vec![Arc::new(Manifest {
            object: json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": setting}}),
            place: None,
        })];
        let objects_in = |secret: &_| {
            let (_, packed) = record_format::read(secret, &[], &mut Outlines::new()).unwrap();
            record_format::unpack(&packed?)
        };
        let mut heading = Heading::new(&Desired::default(), &Stamp::origin());
        let mut secret = record_format::pack("a", &mut heading, &objects, &[])
            .unwrap()
            .remove(0);
        assert!(objects_in(&secret).as_ref() == Some(&objects));
        let packed = secret["data"]["objects"].as_str().unwrap();
        secret["data"]["objects"] = mutate::one_of(&[packed], rng).into();
        assert!(objects_in(&secret).is_none_or(|read| read == objects));
        true
    });
}
