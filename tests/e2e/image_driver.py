"""Decodes and cuts pictures through tests/engine/image/image_driver.cc."""

import json
import subprocess

import numpy as np

from paths import BUILD


class Refused(Exception):
    pass


class Driver:
    """On leaving, it must have ended well and have written nothing to standard error."""

    def __init__(self, folder):
        self.folder = folder
        with (folder / "stderr").open("w") as errors:
            self.process = subprocess.Popen(
                [BUILD / "image_driver"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert (self.process.returncode, (self.folder / "stderr").read_text()) == (0, "")

    def ask(self, **request):
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise Refused(answer["error"])
        return answer

    def put(self, file):
        (self.folder / "in").write_bytes(file)
        return self.folder / "in"

    def pixels(self, **request):
        sizes = self.ask(to=self.folder / "out", **request)["sizes"]
        with (self.folder / "out").open("rb") as out:
            return [np.fromfile(out, np.uint8, h * w * 3).reshape(h, w, 3) for w, h in sizes]

    def size(self, file):
        return tuple(self.ask(size=self.put(file))["size"])

    def decode(self, file, **resizing):
        return self.pixels(decode=self.put(file), **resizing)[0]

    def cut(self, file):
        return self.pixels(cut=self.put(file))
