"""A stand-in for the hub on this machine, with the replies that its API documents."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

_API = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?")
_FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
_PAGE = 2


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        # A (name, revision) has its commit, files and card. `busy` has the statuses to give first, by part of a path.
        self.revisions, self.busy, self.fetched, self.asked = {}, {}, [], 0
        # The bytes that were sent as parts of files.
        self.ranged = 0

    def push(self, name, folder, card=None, tag="main"):
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
        }
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.revisions[name, tag] = self.revisions[name, commit] = commit, files, card
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        hub.asked += 1
        for part, statuses in hub.busy.items():
            if part in self.path and statuses:
                return self._reply(statuses.pop(), Retry_After=0)
        api, file = _API.fullmatch(address.path), _FILE.fullmatch(address.path)
        name, revision = (api[1], api[3] or "main") if api else (file[1], file[2]) if file else ("", "")
        if (found := hub.revisions.get((name, unquote(revision)))) is None:
            return self._reply(
                404, X_Error_Code="RevisionNotFound" if (name, "main") in hub.revisions else "RepoNotFound"
            )
        commit, files, card = found
        if file:
            if (data := files.get(unquote(file[3]))) is None:
                return self._reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
            if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                hub.ranged += len(part := data[int(wanted[1]) : int(wanted[2]) + 1])
                return self._reply(206, part)
            hub.fetched += [unquote(file[3])] if self.command == "GET" else []
            return self._reply(200, data, X_Repo_Commit=commit, ETag=f'"{hashlib.sha1(data).hexdigest()}"')
        if api[2] != "tree":
            info = {"id": name, "sha": commit, "cardData": card, "siblings": [{"rfilename": each} for each in files]}
            return self._reply(200, json.dumps(info).encode())
        first = int(parse_qs(address.query).get("cursor", [0])[0])
        page = [{"type": "file", "path": each, "size": len(files[each]), "oid": "0" * 40} for each in sorted(files)]
        link = (
            {"Link": f'<{hub.address}{address.path}?cursor={first + _PAGE}>; rel="next"'}
            if first + _PAGE < len(page)
            else {}
        )
        return self._reply(200, json.dumps(page[first : first + _PAGE]).encode(), **link)

    do_HEAD = do_GET
