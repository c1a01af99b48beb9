"""A web server on this machine for the tests of downloads, and files for it to serve."""

import http.server
import io
import threading
import zipfile

import numpy as np
import pytest


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        if self.path not in server.files:
            self.send_error(404)
            return
        content, server.cuts = server.files[self.path], server.cuts - 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:-1] if server.cuts >= 0 else content)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True, name="site")
def site_fixture(tmp_path, monkeypatch):
    """It stands in for every default address. Its first `cuts` answers break off."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cuts = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MINIGRAPH_DATA_MIRROR", server.url)
        monkeypatch.delenv("MXNET_GLUON_REPO", raising=False)
        monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def idx(values):
    sizes = np.array(values.shape, ">u4").tobytes()
    return bytes([0, 0, 8, values.ndim]) + sizes + values.astype("u1").tobytes()
