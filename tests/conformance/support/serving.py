"""A running `chaski serve`, on free ports of the loopback address."""

import http.client
import json
import re
import socket
import subprocess
import time

import openai
import program
from prometheus_client.parser import text_string_to_metric_families


class Server:
    def __init__(self, model, *flags, launcher=()):
        self._start(launcher, ("-m", model, "--port", 0, "--served-model-name", "m", *flags))

    @classmethod
    def with_arguments(cls, *arguments):
        """A server that is given nothing but these."""
        server = cls.__new__(cls)
        server._start((), arguments)
        return server

    def _start(self, launcher, arguments):
        command = [*launcher, program.PROGRAM, "serve", *arguments]
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
        log = ""
        while not (found := re.search(r"http://127.0.0.1:(\d+), and gRPC on port (\d+)", log)):
            line = self.process.stderr.readline()
            assert line, log
            log += line
        self.start_log = log
        self.port = int(found[1])
        self.address, self.grpc_address = (f"127.0.0.1:{port}" for port in found.groups())
        self.client = openai.OpenAI(
            base_url=f"http://{self.address}/v1", api_key="x", max_retries=0
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        self.log = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0, self.log

    def request(self, method, path, body=None, headers=None):
        """The response, with its whole body as `text`."""
        connection = http.client.HTTPConnection(self.address, timeout=120)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, data, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def post(self, path, status=200, **body):
        response = self.request("POST", path, body)
        assert response.status == status, response.text
        return json.loads(response.text)

    def events(self, path, **body):
        response = self.request("POST", path, body)
        assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8", response.text
        lines = response.text.removesuffix("data: [DONE]\n\n").split("\n\n")[:-1]
        return [json.loads(line.removeprefix("data: ")) for line in lines if line[0] != ":"]

    def send(self, path, **body):
        """A socket on which a request has been sent and nothing read."""
        data = json.dumps(body)
        client = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        client.sendall(
            f"POST {path} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
        )
        return client

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("GET", "/metrics").text)
        wanted = (f"vllm:{name}", {"model_name": "m"} | labels)
        (value,) = (s.value for f in families for s in f.samples if (s.name, s.labels) == wanted)
        return value

    def await_metric(self, name, value, **labels):
        deadline = time.monotonic() + 120
        while self.metric(name, **labels) != value:
            assert time.monotonic() < deadline, f"{name} never became {value}"
            time.sleep(0.01)
