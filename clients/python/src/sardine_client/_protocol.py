"""The server's messages and methods, from the descriptors that the build compiled.

They are in a pool of their own. Generated modules would use protobuf's global one, where they clash
with a program's own stubs of another version, and would need a runtime as new as the build's.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
_FILES = resources.files(__package__).joinpath("protocol.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_FILES).file:
    _POOL.Add(_file)


def message_types(service: str, method: str) -> tuple[Any, Any]:
    """The classes of the method's request and of its reply."""
    found = _POOL.FindServiceByName(service).methods_by_name[method]
    return (
        message_factory.GetMessageClass(found.input_type),
        message_factory.GetMessageClass(found.output_type),
    )
