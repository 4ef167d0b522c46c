"""The server against its own OpenAPI document."""

import subprocess
import sys

from freshrec.events import schema
from tests.store.handmade import Publisher

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(serve, store, tmp_path):
    publisher = Publisher(store, ["i9", *(f"i{number}" for number in range(10, 40))])
    publisher.catalogue.describe(1, "Heat", ("crime",))
    publisher.publish().write("u1", likes=["i12", "i11"], has=["i9"])
    variants = {"a": {"method": "later"}, "b": {}, "c": {"external": True}}
    url = serve(after_timeout=0, shelves={"home": {"variants": variants}}).base_url.join(
        "/openapi.json"
    )
    options = f"--checks {CHECKS} --max-examples 10 --seed 1 --phases examples,coverage,fuzzing"
    options += " --suppress-health-check too_slow"  # that times the generator, not the server
    run = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", str(url), *options.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Tested: 18" in run.stdout, run.stdout


def test_the_examples_of_bodies_are_accepted(http):
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    for path, name in ("/v1/events", "Events"), ("/v1/rank", "ToRank"):
        for example in schemas[name]["examples"]:
            assert http.post(path, json=example).status_code == 200


def test_every_declared_field_of_an_event_is_described(http):
    described = http.get("/openapi.json").json()["components"]["schemas"]["Event"]["properties"]
    assert {name: each["description"] for name, each in described.items()} == {
        name: field.meaning for name, field in schema.FIELDS.items()
    }
