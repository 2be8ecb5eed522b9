"""The weights that one comparison gives to every contender."""

import functools
from dataclasses import dataclass
from pathlib import Path

import gguf

import peers
from workloads import Shape


@dataclass(frozen=True)
class Subject:
    model: str  # A folder or a hub id, or empty where there is only a GGUF file.
    bits: int  # 16, 8 or 4. For a file, those of the nearest --quantize.
    file: Path | None = None

    @classmethod
    def of_file(cls, file: Path, model: str = "") -> "Subject":
        bits = _read_file(file)[1]
        return cls(model, 16 if bits > 12 else 8 if bits > 7 else 4, file)

    @property
    def name(self) -> str:
        return Path(self.model).name if self.model or not self.file else self.file.stem

    @property
    def label(self) -> str:
        """Empty unless the weights are a file's."""
        if not self.file:
            return ""
        return self.file.stem.upper() if self.model else "GGUF"

    def sizes(self) -> tuple[Shape, float]:
        """With the bits that a weight takes."""
        return _read_file(self.file) if self.file else (Shape.of(self.model), self.bits)

    def for_llama_cpp(self) -> Path:
        return self.file or peers.gguf(self.model, "q8_0" if self.bits == 8 else "f16")


def _shape_of(reader: gguf.GGUFReader) -> Shape:
    """By its tensors, so that it holds for experts and recurrent layers too."""
    prefix = reader.fields["general.architecture"].contents()

    def size(key: str, default: int = 1) -> int:
        field = reader.fields.get(f"{prefix}.{key}")
        return default if field is None else int(field.contents())

    weights = {tensor.name: int(tensor.n_elements) for tensor in reader.tensors}
    hidden, layers = size("embedding_length"), size("block_count") - size("nextn_predict_layers", 0)
    own = [
        tensor
        for tensor in reader.tensors
        if tensor.name.startswith("blk.") and len(tensor.shape) > 1
    ]
    active = sum(
        weights[tensor.name] * size("expert_used_count") // size("expert_count")
        if "_exps" in tensor.name
        else weights[tensor.name]
        for tensor in own
        if int(tensor.name.split(".")[1]) < layers
    )
    attending = [i for i in range(layers) if f"blk.{i}.attn_output.weight" in weights]
    last = f"blk.{max(attending)}"
    return Shape(
        vocabulary=len(reader.fields["tokenizer.ggml.tokens"].data),
        layers=layers,
        attending=len(attending),
        queries=weights[f"{last}.attn_output.weight"] // hidden,
        kv=2 * weights.get(f"{last}.attn_k.weight", 0),
        layer=active // layers,
        head=weights["token_embd.weight"],
    )


@functools.cache
def _read_file(path: Path) -> tuple[Shape, float]:
    try:
        reader = gguf.GGUFReader(path)
        shape = _shape_of(reader)
    except (OSError, ValueError, KeyError) as error:
        raise SystemExit(f"{path} is not a Llama-like model in GGUF: {error!r}") from error
    weights = sum(int(tensor.n_elements) for tensor in reader.tensors)
    return shape, 8 * sum(int(tensor.n_bytes) for tensor in reader.tensors) / weights
