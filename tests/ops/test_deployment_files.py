"""The images, the compose file and the manifests agree with each other and with the product."""

import re
import subprocess

import pytest
import yaml

from freshrec.settings.kafka import KafkaSettings
from freshrec.settings.model import ModelSettings
from freshrec.settings.reader import ReaderSettings
from freshrec.settings.redis import RedisSettings
from freshrec.settings.sources import Given
from freshrec.settings.worker import WorkerSettings
from tests.ops.deployed import KEYS, ROOT, image, with_variables

COMPOSE = ROOT / "deploy/compose"
KUBERNETES = ROOT / "deploy/kubernetes/base"
PASSWORDS = ["FRESHREC_KAFKA_PASSWORD", "FRESHREC_REDIS_PASSWORD"]  # optional, for a login
GROUPS = {"worker": WorkerSettings, "reader": ReaderSettings}

each_service = pytest.mark.parametrize("service", GROUPS)


def settings_of(service, variables, file):
    """As the service would read them in its image. An unknown or invalid one raises."""
    secrets = {name: KEYS.get(name, "a-password") for name in variables}
    given = Given({}, image(service).environment | secrets, file)
    assert given.read(KafkaSettings).kafka and given.read(RedisSettings).redis
    given.read(ModelSettings)
    return given.read(GROUPS[service])


def compose():
    return yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]


@each_service
def test_an_image_is_not_root_and_will_not_listen_without_a_key(service, tmp_path):
    built = image(service)
    assert int(built.user.partition(":")[0]) > 0  # a number, which runAsNonRoot can check
    variables = built.environment | {
        "FRESHREC_CONFIG": ROOT / "services" / service / "freshrec.toml",
        "FRESHREC_KAFKA": "127.0.0.1:1",
        "FRESHREC_REDIS": "redis://127.0.0.1:1",
        "FRESHREC_DATA": tmp_path,
    }
    done = subprocess.run(
        with_variables(variables, built.command), capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0
    assert re.search(r"needs (read|metrics)_key", done.stderr)


@each_service
def test_an_image_copies_only_what_the_build_context_holds(service):
    text = (ROOT / "services" / service / "Dockerfile").read_text()
    copied = {name for names in re.findall(r"COPY ([^-].*) \S+", text) for name in names.split()}
    assert copied == set(re.findall(r"!(.+)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / name).exists() for name in copied)


@each_service
def test_an_image_reads_the_kernels_that_its_build_compiles(service):
    text = (ROOT / "services" / service / "Dockerfile").read_text()
    written, read = re.findall(r"NUMBA_CACHE_DIR=(\S+)", text)
    assert re.search(rf"RUN NUMBA_CACHE_DIR={written} \S+/freshrec compile --portable\n", text)
    assert written == read and read.startswith(re.findall(r"COPY --from=build (\S+) \1", text)[0])


def test_each_scrape_sends_the_key_that_gives_all_of_its_metrics():
    keys = {"freshrec-worker": "metrics", "freshrec-reader": "read"}
    secrets = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["secrets"]
    for file in COMPOSE / "prometheus.yml", ROOT / "deploy/prometheus/kubernetes.yml":
        for job in yaml.safe_load(file.read_text())["scrape_configs"]:
            key = keys[job["job_name"]]
            assert re.search(f"/{key}[-_]key$", job["authorization"]["credentials_file"])
            assert f"{key}_key" in compose()["prometheus"]["secrets"]
            assert secrets[f"{key}_key"] == {"environment": f"FRESHREC_{key.upper()}_KEY"}


@each_service
def test_compose_gives_a_service_valid_settings(service):
    described = compose()[service]
    variables = described["environment"]
    mounts = dict(volume.split(":")[1::-1] for volume in described["volumes"])
    settings = settings_of(service, variables, COMPOSE / mounts[variables["FRESHREC_CONFIG"]])
    if service == "worker":
        assert settings.data.is_relative_to(image(service).volume)
        assert image(service).volume in mounts
    else:
        assert described["ports"][0].endswith(f":{settings.port}")


def test_compose_mounts_files_that_exist_and_opens_only_loopback():
    for described in compose().values():
        sources = [volume.partition(":")[0] for volume in described.get("volumes", ())]
        assert all((COMPOSE / source).exists() for source in sources if source.startswith("."))
        assert all(port.startswith("127.0.0.1:") for port in described.get("ports", ()))


@each_service
def test_a_pod_has_valid_settings_and_probes_its_own_port(service):
    *_, deployment = yaml.safe_load_all((KUBERNETES / f"{service}.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    names = [variable["name"] for variable in container["env"]]
    assert set(names) - {"FRESHREC_CONFIG", *KEYS} == set(PASSWORDS)
    settings = settings_of(service, set(names) - set(PASSWORDS), KUBERNETES / "freshrec.toml")
    (port,) = container["ports"]
    listening = settings.metrics_port if service == "worker" else settings.port
    assert port["containerPort"] == listening == image(service).port
    for probe, path in ("startup", "/healthz"), ("liveness", "/healthz"), ("readiness", "/readyz"):
        assert container[f"{probe}Probe"]["httpGet"] == {"path": path, "port": port["name"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert mounts.keys() == {volume["name"] for volume in pod["volumes"]}
    assert mounts.get("state") == image(service).volume
    assert pod["enableServiceLinks"] is False


@pytest.mark.parametrize("folder", ["services/worker", "services/reader", KUBERNETES])
def test_the_commented_example_settings_are_valid_too(folder, tmp_path):
    file = tmp_path / "freshrec.toml"
    text = re.sub(r"(?m)^#(?=\w)", "", (ROOT / folder / file.name).read_text())
    certificates = tmp_path / "kafka-ca.pem"
    certificates.touch()
    file.write_text(text.replace("/etc/freshrec-tls", str(tmp_path)))
    settings_of("worker", [*KEYS, *(PASSWORDS if "username" in text else ())], file)


def test_each_pod_of_the_shards_is_given_one_of_as_many_shards_as_there_are_pods():
    overlay = yaml.safe_load((KUBERNETES.with_name("shards") / "kustomization.yaml").read_text())
    steps = yaml.safe_load(overlay["patches"][0]["patch"])
    values = {step["path"]: step.get("value") for step in steps}
    added = {x["value"]["name"]: x["value"] for x in steps if x["path"].endswith("/env/-")}
    count = values["/spec/replicas"]
    assert "pod-index" in added["FRESHREC_SHARD"]["valueFrom"]["fieldRef"]["fieldPath"]
    assert values["/metadata/name"].endswith(f"-of-{count}")
    variables = dict(zip(added, (added["FRESHREC_SHARDS"]["value"], str(count - 1)), strict=True))
    settings = Given({}, variables, KUBERNETES / "freshrec.toml").read(WorkerSettings)
    assert settings.asked_shard == (count, count - 1)
