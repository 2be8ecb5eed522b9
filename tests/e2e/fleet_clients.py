"""Clients of a balancer. Each keeps one connection, and none tries a request twice."""

import contextlib
import http.client
import json
import socket
import threading

import grpc

import certificates
from fleet import KEY, METADATA
from http_calls import ENDLESS, events
from server import PATIENCE, request, services

PROMPT = "Sardines swim in schools, and sardines swim in shoals. " * 3


class Grpc(contextlib.AbstractContextManager):
    protocol = "grpc"

    def __init__(self, port, authority=None):
        options = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
        options.append(("grpc.use_local_subchannel_pool", 1))
        if authority:
            credentials = certificates.for_grpc(authority)
            self._channel = grpc.secure_channel(f"127.0.0.1:{port}", credentials, options)
        else:
            self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self._stub = services.InferenceStub(self._channel)
        self._options = {"metadata": METADATA, "timeout": PATIENCE}

    def __exit__(self, *error):
        self._channel.close()

    def answer(self, streamed=False, prompt=PROMPT):
        """The fingerprint and the logprobs of a seeded sample."""
        message = request(prompt, 24, logprobs=0, sampling={"temperature": 1, "seed": 7})
        if streamed:
            replies = list(self._stub.GenerateStream(message, **self._options))
        else:
            replies = [self._stub.Generate(message, **self._options)]
        entries = [entry for r in replies for choice in r.choices for entry in choice.logprobs]
        return replies[-1].system_fingerprint, [entry.logprob for entry in entries]

    def endless(self, streamed=True):
        """The parts of a reply that takes minutes, and a function that abandons it."""
        message = request(ENDLESS["prompt"], ENDLESS["max_tokens"])
        if streamed:
            call = self._stub.GenerateStream(message, metadata=METADATA)
            return call, call.cancel
        call = self._stub.Generate.future(message, metadata=METADATA)
        return iter(call.result, None), call.cancel


class Http(contextlib.AbstractContextManager):
    protocol = "http"

    def __init__(self, port, authority=None):
        if authority:
            context = certificates.for_http(authority)
            self._connection = http.client.HTTPSConnection(
                "127.0.0.1", port, timeout=PATIENCE, context=context
            )
        else:
            self._connection = http.client.HTTPConnection("127.0.0.1", port, PATIENCE)

    def __exit__(self, *error):
        self._connection.close()

    def _send(self, body):
        headers = {"Authorization": f"Bearer {KEY}"}
        self._connection.request("POST", "/v1/completions", json.dumps(body), headers)

    def post(self, **body):
        self._send(body)
        reply = self._connection.getresponse()
        return reply.status, reply.read()

    def answer(self, streamed=False, prompt=PROMPT):
        fields = {"max_tokens": 24, "ignore_eos": True, "logprobs": 0, "temperature": 1, "seed": 7}
        status, body = self.post(prompt=prompt, stream=streamed, **fields)
        assert status == 200, body
        *replies, last = events(body) if streamed else [json.loads(body), "[DONE]"]
        assert last == "[DONE]"
        parts = [choice["logprobs"] for reply in replies for choice in reply["choices"]]
        logprobs = [value for part in parts if part for value in part["token_logprobs"]]
        return replies[-1]["system_fingerprint"], logprobs

    def endless(self, streamed=True, **fields):
        self._send(ENDLESS | {"stream": streamed, "temperature": 0} | fields)

        def parts():
            reply = self._connection.getresponse()
            if reply.status != 200:
                raise http.client.HTTPException(reply.status)
            yield from iter(reply.read1, b"")

        connection = self._connection.sock

        def abandon():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        return parts(), abandon


class Reader(threading.Thread):
    """Takes an endless reply as it comes."""

    def __init__(self, client, streamed=True, **fields):
        super().__init__(daemon=True)
        self.protocol = client.protocol
        self.parts = 0
        self.error = None
        self._reply, self._abandon = client.endless(streamed, **fields)
        self.start()

    def run(self):
        try:
            for _ in self._reply:
                self.parts += 1
        except (grpc.RpcError, grpc.FutureCancelledError, http.client.HTTPException, OSError) as e:
            self.error = e

    def close(self):
        self._abandon()
        self.join(PATIENCE)
