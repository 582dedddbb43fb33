import shutil
import subprocess

import pytest

from tests.conftest import require
from tests.support.servers import HOST, free_port


@pytest.fixture
def tls(start_server, tmp_path):
    """The port and certificate of a server that speaks TLS."""
    require(shutil.which("openssl"), "no openssl: apt install openssl")
    key, cert, port = tmp_path / "key", tmp_path / "cert", free_port()
    names = f"subjectAltName=IP:{HOST},DNS:redis.test"
    command = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext {names}"
    files = ["-keyout", key, "-out", cert]
    subprocess.run(["openssl", *command.split(), *files], check=True, capture_output=True)
    start_server(
        f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}", "tls-auth-clients no"
    )
    return port, cert
