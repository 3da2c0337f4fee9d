"""A real TensorBoard server, and what it answers."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request

from tests.support.processes import eventually

LOADERS = ("rust", "python")
SERIES_ROUTES = {
    "scalars": "scalars",
    "audio": "audio",
    "images": "images",
    "text": "text",
    "histograms": "histograms",
    "pr_curves": "pr_curves",
    "mesh": "meshes",
}


class Server:
    def __init__(self, logdir, loader, *flags):
        """`flags` override the usual ones. Without a `logdir`, they hold a --logdir_spec."""
        self.loader = loader
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._url = None
        unsampled = ",".join(f"{plugin}=100000" for plugin in SERIES_ROUTES)
        self._process = subprocess.Popen(
            [
                *(sys.executable, "-m", "tensorboard.main", f"--logdir={logdir or ''}"),
                *("--host=127.0.0.1", "--port=0", "--reload_interval=1"),
                f"--load_fast={str(loader == 'rust').lower()}",
                f"--samples_per_plugin={unsampled}",
                *flags,
            ],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __repr__(self):
        return f"<TensorBoard, {self.loader} loader>"

    def stop(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._log.close()

    @property
    def pid(self):
        return self._process.pid

    @property
    def url(self):
        def announced():
            self._log.seek(0)
            text = self._log.read()
            found = re.search(r"at (http://127\.0\.0\.1:\d+\S*)/", text)
            assert found, text
            return found[1]

        self._url = self._url or eventually(announced)
        return self._url

    def fetch(self, route, query=""):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/data/plugin/{route}?{query}", timeout=30) as response:
            return response.read()

    def get(self, route, **query):
        return json.loads(self.fetch(route, urllib.parse.urlencode(query)))

    def tags(self, plugin, run="."):
        return set(self.get(f"{plugin}/tags").get(run, ()))

    def scalars(self, tag, run="."):
        return [(step, float(v)) for _, step, v in self.get("scalars/scalars", run=run, tag=tag)]

    def all_scalars(self, run="."):
        """Every scalar series that has a point."""
        series = {tag: self.scalars(tag, run) for tag in self.tags("scalars", run)}
        return {tag: points for tag, points in series.items() if points}

    def media(self, plugin, tag, run="."):
        """The step and the bytes of each clip or image."""
        route = f"{plugin}/individual{'Audio' if plugin == 'audio' else 'Image'}"
        listing = self.get(f"{plugin}/{plugin}", run=run, tag=tag)
        return [(item["step"], self.fetch(route, item["query"])) for item in listing]

    def sessions(self):
        request = {"startIndex": 0, "sliceSize": 100, "allowedStatuses": [0, 1, 2, 3]}
        return self.get("hparams/session_groups", request=json.dumps(request))["sessionGroups"]

    def everything(self, fingerprint=lambda plugin, content: hashlib.sha1(content).hexdigest()):
        """Every series of every run, as {(run, plugin, tag): [(wall time, step, content)]}."""
        self.get("timeseries/tags")
        found = {}
        for plugin, route in SERIES_ROUTES.items():
            for run, tags in self.get(f"{plugin}/tags").items():
                for tag in tags:
                    answer = self.get(f"{plugin}/{route}", run=run, tag=tag)
                    items = answer[run] if plugin == "pr_curves" else answer
                    found[run, plugin, tag] = [
                        self._point(run, plugin, tag, i, fingerprint) for i in items
                    ]
                    if plugin == "mesh":  # a step's three parts come in no fixed order
                        found[run, plugin, tag].sort()
        return found

    def _point(self, run, plugin, tag, item, fingerprint):
        if isinstance(item, list):
            return item[0], item[1], json.dumps(item[2])
        wall_time, step, query = item.pop("wall_time"), item.pop("step"), item.pop("query", "")
        item.pop("contentType", None)  # the loaders differ, and browsers go by the content
        if plugin == "mesh":
            part = ("VERTEX", "FACE", "COLOR")[item["content_type"] - 1]
            query = urllib.parse.urlencode(
                {"run": run, "tag": tag, "step": step, "content_type": part}
            )
            item["data"] = hashlib.sha1(self.fetch("mesh/data", query)).hexdigest()
        elif plugin in ("audio", "images"):
            route = f"{plugin}/individual{'Audio' if plugin == 'audio' else 'Image'}"
            item["data"] = fingerprint(plugin, self.fetch(route, query))
        return wall_time, step, json.dumps(item, sort_keys=True)
