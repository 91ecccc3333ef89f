"""The benchmark behind docs/performance.md. scripts/bench runs it: bench.py MFD [PART...]"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from fleet import COMMIT, Fleet, fleets, kubeconfig

MFD = sys.argv[1]
ROUNDS = 3
WAIT = [MFD, "wait", "--commit", COMMIT, "--selector", "team=shop"]
TOOLS = {"mfd": WAIT, "kubectl": ["kubectl", "rollout", "status", "deployment", "--selector", "team=shop"]}
# Long enough for a tool to start and list, so that what is measured is its waiting.
HEAD_START = 3


@dataclass
class Usage:
    ended: float
    cpu: float
    peak_mib: float


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print("", *(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), sep="\n", flush=True)


def environment(config: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(config.parent), "KUBECONFIG": str(config)}


def run(command: Sequence[str], config: Path) -> Usage:
    # By time(1): the peak of a child of this process would start at this process's size.
    peak = config.with_suffix(".peak")
    child = subprocess.Popen(["/usr/bin/time", "-o", peak, "-f", "%M", *command], env=environment(config), stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    ended = time.monotonic()
    if child.returncode:
        raise RuntimeError(f"{command} failed")
    return Usage(ended, usage.ru_utime + usage.ru_stime, int(peak.read_text()) / 1024)


def roll_out(fleet: Fleet) -> float:
    """Returns the time just before the last pod turned ready."""
    *others, last = fleet.pods("shop")
    for pod in others:
        fleet.make_ready(pod)
    before = time.monotonic()
    fleet.make_ready(last)
    return before


def race(folder: Path, deployments: int, replicas: int) -> dict[str, tuple[float, ...]]:
    with fleets() as [fleet], ThreadPoolExecutor() as threads:
        fleet.add("shop", deployments, replicas)
        configs = {tool: kubeconfig(folder / tool, {"lab": fleet.context(tool)}) for tool in TOOLS}
        running = {tool: threads.submit(run, command, configs[tool]) for tool, command in TOOLS.items()}
        completion = threads.submit(fleet.completion, deployments)
        time.sleep(HEAD_START)
        too_soon = roll_out(fleet)
        usages = {tool: future.result() for tool, future in running.items()}
        if any(usage.ended < too_soon for usage in usages.values()):
            raise RuntimeError("a tool passed a rollout that was not complete")
        return {
            tool: ((usage.ended - completion.result()) * 1000, fleet.requests_of(tool), usage.peak_mib, usage.cpu)
            for tool, usage in usages.items()
        }


def waits(folder: Path) -> None:
    rows = []
    for deployments, replicas in [(1, 5), (20, 5), (200, 5), (1, 100), (1, 1000)]:
        rounds = [race(folder, deployments, replicas) for _ in range(ROUNDS)]
        for tool in TOOLS:
            lag, requests, peak, cpu = (median(figures) for figures in zip(*(result[tool] for result in rounds), strict=True))
            figures = [f"{lag:,.0f} ms", f"{requests:.0f}", f"{peak:.1f} MiB", f"{cpu:.2f} s"]
            rows.append([str(deployments), f"{deployments * replicas:,}", tool, *figures])
    table(["Deployments", "Pods", "Tool", "Lag", "Requests", "Peak memory", "CPU"], rows)


def resident_mib(child: subprocess.Popen[bytes]) -> str:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{child.pid}/status").read_text().splitlines())
    return f"{int(status['VmRSS'].split()[0]) / 1024:.1f} MiB"


def memory(folder: Path) -> None:
    with fleets() as [fleet]:
        fleet.add("shop", 1, 50)
        config = kubeconfig(folder / "config", {"lab": fleet.context("mfd")})
        with subprocess.Popen(WAIT, env=environment(config), stdout=subprocess.DEVNULL) as child:
            time.sleep(2 * HEAD_START)
            rows = [["50 pods that are not ready", resident_mib(child)]]
            fleet.add("other", 10, 100)
            rows.append(["Another team has added 1,000 pods", resident_mib(child)])
            replaced = 0
            for milestone in [500, 2000, 5000]:
                while replaced < milestone:
                    pods = fleet.pods("shop")[:25]
                    for pod in pods:
                        fleet.delete(pod)
                    replaced += len(pods)
                rows.append([f"{milestone:,} of the awaited pods have been replaced", resident_mib(child)])
            child.kill()
    table(["In one wait", "Resident memory"], rows)


def clusters(folder: Path) -> None:
    """Each context has its own client, account and namespace, on the lab's one API server."""
    rows = []
    # Beyond eight workloads the log has no line for each.
    for count, has_dead in [(20, False), (7, True)]:
        # It accepts connections and never answers, which is the slowest way to be dead.
        with fleets(count) as every, socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as threads:
            for fleet in every:
                fleet.add("shop", 1, 5)
            contexts = {f"c{number}": fleet.context("mfd") for number, fleet in enumerate(every)}
            if has_dead:
                contexts["dead"] = every[0].context("dead", silent.getsockname()[1])
            command = [*WAIT, "--context", ",".join(contexts)]
            config = kubeconfig(folder / "config", contexts)
            with subprocess.Popen(command, env=environment(config), stdout=subprocess.PIPE, text=True) as child:
                completion = threads.submit(every[-1].completion, 1)
                time.sleep(HEAD_START)
                for fleet in every:
                    roll_out(fleet)
                if has_dead:
                    next(line for line in child.stdout or [] if every[-1].namespace in line and "5/5 ready" in line)
                elif child.wait():
                    raise RuntimeError("the wait failed")
                lag = time.monotonic() - completion.result()
                child.kill()
        what = f"{count}, and one that never answers: until the last is reported ready" if has_dead else f"{count}: until mfd exits"
        rows.append([what, f"{lag * 1000:,.0f} ms"])
    table(["Clusters", "Lag behind the slowest"], rows)


