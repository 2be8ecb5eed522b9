"""Checkpoints in each quantized format, and the weights that the format's own library reads there.

A packer takes a module's weights. It gives the module's tensors by suffix, and what they stand for.
"""

import compressed_tensors.quantization as ct
import gguf
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized import pack_to_int32, unpack_from_int32
from compressed_tensors.entrypoints.convert.converters import AutoAWQConverter
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file
from torch.nn.functional import pad
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import checkpoints
import gguf_models
import llama_cpp_tools

SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "head_dim": 32}
EXPERTS = {"num_experts": 3, "moe_intermediate_size": 64}
NEXT = {"layer_types": ["linear_attention", "full_attention"], "linear_value_head_dim": 32}
NEXT |= {"shared_expert_intermediate_size": 64, "num_experts_per_tok": 3}
OWN_SIZES = {"qwen3_moe": EXPERTS, "qwen3_next": EXPERTS | NEXT}
OWN_SIZES["gpt_oss"] = {"num_local_experts": 2}
LATENT = {"kv_lora_rank": 64, "q_lora_rank": 64, "qk_nope_head_dim": 48, "v_head_dim": 32}
LATENT |= {"qk_rope_head_dim": 64, "head_dim": 64, "moe_intermediate_size": 64}
OWN_SIZES["deepseek_v3"] = LATENT | {"num_experts_per_tok": 6, "topk_group": 3}
PRODUCTS = ("_proj.weight", "_qkvz.weight", "_with_mqa.weight", "lm_head.weight")


def in_blocks(weight, rows, columns):
    """[down, across, a block's weights], filled up with zeros."""
    padded = pad(weight, (0, -weight.shape[1] % columns, 0, -weight.shape[0] % rows))
    return padded.unflatten(0, (-1, rows)).unflatten(2, (-1, columns)).transpose(1, 2).flatten(2)


