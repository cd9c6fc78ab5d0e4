"""Azure's own emulator on loopback, and just enough of a client to fill it."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import secrets
from dataclasses import dataclass
from urllib.parse import quote

from harness import CHECKOUT

from bench.buckets import listening
from bench.pharos import free_port

NODE = CHECKOUT / ".deps" / "build" / "bin" / "node"
PROGRAM = CHECKOUT / ".deps" / "azurite" / "node_modules" / ".bin" / "azurite-blob"
ACCOUNT = "ocean"


@dataclass(frozen=True)
class Azure:
    port: int
    key: str

    def settings(self):
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{self.port}/{ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": self.key,
            "no_proxy": "*",
        }

    def create(self, container, headers=None):
        self.send("PUT", container, restype="container", headers=headers)

    def send(self, method, path, body=b"", restype=None, headers=None):
        path = f"/{ACCOUNT}/{quote(path)}"
        headers = (headers or {}) | {
            "x-ms-blob-type": "BlockBlob",
            "x-ms-date": email.utils.formatdate(usegmt=True),
            "x-ms-version": "2021-08-06",
        }
        lines = [method, "", "", str(len(body) or ""), *[""] * 8]
        lines += [f"{name}:{value}" for name, value in headers.items()] + [f"/{ACCOUNT}{path}"]
        if restype:
            lines.append(f"restype:{restype}")
            path += f"?restype={restype}"
        mac = hmac.digest(base64.b64decode(self.key), "\n".join(lines).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(mac).decode()}"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body or None, headers)
            response = connection.getresponse()
            content = response.read()
        assert response.status < 300, content
        return content


@contextlib.contextmanager
def azurite():
    server = Azure(free_port(), base64.b64encode(secrets.token_bytes(64)).decode())
    program = [NODE, PROGRAM, "--blobHost", "127.0.0.1", "--blobPort", str(server.port)]
    program += ["--inMemoryPersistence", "--disableTelemetry", "--silent"]
    with listening(program, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{server.key}"}, server.port, "/"):
        yield server
