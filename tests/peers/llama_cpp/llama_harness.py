"""llama.cpp's programs: those that .ci/install fetches, or else any on the path."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

_INSTALLED = Path(__file__).parents[3] / ".llama" / "bin"
_SECONDS = 120
# By default it keeps keys and values in 16 bits, which would hide small faults among its own rounding.
_EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]


def program(name):
    """Its absence skips the test, except in CI."""
    if not (found := shutil.which(name, path=_INSTALLED) or shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed: .ci/install fetches it")
    return found


def quantize(source, destination, kind):
    command = [program("llama-quantize"), source, destination, kind, "2"]
    result = subprocess.run(command, capture_output=True, errors="replace", timeout=_SECONDS)
    assert result.returncode == 0, result.stderr


class Server:
    def __init__(self, port):
        self._port = port

    def ask(self, path, **body):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            reply = connection.getresponse()
            text = reply.read().decode(errors="replace")
        if reply.status != 200:
            raise ConnectionError(text)
        return json.loads(text)

    def tokens(self, text, marked=False):
        return self.ask("/tokenize", content=text, parse_special=marked, add_special=False)["tokens"]

    def prompt(self, messages):
        """The tokens of a chat, by the template in the file."""
        text = self.ask("/apply-template", messages=messages)["prompt"]
        return self.ask("/tokenize", content=text, parse_special=True, add_special=True)["tokens"]

    def answer(self, messages):
        """Its likeliest, and whether it stopped by itself."""
        (choice,) = self.ask("/v1/chat/completions", messages=messages, temperature=0, max_tokens=40)["choices"]
        return choice["message"]["content"], choice["finish_reason"] == "stop"

    def greedy(self, ids, count, vocabulary, banned):
        """The tokens that follow, and each step's log-probabilities by token, which are from before any ban."""
        settings = {"temperature": 0, "n_probs": vocabulary, "return_tokens": True, "cache_prompt": False}
        bans = [[token, False] for token in banned]
        reply = self.ask("/completion", prompt=ids, n_predict=count, logit_bias=bans, **settings)
        steps = reply["completion_probabilities"]
        return reply["tokens"], [{each["id"]: each["logprob"] for each in step["top_logprobs"]} for step in steps]


@contextlib.contextmanager
def serving(model, *flags, context=256):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program("llama-server"), "--model", model, "--host", "127.0.0.1", "--port", port, *_EXACT, *flags]
    command += ["--ctx-size", context, "--parallel", 1, "--threads", 1, "--fit", "off", "--no-warmup", "--no-webui"]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as process,
    ):
        try:
            server, deadline = Server(port), time.monotonic() + _SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(ConnectionError):
                    server.ask("/health")
                    break
                time.sleep(0.02)
            else:
                pytest.fail("llama-server did not start")
            yield server
        finally:
            process.kill()
            log.seek(0)
            # pytest shows it if the test fails.
            print(log.read()[-3000:])
