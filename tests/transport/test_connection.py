"""Credentials, region, endpoint, TLS and proxies, as the AWS SDK would find them."""

import contextlib
import http.server
import json
import socket
import socketserver
import ssl
import sys
import threading
from datetime import UTC, datetime, timedelta

import boto3
import pytest
import trustme
import urllib3
from botocore.parsers import ResponseParserError
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sqslab import Lab
from suisha import App, BrokerError, EnqueueError
from suisha._transport import refusals
from suisha._transport.sdk import translated
from tests.support import logged, wait_for, working

SECRET = "sqslab-secret"


def send(app=None, queue="default"):
    return (app or App()).remote("x", queue=queue).enqueue()


@pytest.fixture
def no_keys(lab, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@contextlib.contextmanager
def relay(lab, tls=None):
    """Passes connections on to the lab: as its TLS front, or else as a plain proxy."""
    seen = []

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65_536):
                seen.append(data)
                sink.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            port = int(lab.endpoint.rpartition(":")[2])
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                near = self.request
                if tls:
                    near = stack.enter_context(tls.wrap_socket(near, server_side=True))
                far = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                threading.Thread(target=pump, args=(far, near), daemon=True).start()
                pump(near, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", seen
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["process", "file"])
def test_work_goes_on_while_credentials_rotate(source, lab, no_keys, tmp_path, monkeypatch):
    keys, config = tmp_path / "keys", tmp_path / "config"
    config.write_text(f"[default]\ncredential_process = {sys.executable} show.py\n")
    (tmp_path / "show.py").write_text("print(open('keys').read())")
    if source == "process":
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    else:
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))

    def rotate(n):
        as_json = json.dumps({"Version": 1, "AccessKeyId": f"key{n}", "SecretAccessKey": SECRET})
        as_ini = f"[default]\naws_access_key_id = key{n}\naws_secret_access_key = {SECRET}\n"
        keys.write_text(as_json if source == "process" else as_ini)
        lab.set(expired_keys=[f"key{old}" for old in range(n)])

    app, ran = App(), []
    job = app.job(name="job")(lambda n: ran.append(n))
    rotate(0)
    with working(app):
        for n in range(4):
            rotate(n)
            job.enqueue(n)
            assert lab.wait_empty("default", 30)
    assert ran == [0, 1, 2, 3]


@contextlib.contextmanager
def sts():
    """Gives new keys for each AssumeRole, and lists the regions that those were signed for."""
    regions = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            regions.append(self.headers["authorization"].split("/")[2])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                f"<R><AssumeRoleResult><Credentials><AccessKeyId>key{len(regions)}</AccessKeyId>"
                f"<SecretAccessKey>{SECRET}</SecretAccessKey><SessionToken>token</SessionToken>"
                "<Expiration>2199-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult>"
                "</R>".encode()
            )

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", regions
        server.shutdown()


