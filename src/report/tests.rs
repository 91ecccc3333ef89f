use std::sync::Arc;

use proptest::prelude::*;

use super::{
    Changes, Masks, Previous, Report, StepReport, Suggestion, annotation, log, summary, text,
};
use crate::config::SourceFile;
use crate::domain::{
    Cause, Change, Commit, Evidence, Finding, LogExcerpt, LogSource, Outcome, Place, Problem,
    TargetView, Verdict, VersionCount, WorkloadView,
};

fn commit(digit: &str) -> Commit {
    Commit::parse(&digit.repeat(40)).unwrap()
}

/// A rolled-back run. Every text that comes from a user or a cluster ends in `foreign`.
fn rolled_back(foreign: &str) -> Report {
    let said = |text: &str| format!("{text}{foreign}");
    let source = LogSource {
        pod: "web-1".into(),
        container: "app".into(),
        previous: true,
    };
    let count = |version: &str, new, ready| VersionCount {
        version: said(version),
        new,
        ready,
        pods: 2,
    };
    let failing = WorkloadView {
        name: "deployment/web".into(),
        verdict: Verdict::Failed,
        cause: Some(Cause::CrashLoop),
        desired: 2,
        versions: vec![count("bbbbbbb", true, 0), count("aaaaaaa", false, 2)],
        findings: vec![Finding {
            cause: Cause::CrashLoop,
            detail: said("container app exits with code 3"),
            pods: vec!["web-1".into(), "web-2".into()],
            log: None,
        }],
        ..WorkloadView::default()
    };
    let restored = WorkloadView {
        name: "deployment/web".into(),
        verdict: Verdict::Ready,
        message: said("2/2 ready"),
        ready: 2,
        desired: 2,
        versions: vec![count("aaaaaaa", true, 2)],
        notes: vec![said("1 pod crashed and then recovered")],
        ..WorkloadView::default()
    };
    let place = Place {
        file: said("deploy.yaml"),
        line: 9,
    };
    let prod = StepReport {
        cause: Some(Cause::CrashLoop),
        tag: Some("deploy/shop/prod-20261225T100100-deploy".into()),
        previous: Some(Previous {
            commit: Some(commit("a")),
            image: None,
        }),
        seconds: 48.0,
        targets: vec![TargetView {
            context: said("eu"),
            namespace: "shop".into(),
            verdict: Verdict::Ready,
            workloads: vec![Arc::new(restored)],
            ..TargetView::default()
        }],
        evidence: vec![Evidence {
            context: said("eu"),
            namespace: "shop".into(),
            workload: Arc::new(failing),
            events: vec![said("BackOff ×4: Back-off restarting failed container")],
            logs: vec![LogExcerpt {
                source,
                lines: vec![said("fatal: DATABASE_URL is not set")],
            }],
            missing: Vec::new(),
        }],
        aftermath: Some("Rolled back to aaaaaaa, which was seen serving.".into()),
        next: vec![Suggestion {
            purpose: "Look closer",
            command: format!("kubectl --context {} get pods", text::shell(&said("eu"))),
        }],
        version: "bbbbbbb".into(),
        timeline: vec![(0.4, said("marked bbbbbbb")), (48.0, "rolled-back".into())],
        changes: Changes {
            commits: vec![Change {
                commit: commit("b"),
                subject: said("Read the database from the environment"),
                author: said("octocat"),
                email: String::new(),
            }],
            total: 1,
        },
        ..StepReport::new(
            "prod",
            Some(&place),
            Outcome::RolledBack,
            said("deployment/web: container app exits with code 3 (2 pods)"),
        )
    };
    let steps = vec![
        StepReport::new(
            "staging",
            None,
            Outcome::Deployed,
            "bbbbbbb is serving on 1 workload",
        ),
        prod,
        StepReport::new("docs", None, Outcome::Skipped, "not run"),
    ];
    Report {
        service: Some(said("shop")),
        commit: Some(commit("b")),
        steps,
        warnings: vec![said("the check run is left out")],
        ..Report::default()
    }
}

