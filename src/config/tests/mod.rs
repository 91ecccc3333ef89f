mod alarms;

use proptest::prelude::*;

use super::de::keys_of;
use super::keys::{AlarmKeys, PacingKeys, RuleKeys, StepKeys, TargetKeys};
use super::{DeployFile, Plan, Request, Steps, limits};
use crate::domain::{Commit, Desired, Image, Operation, Version};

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
    let said = |problem: &crate::domain::Problem| format!("{problem} | {}", problem.help);
    DeployFile::parse("deploy.yaml", text.as_ref())
        .map_err(|problems| said(&problems[0]))?
        .plan(request)
        .map_err(|problem| said(&problem))
}

fn plan(text: impl AsRef<[u8]>) -> Result<Plan, String> {
    plan_with(
        text,
        &Request {
            operation: Operation::Inspect,
            ..Request::default()
        },
    )
}

fn essence(plan: &Plan) -> String {
    let step = plan.steps().next().unwrap();
    format!(
        "{} {:?} {} {:?} {}",
        step.group,
        step.timeout,
        step.warn_percent,
        step.recovery,
        serde_json::json!(step.targets)
    )
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_plan() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(bytes)
            .collect::<Vec<u8>>()
    };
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
        (
            "defaults:\n",
            "x-base: &base\n  timeout: 5\ndefaults:\n  <<: *base\n",
        ),
        ("warn: 50", "warn: 50\n    runbook:"),
        ("\n", "\r"),
        ("\n", " \t\n"),
        (": ", ":\t"),
        ("context: eu", "context: eu\u{a0}"),
        ("context: eu", "context: eu, eu"),
        (
            "[deployment/web]",
            "|\n          deployment/web,\n          deploy/web",
        ),
        ("web]\n", "web]\n---\n# The end.\n"),
        (
            "targets:\n",
            &format!("targets:\n{}", "#   - context: old\n".repeat(100)),
        ),
        (
            "- context",
            &format!("- {}        context", "# old\n".repeat(100)),
        ),
        (
            "defaults:\n",
            "_a: &a {timeout: 5}\n_b: &b {auto_rollback: off}\n_c: {null: 1, no: 2, 1.10: 3}\n\
             defaults:\n  <<: [*a, *b]\n",
        ),
    ];
    let variants = respelt
        .iter()
        .map(|(from, to)| CLEAN.replace(from, to).into_bytes())
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]);
    for variant in variants {
        assert_eq!(
            plan(&variant).map(|plan| essence(&plan)),
            Ok(essence(&plan(CLEAN).unwrap())),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[test]
fn a_steps_name_stays_as_it_was_written() {
    for name in ["1.10", "no", "0123", "1e3", "0x1F", "True", "1234e567"] {
        for spelling in [
            format!("pipeline:\n  - step: {name}  # é"),
            format!("_é: &n {name}\npipeline: [{{step: *n}}]"),
        ] {
            assert_eq!(
                plan(&spelling).unwrap().steps().next().unwrap().name(),
                name
            );
        }
    }
}

#[test]
fn each_fault_has_its_line_and_its_remedy() {
    for (from, to, says) in [
        (
            "warn: 50",
            "warn: 150",
            "deploy.yaml:8: warn is `150`, and must be a percentage",
        ),
        (
            "warn: 50",
            "warn: 50\n    warn: 60",
            "deploy.yaml:9: this is not valid YAML: duplicate",
        ),
        (
            "warn: 50",
            "warn: 50\n    warn_pct: 60",
            "deploy.yaml:9: `warn_pct` is another name for `warn`",
        ),
        (
            "warn: 50",
            "namespace: shop",
            "deploy.yaml:8: unknown key `namespace` | move it to an entry of the step's `targets`",
        ),
        (
            "warn: 50",
            "apply: images",
            "deploy.yaml:8: apply is `images`",
        ),
        (
            "warn: 50",
            "follow_ref: live",
            "deploy.yaml:8: follow_ref is `live`, and must be a full ref name",
        ),
        ("600", "0", "deploy.yaml:5: timeout is `0`"),
        (
            "{sha}",
            "{short_shas}",
            "deploy.yaml:2: {short_shas} has no value | did you mean `short_sha`?",
        ),
        ("context: eu", "namespace: {pr}", "put quotes around"),
        (
            "context: eu",
            "selector: a=b",
            "deploy.yaml:10: a target has both",
        ),
        (
            "step: staging",
            "step: two words",
            "deploy.yaml:7: `two words` cannot be a step's name",
        ),
        (
            "pipeline:\n",
            "pipeline:\n  - prod\n",
            "deploy.yaml:7: this entry is `prod`, and must be a step | write `- step: prod`",
        ),
        (
            "pipeline:\n",
            "pipeline:\n  - step: staging\n",
            "deploy.yaml:8: step staging is listed twice",
        ),
        ("pipeline:\n", "---\npipeline:\n", "a second YAML document"),
        (
            "service: shop",
            "service: my shop",
            "deploy.yaml:1: a tag's name cannot start with",
        ),
        (
            "step: staging",
            "step: null",
            "deploy.yaml:7: step is empty, and must be a name | give one, and put quotes",
        ),
        ("step: staging", "step: ~", "deploy.yaml:7: step is empty"),
        (
            "context: eu",
            "context: “eu”",
            "deploy.yaml:10: context is `“eu”`, and must be a plain text | it holds curly quotes",
        ),
        (
            "context: eu",
            "context: e\u{200b}u",
            "it holds an invisible character",
        ),
        (
            "600",
            "‘600’",
            "deploy.yaml:5: timeout is `‘600’`, and must be a duration of at most 30 days | it \
             holds curly quotes",
        ),
        (
            "    warn",
            "\u{a0}\u{a0}\u{a0}\u{a0}warn",
            "holds a no-break space",
        ),
        (
            "  timeout",
            "  \u{a0}timeout",
            "deploy.yaml:5: the key `\u{a0}timeout` holds a no-break space",
        ),
        ("warn: 50", "warn:\u{a0}50", "holds a no-break space"),
        (
            "context: eu",
            "context: ''",
            "deploy.yaml:10: the context is empty",
        ),
        (
            "context: eu",
            "contexts: []",
            "deploy.yaml:10: the context is empty",
        ),
        (
            "context: eu",
            "selector: !canary",
            "put quotes around a value that starts with !",
        ),
        (CLEAN, "# nothing\n", "the file has no steps"),
    ] {
        let said = plan(CLEAN.replace(from, to)).unwrap_err();
        assert!(said.contains(says), "{said}");
    }
}

#[test]
fn each_limit_is_named_with_a_line_and_is_in_the_docs() {
    let each =
        |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<String>();
    let step = |keys: String| format!("pipeline:\n- {{step: a, {keys}}}\n");
    let steps = |count| format!("pipeline:\n{}", each(count, &|n| format!("- step: s{n}\n")));
    let contexts = |count| each(count, &|n| format!("c{n} "));
    let workloads = |count| each(count, &|n| format!("deploy/w{n} "));
    let alarm =
        |n| format!("{{name: a{n}, prometheus: 'http://p.example', query: up, upper_bound: 1}},");
    let page = include_str!("../../../docs/configuration.md");
    for (limit, text) in [
        (limits::FILE_BYTES, "#".repeat(5 << 20)),
        (
            limits::DEPTH,
            format!("_a: {}{}", "[".repeat(65), "]".repeat(65)),
        ),
        (limits::DEPTH, format!("_a: {}", "[".repeat(100_000))),
        (limits::DEPTH, format!("_a:\n{}", "- ".repeat(100_000))),
        (limits::DOCUMENTS, "---\n".repeat(10_001)),
        (
            limits::ALIASES,
            format!("_a: &a 1\n_b:\n{}", "- *a\n".repeat(50_001)),
        ),
        (
            limits::NODES,
            format!(
                "_: &a0 [x]\n{}",
                each(30, &|n| format!(
                    "_{n}: &a{} [*a{n}, *a{n}, *a{n}, *a{n}]\n",
                    n + 1
                ))
            ),
        ),
        (
            limits::TEXT_BYTES,
            format!(
                "_a: &a {}\n_b: [{}]",
                "x".repeat(100_000),
                "*a,".repeat(200)
            ),
        ),
        (limits::STEPS, steps(1001)),
        (limits::STEPS, steps(1001).replace(": s", ": s{unset}")),
        (
            limits::PIPELINE_BYTES,
            format!(
                "defaults: {{targets: {{contexts: {}, workloads: {}}}}}\n{}",
                contexts(50),
                workloads(100),
                steps(100)
            ),
        ),
        (
            limits::TARGETS,
            step(format!(
                "targets: [{}]",
                each(6, &|_| format!(
                    "{{contexts: {}, selector: a}},",
                    contexts(200)
                ))
            )),
        ),
        (
            limits::CONTEXTS,
            step(format!(
                "targets: {{contexts: {}, selector: a}}",
                contexts(201)
            )),
        ),
        (
            limits::WORKLOADS,
            step(format!("targets: {{workloads: {}}}", workloads(2001))),
        ),
        (
            limits::ALARMS,
            step(format!("alarms: [{}]", each(101, &alarm))),
        ),
        (
            limits::SERVICE_NAME,
            format!("service: {}\n{}", "s".repeat(101), steps(1)),
        ),
        (
            limits::VALUE_BYTES,
            format!(
                "service: {}\n{}",
                "s".repeat(100),
                step(format!("runbook: '{}'", "{service}".repeat(700)))
            ),
        ),
        (
            limits::PATH_BRACKETS,
            step(format!(
                "targets: {{selector: a, ready_when: {{path: '$[?{}'}}}}",
                "(".repeat(10_000)
            )),
        ),
    ] {
        // The main thread's stack: a test's is too small for an unoptimised parser at full depth.
        let said = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(|| plan(text).map(drop))
            .unwrap()
            .join()
            .unwrap()
            .unwrap_err();
        assert!(
            said.starts_with("deploy.yaml:")
                && said.contains(&format!("past the limit of {limit} |")),
            "{limit}: {said}"
        );
        assert!(page.contains(&format!("- {limit}")), "{limit}");
    }
    for limit in [
        limits::INSTANCES,
        limits::MANIFEST_BYTES,
        limits::MANIFEST_FILE_BYTES,
        limits::MANIFEST_NODES,
        limits::OBJECTS,
        limits::FOLDER_DEPTH,
    ] {
        assert!(page.contains(&format!("- {limit}")), "{limit}");
    }
}

#[test]
fn a_large_pipeline_is_within_the_limits() {
    let names = |kind: &str, count| {
        (0..count)
            .map(|n| format!("{kind}{n}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let wide = CLEAN
        .replace("context: eu", &format!("contexts: [{}]", names("eu-", 50)))
        .replace("deployment/web", &names("deploy/web-", 500));
    assert_eq!(plan(wide).unwrap().stages[0].steps[0].targets.len(), 50);
    let many: String = (0..300)
        .map(|n| format!("  - {{step: s{n}, <<: *shared}}\n"))
        .collect();
    assert_eq!(
        plan(format!(
            "_shared: &shared {{timeout: 5}}\npipeline:\n{many}"
        ))
        .unwrap()
        .stages
        .len(),
        300
    );
}

#[test]
fn a_flag_outranks_the_step_its_block_and_the_defaults_in_that_order() {
    let text = "defaults: {timeout: 4}\npipeline:\n  - timeout: 3\n    parallel: [{step: a, \
         timeout: 2}, {step: b}]\n  - step: c\n";
    let mut request = Request {
        operation: Operation::Inspect,
        ..Request::default()
    };
    let timeouts = |request: &Request| {
        plan_with(text, request)
            .unwrap()
            .steps()
            .map(|step| step.timeout.as_secs())
            .collect::<Vec<_>>()
    };
    assert_eq!(timeouts(&request), [2, 3, 4]);
    request.overrides.set("timeout", "1");
    assert_eq!(timeouts(&request), [1, 1, 1]);
}

#[test]
fn leaving_a_gated_step_out_does_not_open_its_gate() {
    let text = "pipeline: [{step: a}, {step: b, trigger_next_step_manually: true}, {step: c}]";
    let gates = |steps| {
        plan_with(
            text,
            &Request {
                operation: Operation::Inspect,
                steps,
                ..Request::default()
            },
        )
        .unwrap()
        .stages
        .iter()
        .map(|stage| stage.gated)
        .collect::<Vec<_>>()
    };
    assert_eq!(gates(Steps::named(["c, a"])), [true, false]);
    assert_eq!(
        gates(Steps {
            from: Some("c".into()),
            ..Steps::default()
        }),
        [false]
    );
}

#[test]
fn an_image_that_is_the_same_for_every_commit_is_refused() {
    let desired = Desired {
        version: Commit::parse("abc1234").map(Version::of),
        ..Desired::default()
    };
    let image = |tag| {
        plan(CLEAN.replace("{sha}", tag)).unwrap().stages[0].steps[0]
            .desired(&desired)
            .map(|desired| desired.image.unwrap().to_string())
            .map_err(|problem| problem.message)
    };
    assert_eq!(
        image("{step}-{short_sha}"),
        Ok("ghcr.io/acme/shop:staging-abc1234".into())
    );
    assert!(
        image("{step}")
            .unwrap_err()
            .contains("the same for every commit")
    );
}

#[test]
fn a_step_of_other_software_has_no_image_and_cannot_need_one() {
    let with = |keys: &str| plan(CLEAN.replace("warn: 50", &format!("image: false\n    {keys}")));
    let asked = Desired {
        version: Commit::parse("abc1234").map(Version::of),
        image: Some(Image::new("ghcr.io/acme/shop:given")),
        exact: true,
        ..Desired::default()
    };
    let step = with("").unwrap().stages.remove(0).steps.remove(0);
    assert!(step.is_other_software && step.images.is_empty());
    assert_eq!(
        step.desired(&asked),
        Ok(Desired::of(asked.version.clone().unwrap()))
    );
    assert!(!plan(CLEAN).unwrap().stages[0].steps[0].is_other_software);
    for keys in ["apply: image", "verify_image_exists: true"] {
        let said = with(keys).unwrap_err();
        assert!(
            said.starts_with("deploy.yaml:8: step staging has `image: false` and"),
            "{said}"
        );
    }
    let app = "service: a\npipeline: [{step: a, apply: app, image: false}]";
    assert!(
        plan(app)
            .unwrap_err()
            .contains("`image: false` and `apply: app`")
    );
}

#[test]
fn bytes_that_are_no_text_get_their_cause_and_their_line() {
    let unmarked: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(
        plan(unmarked)
            .unwrap_err()
            .contains("UTF-16 without a byte order mark")
    );
    assert_eq!(
        plan(b"service: shop\n# caf\xe9\n").unwrap_err(),
        "deploy.yaml:2: the file is neither UTF-8 nor UTF-16 | save it as UTF-8"
    );
}

#[test]
fn faults_at_every_depth_are_reported_together_in_the_order_of_the_file() {
    let text = "pipeline:
- stpe: a
  replicas: {web: many}
  alarms: [{window: soon, check_interval: 5}]
  parallel:
  - {step: b, apply: all, targets: [{ready_when: 5}]}
defaults: {step: c, mark: 2}
";
    let problems = DeployFile::parse("f", text.as_bytes()).unwrap_err();
    let said: Vec<String> = problems.iter().map(ToString::to_string).collect();
    assert_eq!(
        said,
        [
            "f:2: unknown key `stpe`",
            "f:3: web is `many`, and must be a whole number",
            "f:4: window is `soon`, and must be a duration of at most 30 days",
            "f:4: unknown key `check_interval`",
            "f:6: apply is `all`, and must be none or image or manifests or app or helm or git",
            "f:6: ready_when is `5`, and must be a mapping",
            "f:7: mark is `2`, and must be true or false",
            "f:7: unknown key `step`",
        ]
    );
    assert_eq!(problems[0].help, "did you mean `step`?");
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let flood: String = (0..5000).map(|n| format!("key{n}: 1\n")).collect();
    assert_eq!(
        DeployFile::parse("deploy.yaml", flood.as_bytes())
            .unwrap_err()
            .len(),
        200
    );
}

#[test]
fn one_text_may_stand_for_a_list() {
    let text = CLEAN.replace(
        "workloads: [deployment/web]",
        "selector: |\n          app=shop,\n          tier in (a, b)\n          !canary",
    );
    let authors = vec!["a@example.com U024BE7LH, Ann Other\nb@example.com".to_owned()];
    let plan = plan_with(
        format!("allowed_push_groups: Shop Team, ops\n{text}"),
        &Request {
            authors,
            ..Request::default()
        },
    )
    .unwrap();
    let step = &plan.stages[0].steps[0];
    assert_eq!(
        serde_json::json!(step.targets)[0]["selector"],
        "app=shop,tier in (a, b),!canary"
    );
    assert_eq!(
        step.slack.authors,
        ["a@example.com", "U024BE7LH", "Ann Other", "b@example.com"]
    );
    assert_eq!(plan.push_groups.unwrap(), ["Shop Team", "ops"]);
}

/// Mappings of mfd's own keys, with values of any shape.
fn any_mapping() -> impl Strategy<Value = serde_json::Value> {
    let step_keys: Vec<&str> = keys_of::<StepKeys>()
        .chain(keys_of::<PacingKeys>())
        .collect();
    let tables = [
        step_keys.clone(),
        keys_of::<TargetKeys>().collect(),
        keys_of::<RuleKeys>().collect(),
        keys_of::<AlarmKeys>()
            .chain(keys_of::<PacingKeys>())
            .collect(),
    ];
    let key = || {
        prop::sample::select(tables.to_vec())
            .prop_flat_map(prop::sample::select)
            .prop_map(str::to_owned)
    };
    let words = [
        "",
        "0",
        "1",
        "-1",
        "0.5",
        "1e308",
        "NaN",
        "4294967296",
        "30d",
        "yes",
        "a",
        "é",
        "{sha}",
        "{",
        "deploy/a",
        "image",
        "$[",
        ",",
    ];
    let word = prop::sample::select(words.to_vec()).prop_map(serde_json::Value::from);
    let leaf = prop_oneof![1 => Just(serde_json::Value::Null), 9 => word];
    let value = leaf.prop_recursive(3, 8, 3, {
        let key = key().boxed();
        move |inner| {
            let mapping = prop::collection::vec((key.clone(), inner.clone()), 0..3)
                .prop_map(serde_json::Value::from_iter);
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(serde_json::Value::from),
                mapping
            ]
        }
    });
    let of_step = prop::sample::select(step_keys).prop_map(str::to_owned);
    prop::collection::vec((of_step, value), 1..3).prop_map(serde_json::Value::from_iter)
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn a_damaged_file_gives_a_plan_or_a_line(
        at in 0..CLEAN.len(),
        cut in 0..8_usize,
        insert in r#"[-:\[\]{}&*!|>'"%@#, \t\n\ra-c0-9é\x00]{0,6}"#,
    ) {
        let text = format!("{}{insert}{}", &CLEAN[..at], &CLEAN[(at + cut).min(CLEAN.len())..]);
        if let Err(said) = plan(&text) {
            prop_assert!(said.starts_with("deploy.yaml:"), "{said}");
        }
    }

    #[test]
    fn any_value_under_any_key_gives_a_plan_or_a_line(defaults in any_mapping()) {
        let text = format!("defaults: {defaults}\npipeline: [{{step: a}}]");
        if let Err(said) = plan(&text) {
            prop_assert!(said.starts_with("deploy.yaml:"), "{said}");
        }
    }

    #[test]
    fn any_bytes_give_a_line(
        start in prop::sample::select(vec![&b""[..], b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf"]),
        rest in any::<Vec<u8>>(),
    ) {
        prop_assert!(plan([start, &rest].concat()).unwrap_err().starts_with("deploy.yaml:"));
    }

    #[test]
    fn a_name_that_looks_like_a_number_stays_as_it_is(
        name in "(0x|0o|0b)?[0-9][0-9a-f_]{0,40}([.][0-9]{1,3})?(e-?[0-9]{1,3})?",
    ) {
        let plan = plan(format!("pipeline:\n  - step: {name}\n")).unwrap();
        prop_assert_eq!(plan.stages[0].steps[0].name(), name);
    }
}
