"""A server that has an admin key, and calls that carry it."""

import http.client
import json

import grpc

from server import PATIENCE, Server

admin_pb, admin_services = grpc.protos_and_services("sardine/v1/admin.proto")
ADMIN_KEY = "the-admin-key"


def key_file(folder):
    (folder / "admin.key").write_text(f"{ADMIN_KEY} name=trainer\n")
    return folder / "admin.key"


class AdminServer(Server):
    """It keeps its key file in `folder`."""

    def __init__(self, folder, *args, **options):
        super().__init__("--admin-key-file", key_file(folder), *args, **options)

    def send(self, path, body=None, *, key=ADMIN_KEY, method="POST", **headers):
        """The status, the JSON and the headers of the reply."""
        if key:
            headers["Authorization"] = f"Bearer {key}"
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=PATIENCE)
        try:
            connection.request(method, path, body and json.dumps(body, default=str), headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply), reply.headers
        finally:
            connection.close()

    def post(self, path, **body):
        status, reply, _ = self.send(path, body or None)
        assert status == 200, reply
        return reply

    def get(self, path):
        status, reply, _ = self.send(path, method="GET")
        assert status == 200, reply
        return reply

    def change(self, method, key=ADMIN_KEY, **fields):
        """Over gRPC. Gives the state of the first model that it was for."""
        call = getattr(admin_services.AdminStub(self.channel), method)
        request = getattr(admin_pb, f"{method}Request")(**fields)
        metadata = [("authorization", f"Bearer {key}")] if key else []
        return call(request, metadata=metadata, timeout=PATIENCE).models[0]

    def load_adapter(self, name, folder):
        reply = self.post(
            "/v1/load_lora_adapter", lora_name=name, lora_path=folder, load_inplace=True
        )
        return reply["adapters"][name]

    def replace(self, folder, **more):
        return self.post("/update_weights_from_disk", model_path=folder, **more)[
            "system_fingerprint"
        ]
