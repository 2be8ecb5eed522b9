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


@functools.cache
def _read_file(path: Path) -> tuple[Shape, float]:
    try:
        reader = gguf.GGUFReader(path)
        fields = {key: field.contents for key, field in reader.fields.items()}
        prefix = fields["general.architecture"]()
        names = {
            "hidden_size": "embedding_length",
            "intermediate_size": "feed_forward_length",
            "num_hidden_layers": "block_count",
            "num_attention_heads": "attention.head_count",
            "num_key_value_heads": "attention.head_count_kv",
            "head_dim": "attention.key_length",
        }
        config = {
            name: fields[f"{prefix}.{key}"]()
            for name, key in names.items()
            if f"{prefix}.{key}" in fields
        }
        shape = Shape(config | {"vocab_size": len(reader.fields["tokenizer.ggml.tokens"].data)})
    except (OSError, ValueError, KeyError) as error:
        raise SystemExit(f"{path} is not a Llama-like model in GGUF: {error!r}") from error
    weights = sum(int(tensor.n_elements) for tensor in reader.tensors)
    return shape, 8 * sum(int(tensor.n_bytes) for tensor in reader.tensors) / weights
