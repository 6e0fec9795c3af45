"""As much of the Hugging Face hub as huggingface_hub needs to download from it."""

import hashlib
import json
import re
from urllib.parse import parse_qs

from scripted import Reply, Server, part_of

SMALLEST_LFS = 10_000
PAGE = 3


def hash_of(data):
    if len(data) >= SMALLEST_LFS:
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def entry_of(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": hash_of(data)[:40]}
    if len(data) >= SMALLEST_LFS:
        entry["lfs"] = {"oid": hash_of(data), "size": len(data), "pointerSize": 134}
    return entry


def refusal(status, code):
    return Reply(status, {"X-Error-Code": code, "X-Error-Message": f"the hub says {code}"})


class Hub(Server):
    """It has the repository org/model. Large files redirect to an nginx, as to a CDN."""

    def __init__(self, storage):
        super().__init__()
        self.storage = storage
        self.commits = {}
        self.branches = {}
        self.token = None  # If set, the repository is private.

    def push(self, folder, branch="main"):
        files = {
            str(path.relative_to(folder)): path.read_bytes()
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        }
        commit = hashlib.sha1(
            repr([entry_of(*file) for file in files.items()]).encode()
        ).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        for data in files.values():
            (self.storage.root / hash_of(data)).write_bytes(data)
        return commit

    def proper(self, request):
        found = re.fullmatch(
            r"/(?:api/models/)?org/model/(revision|tree|resolve)/(refs/pr/\d+|[^/]+)/?(.*)",
            request.path,
        )
        if not found or (
            self.token and request.headers.get("authorization") != f"Bearer {self.token}"
        ):
            return refusal(401, "RepoNotFound")
        action, revision, name = found.groups()
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return refusal(404, "RevisionNotFound")
        files = self.commits[commit]
        if action == "revision":
            siblings = [{"rfilename": name} for name in files]
            about = {"id": "org/model", "sha": commit, "siblings": siblings}
            return Reply(200, body=json.dumps(about).encode())
        if action == "tree":
            return self.page_of(request, files)
        if name not in files:
            return refusal(404, "EntryNotFound")
        return self.file_of(request, files[name], commit)

    def page_of(self, request, files):
        start = int(parse_qs(request.query).get("cursor", ["0"])[0])
        entries = [entry_of(*file) for file in files.items()]
        link = f'<{self.url}{request.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        headers = {"Link": link} if start + PAGE < len(entries) else {}
        return Reply(200, headers, json.dumps(entries[start : start + PAGE]).encode())

    def file_of(self, request, data, commit):
        tag = f'"{hash_of(data)}"'
        if len(data) < SMALLEST_LFS:
            reply = part_of(data, request.range)
            reply.headers |= {"ETag": tag, "X-Repo-Commit": commit}
            return reply
        location = f"{self.storage.url}/{hash_of(data)}?signature=SIGNED"
        linked = {"X-Linked-Etag": tag, "X-Linked-Size": len(data), "X-Repo-Commit": commit}
        return Reply(302, {"Location": location, **linked})
