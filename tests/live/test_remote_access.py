"""The control API over TCP, on loopback, with its roles and limits; and what watches the daemon."""

import contextlib
import os
import queue
import socket
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from types import SimpleNamespace

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client.parser import text_string_to_metric_families

from riser_models.errors import InputError
from riser_tools.practice import practice
from riserctl import Client, Credentials, Refused
from riserctl.cli import main as riserctl
from riserctl.connection import open_channel
from riserd.api.access import READ_ONLY_METHODS, AccessControl, tls_credentials
from riserd.api.metrics import METRICS
from riserd.api.server import MAX_REQUEST_BYTES, WORKERS, serve
from riserd.settings import Settings

CODES = grpc.StatusCode


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder of certificates, NAME.crt with NAME.key, and of tokens."""
    folder, now = tmp_path_factory.mktemp("keys"), datetime.now(UTC)

    def issue(name, issuer=None):
        key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
        issuer_name, signer = issuer or (subject, key)
        certificate = (
            x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(1))
            .not_valid_after(now + timedelta(1))
            .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
            .sign(signer, hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
        return subject, key

    authority = issue("ca")
    for name in ("server", "ada", "guest"):
        issue(name, authority)
    issue("stranger")
    for name in ("operator", "reader", "wrong"):
        (folder / name).touch(0o600)
        (folder / name).write_text(f"{os.urandom(16).hex()}\r\n")
    return folder


def tls_settings(keys, port):
    files = {"tls_certificate": keys / "server.crt", "tls_key": keys / "server.key"}
    return files | {"tcp_address": f"127.0.0.1:{port}"}


@pytest.fixture(scope="module")
def remote(keys, tmp_path_factory):
    port, metrics_port = free_port(), free_port()
    tokens = {"token_file": keys / "operator", "read_only_token_file": keys / "reader"}
    settings = tls_settings(keys, port) | tokens | {"metrics_port": metrics_port}
    with practice(tmp_path_factory.mktemp("sim"), daemon_settings=settings, channels=8, speed=3) as bench:
        bench.wait_for_state("sequencing")
        yield SimpleNamespace(bench=bench, address=f"tcp://localhost:{port}", metrics_port=metrics_port)


def code_of(channel, method, request=b"", **options):
    """Called as a stream, which on the wire suits a method of any kind."""
    call = channel.unary_stream(method)(request, timeout=30, **options)
    try:
        next(call)
    except grpc.RpcError as error:
        return error.code()
    call.cancel()
    return CODES.OK


def test_a_token_gives_its_role(remote, keys, monkeypatch, capsys):
    def client(token):
        return Client(remote.address, credentials=Credentials(keys / "ca.crt", token and keys / token))

    with client("operator") as operator, client("reader") as reader:
        revision = operator.set_target("none").revision
        with pytest.raises(Refused, match="may only read"):
            reader.set_target("coding")
        assert reader.status().revision == reader.stats().revision == revision
    for token in ("wrong", None):
        with client(token) as nobody, pytest.raises(Refused, match="missing or wrong"):
            nobody.status()

    monkeypatch.setenv("RISERCTL_TOKEN_FILE", str(keys / "reader"))
    for authority, exit_status in (("ca", 0), ("stranger", 1)):
        monkeypatch.setenv("RISERCTL_CA", str(keys / f"{authority}.crt"))
        assert riserctl(["--address", remote.address, "status"]) == exit_status
    assert "the CA and any certificate" in capsys.readouterr().err


def test_every_method_is_closed_to_strangers_and_every_unlisted_one_to_readers(remote, keys):
    with (
        open_channel(remote.address, Credentials(keys / "ca.crt", keys / "reader")) as reader,
        open_channel(remote.address, Credentials(keys / "ca.crt")) as stranger,
    ):
        reflected = ProtoReflectionDescriptorDatabase(reader)
        services = map(descriptor_pool.DescriptorPool(reflected).FindServiceByName, reflected.get_services())
        methods = {
            f"/{service.full_name}/{method.name}" for service in services for method in service.methods
        }
        assert methods > READ_ONLY_METHODS
        assert {code_of(stranger, method) for method in methods} == {CODES.UNAUTHENTICATED}
        assert {code_of(reader, method) for method in methods - READ_ONLY_METHODS} == {
            CODES.PERMISSION_DENIED
        }


def test_calls_without_a_token_hold_no_worker_even_if_their_request_never_comes(remote, keys):
    with (
        open_channel(remote.address, Credentials(keys / "ca.crt")) as stranger,
        Client(remote.address, credentials=Credentials(keys / "ca.crt", keys / "operator")) as operator,
    ):
        never = queue.SimpleQueue()
        method = stranger.stream_stream("/riserd.v1.Control/GetStatus")
        calls = [method(iter(never.get, None), timeout=20) for _ in range(WORKERS + 1)]
        assert {call.code() for call in calls} == {CODES.UNAUTHENTICATED}
        assert operator.status().version
        for _ in calls:
            never.put(None)


def test_streams_over_tcp_do_not_use_up_those_of_the_socket(remote, keys):
    with contextlib.ExitStack() as stack:
        reader = Client(remote.address, credentials=Credentials(keys / "ca.crt", keys / "reader"))
        stack.enter_context(reader)
        with pytest.raises(Refused, match="streams are open already"):
            for _ in range(WORKERS):
                stack.enter_context(reader.stream_events())
        assert remote.bench.client.events().events


def test_malformed_and_oversized_requests_are_refused_and_change_nothing(remote):
    bench, method = remote.bench, "/riserd.v1.Control/SetTarget"
    revision = bench.client.status().revision
    with open_channel(bench.client.address, None) as channel:
        assert code_of(channel, method, b"\xff" * 50) == CODES.INTERNAL
        assert code_of(channel, method) == CODES.INVALID_ARGUMENT
        assert code_of(channel, method, bytes(MAX_REQUEST_BYTES + 1)) == CODES.RESOURCE_EXHAUSTED
        assert code_of(channel, method, metadata=[("padding", "x" * 20_000)]) == CODES.RESOURCE_EXHAUSTED
        assert code_of(channel, "/riserd.v1.Control/Nothing") == CODES.UNIMPLEMENTED
    assert bench.client.status().revision == revision
    assert "Traceback" not in bench.log_path.read_text()


def test_health_metrics_and_the_doctor_follow_the_daemon(remote, keys, capsys):
    bench, serving = remote.bench, health_pb2.HealthCheckResponse.SERVING

    def scrape():
        connection = HTTPConnection("127.0.0.1", remote.metrics_port, timeout=30)
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        return {sample.name: sample for family in families for sample in family.samples}

    def doctor():
        return riserctl(["--address", bench.client.address, "doctor"]), capsys.readouterr().out

    with open_channel(remote.address, Credentials(keys / "ca.crt", keys / "reader")) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        # Check would raise until the position is first listed.
        updates = health.Watch(health_pb2.HealthCheckRequest(service="SIM1"), timeout=30)
        assert any(update.status == serving for update in updates)
        updates.cancel()
        exit_status, shown = doctor()
        assert exit_status == 0 and "ok      chunks" in shown
        checked = [line.split()[1] for line in shown.splitlines() if not line.startswith(" ")]
        assert " ".join(checked) == "socket ca token version kit chunks reference gpu disk alarms"
        bench.wait_for(lambda _: {"riserd_reads_total", "riserd_latency_seconds"} <= scrape().keys())
        assert scrape()["riserd_healthy"].value == 1

        bench.simulator.go_offline()
        bench.wait_for(lambda _: health.Check(health_pb2.HealthCheckRequest()).status != serving)
        bench.wait_for(lambda _: "riserd_alarm" in scrape())
        assert {f"riserd_{name}" for name in METRICS} - scrape().keys() == {
            "riserd_last_ejection_timestamp_seconds"
        }
        exit_status, shown = doctor()
        assert exit_status == 1
        assert "fix: start MinKNOW" in shown.splitlines()[-1]
        bench.simulator.come_online()
    bench.wait_for(lambda status: status.healthy)


def test_the_doctor_names_the_first_layer_that_fails(live, keys, tmp_path, capsys):
    assert riserctl(["--address", str(tmp_path / "none.sock"), "doctor"]) == 1
    assert capsys.readouterr().out.startswith("FAILED  socket")

    bench = live(channels=4, chunk_seconds=5, speed=1)

    def assert_fails(name, fix):
        last = bench.client.diagnose().checks[-1]
        assert (last.name, last.outcome) == (name, "failed")
        assert fix in last.fix

    assert_fails("chunks", "break_reads_after_seconds")
    bench.simulator.position.start_run(dna=True)
    assert_fails("kit", "direct RNA protocol")
    (bench.simulator.directory / "minknow/token.json").unlink()
    assert_fails("token", "group that owns")
    authority = bench.simulator.directory / "minknow/ca.crt"
    authority.write_bytes((keys / "ca.crt").read_bytes())
    assert_fails("ca", "each host makes its own CA")
    authority.unlink()
    assert_fails("ca", "set minknow_ca")


def test_a_client_certificate_may_read_and_only_a_named_one_may_steer(keys, tmp_path):
    port = free_port()
    certified = {"tls_client_ca": keys / "ca.crt", "tls_operators": "ada"}
    settings = Settings(socket=tmp_path / "s", **tls_settings(keys, port), **certified)
    read, change = "/riserd.v1.Control/GetStatus", "/riserd.v1.Control/AddedNextYear"
    echo = grpc.unary_unary_rpc_method_handler(lambda request, context: request)
    handlers = grpc.method_handlers_generic_handler(
        "riserd.v1.Control", {"GetStatus": echo, "AddedNextYear": echo}
    )
    with serve({"riserd.v1.Control": lambda server: server.add_generic_rpc_handlers([handlers])}, settings):
        for name, codes in (
            ("ada", [CODES.OK, CODES.OK]),
            ("guest", [CODES.OK, CODES.PERMISSION_DENIED]),
            ("stranger", [CODES.UNAVAILABLE] * 2),
            (None, [CODES.UNAVAILABLE] * 2),
        ):
            own = (keys / f"{name}.crt", keys / f"{name}.key") if name else ()
            with open_channel(f"tcp://localhost:{port}", Credentials(keys / "ca.crt", None, *own)) as channel:
                assert [code_of(channel, method) for method in (read, change)] == codes, name


def test_weak_or_mismatched_secrets_stop_the_start(keys, tmp_path):
    token = tmp_path / "token"
    for text, mode, cause in (("", 0o600, "at least 20"), ("x" * 40, 0o644, "chmod")):
        token.write_text(text)
        token.chmod(mode)
        with pytest.raises(InputError, match=cause):
            AccessControl(Settings(token_file=token))
    with pytest.raises(InputError, match="the same token"):
        AccessControl(Settings(token_file=keys / "reader", read_only_token_file=keys / "reader"))
    with pytest.raises(InputError, match="the key of"):
        tls_credentials(Settings(tls_certificate=keys / "server.crt", tls_key=keys / "ada.key"))
