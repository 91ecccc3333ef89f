"""Deployments on the lab's real controllers. No node runs their pods, so a thousand fit, and the benchmark says when each is ready."""

import http.client
import json
import os
import secrets
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LAB = Path(os.environ["MFD_LAB_DIR"])
COMMIT = "c0ffee1"
READY = {
    "phase": "Running",
    "conditions": [{"type": "Ready", "status": "True"}],
    "containerStatuses": [
        {"name": "app", "image": "app", "imageID": "", "ready": True, "started": True, "restartCount": 0, "state": {"running": {}}}
    ],
}


class Api:
    """One connection, as the lab's administrator, whose requests the audit log leaves out."""

    def __init__(self) -> None:
        self.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=ssl.create_default_context(cafile=LAB / "ca.crt"))
        self.token = (LAB / "tokens.csv").read_text().partition(",")[0]

    def open(self, method: str, path: str, body: Any = None) -> http.client.HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self.connection.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {self.token}", "Content-Type": kind})
        answer = self.connection.getresponse()
        if answer.status >= 400:
            raise RuntimeError(f"{method} {path}: {answer.read().decode()}")
        return answer

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return json.load(self.open(method, path, body))


def until(holds: Callable[[], bool], pause: float = 0.5) -> None:
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("the lab is stuck")
        time.sleep(pause)


class Fleet:
    def __init__(self) -> None:
        self.api = Api()
        self.namespace = f"bench-{secrets.token_hex(4)}"
        self.core = f"/api/v1/namespaces/{self.namespace}"
        self.deployments = f"/apis/apps/v1/namespaces/{self.namespace}/deployments"
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        until(lambda: bool(self.api.call("GET", f"{self.core}/serviceaccounts")["items"]), 0.05)

    def add(self, team: str, deployments: int, replicas: int) -> None:
        container = {"name": "app", "image": f"registry.invalid/{team}:{COMMIT}", "readinessProbe": {"tcpSocket": {"port": 80}}}
        for number in range(deployments):
            labels = {"team": team, "app": f"{team}-{number}"}
            template = {"metadata": {"labels": labels}, "spec": {"schedulerName": "nobody", "containers": [container]}}
            spec = {"replicas": replicas, "selector": {"matchLabels": {"app": labels["app"]}}, "template": template}
            self.api.call("POST", self.deployments, {"metadata": {"name": labels["app"], "labels": labels}, "spec": spec})
        until(lambda: len(self.pods(team)) == deployments * replicas)

    def pods(self, team: str) -> list[str]:
        """In no useful order: by the random end of their names."""
        listed = self.api.call("GET", f"{self.core}/pods?labelSelector=team%3D{team}")["items"]
        return sorted((pod["metadata"]["name"] for pod in listed), key=lambda name: name[-5:])

    def make_ready(self, pod: str) -> None:
        self.api.call("PATCH", f"{self.core}/pods/{pod}/status", {"status": READY})

    def delete(self, pod: str) -> None:
        self.api.call("DELETE", f"{self.core}/pods/{pod}")

    def completion(self, deployments: int) -> float:
        """When a bare watch sees the last Deployment complete. No client can know sooner."""
        complete = set()
        for line in Api().open("GET", f"{self.deployments}?watch=1"):
            seen = json.loads(line)["object"]
            if seen["status"].get("availableReplicas") == seen["spec"]["replicas"]:
                complete.add(seen["metadata"]["name"])
            if len(complete) == deployments:
                return time.monotonic()
        raise RuntimeError("the watch ended")

    def reader(self, name: str) -> str:
        """The token of an account of its own that may read this namespace."""
        self.api.call("POST", f"{self.core}/serviceaccounts", {"metadata": {"name": name}})
        binding = {
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": "view"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.namespace}],
        }
        self.api.call("POST", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.namespace}/rolebindings", binding)
        return str(self.api.call("POST", f"{self.core}/serviceaccounts/{name}/token", {"spec": {}})["status"]["token"])

    def requests_of(self, name: str) -> int:
        user = f'"username":"system:serviceaccount:{self.namespace}:{name}"'
        return sum(log.read_text().count(user) for log in LAB.glob("audit*.jsonl"))

    def context(self, reader: str, port: int = 6443) -> dict[str, Any]:
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(LAB / "ca.crt")}
        return {"cluster": server, "user": {"token": self.reader(reader)}, "namespace": self.namespace}


@contextmanager
def fleets(count: int = 1) -> Iterator[list[Fleet]]:
    made = [Fleet() for _ in range(count)]
    try:
        yield made
    finally:
        # The next measurement must not share the machine with this one's deletion.
        api, names = Api(), {fleet.namespace for fleet in made}
        for name in names:
            api.call("DELETE", f"/api/v1/namespaces/{name}")
        until(lambda: names.isdisjoint(item["metadata"]["name"] for item in api.call("GET", "/api/v1/namespaces")["items"]))


def kubeconfig(path: Path, contexts: dict[str, dict[str, Any]]) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(contexts)),
        "clusters": [{"name": name, "cluster": context["cluster"]} for name, context in contexts.items()],
        "users": [{"name": name, "user": context["user"]} for name, context in contexts.items()],
        "contexts": [
            {"name": name, "context": {"cluster": name, "user": name, "namespace": context["namespace"]}}
            for name, context in contexts.items()
        ],
    }
    path.write_text(json.dumps(config))
    return path
