"""The part `scaling`: whether ten times the work costs ten times the CPU, and whether a signal is answered meanwhile."""

import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from lab import Json, kubeconfig, namespaces, until
from manifests import large_release
from measure import Bench, Command, environment, note, run, table, targets
from project import Project, not_live, release_step, write_chart, write_pipeline

FACTOR = 10
ALLOWED = 12
# It runs no mfd, and shows what a remote alone costs.
CONTROL = "pushes"
REMOTES = {True: "a git host", False: "a local remote"}


def answers_to_sigterm(command: Command, config: Path, folder: Path) -> Iterator[float]:
    """Signals one run after another, each twice as late as the last, until one is over before its signal."""
    delay = 0.05
    while True:
        with subprocess.Popen(command, cwd=folder, env=environment(config), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            time.sleep(delay)
            if child.poll() is not None:
                return
            child.terminate()
            sent = time.monotonic()
        yield time.monotonic() - sent
        delay *= 2


def cpu_of_objects(bench: Bench, count: int, signals: list[float] | None) -> dict[str, float]:
    """Adds to `signals`, if it is given, the times from a SIGTERM to the exit."""
    with namespaces() as make:
        namespace = make()
        project = Project(bench.folder / namespace.name)
        config = kubeconfig(bench.folder / "kubeconfig", {"lab": namespace.context()})
        objects = large_release(count, 0)
        write_chart(project.folder, objects)
        write_pipeline(project.folder, [release_step(namespace)])
        deploy = [bench.mfd, *project.deploy(project.commit())]
        dry_run = run([*deploy, "--dry-run"], config, project.folder).passed()
        if signals is not None:
            signals += answers_to_sigterm([*deploy, "--dry-run"], config, project.folder)
        if len(not_live(namespace, objects)) != count:
            raise RuntimeError("a dry run made objects")
        install = run(deploy, config, project.folder).passed()
        if not_live(namespace, objects):
            raise RuntimeError("the release was not applied")
    return {"Objects, in a dry run": dry_run.cpu, "Objects, installed": install.cpu}


@contextmanager
def remote_of(project: Project, at_host: bool) -> Iterator[str]:
    """The URL of the project's remote. A host's CPU is not counted, as it would not be the runner's."""
    if not at_host:
        yield str(project.remote)
        return
    folder = project.folder
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    serve = ["git", "daemon", "--listen=127.0.0.1", f"--port={port}", f"--base-path={folder}", "--export-all", "--enable=receive-pack"]
    with subprocess.Popen(serve, stderr=subprocess.DEVNULL, start_new_session=True) as daemon:
        try:
            until(is_listening, 0.05, 10)
            yield f"git://127.0.0.1:{port}/{project.remote.name}"
        finally:
            os.killpg(daemon.pid, signal.SIGTERM)


def deploy_twice(bench: Bench, pipeline: list[Json], count: int, at_host: bool) -> float:
    """The CPU of a first deploy, and of the next one, which has marks and claims to read."""
    project = Project(bench.folder / secrets.token_hex(4))
    write_pipeline(project.folder, pipeline, defaults={"wait_for_deployment": False})
    cpu = 0.0
    with remote_of(project, at_host) as remote:
        for _ in range(2):
            cpu += run([bench.mfd, "deploy", "--commit", project.commit(), "--git-url", remote], project.folder / "no-cluster").passed().cpu
    if sorted(project.marks()) != sorted(project.commits * count):
        raise RuntimeError(f"two deploys of {count} steps made {len(project.marks())} marks")
    return cpu


def cpu_of_steps(bench: Bench, count: int, at_host: bool) -> dict[str, float]:
    steps: list[Json] = [{"step": f"region-{step}"} for step in range(count)]
    return {
        f"Steps {shape} that only mark, on {REMOTES[at_host]}": deploy_twice(bench, pipeline, count, at_host)
        for shape, pipeline in [("in a row", steps), ("in parallel", [{"parallel": steps}])]
    }


def cpu_of_targets(bench: Bench, count: int) -> dict[str, float]:
    """An install and an upgrade of one step, which has a small release in each of many namespaces."""
    with namespaces() as make:
        places = [make() for _ in range(count)]
        project = Project(bench.folder / places[0].name)
        config = kubeconfig(bench.folder / "kubeconfig", {"lab": places[0].context()})
        write_pipeline(project.folder, [release_step(places[0], targets=[{"namespace": place.name} for place in places])])
        cpu = 0.0
        for version in range(2):
            objects = large_release(10, version)
            write_chart(project.folder, objects)
            cpu += run([bench.mfd, *project.deploy(project.commit())], config, project.folder).passed().cpu
        if any(not_live(place, objects) for place in places):
            raise RuntimeError("the release was not applied to every target")
    return {"Targets": cpu}


def cpu_of_releasing_steps(bench: Bench, count: int, at_host: bool) -> dict[str, float]:
    """Each step must push its mark before it applies, and its record after it has waited."""
    with namespaces() as make:
        places = [make() for _ in range(count)]
        project = Project(bench.folder / places[0].name)
        config = kubeconfig(bench.folder / "kubeconfig", {"lab": places[0].context()})
        write_pipeline(project.folder, [release_step(place, step=place.name) for place in places])
        objects = large_release(10, 0)
        write_chart(project.folder, objects)
        with remote_of(project, at_host) as remote:
            cpu = run([bench.mfd, "deploy", "--commit", project.commit(), "--git-url", remote], config, project.folder).passed().cpu
        if any(not_live(place, objects) for place in places):
            raise RuntimeError("not every step applied its release")
    return {f"Steps in a row that apply and wait, on {REMOTES[at_host]}": cpu}


def cpu_of_plain_pushes(bench: Bench, count: int) -> dict[str, float]:
    """The least that such steps must ask of a remote, with no mfd."""
    project = Project(bench.folder / secrets.token_hex(4))
    commit = project.commit()

    def note_of(text: str) -> str:
        project.git("tag", "--force", "--message", text, "note")
        return project.git("rev-parse", "note")

    cpu = 0.0
    for step in range(count):
        mark = [f"{commit}:refs/tags/{step}-deploy", f"{note_of(f'claim {step}')}:refs/mfd/{step}/after/0"]
        record = [f"{note_of(f'record {step}')}:refs/mfd/{step}/verified/0"]
        for refs in [mark, record]:
            cpu += run(["git", "push", "--atomic", project.remote, *refs], project.folder / "no-cluster").passed().cpu
    return {"The two pushes of each such step, by git alone": cpu}


def cpu_of_records(bench: Bench, count: int) -> dict[str, float]:
    """The upgrade that follows this many releases."""
    with namespaces() as make:
        namespace = make()
        project = Project(bench.folder / namespace.name)
        config = kubeconfig(bench.folder / "kubeconfig", {"lab": namespace.context()})
        write_pipeline(project.folder, [release_step(namespace, auto_rollback=True)])
        for version in range(count + 1):
            objects = large_release(bench.objects, version)
            write_chart(project.folder, objects)
            upgrade = run([bench.mfd, *project.deploy(project.commit())], config, project.folder).passed()
        if not_live(namespace, objects):
            raise RuntimeError("the release was not applied")
    return {f"Records of {bench.objects:,} objects": upgrade.cpu}


def scaling(bench: Bench) -> None:
    signals: list[float] = []
    most_objects = 5 * bench.objects
    scenarios: dict[str, tuple[int, Callable[[int], dict[str, float]]]] = {
        "objects": (most_objects, lambda count: cpu_of_objects(bench, count, signals if count == most_objects else None)),
        "targets": (100, lambda count: cpu_of_targets(bench, count)),
        "records": (10, lambda count: cpu_of_records(bench, count)),
        "steps": (bench.steps, lambda count: cpu_of_steps(bench, count, at_host=False)),
        "host-steps": (bench.steps, lambda count: cpu_of_steps(bench, count, at_host=True)),
        "host-releases": (100, lambda count: cpu_of_releasing_steps(bench, count, at_host=True)),
        "releases": (100, lambda count: cpu_of_releasing_steps(bench, count, at_host=False)),
        CONTROL: (100, lambda count: cpu_of_plain_pushes(bench, count)),
    }
    rows, results = [], []
    for name, (most, measure) in scenarios.items():
        if not bench.picks(name):
            continue
        # By turns, since a shared machine's speed drifts by more than the margin.
        rounds = [(measure(most // FACTOR), measure(most)) for _ in range(bench.rounds)]
        for work in rounds[0][0]:
            small, large = (median(cpu[work] for cpu in of_size) for of_size in zip(*rounds, strict=True))
            note(f"{work}: " + ", ".join(f"{few[work]:.2f} s and {many[work]:.2f} s" for few, many in rounds))
            rows.append([work, f"{most // FACTOR:,}: {small:.2f} s", f"{most:,}: {large:.2f} s", f"{large / small:.1f}"])
            if name != CONTROL:
                results.append((f"{work}: at most {ALLOWED} times the CPU", f"{large / small:.1f} times", large <= ALLOWED * small))
    table(["Work", "CPU", "CPU for ten times as many", "Ratio"], rows)
    if signals:
        measured = f"{max(signals):.2f} s, the slowest of {len(signals)}"
        results.append((f"SIGTERM ends a dry run of {most_objects:,} objects within a second", measured, max(signals) <= 1))
    targets(results)
