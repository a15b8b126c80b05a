import shutil
import ssl
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

import pytest


def get(connection, path):
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read()


def test_it_listens_on_loopback_and_serves_the_model(address, exports):
    assert urlsplit(address).hostname == "127.0.0.1"
    assert get(HTTPConnection(urlsplit(address).netloc), "/imunet.onnx") == (
        200,
        (exports / "imunet.onnx").read_bytes(),
    )


@pytest.mark.parametrize(
    "path",
    [
        "/../imunet/report/assets/trip.js",
        "/%2e%2e/imunet/report/assets/trip.js",
        "/web/",
        "/make_vectors.py",
        "/%00.js",
    ],
)
def test_it_serves_nothing_else(address, exports, path):
    assert (exports.parent / "imunet/report/assets/trip.js").is_file()
    assert get(HTTPConnection(urlsplit(address).netloc), path)[0] == 404


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on PATH")
def test_https_goes_on_after_a_client_refuses_the_certificate(serve, exports):
    location = urlsplit(serve("--https")).netloc
    with pytest.raises(ssl.SSLCertVerificationError):
        get(HTTPSConnection(location), "/host.js")
    accepting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    accepting.check_hostname, accepting.verify_mode = False, ssl.CERT_NONE
    assert get(HTTPSConnection(location, context=accepting), "/host.js") == (200, (exports / "host.js").read_bytes())