def seconds_of(command: Sequence[str | Path], folder: Path, times: int) -> float:
    def once() -> float:
        began = time.monotonic()
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return time.monotonic() - began

    return median(once() for _ in range(times))


def tags(folder: Path) -> None:
    def git(*words: str, stdin: str = "") -> str:
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        return subprocess.run(
            ["git", *identity, *words], cwd=folder, input=stdin, text=True, capture_output=True, check=True
        ).stdout.strip()

    git("init", "--bare", "-b", "main")
    commit = git("commit-tree", "-m", "first", git("mktree"))
    names = (
        f"refs/tags/paasta-group{number % 500}-20250101T00{number // 30000:02}{number // 500 % 60:02}-deploy" for number in range(50_000)
    )
    git("update-ref", "--stdin", stdin="".join(f"create {name} {commit}\n" for name in ["refs/heads/main", *names]))
    git("pack-refs", "--all")
    group = ["--git-url", str(folder), "--deploy-group", "group7"]
    commands = {"get-latest-deployment": group, "mark": [*group, "--commit", commit]}
    rows = [[f"`mfd {name}`", f"{seconds_of([MFD, name, *flags], folder, 5):.2f} s"] for name, flags in commands.items()]
    table(["50,000 tags in 500 groups, on a local remote", "Time"], rows)


def start(folder: Path) -> None:
    kubectl = subprocess.run(["sh", "-c", "command -v kubectl"], text=True, capture_output=True, check=True).stdout.strip()
    rows = [
        [name, f"{seconds_of([tool, '--help'], folder, 100) * 1000:.1f} ms", f"{tool.stat().st_size / 1e6:.1f} MB"]
        for name, tool in [("mfd", Path(MFD)), ("kubectl", Path(kubectl))]
    ]
    table(["Tool", "`--help`", "Binary"], rows)


PARTS: dict[str, Callable[[Path], None]] = {part.__name__: part for part in [waits, memory, clusters, tags, start]}

if __name__ == "__main__":
    chosen = sys.argv[2:] or list(PARTS)
    if not set(chosen) <= set(PARTS):
        sys.exit(f"the parts are: {', '.join(PARTS)}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
