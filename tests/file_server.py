"""A file server on 127.0.0.1 that serves ranges, redirects /moved/X to /X, and can break off."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers["Range"]
        if self.path.startswith("/moved"):
            return self._reply(302, {"Location": self.path.removeprefix("/moved")})
        server.ranges.append(asked)
        if self.path not in server.files:
            return self._reply(404, {})
        body = server.files[self.path]
        if not (asked and server.serves_ranges):
            return self._reply(200, {}, body)
        start, size = int(asked.removeprefix("bytes=").removesuffix("-")), len(body)
        if start >= size:
            return self._reply(416, {"Content-Range": f"bytes */{size}"})
        return self._reply(206, {"Content-Range": f"bytes {start}-{size - 1}/{size}"}, body[start:])

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: self.server.cut_after])

    def log_message(self, *_):
        pass


@contextmanager
def serving(files):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.ranges, server.cut_after, server.serves_ranges = files, [], None, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