class Fp8:
    def __init__(self, block, dtype=torch.float32):
        self.block, self.dtype = block, dtype
        self.config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block}

    def __call__(self, weight):
        (height, width), (rows, columns) = weight.shape, self.block or weight.shape
        scale = in_blocks(weight, rows, columns).abs().amax(-1) / 448
        if self.dtype == torch.uint8:
            stored = (scale.log2().ceil() + 127).to(torch.uint8)
            scale = (stored - 127.0).exp2()
        else:
            scale = stored = scale.to(self.dtype)
        padded = pad(weight, (0, -width % columns, 0, -height % rows))
        spread = scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        codes = (padded / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        read = Fp8Dequantize(None)._dequantize_one(codes, stored, torch.float32)
        tensors = {
            "weight": codes[:height, :width],
            "weight_scale_inv": stored if self.block else stored.reshape(()),
        }
        return tensors | {"input_scale": torch.tensor(0.5)}, read[:height, :width]


class Compressed:
    def __init__(self, kind, dtype=torch.bfloat16, **arguments):
        self.kind, self.dtype = kind, dtype
        self.scheme = ct.QuantizationScheme(
            targets=["Linear"], weights=ct.QuantizationArgs(**arguments), format=kind
        )
        self.compressor = BaseCompressor.get_value_from_registry(kind)
        self.config = compressed_config(self)

    def __call__(self, weight):
        args = self.scheme.weights
        block = args.block_structure or (1, args.group_size or weight.shape[1])
        blocks = weight.flatten() if args.strategy == "tensor" else in_blocks(weight, *block)
        state = {"weight": weight}
        if args.strategy == "tensor_group":
            state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
        scale, zero_point = calculate_qparams(
            blocks.amin(-1), blocks.amax(-1), args, state.get("weight_global_scale")
        )
        state |= {"weight_scale": scale.to(self.dtype), "weight_zero_point": zero_point}
        tensors = self.compressor.compress(state, self.scheme)
        return tensors, self.read(tensors)

    def read(self, tensors):
        """In f32 where the library can. It reads FP4 in bf16."""
        scale = tensors["weight_scale"]
        wide = {"weight_scale": scale.float()} if scale.element_size() > 1 else {}
        return self.compressor.decompress(tensors | wide, self.scheme)["weight"]


def compressed_config(*packers):
    groups = {f"group_{i}": packer.scheme for i, packer in enumerate(packers)}
    kind = packers[0].kind if len(packers) == 1 else "mixed-precision"
    config = ct.QuantizationConfig(
        config_groups=groups, format=kind, quantization_status="compressed"
    )
    return config.model_dump(mode="json")


def fp4(kind, **arguments):
    return Compressed(f"{kind}-pack-quantized", type="float", num_bits=4, **arguments)


def nvfp4():
    return fp4("nvfp4", strategy="tensor_group", group_size=16, scale_dtype=torch.float8_e4m3fn)


def mxfp4():
    return fp4("mxfp4", strategy="group", group_size=32, scale_dtype=torch.uint8)


def packed(bits, **arguments):
    return Compressed("pack-quantized", num_bits=bits, **arguments)


class ActOrder(Compressed):
    """As old releases of compressed-tensors wrote it: groups of the inputs in another order."""

    def __call__(self, weight):
        order = torch.randperm(weight.shape[1])
        tensors, read = super().__call__(weight[:, order])
        bits, back = self.scheme.weights.num_bits, order.argsort()
        codes = unpack_from_int32(tensors["weight_packed"], bits, weight.shape)
        groups = (back // self.scheme.weights.group_size).int()
        tensors |= {"weight_packed": pack_to_int32(codes[:, back], bits), "weight_g_idx": groups}
        return tensors, read[:, back]


class ModelOpt:
    """Its factor multiplies. A power of two has an exact inverse for compressed-tensors to read."""

    config = None

    def __call__(self, weight):
        packer = nvfp4()
        tensors, _ = packer(weight)
        divisor = tensors["weight_global_scale"].log2().round().exp2()
        read = packer.read(tensors | {"weight_global_scale": divisor})
        own = {"weight": tensors["weight_packed"], "weight_scale": tensors["weight_scale"]}
        return own | {
            "weight_scale_2": 1 / divisor.reshape(()),
            "input_scale": torch.tensor(2.0),
        }, read


def random_words(*shape):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def random_scales(weight, groups, bits):
    return ((1 + torch.rand(groups, weight.shape[0])) * weight.std() / 2**bits * 1.5).half()


class Awq:
    def __init__(self, group):
        self.group = group
        self.config = {
            "quant_method": "awq",
            "bits": 4,
            "group_size": group,
            "version": "GEMM",
            "zero_point": True,
        }

    def __call__(self, weight):
        (rows, columns), groups = weight.shape, weight.shape[1] // self.group
        tensors = {
            "qweight": random_words(columns, rows // 8),
            "qzeros": random_words(groups, rows // 8) & 0x33333333 | 0x44444444,
            "scales": random_scales(weight, groups, 4),
        }
        converted = AutoAWQConverter(group_size=self.group).process(
            {f"m.{k}": v for k, v in tensors.items()}
        )
        reader = packed(4, strategy="group", group_size=self.group, symmetric=False)
        return tensors, reader.read({name[2:]: value for name, value in converted.items()})


class Gptq:
    """llama.cpp's converter reads the whole folder, so this leaves the weights as they were."""

    def __init__(self, bits, group, shuffled=False, symmetric=False, kind="gptq"):
        self.bits, self.group, self.shuffled, self.symmetric = bits, group, shuffled, symmetric
        self.config = {"quant_method": "gptq", "bits": bits, "group_size": group}
        self.config |= {"desc_act": shuffled, "sym": symmetric, "checkpoint_format": kind}

    def __call__(self, weight):
        rows, columns = weight.shape
        size = self.group if self.group > 0 else columns
        zeros = torch.randint(-2, 1, (columns // size, rows), dtype=torch.int8)
        zeros[0, 0] = 2 ** (self.bits - 1) - 1  # Read as one more, it is past the codes' range.
        tensors = {
            "qweight": random_words(columns * self.bits // 32, rows),
            "qzeros": pack_to_int32(zeros.fill_(-1) if self.symmetric else zeros, self.bits),
            "scales": random_scales(weight, columns // size, self.bits),
            "g_idx": ((torch.randperm if self.shuffled else torch.arange)(columns) // size).int(),
        }
        return tensors, weight


def read_with_llama_cpp(models):
    """Gives each model, by its folder, the weights that the converter finds there."""
    llama_cpp_tools.convert(
        *((folder, folder.with_suffix(".gguf"), "gpt-2", ["--outtype", "f32"]) for folder in models)
    )
    for folder, model in models.items():
        tensors = {
            tensor.name: tensor.data
            for tensor in gguf.GGUFReader(folder.with_suffix(".gguf")).tensors
        }
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, model.config.num_hidden_layers)
        for name, weight in model.state_dict().items():
            weight.copy_(torch.tensor(tensors[names.get_name(name, [".weight"])]))


class Mxfp4Stacks:
    """As in gpt-oss, for all of a layer's experts at once."""

    config = {"quant_method": "mxfp4"}  # noqa: RUF012

    def __call__(self, stack):
        count, rows, columns = stack.shape
        blocks = torch.randint(0, 256, (count, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        read = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
        return {"_blocks": blocks, "_scales": scales}, read


def each_expert(packer):
    """The same, from a packer of one module."""

    def pack(stack):
        tensors, read = zip(*map(packer, stack), strict=True)
        names = [name for name in tensors[0] if name.startswith("weight")]
        stacks = {name[6:]: torch.stack([own[name] for own in tensors]) for name in names}
        return stacks, torch.stack(read)

    return pack


@torch.no_grad()
def write(folder, packer_of, config, family="qwen3", stacks=None):
    """Saves a model whose modules are packed as `packer_of(name)` says, and whose experts are too
    unless `stacks` packs them whole. Gives the model with the weights that those stand for, and a
    view of each packed module's, by the name that it has in the file."""
    torch.manual_seed(0)
    model = checkpoints.random_model(family, **SIZES | OWN_SIZES.get(family, {}))
    gguf_models.save_generator(model, folder)
    tensors, views = {}, {}
    for name, weight in model.state_dict().items():
        modules = {name: weight}
        is_stack = ".experts." in name and weight.dim() == 3
        if family == "gpt_oss" and name.endswith("_proj"):
            modules = {name: weight.transpose(1, 2)}  # Packed, it has a row for each output.
        if is_stack and not stacks:
            prefix, _, own = name.rpartition(".")
            parts = ["gate_proj", "up_proj"] if own == "gate_up_proj" else [own]
            modules = {
                f"{prefix}.{i}.{part}.weight": view
                for i, expert in enumerate(weight)
                for part, view in zip(parts, expert.chunk(len(parts)), strict=True)
            }
        for module, view in modules.items():
            is_product = module.endswith(PRODUCTS)
            packer = stacks if is_stack and stacks else is_product and packer_of(module)
            if not packer:
                tensors[module] = view.copy_(view.bfloat16()).bfloat16()
                continue
            own, read = packer(view.clone())
            tensors |= {
                module.removesuffix("weight") + key: value.contiguous()
                for key, value in own.items()
            }
            views[module] = view.copy_(read)
    save_file(tensors, folder / "model.safetensors")
    checkpoints.edit_json(folder / "config.json", quantization_config=config)
    return model, views
