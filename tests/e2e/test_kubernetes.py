"""The manifests, against a real API server with no nodes, and against the real binary."""

import json
import re
import subprocess

import grpc
import pytest
import yaml

from daemons import SPARE_PORTS, daemon, get, optional_program, output
from fleet import DOCKER
from groups import Process, workers_of
from server import PATIENCE, Server, eventually

FOLDER = DOCKER / "kubernetes"
# Their definitions belong to other projects.
CUSTOM_KINDS = {"InferencePool", "HTTPRoute", "LeaderWorkerSet"}


def read(name):
    return yaml.safe_load((FOLDER / name).read_text())


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    etcd, api_server, client = map(optional_program, ("etcd", "kube-apiserver", "kubectl"))
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peer, port = (next(SPARE_PORTS) for _ in range(3))
    (folder / "tokens").write_text("token,admin,admin,system:masters\n")
    (folder / "key").write_text(output("openssl", "ecparam", "-genkey", "-name", "prime256v1"))
    etcd_command = [
        etcd,
        f"--data-dir={folder}/data",
        "--unsafe-no-fsync",
        f"--listen-client-urls=http://127.0.0.1:{store}",
        f"--advertise-client-urls=http://127.0.0.1:{store}",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
        f"--initial-advertise-peer-urls=http://127.0.0.1:{peer}",
        f"--initial-cluster=default=http://127.0.0.1:{peer}",
    ]
    api_command = [
        api_server,
        f"--etcd-servers=http://127.0.0.1:{store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # Any other refuses a loopback address.
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=sardine",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
        "--disable-admission-plugins=ServiceAccount",  # No controller makes the default account.
    ]
    base = [
        client,
        "--kubeconfig=/dev/null",
        f"--cache-dir={folder}/cache",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={folder}/apiserver.crt",
        "--token=token",
        "--warnings-as-errors",
    ]

    def ready():
        command = [*base, "get", "--raw=/readyz"]
        return not subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode

    arm = {"ETCD_UNSUPPORTED_ARCH": "arm64"}  # Before 3.5 it starts there only when told to.
    with (
        daemon(etcd_command, folder, lambda: get(store, "/health")[0] == 200, **arm),
        daemon(api_command, folder, ready),
    ):
        yield lambda *arguments, **options: output(*base, *arguments, **options)


def create(kubectl, objects, *flags):
    text = yaml.safe_dump_all(objects)
    return kubectl("create", "--validate=strict", "--filename=-", *flags, input=text)


@pytest.fixture(scope="module")
def namespace(kubectl):
    create(kubectl, [read("base/namespace.yaml")])


@pytest.mark.parametrize("variant", ["base", "cuda", "gateway"])
def test_the_api_server_takes_the_objects_and_their_pod(kubectl, namespace, variant):
    objects = list(yaml.safe_load_all(kubectl("kustomize", FOLDER / variant)))
    native = [item for item in objects if item["kind"] not in {"Namespace", *CUSTOM_KINDS}]
    (deployment,) = (item for item in objects if item["kind"] == "Deployment")
    pod = {"apiVersion": "v1", "kind": "Pod"} | deployment["spec"]["template"]
    pod["metadata"] = pod["metadata"] | {"name": "one", "namespace": "sardine"}
    create(kubectl, [*native, pod], "--dry-run=server")

    for item in objects:
        assert item["kind"] == "Namespace" or item["metadata"]["namespace"] == "sardine"
        spec = item.get("spec", {})
        if selector := spec.get("selector") or spec.get("podSelector"):
            assert selector.get("matchLabels", selector) == pod["metadata"]["labels"]
    kinds = {item["kind"] for item in objects}
    has_keys = "SARDINE_API_KEY_FILE" in json.dumps(pod)
    assert has_keys == ("InferencePool" not in kinds) == ("NetworkPolicy" not in kinds)


def pods_of(group):
    """The leader and a worker, with the label that the controller adds."""
    templates = group["spec"]["leaderWorkerTemplate"]
    for role in ("leader", "worker"):
        template = templates[f"{role}Template"]
        labels = {"leaderworkerset.sigs.k8s.io/name": group["metadata"]["name"]}
        labels |= template["metadata"]["labels"]
        metadata = {"name": role, "namespace": group["metadata"]["namespace"], "labels": labels}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def selects(selector, pod):
    return selector.get("matchLabels", selector).items() <= pod["metadata"]["labels"].items()


