"""A server on loopback for the pinned files, and logs under nuPlan's names that hold given tokens."""

import hashlib
import shutil
import sqlite3
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import yaml

from planner.datasets.selection import splits
from planner.evaluation import benchmarks


class Mirror(HTTPServer):
    def __init__(self, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.monkeypatch, self.files, self.asked, self.cuts_off = monkeypatch, {}, [], False

    def serve(self, pinned, content):
        self.files[f"/{pinned.repository}/{pinned.commit}/{pinned.path}"] = content

    def made_up(self, pinned, values):
        """Serves other content in the place of a file, and returns the pin for that."""
        self.serve(pinned, content := yaml.safe_dump(values).encode())
        return pinned._replace(sha256=hashlib.sha256(content).hexdigest())

    def make_up_split(self, **sides):
        pinned = self.made_up(splits.OFFICIAL_SPLIT, {"log_splits": sides})
        for module in (splits, benchmarks):
            self.monkeypatch.setattr(module, "OFFICIAL_SPLIT", pinned)

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (content := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if self.server.cuts_off else content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, home):
    """Downloads are kept in `home`, and no installed package has the files."""
    server = Mirror(monkeypatch)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("PLANNER_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PLANNER_HOME", str(home))
    monkeypatch.setattr("planner.support.downloads.find_spec", lambda _: None)
    try:
        yield server
    finally:
        server.stop()


def log_name(number):
    return f"2021.06.01.10.00.00_veh-10_{number:05d}_{number + 1:05d}"


def write_log(template, path, number, tagged=()):
    """A drive of its own, without other road users. From its 10th second on, its frames are the `tagged` ones."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(template, path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for table in ("lidar_box", "scenario_tag", "traffic_light_status"):
            database.execute(f"DELETE FROM {table}")
        rows = [row for (row,) in database.execute("SELECT rowid FROM lidar_pc ORDER BY timestamp")]
        tokens = [hashlib.sha256(f"{number} {row}".encode()).digest()[:8] for row in rows]
        for frame, (token, kind) in enumerate(tagged, start=200):
            tokens[frame] = bytes.fromhex(token)
            tag = "INSERT INTO scenario_tag (token, lidar_pc_token, type) VALUES (?1, ?1, ?2)"
            database.execute(tag, (tokens[frame], kind))
        later = (
            f"UPDATE lidar_pc SET token = ?, timestamp = timestamp + {number} * 3600000000 WHERE rowid = ?"
        )
        database.executemany(later, zip(tokens, rows, strict=True))
        database.commit()
        database.execute("VACUUM")
    return path
