"""Where credentials come from, and where they must not go. Every endpoint is a server of the test's own."""

import http.server
import json
import logging
import os
import pickle
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from bucket_server import HOST, KEY, SECRET, Bucket
from bucket_support import ROWS, run, small_index

import ecp

EXPIRY = "2999-01-01T00:00:00Z"


class Lender(http.server.BaseHTTPRequestHandler):
    """Answers as STS, a container's agent and the instance metadata service do."""

    def answer(self):
        self.server.asked.append((self.path, self.headers.get("Authorization")))
        keys = {"AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": EXPIRY}
        status, body = 200, json.dumps(keys | {"Token": "lent"})
        if "WebIdentityToken=good" in self.path:
            fields = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "lent"}).items())
            result = "AssumeRoleWithWebIdentityResult"
            body = f"<Response><{result}><Credentials>{fields}</Credentials></{result}></Response>"
        elif "WebIdentityToken" in self.path:
            token = self.path.split("WebIdentityToken=")[1]
            status, body = 400, f"<Error><Code>InvalidIdentityToken</Code><Message>{token}</Message></Error>"
        elif self.path.endswith(("/token", "credentials/")):
            body = "name"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def lender(bucket, monkeypatch):
    """With it, `x.ecp` exists and the environment has no keys."""
    small_index(bucket)
    bucket.requests.clear()
    with http.server.ThreadingHTTPServer((HOST, 0), Lender) as server:
        server.asked, server.url = [], f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        yield server
        server.shutdown()


def signer(bucket, **options):
    """The key and the token with which an index is asked for."""
    bucket.fault = lambda _: 403
    with pytest.raises(OSError, match="403"):
        ecp.open(bucket.url("x.ecp"), storage_options=options)
    headers = bucket.requests[-1].headers
    return headers["authorization"].split("Credential=")[1].split("/")[0], headers.get("x-amz-security-token")


def test_the_metadata_service_is_asked_only_when_turned_on(bucket, lender, monkeypatch):
    assert "ECP_INSTANCE_METADATA=true" in run("count", bucket.url("x.ecp"), code=2).stderr
    with pytest.raises(ValueError, match="no credentials were found"):
        ecp.build(ROWS, bucket.url("y.ecp"))
    assert not bucket.requests
    assert len(ecp.open(bucket.url("x.ecp"), storage_options={"anonymous": True})) == 60
    for half in (
        {"access_key_id": KEY},
        {"web_identity_token_file": "f"},
        {"container_credentials_full_uri": lender.url},
    ):
        with pytest.raises(ValueError, match="AWS_"):
            ecp.open(bucket.url("x.ecp"), storage_options=half)
    assert not lender.asked
    monkeypatch.setenv("ECP_INSTANCE_METADATA", "true")
    assert signer(bucket) == (KEY, "lent") and lender.asked[0][0] == "/latest/api/token"


def test_options_outrank_the_environment_and_that_a_profile(bucket, lender, monkeypatch):
    Path("config").write_text(
        f"[profile work]\nendpoint_url = {bucket.endpoint}\ns3 =\n  max_size = 9\n[profile sso]\nsso_session = x\n"
    )
    keys = "[{0}]\naws_access_key_id = {0}\naws_secret_access_key = a/b+c=\n"
    Path("credentials").write_text(keys.format("default") + keys.format("work"))
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    assert signer(bucket) == ("default", None)
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert signer(bucket) == ("work", None)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "ambient\n")
    assert signer(bucket) == ("ambient", "ambient")
    assert signer(bucket, profile="default") == ("default", None)
    assert signer(bucket, AWS_ACCESS_KEY_ID="given", secret="given") == ("given", None)
    for options, cause in [({"profile": "sso"}, "export-credentials"), ({"profile": "nil"}, "no AWS profile")]:
        with pytest.raises(ValueError, match=cause):
            signer(bucket, **options)
    assert not lender.asked


def test_a_web_identity_and_a_container_lend_their_keys_once(bucket, lender, monkeypatch):
    Path("token").write_text("good")
    container = {"container_credentials_full_uri": f"{lender.url}/pod", "container_authorization_token_file": "token"}
    assert signer(bucket, **container) == (KEY, "lent") and lender.asked == [("/pod", "good")]
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/r")
    assert signer(bucket) == signer(bucket) == (KEY, "lent") and len(lender.asked) == 2
    Path("token").write_text("hidden")
    error = run("-vv", "count", bucket.url("x.ecp"), code=1).stderr
    assert "InvalidIdentityToken" in error and "hidden" not in error