@pytest.mark.parametrize("variant", ["group", "group-gateway"])
def test_a_group_shows_only_its_leaders_api(kubectl, namespace, variant):
    objects = list(yaml.safe_load_all(kubectl("kustomize", FOLDER / variant)))
    native = [item for item in objects if item["kind"] not in {"Namespace", *CUSTOM_KINDS}]
    (group,) = (item for item in objects if item["kind"] == "LeaderWorkerSet")
    leader, worker = pods_of(group)
    create(kubectl, [*native, leader, worker], "--dry-run=server")
    kinds = {item["kind"] for item in objects}
    assert not kinds & {"Deployment", "HorizontalPodAutoscaler"}
    assert group["spec"]["leaderWorkerTemplate"]["restartPolicy"] == "RecreateGroupOnPodRestart"

    for item in [*objects, read("monitoring/pod-monitor.yaml")]:
        assert item["kind"] == "Namespace" or item["metadata"]["namespace"] == "sardine"
        if selector := item.get("spec", {}).get("selector"):
            assert selects(selector, leader) and not selects(selector, worker)
            assert item["metadata"]["name"] != group["metadata"]["name"]

    # The sources and the ports of the rules that let others than the set's pods in.
    def openings(pod):
        policies = [item["spec"] for item in objects if item["kind"] == "NetworkPolicy"]
        rules = [r for p in policies if selects(p["podSelector"], pod) for r in p["ingress"]]
        name = {"leaderworkerset.sigs.k8s.io/name": group["metadata"]["name"]}
        rules.remove({"from": [{"podSelector": {"matchLabels": name}}]})
        return [("from" in rule, [port["port"] for port in rule["ports"]]) for rule in rules]

    has_keys = "/run/sardine" in json.dumps(leader)
    assert has_keys == ("SARDINE_API_KEY_FILE" in json.dumps(leader)) == (variant == "group")
    assert has_keys == ("InferencePool" not in kinds)
    assert openings(leader) == ([(False, ["http", "grpc"])] if has_keys else [(True, ["http"])])
    assert openings(worker) == []

    for pod in (leader, worker):
        (container,) = pod["spec"]["containers"]
        gpus = container["resources"]["limits"]["nvidia.com/gpu"]
        assert f"--tensor-parallel-size={gpus}" in container["args"]
        assert {"name": "shm", "mountPath": "/dev/shm"} in container["volumeMounts"]


def test_the_namespace_refuses_a_pod_that_is_not_restricted(kubectl, namespace):
    pod = {"apiVersion": "v1", "kind": "Pod"} | read("base/deployment.yaml")["spec"]["template"]
    pod["metadata"] = {"name": "one", "namespace": "sardine"}
    del pod["spec"]["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        create(kubectl, [pod], "--dry-run=server")


def test_the_server_follows_the_pods_settings_and_probes(tiny_model, tmp_path):
    pod = read("base/deployment.yaml")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    env = {item["name"]: item["value"] for item in container["env"] if "value" in item}
    drain = int(env["SARDINE_DRAIN_DELAY"]) + int(env["SARDINE_DRAIN_TIMEOUT"])
    assert drain < pod["terminationGracePeriodSeconds"]
    (tmp_path / "keys").write_text("a-key\n")
    env |= {"SARDINE_MODEL": str(tiny_model), "SARDINE_API_KEY_FILE": str(tmp_path / "keys")}
    ready, live = container["readinessProbe"]["grpc"], container["livenessProbe"]["httpGet"]

    with Server("--drain-delay=3600", env=env) as server:
        assert (
            server.serving(ready.get("service", ""))
            and get(server.http_port, live["path"])[0] == 200
        )
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            server.generate("a")
        server.process.terminate()
        eventually(lambda: not server.serving(ready.get("service", "")))
        assert get(server.http_port, live["path"])[0] == 200
        server.process.kill()
        server.expected_status = server.process.wait()


def test_the_pods_of_a_group_serve_with_their_own_command(tiny_model):
    leader, worker = pods_of(read("leader-worker-set/leader-worker-set.yaml"))

    # As the kubelet fills in the controller's variables, with two CPU processes for a pod's GPUs.
    def flags_of(pod, index):
        command, _, *flags = pod["spec"]["containers"][0]["args"]
        given = {"GROUP_SIZE": "2", "WORKER_INDEX": str(index), "LEADER_ADDRESS": "localhost"}
        filled = (re.sub(r"\$\(LWS_(\w+)\)", lambda name: given[name[1]], flag) for flag in flags)
        values = dict(flag.split("=") for flag in filled)
        drain = int(values["--drain-delay"]) + int(values["--drain-timeout"])
        assert command == "serve" and drain < pod["spec"]["terminationGracePeriodSeconds"]
        values |= {"--tensor-parallel-size": 2, "--drain-delay": 0, "--master-port": port}
        return [tiny_model, *(f"{flag}={value}" for flag, value in values.items())]

    port = next(SPARE_PORTS)
    live = leader["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"]
    with Process("serve", *flags_of(worker, 1)) as node, Server(*flags_of(leader, 0)) as server:
        assert server.generate("a").choices and get(server.http_port, live)[0] == 200
        assert len(workers_of(server.process)) == len(workers_of(node.process)) == 1
        node.process.kill()
        eventually(lambda: get(server.http_port, live)[0] == 503)


def test_the_adapter_gives_the_metrics_that_the_autoscaler_reads():
    (rule,) = read("monitoring/adapter-values.yaml")["rules"]["custom"]
    gauges = ["vllm:num_requests_waiting", "vllm:num_requests_running"]
    assert all(re.fullmatch(re.search('"(.*?)"', rule["seriesQuery"])[1], name) for name in gauges)
    new_name = rule["name"]["as"].replace("${1}", r"\1")
    given = [re.sub(rule["name"]["matches"], new_name, name) for name in gauges]
    metrics = read("base/autoscaler.yaml")["spec"]["metrics"]
    assert given == [metric["pods"]["metric"]["name"] for metric in metrics]
