"""Compiles the server's .proto files into a wheel, and copies them into an sdist."""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTOS = ["grpc/health/v1/health.proto", "sardine/v1/attention.proto", "sardine/v1/inference.proto"]


class ProtocolHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        is_sdist = (root / "PKG-INFO").exists()
        protos = (root if is_sdist else root.parent.parent) / "proto"
        for name in PROTOS:
            if not (protos / name).is_file():
                raise FileNotFoundError(
                    f"{protos / name} is missing: build from an sdist or from a whole checkout"
                )
        if self.target_name == "sdist":
            build_data["force_include"] |= {str(protos / name): f"proto/{name}" for name in PROTOS}
            return
        # Beside the sources, where an editable install finds it too.
        output = root / "src/sardine_client/protocol.binpb"
        if protoc.main(["protoc", f"-I{protos}", f"--descriptor_set_out={output}", *PROTOS]) != 0:
            raise RuntimeError(f"protoc could not compile the files in {protos}")
