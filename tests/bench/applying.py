"""The parts `apply`, `apply-helm` and `helm`: what a release costs, beside the tool that it would replace."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from lab import REGISTRY, REPOSITORY, Namespace, image, kubeconfig, namespaces, until
from manifests import config_map, large_release, service, workload
from measure import Bench, Command, note, run, table, targets
from project import HELM_UPGRADE, IMAGE, TEMPLATES, Project, not_live, release_step, write_chart, write_pipeline

INSTALL, UPGRADE = "Install", "Upgrade, 1% changed"


class Cost(NamedTuple):
    seconds: float
    requests: float
    peak_mib: float
    cpu: float


def is_quiet(namespace: Namespace) -> bool:
    """Whether the controllers have caught up, so that the next run has the machine to itself."""
    observed = all(item["status"].get("observedGeneration") == item["metadata"]["generation"] for item in namespace.items("deployments"))
    return observed and len(namespace.items("endpoints")) == len(namespace.items("services"))


def install_and_upgrade(bench: Bench, tool: str) -> dict[str, Cost]:
    costs = {}
    with namespaces() as make:
        namespace = make()
        project = Project(bench.folder / namespace.name)
        config = kubeconfig(bench.folder / "kubeconfig", {"lab": namespace.context(namespace.account("deployer", "admin"))})
        write_pipeline(project.folder, [release_step(namespace, auto_rollback=True)])
        for version, phase in enumerate([INSTALL, UPGRADE]):
            objects = large_release(bench.objects, version)
            write_chart(project.folder, objects)
            commands: dict[str, Command] = {
                "mfd": [bench.mfd, *project.deploy(project.commit())],
                "kubectl": ["kubectl", "apply", "--server-side", "-f", TEMPLATES],
                # With its own limit on requests out of the way.
                "Helm": [*HELM_UPGRADE, "--qps=1000", "--burst-limit=1000", "--timeout=20m"],
            }
            before = namespace.requests_of("deployer")
            ran = run(commands[tool], config, project.folder).passed()
            if missing := not_live(namespace, objects):
                raise RuntimeError(f"{tool} did not apply {len(missing)} objects, such as {missing[0]}")
            until(lambda: is_quiet(namespace))
            costs[phase] = Cost(ran.seconds, namespace.requests_of("deployer") - before, ran.peak_mib, ran.cpu)
            note(f"{phase}: {tool} {ran.seconds:.1f} s")
    return costs


def compare(bench: Bench, tools: Sequence[str]) -> None:
    rounds = defaultdict(list)
    for number in range(bench.rounds):
        # No tool is always the first.
        for tool in reversed(tools) if number % 2 else tools:
            for phase, cost in install_and_upgrade(bench, tool).items():
                rounds[phase, tool].append(cost)
    costs = {(phase, tool): Cost(*map(median, zip(*rounds[phase, tool], strict=True))) for phase in [INSTALL, UPGRADE] for tool in tools}
    rows = [
        [phase, tool, f"{cost.seconds:.1f} s", f"{cost.requests:,.0f}", f"{cost.peak_mib:.1f} MiB", f"{cost.cpu:.2f} s"]
        for (phase, tool), cost in costs.items()
    ]
    table([f"{bench.objects:,} objects", "Tool", "Time", "Requests", "Peak memory", "CPU"], rows)

    install, upgrade = (
        Cost(*(ours / theirs for ours, theirs in zip(costs[phase, "mfd"], costs[phase, "kubectl"], strict=True)))
        for phase in [INSTALL, UPGRADE]
    )
    shares = [
        ("An upgrade makes at most 1/10 of kubectl's requests", upgrade.requests, upgrade.requests <= 0.1),
        ("An upgrade takes at most 1/2 of kubectl's time", upgrade.seconds, upgrade.seconds <= 0.5),
        ("An upgrade uses less memory than kubectl", upgrade.peak_mib, upgrade.peak_mib < 1),
        ("An install makes at most 2.1 times kubectl's requests", install.requests, install.requests <= 2.1),
        ("An install takes no longer than kubectl's", install.seconds, install.seconds <= 1),
        ("An install uses less memory than kubectl", install.peak_mib, install.peak_mib < 1),
    ]
    targets([(target, f"{share:.2f} times", met) for target, share, met in shares])


def apply(bench: Bench) -> None:
    compare(bench, ["mfd", "kubectl"])


def apply_helm(bench: Bench) -> None:
    compare(bench, ["mfd", "kubectl", "Helm"])


def helm(bench: Bench) -> None:
    """The two take turns to upgrade the same chart, each in a namespace of its own."""
    ours, plain = "`apply: helm`", "`helm upgrade --wait`"
    web = workload(f"{REGISTRY}/{REPOSITORY}:{{{{ .Values.tag }}}}", replicas=2, strategy={"rollingUpdate": {"maxSurge": 2}})
    seconds = defaultdict(list)
    with namespaces() as make:
        places = {ours: make(), plain: make()}
        project = Project(bench.folder / "shop")
        write_chart(project.folder, [web, service("web"), config_map("settings", mode="fast")])
        chart = {"chart": "./chart", "set": {"tag": "{sha}"}}
        step = {"step": "prod", "apply": "helm", "helm": chart, "auto_rollback": True, "targets": [{"namespace": places[ours].name}]}
        write_pipeline(project.folder, [step], image=IMAGE)
        # One upgrade is short, and varies by a second.
        for number in range(1 + 4 * bench.rounds):
            commit = project.commit()
            image(commit)
            commands = {ours: [bench.mfd, *project.deploy()], plain: [*HELM_UPGRADE, f"--set-string=tag={commit}"]}
            for tool in [ours, plain] if number % 2 else [plain, ours]:
                namespace = places[tool]
                config = kubeconfig(bench.folder / "kubeconfig", {"lab": namespace.context()})
                # The kubelet looks at its containers once a second. A run that always began just after a look would be rounded up.
                time.sleep(random.random())
                seconds[tool].append(run(commands[tool], config, project.folder).passed().seconds)
                if len(namespace.ready_pods(commit)) != 2:
                    raise RuntimeError(f"{tool} ended before the pods served")
                until(lambda: all(len(place.items("pods")) <= 2 for place in places.values()))
    # The first run of each is the install.
    upgrades = {tool: seconds[tool][1:] for tool in places}
    rows = [[tool, f"{median(times):.1f} s", f"{min(times):.1f} to {max(times):.1f} s"] for tool, times in upgrades.items()]
    table(["An upgrade of a chart with 2 pods", "Time", "Range"], rows)
    added = median(upgrades[ours]) - median(upgrades[plain])
    share = added / median(upgrades[plain])
    targets([(f"{ours} adds at most 10% or one second", f"{added:+.1f} s, {share:+.0%}", added <= 1 or share <= 0.1)])