def test_storage_options_serve_every_call_and_no_secret_is_kept(bucket, lender, caplog):
    caplog.set_level(logging.DEBUG)
    index = small_index(bucket, "y.ecp", storage_options=bucket.options)
    index.delete([1])
    index.copy(bucket.url("z.ecp"))
    assert ecp.verify(index.url, storage_options=bucket.options)["rows"] == 59
    ecp.create(bucket.url("w.ecp"), 4, storage_options=bucket.options).add(ROWS[:2])
    flags = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    logs = run("-vv", "export", index.url, "--output", "out.npy", *flags).stderr + caplog.text + repr(index)
    with pytest.raises(OSError, match="SignatureDoesNotMatch") as refusal:
        ecp.open(index.url, storage_options=bucket.options | {"secret_access_key": SECRET + "!"})
    kept = b"".join([pickle.dumps(index), logs.encode(), str(refusal.value).encode(), *map(bucket.get, bucket.keys())])
    assert SECRET.encode() not in kept and KEY.encode() not in kept and b"Signature=" not in kept
    assert bucket.endpoint.encode() in pickle.dumps(index) and not lender.asked


def test_a_langchain_store_keeps_no_secret(bucket):
    embedding = pytest.importorskip("langchain_core.embeddings").DeterministicFakeEmbedding(size=4)
    store = ecp.langchain.EcpVectorStore(bucket.url("notes.ecp"), embedding, storage_options=bucket.options)
    store.add_texts(["one", "two"], ids=["a", "b"])
    signed = ecp.langchain.EcpVectorStore(bucket.http_url("notes.ecp") + "?token=hidden", embedding)
    for kept in map(pickle.dumps, (store, signed)):
        assert SECRET.encode() not in kept and b"hidden" not in kept
        assert pickle.loads(kept).similarity_search("two", k=1)[0].id == "b"
    with pytest.raises(ValueError, match="has the metric") as refusal:
        ecp.langchain.EcpVectorStore(bucket.http_url("notes.ecp") + "?token=hidden", embedding, metric="l2")
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"endpoint_uri": "x"}, "not a storage option; use one of"),
        ({"endpoint_url": "localhost:9"}, "must be a plain URL"),
        ({"timeout": "soon"}, "number of seconds"),
        ({"allow_http": False}, "use https://"),
        ({"access_key_id": "a\nb", "secret_access_key": "c"}, "no key has"),
    ],
)
def test_a_bad_option_is_refused(bucket, options, cause):
    with pytest.raises(ValueError, match=cause):
        ecp.open(bucket.url("x.ecp"), storage_options=options)


def test_no_proxy_is_used_for_this_host(bucket, lender, monkeypatch):
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, lender.url)
    assert run("count", bucket.url("x.ecp"), "--storage-option", "anonymous").stdout == "60\n" and not lender.asked


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_certificate_is_checked(bucket, monkeypatch):
    small_index(bucket)
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    make += f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    subprocess.run(["openssl", *make.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    accept = bucket.get_request
    monkeypatch.setattr(bucket, "get_request", lambda: (context.wrap_socket((pair := accept())[0], True), pair[1]))
    url = bucket.http_url("x.ecp").replace("http:", "https:")
    with pytest.raises(OSError, match="certificate"):
        ecp.open(url)
    monkeypatch.setenv("AWS_CA_BUNDLE", os.path.abspath("cert.pem"))
    assert ecp.open(url).search(ROWS[3], k=1).ids == [3]
    assert ecp.open(bucket.url("x.ecp"), storage_options={"endpoint_url": url.split("/test")[0]}).delete([1]) == 1


def test_an_open_index_is_read_through_its_own_options(bucket, weed, monkeypatch):
    small_index(bucket)
    source = ecp.open(bucket.url("x.ecp"), storage_options=bucket.options)
    with Bucket(weed) as other:
        monkeypatch.setenv("AWS_ENDPOINT_URL", other.endpoint)
        copy = ecp.build(source, "copy.ecp", storage_options=bucket.options)
        assert copy.search(source, k=1).ids.tolist() == source.search(ROWS, k=1).ids.tolist()
        with pytest.raises(ValueError, match="ecp was opened with other storage_options"):
            ecp.build(source, "other.ecp")
        with pytest.raises(ValueError, match="ecp was opened with other storage_options"):
            copy.add(source, replace=True, storage_options=other.options)
        assert not other.requests
