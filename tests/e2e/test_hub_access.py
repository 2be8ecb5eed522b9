"""The hub client's tokens, certificates and proxies."""

import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

from hub_client import NEEDED, REPO, contents
from hub_client import client as client
from hub_client import dead_url as dead_url
from hub_client import hub as hub
from mock_hub import Fault, MockHub


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose certificate for 127.0.0.1 is certificate.pem."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def test_an_expired_token_blocks_only_what_needs_one(hub, client, tmp_path):
    hub.expired = "hf_expired"
    assert contents(client.resolve(HF_TOKEN=hub.expired)) == NEEDED
    assert client.log.count("the hub refuses the token") == 1 and hub.expired not in client.log
    assert sum("authorization" in request.headers for request in hub.requests) == 1
    assert "HF_TOKEN is valid" in client.error("org/private", HF_TOKEN=hub.expired)
    hub.token = "hf_right"
    client.move_to(tmp_path / "other")
    assert "gated" in client.error(HF_TOKEN=hub.expired) and "HF_TOKEN is valid" in client.log


def test_token_stays_with_the_hub(hub, client):
    hub.token = "hf_right"
    assert "gated (HTTP 401" in client.error() and "set HF_TOKEN" in client.log
    assert "gated (HTTP 403" in client.error(HF_TOKEN="hf_wrong") and "hf_wrong" not in client.log
    assert "HF_TOKEN" in client.error(HF_TOKEN="hf_two\nlines") and "hf_two" not in client.log
    assert contents(client.resolve(HF_TOKEN=hub.token)) == NEEDED
    sent = {(request.on_cdn, request.headers.get("authorization")) for request in hub.requests}
    assert sent == {(False, "Bearer hf_right"), (True, None)}


@pytest.mark.parametrize(
    ("location", "sent"),
    [
        ("http://127.0.0.1:{port}", True),
        ("http://localhost:{port}", False),
        ("http://127.0.0.1:{port}@localhost:{port}", False),
        ("http://127.0.0.1:{cdn_port}", False),
    ],
)
@pytest.mark.parametrize(("path", "method"), [("/revision/", "GET"), ("/config.json", "HEAD")])
def test_token_follows_no_redirect_to_another_host_or_port(
    hub, client, location, sent, path, method
):
    # The mock is the proxy too, so it gets every request, whatever host that names.
    origin = location.format(port=urlsplit(hub.url).port, cdn_port=urlsplit(hub.cdn_url).port)
    hub.faults.append(Fault(path, method, status=307, headers={"Location": f"{origin}/moved"}))
    client.error(HF_TOKEN="hf_secret", http_proxy=hub.url)
    [moved] = [request for request in hub.requests if request.path == "/moved"]
    assert ("hf_secret" in str(moved.headers)) == sent


def test_token_follows_no_redirect_to_plain_http(hub, client, tls, tmp_path):
    # The plain mock is the proxy, and so answers for the secure one's host and port.
    env = {"SSL_CERT_FILE": str(tmp_path / "certificate.pem"), "http_proxy": hub.url}
    with MockHub(tls=tls) as secure:
        location = secure.url.replace("https", "http") + "/moved"
        secure.faults.append(Fault("", status=307, headers={"Location": location}))
        client.error(HF_ENDPOINT=secure.url, HF_TOKEN="hf_secret", **env)
    [first], [moved] = secure.requests, hub.requests
    assert first.headers["host"] == moved.headers["host"]
    assert "hf_secret" in str(first.headers) and "hf_secret" not in str(moved.headers)


def test_certificates_are_checked(client, tls, tmp_path):
    certificate = tmp_path / "certificate.pem"
    with MockHub(tls=tls) as secure:
        secure.publish(REPO, NEEDED)
        assert "SSL_CERT_FILE" in client.error(HF_ENDPOINT=secure.url) and secure.requests == []
        for variable in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]:
            env = {variable: str(certificate), "HF_HOME": str(tmp_path / variable)}
            assert contents(client.resolve(HF_ENDPOINT=secure.url, **env)) == NEEDED


def test_proxy(hub, client, dead_url):
    hub.redirects = False
    env = {"HF_ENDPOINT": dead_url, "http_proxy": hub.url}
    assert f"{dead_url}: " in client.error(no_proxy="127.0.0.1", **env)
    assert contents(client.resolve(**env)) == NEEDED