fn closing(report: &Report) -> String {
    log::closing(report)
        .into_iter()
        .flat_map(|(_, block)| text::log_lines(&block))
        .collect::<Vec<_>>()
        .join("\n")
}

fn commands(report: &Report) -> Vec<String> {
    annotation::of_report(report)
        .iter()
        .map(annotation::Annotation::command)
        .collect()
}

#[test]
fn every_format_of_a_rollback() {
    let report = rolled_back("");
    insta::assert_snapshot!("log", closing(&report));
    insta::assert_snapshot!("summary", summary::job_summary(&report));
    insta::assert_snapshot!("result", format!("{:#}", report.json()));
    insta::assert_snapshot!(
        "outputs",
        report
            .outputs(|_| "…".into())
            .map(|(name, value)| format!("{name}={value}"))
            .join("\n")
    );
    insta::assert_snapshot!(
        "annotations",
        format!(
            "{}\n{:#}",
            commands(&report).join("\n"),
            annotation::of_report(&report)[0].for_check_run().unwrap()
        )
    );
    let prod = &report.steps[1];
    let stuck = (
        "50% of the 10m timeout has passed".to_owned(),
        prod.next.clone(),
    );
    insta::assert_snapshot!(
        "live_check_run",
        summary::live_page(&prod.targets, Some(&stuck), &prod.evidence).join("\n")
    );
}

#[test]
fn every_format_of_a_broken_file() {
    let report = Report::of_problems(vec![
        Problem::invalid("unknown key `timout`", "did you mean `timeout`?").at(Some(&Place {
            file: "deploy.yaml".into(),
            line: 3,
        })),
    ]);
    insta::assert_snapshot!(
        "broken_file",
        [
            closing(&report),
            summary::job_summary(&report),
            commands(&report).join("\n"),
            report.json().to_string()
        ]
        .join("\n\n")
    );
}

#[test]
fn a_huge_report_fits_githubs_limits_with_its_verdict_and_no_open_tag() {
    let mut report = rolled_back(&"x".repeat(3000));
    report.steps = vec![report.steps[1].clone(); 100];
    let page = summary::job_summary(&report);
    assert!(
        page.len() < 1 << 20
            && page.starts_with("## ↩️ Rolled back")
            && page.contains("cut for size")
    );
    assert_eq!(
        page.matches("<details").count(),
        page.matches("</details>").count()
    );
    assert!(commands(&report).iter().all(|command| command.len() < 8000));
    report.steps = vec![rolled_back("").steps[1].clone(); 100];
    assert!(report.outputs(|json| json)[6].1.len() < 128 << 10);
}

#[test]
fn a_secret_is_hidden_in_each_form_that_a_report_gives_it() {
    let mut masks = Masks::default();
    let secret = "s3cret_<to\"ken>*";
    masks.add(&secret.into());
    let report = rolled_back(secret);
    for rendering in [
        closing(&report),
        summary::job_summary(&report),
        report.json().to_string(),
    ] {
        assert!(rendering.contains("s3cret") && !masks.hide(&rendering).contains("s3cret"));
    }
}

