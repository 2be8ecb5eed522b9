"""The weights that one comparison gives to every contender."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import gguf

import peers
from workloads import Shape

# What --quantize makes of a layer's weight and of the head's, with their scales.
STORED_BITS = {16: (16, 16), 8: (8.5, 8.5), 4: (4.5, 8.5)}


@dataclass(frozen=True)
class Subject:
    model: str  # A folder or a hub id, or empty where there is only a GGUF file.
    bits: int  # 16, 8 or 4. For a file, those of the nearest --quantize.
    file: Path | None = None

    @classmethod
    def of_file(cls, file: Path, model: str = "") -> "Subject":
        bits = _read_file(file)[0].layer_bits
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

    def shape(self) -> Shape:
        if self.file:
            return _read_file(self.file)[0]
        layer_bits, head_bits = STORED_BITS[self.bits]
        return replace(Shape.of(self.model), layer_bits=layer_bits, head_bits=head_bits)

    def for_llama_cpp(self) -> tuple[Path, str]:
        """A GGUF file, and the name of its architecture."""
        file = self.file or peers.gguf(self.model, {16: "f16", 8: "q8_0", 4: "q4_0"}[self.bits])
        return file, _read_file(file)[1]

    def for_openvino(self) -> Path:
        return peers.openvino(self.model, "fp16" if self.bits == 16 else f"int{self.bits}")


def _bits_of(tensors: list[gguf.ReaderTensor]) -> float:
    return 8 * sum(int(t.n_bytes) for t in tensors) / sum(int(t.n_elements) for t in tensors)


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
    head = "output.weight" if "output.weight" in weights else "token_embd.weight"
    kv = 2 * weights.get(f"{last}.attn_k.weight", 0)
    return Shape(
        vocabulary=len(reader.fields["tokenizer.ggml.tokens"].data),
        layers=layers,
        attending=len(attending),
        queries=weights[f"{last}.attn_output.weight"] // hidden,
        kv=kv,
        layer=active // layers,
        head=weights[head],
        cached=kv // hidden,
        layer_bits=_bits_of(own),
        head_bits=_bits_of([tensor for tensor in reader.tensors if tensor.name == head]),
    )


@functools.cache
def _read_file(path: Path) -> tuple[Shape, str]:
    """With the name of its architecture."""
    try:
        reader = gguf.GGUFReader(path)
        return _shape_of(reader), reader.fields["general.architecture"].contents()
    except (OSError, ValueError, KeyError) as error:
        raise SystemExit(f"{path} is not a Llama-like model in GGUF: {error!r}") from error
