"""An S3 server on loopback, and the environment that sends s3fs to it and nowhere else."""

import contextlib
import logging
import os
import threading
import urllib.request
from unittest import mock

KEY, SECRET = "AKIADUMMYKEY", "dummy-secret-that-must-not-be-shown"
BUCKET = "paceline"


class Server:
    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        self._app = create_backend_app("s3")
        self.intercept = lambda method, path: None
        """May return an HTTP status and an S3 error code, to answer in moto's place."""

    def __call__(self, request, start_response):
        if (failure := self.intercept(request["REQUEST_METHOD"], request["PATH_INFO"])) is None:
            return self._app(request, start_response)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        start_response(f"{failure[0]} Failed", [("Content-Type", "application/xml")])
        return [f"<Error><Code>{failure[1]}</Code><Message>{failure[1]}</Message></Error>".encode()]


@contextlib.contextmanager
def serving():
    from s3fs import S3FileSystem
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = Server()
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.port}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    with mock.patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ.update(variables)
        S3FileSystem.clear_instance_cache()
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(urllib.request.Request(f"{endpoint}/{BUCKET}", method="PUT")).close()
            yield app
        finally:
            S3FileSystem.clear_instance_cache()
            server.shutdown()