fn hostile() -> impl Strategy<Value = String> {
    let pieces = [
        "\n",
        "\r",
        "\u{2028}",
        " ",
        "::",
        "::error::x",
        "##[",
        "#",
        "[",
        "\x1b[31m",
        "\x1b",
        "\0",
        "<img>",
        "</pre>",
        "@org/team",
        "|",
        "```",
        "[a](b)",
        "https://x.example",
        "\\",
        "%0A",
        "'",
        "\"",
        "`",
        "$HOME",
        "*",
        "&",
        ",",
        "é",
        "<!channel>",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..8)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn foreign_text_is_never_a_command_an_escape_markup_or_a_mention(foreign in hostile()) {
        let report = rolled_back(&foreign);
        let log = closing(&report);
        prop_assert!(
            !log.contains("##[")
                && !log.contains(['\x1b', '\r'])
                && !log.lines().any(|line| line.trim_start().starts_with("::"))
        );
        prop_assert!(
            commands(&report)
                .iter()
                .all(|command| !command.contains(['\n', '\r', '\x1b']) && !command.contains("##["))
        );

        let page = summary::job_summary(&report);
        let clean = summary::job_summary(&rolled_back(""));
        prop_assert_eq!(page.matches('<').count(), clean.matches('<').count());
        let prose = |page: &str| {
            page.split("<pre>")
                .map(|part| part.rsplit("</pre>").next().unwrap())
                .collect::<String>()
        };
        prop_assert_eq!(prose(&page).lines().count(), prose(&clean).lines().count());
        let markdown: String = prose(&page)
            .lines()
            .filter(|line| !line.starts_with("<details"))
            .collect();
        prop_assert!(
            !prose(&page).contains("@org")
                && ["[a](", "https://", "```"]
                    .iter()
                    .all(|markup| !markdown.contains(markup))
        );
    }

    #[test]
    fn the_runner_reads_an_annotation_back_as_it_was_meant(
        file in hostile(),
        message in hostile(),
    ) {
        let place = Some(Place { file, line: 1 });
        let command = annotation::Annotation {
            level: annotation::Level::Error,
            place,
            title: message.clone(),
            message: message.clone(),
        }
        .command();
        let (properties, data) = command
            .strip_prefix("::error ")
            .unwrap()
            .split_once("::")
            .unwrap();
        prop_assert_eq!(
            properties
                .split(',')
                .map(|pair| pair.split('=').next().unwrap())
                .collect::<Vec<_>>(),
            ["file", "line", "title"]
        );
        prop_assert_eq!(
            data.replace("%0A", "\n").replace("%25", "%"),
            text::log_lines(&message).join("\n")
        );
    }

    #[test]
    fn slack_gets_no_mention_no_broken_entity_and_no_open_block(
        foreign in hostile(),
        most in 3..60_usize,
    ) {
        let block = super::slack::code(&[foreign.clone(), foreign], most);
        let inside = block
            .strip_prefix("```\n")
            .unwrap()
            .strip_suffix("\n```")
            .unwrap();
        prop_assert!(
            !inside.contains(['<', '>']) && !inside.contains("```") && inside.len() <= most,
            "{}",
            block
        );
        prop_assert!(
            inside.split('&').skip(1).all(|rest| ["amp;", "lt;", "gt;"]
                .iter()
                .any(|name| rest.starts_with(name))),
            "{}",
            block
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded(20))]

    #[test]
    fn a_shell_reads_each_word_back(words in prop::collection::vec(hostile(), 1..50)) {
        let quoted: Vec<_> = words.iter().map(|word| text::shell(word)).collect();
        let folder = tempfile::TempDir::new().unwrap();
        let script = format!("printf '%s\\n' {}", quoted.join(" "));
        let printed = std::process::Command::new("sh")
            .args(["-c", &script])
            .current_dir(&folder)
            .output()
            .unwrap()
            .stdout;
        prop_assert_eq!(
            String::from_utf8(printed).unwrap(),
            words
                .iter()
                .map(|word| text::one_line(word) + "\n")
                .collect::<String>()
        );
    }
}

#[test]
fn a_secrets_values_are_hidden_however_they_are_written_and_also_in_parts() {
    let text = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata:\n  wrapped: |\n    \
        c2stbGl2ZS0w\n    MTIzNDU2\n\
                    stringData: {file: \"user=app\\npw=Tr0ub4dor3\", json: '{\"a\": [\"nested-token\"]}'}";
    let secret = SourceFile {
        file: "a.yaml".into(),
        text: text.into(),
    }
    .manifests(&Default::default(), &Default::default())
    .unwrap()
    .remove(0);
    assert!(
        secret.object["stringData"].is_null()
            && secret.object["data"]["file"] == "dXNlcj1hcHAKcHc9VHIwdWI0ZG9yMw=="
    );
    let mut masks = super::Masks::default();
    for value in secret.secret_values() {
        masks.add(&value);
    }
    assert_eq!(
        masks.hide("sk-live-0123456 user=app pw=Tr0ub4dor3 Tr0ub4dor3 nested-token app"),
        "*** *** *** *** *** app"
    );
}
