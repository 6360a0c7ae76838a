"""`gs://` paths, against gcp-storage-emulator on loopback.

The clients read their endpoints when they are imported, so rhotl always runs in a subprocess.
"""

import contextlib
import csv
import io
import json
import os
import pathlib
import re
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import numpy as np
import pytest

import rhotl

SAMPLE = pathlib.Path(rhotl.__file__).parent / "datasets/sample/reviews.tsv"
TIMEOUT_SECONDS = 180
TEXTS = ["房间很干净，非常满意！", "太差了，非常失望。"]
TRAIN = ["train", "--data=gs://bucket/reviews.tsv", "--output=gs://bucket/run", "--resume"]
TRAIN += ["--model=sense_cnn", "--embedding_size=8", "--filters=4", "--batch_size=128"]
USER_OBJECTS = ["run/checkpoints/notes/a.txt", "run/checkpoints/step_1/a.txt"]

# Each host's Skip-gram replica gets its own noise, as from the order of sums on a GPU.
HOST_PROGRAM = """
import dataclasses, hashlib, sys
from rhotl.cli.process import enable_compilation_cache
enable_compilation_cache()  # Before JAX is imported.
import jax
from rhotl.cli.main import main
from rhotl.embeddings import training
from rhotl.training import embedding_init

init_global_state, train_embeddings = training.init_global_state, embedding_init.train_embeddings

def perturb_global_state(chunks):
    state = init_global_state(chunks)
    inputs = state.params.inputs * (1 + jax.process_index() / 100)
    return state._replace(params=state.params._replace(inputs=inputs))

def train_and_print_digest(texts, config, run, **keywords):
    # Few updates, because each one makes a dozen collective calls over loopback.
    config = dataclasses.replace(config, epochs=1, sense_epochs=1, batch_size=1000)
    result = train_embeddings(texts, config, run, **keywords)
    arrays = result.vectors, result.sense_vectors, *result.sense_rule
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays))
    print("vector digest", digest.hexdigest(), file=sys.stderr)
    return result

training.init_global_state = perturb_global_state
embedding_init.train_embeddings = train_and_print_digest
sys.exit(main())
"""


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Emulator:
    """Reads and writes objects over plain HTTP, and runs programs that see only this server."""

    def __init__(self, port, home):
        self.url, self.home = f"http://127.0.0.1:{port}", home
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("GOOGLE_")},
            "CLOUDSDK_CONFIG": str(home),  # Hides a developer's own credentials.
            "STORAGE_EMULATOR_HOST": self.url,
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "FSSPEC_GCS": '{"token": "anon"}',
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_ROOT": f"127.0.0.1:{port}",
            "GCE_METADATA_HOST": f"127.0.0.1:{port}",
            "HOME": str(home),
            "PYTHONPATH": str(pathlib.Path(rhotl.__file__).parents[1]),
            "JAX_PLATFORMS": "cpu",
        }

    def request(self, path, data=None):
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "text/plain"})
        with self.opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return response.read()

    def write_object(self, name, data):
        self.request(f"/upload/storage/v1/b/bucket/o?uploadType=media&name={name}", data)

    def read_object(self, name):
        return self.request(f"/download/storage/v1/b/bucket/o/{urllib.parse.quote(name, '')}")

    def list_objects(self, prefix=""):
        listing = json.loads(self.request(f"/storage/v1/b/bucket/o?prefix={prefix}"))
        return sorted(item["name"] for item in listing.get("items", []))

    def start_python(self, program, *arguments, environment=None):
        return subprocess.Popen(
            [sys.executable, "-c", program, *arguments],
            cwd=self.home,
            env=environment or self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run_commands(self, *commands, expected_status=0):
        """Runs the commands in one process, and returns their output."""
        program = f"""
from rhotl.cli.main import main
for command in {commands!r}:
    assert main(command) == {expected_status}, command
"""
        return wait_for_success(self.start_python(program))


def wait_for_success(process):
    try:
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    except subprocess.TimeoutExpired:  # A failed host waits for the others.
        process.kill()
        output = process.communicate()[0]
    assert process.returncode == 0 and "Traceback" not in output, output
    return output


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    port, home = get_free_port(), tmp_path_factory.mktemp("home")
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1"]
    command += [f"--port={port}", "--in-memory", "--default-bucket=bucket"]
    client, deadline = Emulator(port, home), time.monotonic() + TIMEOUT_SECONDS
    with subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                with contextlib.suppress(OSError):
                    client.list_objects()
                    break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield client
        finally:
            server.kill()


def train_on_two_hosts(emulator, epochs):
    flags = [
        *TRAIN,
        f"--epochs={epochs}",
        f"--coordinator=127.0.0.1:{get_free_port()}",
        "--hosts=2",
    ]
    with contextlib.ExitStack() as stack:
        hosts = []
        for index in range(2):
            environment = {**emulator.environment, "XDG_CACHE_HOME": f"{emulator.home}/host{index}"}
            environment.pop("JAX_COMPILATION_CACHE_DIR", None)
            environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
            arguments = HOST_PROGRAM, *flags, f"--host_index={index}"
            hosts.append(emulator.start_python(*arguments, environment=environment))
            stack.callback(hosts[-1].kill)
        return [wait_for_success(host) for host in hosts]


@pytest.fixture(scope="module")
def logs(emulator):
    """Each host's output from a first run, and from a resumed run."""
    emulator.write_object("reviews.tsv", SAMPLE.read_bytes())
    for name in USER_OBJECTS:
        emulator.write_object(name, b"notes")
    first = train_on_two_hosts(emulator, epochs=1)
    # A save that was killed before its commit marker.
    emulator.write_object("run/checkpoints/step_999/_CHECKPOINT_METADATA", b"{}")
    return {"first": first, "resumed": train_on_two_hosts(emulator, epochs=2)}


def test_two_hosts_resume_from_bucket(emulator, logs):
    for log in logs["resumed"]:
        assert "2 × cpu on 2 hosts" in log and "Resuming in epoch 2" in log
    assert len(json.loads(emulator.read_object("run/metrics.json"))["history"]) == 2
    assert not (emulator.home / "gs:").exists()


def test_only_latest_checkpoint_is_kept(emulator, logs):
    names = set(emulator.list_objects("run/checkpoints/step_")) - set(USER_OBJECTS)
    (step,) = {name.split("/")[2] for name in names}
    assert f"run/checkpoints/{step}/commit_success.txt" in names


def test_user_objects_are_kept(emulator, logs):
    assert set(USER_OBJECTS) <= set(emulator.list_objects("run/"))


def test_hosts_share_pretrained_senses(logs):
    first, second = (re.search(r"vector digest (\w+)", log)[1] for log in logs["first"])
    assert first == second


def test_resume_reuses_pretrained_senses(logs):
    assert not any("vector digest" in log for log in logs["resumed"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_CACHE_HOME")
def test_every_host_writes_compilation_cache(emulator, logs):
    for index in range(2):
        assert list(emulator.home.glob(f"host{index}/rhotl-compiled/jit_train_steps-*"))


def test_predict_with_bucket_paths(emulator, logs, tmp_path):
    emulator.write_object("texts.csv", "\n".join(["text", *TEXTS]).encode())
    predict = ["predict", "--model_dir=gs://bucket/run", "--input=gs://bucket/texts.csv"]
    names = [f"new/labels.{suffix}" for suffix in ("csv", "parquet", "xlsx")]
    commands = [[*predict, f"--output=gs://bucket/{name}", "--overwrite"] for name in names]
    emulator.run_commands(*commands, *commands)
    assert emulator.list_objects("new/") == names
    text = emulator.read_object("new/labels.csv").decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))

    for name in emulator.list_objects("run/"):
        if name.count("/") == 1:
            (tmp_path / name.removeprefix("run/")).write_bytes(emulator.read_object(name))
    model = rhotl.load(tmp_path)
    actual = [[float(row[f"p_{label}"]) for label in model.labels] for row in rows]
    np.testing.assert_allclose(actual, model.predict_proba(TEXTS), atol=1e-5)


def test_analyze_reads_and_writes_bucket(emulator):
    emulator.write_object("analyze.csv", "text\n物流太慢了，非常失望。".encode())
    names = [f"analysis/a.{suffix}" for suffix in ("html", "json", "txt", "xlsx")]
    html_path, json_path, topics_path, xlsx_path = (f"gs://bucket/{name}" for name in names)
    analyze = ["analyze", "--input=gs://bucket/analyze.csv", "--overwrite"]
    analyze += [f"--output={path}" for path in (html_path, json_path, xlsx_path)]
    emulator.run_commands(
        [*analyze, f"--save_topics={topics_path}"], [*analyze, f"--topics={topics_path}"]
    )
    assert emulator.list_objects("analysis/") == names
    assert json.loads(emulator.read_object("analysis/a.json"))["complaints"][0]["topic"] == "物流"


def test_embed_resumes_from_bucket(emulator):
    emulator.write_object("corpus.txt", b"good clean room\nbad dirty room\n" * 50)
    embed = ["embed", "--corpus=gs://bucket/corpus.txt", "--output=gs://bucket/vectors"]
    embed += ["--size=4", "--epochs=1", "--sample=0"]
    neighbours = ["neighbours", "--embeddings=gs://bucket/vectors", "room"]
    log = emulator.run_commands(embed, [*embed, "--resume"], [*embed, "--overwrite"], neighbours)
    assert log.count("Resuming") == 1 and "dirty" in log
    assert emulator.read_object("vectors/vectors.txt").startswith(b"5 4\n")


def test_bad_bucket_paths_are_reported(emulator):
    emulator.write_object("used/notes.txt", b"notes")
    expected = {
        "gs://absent/run": "Cannot write to gs://absent/run",
        "gs://bucket/run[1]": "contains '['",
        "gs://bucket/used": "is not empty",
        "gs://": "names no bucket",
    }
    commands = [["train", "--model=svm", f"--output={output}"] for output in expected]
    log = emulator.run_commands(*commands, expected_status=1)
    assert [message for message in expected.values() if message not in log] == [], log


def test_missing_extra_is_reported(emulator):
    program = """
import sys
from rhotl.cli.main import main
sys.modules["gcsfs"] = None
assert main(["predict", "--model_dir=gs://bucket/run", "good"]) == 1
"""
    assert "needs the gcs extra" in wait_for_success(emulator.start_python(program))
