"""The benchmark behind docs/performance.md. It fails if mfd gets a scenario wrong, and not for a missed target of speed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import release_scenarios
import rollout_scenarios
from applying import apply, apply_helm, helm
from measure import Bench, note
from offline import start, tags
from race import race
from releases import releases
from rollouts import rollouts
from scaling import scaling
from waiting import clusters, memory, waits

PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__.replace("_", "-"): part
    for part in [rollouts, releases, apply, apply_helm, scaling, helm, race, waits, memory, clusters, tags, start]
}
SCENARIOS = {
    "rollouts": list(rollout_scenarios.SCENARIOS),
    "releases": list(release_scenarios.SCENARIOS),
    "scaling": ["objects", "targets", "records", "steps", "host-steps", "host-releases", "releases", "pushes"],
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def arguments() -> tuple[list[str], dict[str, Any]]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("mfd", help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all but apply-helm")
    parser.add_argument("--only", type=lambda text: text.split(","), default=[], metavar="NAME,...", help="run only these scenarios")
    parser.add_argument("--rounds", type=positive, default=3, help="the runs behind a median (3)")
    parser.add_argument("--objects", type=positive, default=1000, help="the size of a release (1000); scaling takes five times as many")
    parser.add_argument("--steps", type=positive, default=500, help="the longest pipeline in scaling (500)")
    parser.add_argument("--jobs", type=positive, default=10, help="the scenarios that run side by side (10)")
    parser.add_argument("--verbose", action="store_true", help="show what the tools print in each scenario")
    options = vars(parser.parse_intermixed_args())

    parts = options.pop("parts")
    if not set(parts) <= set(PARTS):
        parser.error(f"the parts are: {', '.join(PARTS)}")
    known = [name for part in parts or PARTS for name in SCENARIOS.get(part, [])]
    if not set(options["only"]) <= set(known):
        parser.error(f"the scenarios are: {', '.join(known) or 'none, in these parts'}")
    if not parts:
        parts = [
            part for part in PARTS if part != "apply-helm" and (not options["only"] or set(options["only"]) & {*SCENARIOS.get(part, [])})
        ]
    # apply-helm is apply with one more tool.
    return [part for part in parts if part != "apply" or "apply-helm" not in parts], options


def peers() -> str:
    """An older kubectl would flatter mfd: 1.32 spends some 50 ms of CPU on each object that it applies."""
    versions = json.loads(subprocess.check_output(["kubectl", "version", "--output=json"]))
    kubectl, server = (versions[side]["gitVersion"] for side in ["clientVersion", "serverVersion"])
    if kubectl.split(".")[:2] != server.split(".")[:2]:
        sys.exit(f"kubectl is {kubectl} and the cluster is {server}: put a kubectl of the cluster's minor version first on PATH")
    helm_version = subprocess.check_output(["helm", "version", "--template={{.Version}}"], text=True)
    return f"Kubernetes {server}, kubectl {kubectl} and Helm {helm_version}, on {os.cpu_count()} cores."


def main() -> None:
    parts, options = arguments()
    print(peers(), flush=True)
    faults: list[str] = []
    for part in parts:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                PARTS[part](Bench(folder=Path(scratch), faults=faults, **options))
            except (RuntimeError, TimeoutError) as error:
                faults.append(f"{part}: {error}")
        note(f"{part} took {time.monotonic() - began:.0f} s")
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
