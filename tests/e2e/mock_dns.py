"""A name server on loopback that knows one name, as Docker's knows a service."""

import socket
import socketserver
import struct
import threading

TYPE_A = 1


class MockDns(socketserver.UDPServer):
    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Query)
        self.name = bytes([len(name)]) + name.encode() + b"\0"
        self.addresses = []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Query(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        question = query[12 : query.index(0, 12) + 5]  # A name, a type and a class.
        known = question == self.server.name + struct.pack(">HH", TYPE_A, 1)
        records = [
            question + struct.pack(">IH", 600, 4) + socket.inet_aton(address)
            for address in (self.server.addresses if known else [])
        ]
        header = query[:2] + struct.pack(">5H", 0x8180, 1, len(records), 0, 0)
        sender.sendto(header + question + b"".join(records), self.client_address)
