"""A loopback stand-in for the comments of one GitHub pull request or GitLab merge request."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

TOKEN = "the-jobs-own-token"


class Server(ThreadingHTTPServer):
    """`interfere(method, path)` runs first, and may return (status, headers, body) to send."""

    def __init__(self, kind):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.is_github, self.url = kind == "github", f"http://127.0.0.1:{self.server_port}"
        self.author = "github-actions[bot]" if self.is_github else "project_3_bot"
        self.comments, self.requests, self.head, self.may_write = {}, [], None, True
        self.interfere = lambda method, path: None
        self._ids = count(100)

    def variables(self, pipeline=1, head="a" * 40):
        if self.is_github:
            names = {"API_URL": self.url, "REPOSITORY": "acme/app", "REF": "refs/pull/7/merge"}
            names |= {"ACTIONS": "true", "RUN_ID": pipeline, "TOKEN": TOKEN}
            return {f"GITHUB_{name}": str(value) for name, value in names.items()}
        names = {"API_V4_URL": self.url, "PROJECT_ID": 3, "MERGE_REQUEST_IID": 7}
        names |= {"PIPELINE_ID": pipeline, "COMMIT_SHA": head, "PROJECT_URL": f"{self.url}/app"}
        own = {f"CI_{name}": str(value) for name, value in names.items()}
        return own | {"GITLAB_CI": "true", "NOFLUKE_GITLAB_TOKEN": TOKEN}

    def add(self, body, author):
        number = next(self._ids)
        row = {"user": {"login": author}, "html_url": f"{self.url}/pull/7#{number}"}
        row = row if self.is_github else {"author": {"username": author}}
        self.comments[number] = row | {"id": number, "body": body.strip(), "by": author}
        return self.comments[number]

    @property
    def ours(self):
        return [row["body"] for row in self.comments.values() if row["by"] == self.author]

    def reply(self, method, path, query, body):
        request, every, one = (
            ("/repos/acme/app/pulls/7", "/repos/acme/app/issues/7/comments", "/issues/comments")
            if self.is_github
            else ("/projects/3/merge_requests/7", "/projects/3/merge_requests/7/notes", "/notes")
        )
        refused = 403, {}, {"message": "Resource not accessible by integration"}
        if method != "GET" and not self.may_write:
            return refused
        if len(body) > 65_536:
            return 422, {}, {"message": "Body is too long"}
        if path == "/user":
            return refused if self.is_github else (200, {}, {"username": self.author})
        if path == request and self.head:
            return 200, {}, {"head": {"sha": self.head}} if self.is_github else {"sha": self.head}
        if path == every:
            return (
                self._page(path, query)
                if method == "GET"
                else (201, {}, self.add(body, self.author))
            )
        if (found := re.search(rf"{one}/(\d+)$", path)) and int(found[1]) in self.comments:
            if method == "DELETE":
                del self.comments[int(found[1])]
                return 204, {}, None
            if method == ("PATCH" if self.is_github else "PUT"):
                self.comments[int(found[1])]["body"] = body.strip()
                return 200, {}, self.comments[int(found[1])]
        return 404, {}, {"message": "Not Found"}

    def _page(self, path, query):
        rows = list(self.comments.values())[:: 1 if self.is_github else -1]
        size, page = min(100, int(query.get("per_page", 20))), int(query.get("page", 1))
        link = f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
        more = {"Link": link} if self.is_github else {"X-Next-Page": page + 1}
        return 200, more if rows[page * size :] else {}, rows[(page - 1) * size : page * size]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        server, url = self.server, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        server.requests.append((self.command, url.path))
        token = self.headers["Authorization" if server.is_github else "PRIVATE-TOKEN"] or ""
        status, headers, body = (
            server.interfere(self.command, url.path)
            or server.reply(
                self.command, url.path, dict(parse_qsl(url.query)), sent.get("body", "")
            )
            if token.endswith(TOKEN)
            else (401, {}, {"message": "Bad credentials"})
        )
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(kind):
    with Server(kind) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
