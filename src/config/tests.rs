use std::time::Duration;

use proptest::prelude::*;

use super::{DeployFile, Manner, Plan, Request, Steps};
use crate::model::{Commit, Version, Want};

const CLEAN: &str = "service: shop
image: ghcr.io/acme/shop:{sha}
defaults:
  auto_rollback: true
  timeout: 600
pipeline:
  - step: staging
    warn: 50
    targets:
      - context: eu
        workloads: [deployment/web]
";

fn plan_with(text: impl AsRef<[u8]>, request: &Request) -> Result<Plan, String> {
    let said = |problem: &crate::model::Problem| format!("{problem} | {}", problem.help);
    DeployFile::parse("deploy.yaml", text.as_ref()).map_err(|problems| said(&problems[0]))?.plan(request).map_err(|problem| said(&problem))
}

fn plan(text: impl AsRef<[u8]>) -> Result<Plan, String> {
    plan_with(text, &Request { manner: Manner::Inspect, ..Request::default() })
}

fn essence(plan: &Plan) -> String {
    let step = plan.steps().next().unwrap();
    format!("{} {:?} {} {:?} {}", step.group, step.timeout, step.warn_percent, step.recovery, serde_json::json!(step.targets))
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_plan() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let respelt = [
        ("\n", "\r\n"),
        ("service", "\u{feff}---\nservice"),
        ("true", "yes"),
        ("true", "'True'"),
        ("true", "ON"),
        ("600", "\"600\""),
        ("600", "10m # comment"),
        ("warn: 50", "warn_pct: 50%"),
        ("[deployment/web]", "deploy/web"),
        ("context: eu", "contexts: [eu]"),
        ("      - context", "        context"),
        ("defaults:\n", "x-base: &base\n  timeout: 5\ndefaults:\n  <<: *base\n"),
        ("warn: 50", "warn: 50\n    runbook:"),
    ];
    let variants =
        respelt.iter().map(|(from, to)| CLEAN.replace(from, to).into_bytes()).chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]);
    for variant in variants {
        assert_eq!(plan(&variant).map(|plan| essence(&plan)), Ok(essence(&plan(CLEAN).unwrap())), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_steps_name_stays_as_it_was_written() {
    for name in ["1.10", "no", "0123", "1e3", "0x1F", "True", "1234e567"] {
        for spelling in [format!("pipeline:\n  - step: {name}  # é"), format!("_é: &n {name}\npipeline: [{{step: *n}}]")] {
            assert_eq!(plan(&spelling).unwrap().steps().next().unwrap().name(), name);
        }
    }
}

#[test]
fn each_fault_has_its_line_and_its_remedy() {
    for (from, to, says) in [
        ("warn: 50", "warn: 150", "deploy.yaml:8: warn is `150`, and must be a percentage"),
        ("warn: 50", "warn: 50\n    warn: 60", "deploy.yaml:9: this is not valid YAML: duplicate"),
        ("warn: 50", "warn: 50\n    warn_pct: 60", "deploy.yaml:9: `warn_pct` is another name for `warn`"),
        ("warn: 50", "namespace: shop", "deploy.yaml:8: unknown key `namespace` | move it to an entry of the step's `targets`"),
        ("warn: 50", "apply: images", "deploy.yaml:8: apply is `images`"),
        ("warn: 50", "follow_ref: live", "deploy.yaml:8: follow_ref is `live`, and must be a full ref name"),
        ("600", "0", "deploy.yaml:5: timeout is `0`"),
        ("{sha}", "{short_shas}", "deploy.yaml:2: {short_shas} has no value | did you mean `short_sha`?"),
        ("context: eu", "namespace: {pr}", "put quotes around"),
        ("context: eu", "selector: a=b", "deploy.yaml:10: a target has both"),
        ("step: staging", "step: two words", "deploy.yaml:7: `two words` cannot be a step's name"),
        ("pipeline:\n", "pipeline:\n  - prod\n", "deploy.yaml:7: `prod` is not a step | write `- step: prod`"),
        ("pipeline:\n", "pipeline:\n  - step: staging\n", "deploy.yaml:8: step staging is listed twice"),
        ("pipeline:\n", "---\npipeline:\n", "a second YAML document"),
        ("service: shop", "service: my shop", "deploy.yaml:1: a tag's name cannot start with"),
        (CLEAN, "# nothing\n", "the file has no steps"),
    ] {
        let said = plan(CLEAN.replace(from, to)).unwrap_err();
        assert!(said.contains(says), "{said}");
    }
}

#[test]
fn files_past_the_limits_are_refused() {
    let bomb: String = (1..30).map(|n| format!("_{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for text in [format!("_0: &a0 [x]\n{bomb}{CLEAN}"), format!("_deep: {}\n{CLEAN}", "[".repeat(100_000)), "#".repeat(5 << 20)] {
        assert!(plan(text).is_err());
    }
    let many: String = (0..300).map(|n| format!("  - {{step: s{n}, <<: *shared}}\n")).collect();
    assert_eq!(plan(format!("_shared: &shared {{timeout: 5}}\npipeline:\n{many}")).unwrap().stages.len(), 300);
}

#[test]
fn a_flag_outranks_the_step_its_block_and_the_defaults_in_that_order() {
    let text = "defaults: {timeout: 4}\npipeline:\n  - timeout: 3\n    parallel: [{step: a, timeout: 2}, {step: b}]\n  - step: c\n";
    let mut request = Request { manner: Manner::Inspect, ..Request::default() };
    let timeouts = |request: &Request| plan_with(text, request).unwrap().steps().map(|step| step.timeout.as_secs()).collect::<Vec<_>>();
    assert_eq!(timeouts(&request), [2, 3, 4]);
    request.overrides.set("timeout", "1");
    assert_eq!(timeouts(&request), [1, 1, 1]);
}

#[test]
fn paastas_command_has_paastas_defaults() {
    let step = |manner| {
        plan_with(CLEAN.replace("  timeout: 600\n", ""), &Request { manner, ..Request::default() }).unwrap().stages[0].steps[0].clone()
    };
    let defaults =
        |manner| (step(manner).timeout.as_secs(), step(manner).criteria.arrival_timeout, step(manner).recovery.certify_delay.as_secs());
    assert_eq!(defaults(Manner::Mark), (10_800, None, 600));
    assert_eq!(defaults(Manner::Pipeline), (1800, Some(Duration::from_secs(600)), 0));
}

#[test]
fn a_paasta_file_is_valid_and_keeps_its_prefix() {
    let text = "allow_no_verify_deploy: false\npipeline:\n  - step: itest\n  - step: command-x\n    command: make\n  - step: dev.all\n    deployment_steps: [{deploy_group: a, progress: 5}]\n";
    assert_eq!(DeployFile::parse("deploy.yaml", text.as_bytes()).unwrap().notices.len(), 3);
    let steps: Vec<_> = plan(text).unwrap().steps().map(|step| (step.group.to_string(), step.is_build)).collect();
    assert_eq!(steps, [("paasta-itest".into(), true), ("paasta-command-x".into(), true), ("paasta-dev.all".into(), false)]);
}

#[test]
fn leaving_a_gated_step_out_does_not_open_its_gate() {
    let text = "pipeline: [{step: a}, {step: b, trigger_next_step_manually: true}, {step: c}]";
    let gates = |steps| {
        plan_with(text, &Request { manner: Manner::Inspect, steps, ..Request::default() })
            .unwrap()
            .stages
            .iter()
            .map(|stage| stage.gated)
            .collect::<Vec<_>>()
    };
    assert_eq!(gates(Steps::named(["c, a"])), [true, false]);
    assert_eq!(gates(Steps { from: Some("c".into()), ..Steps::default() }), [false]);
}

#[test]
fn an_image_that_is_the_same_for_every_commit_is_refused() {
    let want = Want { version: Commit::parse("abc1234").map(Version::of), ..Want::default() };
    let image = |tag| {
        plan(CLEAN.replace("{sha}", tag)).unwrap().stages[0].steps[0]
            .want(&want)
            .map(|want| want.image.unwrap().to_string())
            .map_err(|problem| problem.message)
    };
    assert_eq!(image("{step}-{short_sha}"), Ok("ghcr.io/acme/shop:staging-abc1234".into()));
    assert!(image("{step}").unwrap_err().contains("the same for every commit"));
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn a_damaged_file_gives_a_plan_or_a_line(at in 0..CLEAN.len(), cut in 0..8_usize, insert in r#"[-:\[\]{}&*!|>'"%@#, \t\n\ra-c0-9é\x00]{0,6}"#) {
        let text = format!("{}{insert}{}", &CLEAN[..at], &CLEAN[(at + cut).min(CLEAN.len())..]);
        if let Err(said) = plan(&text) {
            prop_assert!(said.starts_with("deploy.yaml:"), "{said}");
        }
    }
}
