"""Asks PaaSTA's own code what mfd should do, and records its answers. scripts/check-paasta runs this."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from paasta_tools import utils
from paasta_tools.cli.cmds import mark_for_deployment as paasta
from paasta_tools.cli.cmds.start_stop_restart import make_mutate_refs_func
from paasta_tools.cli.utils import list_deploy_groups
from paasta_tools.generate_deployments_for_service import generate_deployments_for_service
from paasta_tools.kubernetes_tools import KubernetesDeploymentConfig, get_kubernetes_app_name
from paasta_tools.remote_git import list_remote_refs

FIXTURES = Path(__file__).parent.parent / "fixtures/paasta"
SERVICE, GROUP = "shop_api", "prod.everything"


def run(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def agree(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        sys.exit(f"{what}\n  mfd:    {ours}\n  PaaSTA: {theirs}")
    print(f"agreed: {what}")


def describe(config: Any) -> dict[str, str]:
    has_volumes = not isinstance(config, KubernetesDeploymentConfig) or config.get_persistent_volumes()
    name = get_kubernetes_app_name(SERVICE, config.get_instance())
    return {
        "cluster": config.get_cluster(),
        "name": config.get_instance(),
        "namespace": config.get_namespace(),
        "workload": f"{'statefulset' if has_volumes else 'deployment'}/{name}",
    }


def has_pods(config: Any) -> bool:
    return bool(config.get_max_instances() or config.get_instances())


def in_order(instances: list[dict[str, str]]) -> list[dict[str, str]]:
    return sorted(instances, key=lambda instance: (instance["cluster"], instance["workload"]))


class Shop:
    """A copy of the soa-configs, and a remote with three commits."""

    def __init__(self, folder: Path) -> None:
        self.soa, self.remote = folder / "soa", folder / "shop.git"
        shutil.copytree(FIXTURES / "soa", self.soa, symlinks=True)
        service = self.soa / SERVICE / "service.yaml"
        service.write_text(service.read_text().replace("/set/by/each/test", str(self.remote)))
        run("git", "init", "-q", "--bare", self.remote)
        git = ["git", "--git-dir", self.remote, "-c", "user.name=oracle", "-c", "user.email=oracle@example.com"]
        tree = run(*git, "hash-object", "-w", "-t", "tree", os.devnull)
        self.commits: list[str] = []
        for number in range(3):
            self.commits.append(run(*git, "commit-tree", tree, "-m", number, *(f"-p{c}" for c in self.commits[-1:])))
        run(*git, "update-ref", "refs/heads/main", self.commits[-1])

    def mfd(self, *words: object) -> str:
        return run(os.environ["MFD"], *words, "-s", SERVICE, "-d", self.soa)

    def refs(self) -> dict[str, str]:
        return dict(list_remote_refs(str(self.remote)))

    def generated(self) -> Any:
        generate_deployments_for_service(SERVICE, str(self.soa))
        return json.loads((self.soa / SERVICE / "deployments.json").read_text())["v2"]

    def instances(self, group: str) -> list[Any]:
        by_cluster = paasta.get_instance_configs_for_service_in_deploy_group_all_clusters(SERVICE, group, str(self.soa))
        return [config for configs in by_cluster.values() for config in configs if has_pods(config)]


def compare_instances(shop: Shop) -> dict[str, list[dict[str, str]]]:
    groups = sorted(list_deploy_groups(SERVICE, soa_dir=str(shop.soa)))
    # The loader passes over an instance whose group has never been marked.
    for group in groups:
        shop.mfd("mark-for-deployment", "-l", group, "-k", shop.commits[0])
    shop.generated()
    answers = {group: in_order([describe(config) for config in shop.instances(group)]) for group in groups}
    for group, theirs in answers.items():
        plan = json.loads(shop.mfd("plan", "--step", group))
        agree(f"the instances of {group}", in_order(plan["stages"][0]["steps"][0]["instances"]), theirs)
    return answers


def compare_marks(shop: Shop) -> None:
    old, bad, new = shop.commits

    def deployed() -> tuple[str, str]:
        found = shop.generated()["deployments"][GROUP]
        return found["git_sha"], found["image_version"]

    paasta.mark_for_deployment(str(shop.remote), GROUP, SERVICE, old, "build-1")
    latest = json.loads(shop.mfd("get-latest-deployment", "-i", GROUP, "-j"))
    agree("mfd reads PaaSTA's mark", (latest["sha"], latest["image_version"]), (old, "build-1"))

    shop.mfd("mark-for-deployment", "-l", GROUP, "-k", bad, "-i", "build-2")
    agree("PaaSTA's reader gets mfd's mark", (bad, "build-2"), utils.get_latest_deployment_tag(shop.refs(), GROUP)[1:])
    agree("deployments.json follows the mark", (bad, "build-2"), deployed())
    plan = json.loads(shop.mfd("plan", "--step", GROUP, "-k", bad, "-i", "build-2"))
    image = shop.generated()["deployments"][GROUP]["docker_image"]
    agree("the image's name", plan["stages"][0]["steps"][0]["image"], f"registry.example/{image}")

    shop.mfd("rollback", "-l", GROUP, "-k", old, "-i", "build-1")
    agree("deployments.json follows the rollback", (old, "build-1"), deployed())
    agree("PaaSTA sees the rollback tag", 1, len(utils.get_rollback_tags_for_sha(shop.refs(), GROUP, bad)))
    shop.mfd("mark-for-deployment", "-l", GROUP, "-k", new)
    agree("a mark with no image version", (new, None), deployed())


def compare_stops(shop: Shop) -> list[dict[str, object]]:
    """PaaSTA stops and starts a group's one instance. mfd waits for it, and so fails here, unless it is stopped."""
    group, answers = "stage.canary", []
    (config,) = shop.instances(group)
    old, new = shop.commits[:2]
    for bounce, (state, commit) in enumerate([("stop", old), ("start", old), ("stop", old), (None, new)]):
        shop.mfd("mark-for-deployment", "-l", group, "-k", commit)
        before = shop.refs()
        if state:
            for name, sha in make_mutate_refs_func(config, f"2026122{bounce}T000000", state)(dict(before)).items():
                if name not in before:
                    run("git", "--git-dir", shop.remote, "update-ref", name, sha)
        is_stopped = shop.generated()["controls"][f"{SERVICE}:{group}"]["desired_state"] == "stop"
        wait = [os.environ["MFD"], "wait-for-deployment", "-s", SERVICE, "-d", str(shop.soa), "-l", group, "-k", commit]
        passes = subprocess.run(wait, capture_output=True, check=False, env={**os.environ, "KUBECONFIG": "/none"}).returncode == 0
        agree(f"stopped after {state or 'a new commit'}", passes, is_stopped)
        tags = sorted(set(shop.refs()) - set(before))
        answers.append({"commit": shop.commits.index(commit), "new_tags": tags, "is_stopped": is_stopped})
    return answers


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare_marks(Shop(Path(folder) / "marks"))
        shop = Shop(Path(folder) / "instances")
        instances = compare_instances(shop)
        answers = {"instances": instances, "stops": compare_stops(shop)}
    (FIXTURES / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    main()