@pytest.mark.parametrize("source", ["argument", "variable", "address"])
def test_sts_is_asked_in_the_same_region_when_keys_have_expired(
    lab, no_keys, tmp_path, monkeypatch, source
):
    (tmp_path / "config").write_text(
        "[default]\nrole_arn = arn:aws-cn:iam::000000000000:role/worker\nsource_profile = base\n"
        "[profile base]\naws_access_key_id = base\naws_secret_access_key = base\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "cn-north-1" if source == "variable" else "")
    options = {
        "argument": {"region": "cn-north-1"},
        "address": {"queue_urls": {"default": "arn:aws-cn:sqs:cn-north-1:000000000000:default"}},
    }
    with sts() as (endpoint, regions):
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", endpoint)
        send(app := App(**options.get(source, {})))
        lab.set(expired_keys=["key1"])
        send(app)
    assert regions == ["cn-north-1"] * 2


@pytest.mark.parametrize("skew", [1200, -1200])
def test_a_wrong_clock_is_corrected_from_the_reply(lab, skew, caplog):
    lab.set(clock_skew_s=skew)
    app = App()
    for _ in range(3):
        send(app)
    assert lab.ledger("default")["sent"] == 3
    assert sum(lab.requests().values()) <= 5
    assert len(logged(caplog, "clock is")) == 1


def test_a_session_supplies_keys_and_region(lab, no_keys, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    app = App(session=boto3.Session("id", SECRET, region_name="ap-northeast-1"))
    with pytest.raises(EnqueueError, match="does not exist in ap-northeast-1"):
        send(app, "missing")


def test_endpoints_come_from_the_argument_then_the_services_variable(lab, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    send(App(endpoint_url=lab.endpoint))
    monkeypatch.setenv("AWS_ENDPOINT_URL_SQS", lab.endpoint)
    send()
    assert lab.ledger("default")["sent"] == 2


@pytest.mark.parametrize(
    "address",
    ["arn:aws:sqs:eu-west-1:000000000000:default", "http://127.0.0.1:9/000000000000/default"],
)
def test_a_url_or_arn_needs_no_lookup(lab, address):
    send(App(queue_urls={"q": address}, queue_prefix="unused-"), "q")
    assert lab.requests() == {"SendMessageBatch": 1}


def test_tls_trusts_only_the_bundle(lab, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with relay(lab, context) as (address, _):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{address}")
        with pytest.raises(EnqueueError, match=r"not trusted.*AWS_CA_BUNDLE"):
            send()
        monkeypatch.setenv("AWS_CA_BUNDLE", "nowhere.pem")
        with pytest.raises(EnqueueError, match=r"nowhere\.pem cannot be read"):
            send()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        send()
    assert lab.ledger("default")["sent"] == 1


def lax_authority():
    """Its certificate has no key usage, as is common with a company's own."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=Company"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return trustme.CA.from_pem(certificate.public_bytes(pem), private)


def test_an_authority_that_botocore_takes_is_taken(lab, sqs, tmp_path, monkeypatch):
    authority, context = lax_authority(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    usual = ssl.create_default_context

    def as_in_python_3_13(*arguments, **options):
        made = usual(*arguments, **options)
        made.verify_flags |= ssl.VERIFY_X509_STRICT
        return made

    if sys.version_info < (3, 13):
        monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    with relay(lab, context) as (address, _):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{address}")
        with contextlib.closing(sqs()) as client:
            client.get_queue_url(QueueName="default")
        send()
        monkeypatch.setenv(
            "AWS_ENDPOINT_URL", f"https://{address.replace('127.0.0.1', 'localhost')}"
        )
        with pytest.raises(EnqueueError, match=r"not trusted.*Hostname mismatch"):
            send()
    assert lab.ledger("default")["sent"] == 1


def test_a_proxy_is_used_unless_the_host_is_exempt(lab, monkeypatch):
    with relay(lab) as (address, seen):
        monkeypatch.setenv("HTTP_PROXY", address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        send()
        assert not seen
        monkeypatch.delenv("NO_PROXY")
        with contextlib.suppress(EnqueueError):  # sqslab is no proxy, and may refuse the form.
            send()
        assert wait_for(lambda: seen)[0].startswith(f"POST {lab.endpoint}".encode())


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"AWS_ACCESS_KEY_ID": None}, "No AWS credentials were found. Set AWS_PROFILE"),
        ({"AWS_REGION": None, "AWS_DEFAULT_REGION": None}, "Set AWS_REGION"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "did not accept the credentials"),
        ({"AWS_SESSION_TOKEN": "pasted\r\nhost: twice"}, "holds a line break"),
        ({"AWS_PROFILE": "absent"}, r"profile \(absent\) could not be found"),
        ({"SUISHA_QUEUE_PREFIX": "no-"}, '"no-default" does not exist.*suisha queues create'),
    ],
)
def test_a_fault_in_the_set_up_names_its_fix(lab, monkeypatch, variables, fix):
    for name, value in variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    with pytest.raises(EnqueueError, match=fix) as caught:
        send()
    assert not caught.value.maybe_sent


def test_a_denial_names_the_missing_action(lab):
    lab.set(denied=["SendMessage"])
    with pytest.raises(EnqueueError, match='Allow sqs:SendMessage on queue "default"'):
        send()


@pytest.mark.parametrize(
    ("status", "header", "body", "code", "transient"),
    [
        (403, "", '{"__type": "com.amazonaws.sqs#RequestThrottled"}', "RequestThrottled", True),
        (400, "", '{"__type": "a#ThrottlingException", "Message": "x"}', "Throttling", True),
        (400, "", '{"__type": "a#KmsThrottled"}', "KmsThrottled", True),
        (403, "", '{"__type": "a#AccessDeniedException"}', "AccessDenied", False),
        (400, "AWS.SimpleQueueService.NonExistentQueue;Sender", "{}", "QueueDoesNotExist", False),
        (502, "", "<html>Bad gateway</html>", "HTTP 502", True),
    ],
)
def test_errors_are_classified_by_code(status, header, body, code, transient):
    error = refusals.of_reply(status, header, body.encode())
    assert (error.code, error.transient) == (code, transient)


@pytest.mark.parametrize(
    "error",
    [
        urllib3.exceptions.SSLError("bad record mac"),
        urllib3.exceptions.DecodeError("not gzip"),
        ssl.SSLEOFError("cut"),
        ConnectionResetError(),
        ResponseParserError("half a document"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_what_botocore_lets_through_from_s3_or_sns_is_a_transient_error(error):
    with pytest.raises(BrokerError, match=type(error).__name__) as caught, translated("a", "b"):
        raise error
    assert caught.value.transient


def test_a_worker_does_its_work_over_tls(monkeypatch):
    with Lab(tls=True) as lab:
        for name, value in (lab.env | {"SUISHA_BROKER": "sqs"}).items():
            monkeypatch.setenv(name, value)
        lab.create("default", dead_letters="default-dead")
        lab.set(lost_reply_rate=0.05, only=["SendMessageBatch", "DeleteMessageBatch"])
        app, ran = App(), set()
        job = app.job(name="job")(lambda n, text: ran.add(n))
        app.enqueue_many(job.prepare(n, "x" * n * 300) for n in range(300))
        with working(app):
            assert lab.wait_empty("default", 60)
    assert (lab.endpoint[:6], ran) == ("https:", set(range(300)))
