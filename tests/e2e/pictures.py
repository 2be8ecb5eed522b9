"""Pictures for tests, and a tiny processor for each family that sees them."""

import base64
import io
import struct
import zlib
from unittest import mock

import numpy as np
import transformers
from PIL import Image

from checkpoints import VOCABULARY, byte_tokenizer

FORMATS = ["PNG", "JPEG", "WEBP"]


def drawing(width, height, seed=0):
    """An RGB picture with smooth parts, hard edges and noise. Each seed gives another."""
    random = np.random.default_rng([seed, width, height])
    corners = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8))
    pixels = np.array(corners.resize((width, height), Image.Resampling.BILINEAR))
    for box in range(6):
        left, top = random.integers(width), random.integers(height)
        part = pixels[top : top + 1 + height // 3, left : left + 1 + width // 3]
        part[:] = 255 * random.integers(0, 2, 3) if box % 3 else random.integers(0, 256, part.shape)
    return Image.fromarray(pixels)


def encode(picture, kind="PNG", orientation=None, **options):
    """The bytes of its file."""
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def data_url(file, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


def load(file):
    """The picture that transformers takes a file for."""
    return transformers.image_utils.load_image(base64.b64encode(file).decode())


def png_chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_file(width, height, rows, depth=8, colour=2, interlaced=False, before=b"", after=b""):
    """`rows` is not compressed yet. `before` and `after` are chunks around it."""
    header = png_chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    )
    pixels = png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + png_chunk(b"IEND")


def declaring(kind, width, height):
    """A file of under 1,000 bytes that says it has this size. WebP's limit is 16,383."""
    if kind == "PNG":
        return png_file(width, height, bytes(1000))
    file = bytearray(encode(Image.new("RGB", (8, 8)), kind))
    if kind == "JPEG":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, height, width)
    else:
        struct.pack_into("<HH", file, file.index(b"\x9d\x01\x2a") + 3, width, height)
    return bytes(file)


# By family: the special tokens under their names, from id 3 on, and what the template writes.
QWEN = (
    {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    },
    "<|vision_start|><|image_pad|><|vision_end|>",
)
IDEFICS = (
    {
        "image_token": "<image>",
        "fake_image_token": "<fake_token_around_image>",
        "global_image_token": "<global-img>",
        "end_of_utterance_token": "<end_of_utterance>",
    },
    "<image>",
)
GEMMA3 = (
    {
        "image_token": "<image_soft_token>",
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
    },
    "<start_of_image>",
)
GEMMA4 = (
    {
        "image_token": "<|image|>",
        "boi_token": "<|image>",
        "eoi_token": "<image|>",
        "video_token": "<|video|>",
        "audio_token": "<|audio|>",
        "boa_token": "<|audio>",
        "eoa_token": "<audio|>",
    },
    "<|image|>",
)
QWENS = ["qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"]
FAMILIES = {"idefics3": IDEFICS, "smolvlm": IDEFICS, "gemma3": GEMMA3, "gemma4": GEMMA4}
FAMILIES |= dict.fromkeys(QWENS, QWEN)
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: "
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}PICTURE{% endif %}"
    "{% endfor %}{% endif %}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def token_ids(family):
    """Settings for the family's config, to go with the tokenizer that save_processor makes."""
    if family == "gemma3":
        return {"image_token_index": 3, "boi_token_index": 4, "eoi_token_index": 5}
    if FAMILIES[family] is IDEFICS:
        return {"image_token_id": 3}
    return {f"{name}_id": i for i, name in enumerate(FAMILIES[family][0], 3)}


def tiny_tokenizer(family):
    names = FAMILIES[family][0]
    core = byte_tokenizer(VOCABULARY, ["<s>", "<pad>", "</s>", *names.values()])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", extra_special_tokens=names
    )


def processor_parts(config, settings):
    """The processor's class, and its arguments. A picture takes a few dozen tokens, or 70."""
    family, tower = config.model_type, config.vision_config
    if family in QWENS:
        token = (tower.patch_size * tower.spatial_merge_size) ** 2
        own = {"size": {"shortest_edge": 4 * token, "longest_edge": 48 * token}}
        own |= {"patch_size": tower.patch_size, "merge_size": tower.spatial_merge_size}
        own |= {"temporal_patch_size": tower.temporal_patch_size}
        name, parts = "Qwen2VL", {"video_processor": transformers.Qwen3VLVideoProcessor()}
    elif family == "gemma3":
        own = {"size": {"height": tower.image_size, "width": tower.image_size}}
        name, parts = "Gemma3", {"image_seq_length": config.mm_tokens_per_image}
    elif family == "gemma4":
        own = {"patch_size": tower.patch_size, "pooling_kernel_size": tower.pooling_kernel_size}
        own |= {"max_soft_tokens": 70}
        name, parts = "Gemma4", {"video_processor": transformers.Gemma4VideoProcessor()}
        parts["feature_extractor"] = transformers.Gemma4AudioFeatureExtractor()
    else:
        own = {"size": {"longest_edge": 3 * tower.image_size}}
        own |= {"max_image_size": {"longest_edge": tower.image_size}}
        across = tower.image_size // tower.patch_size // config.scale_factor
        name, parts = "Idefics3", {"image_seq_len": across**2}
        if family == "smolvlm":
            name, parts["video_processor"] = "SmolVLM", transformers.SmolVLMVideoProcessor()
    parts["image_processor"] = getattr(transformers, f"{name}ImageProcessor")(**own | settings)
    if family in QWENS:
        name = "Qwen2_5_VL" if family == "qwen2_5_vl" else "Qwen3VL"
    return getattr(transformers, f"{name}Processor"), parts


def save_processor(config, folder, **settings):
    """Saves and gives a processor that fits a model's config, with a tokenizer and a template.

    The config must have `token_ids(family)`. `settings` go to the image processor.
    """
    family = config.model_type
    kind, parts = processor_parts(config, settings)
    template = TEMPLATE.replace("PICTURE", FAMILIES[family][1])
    # Only videos need that package.
    with mock.patch("transformers.models.smolvlm.processing_smolvlm.num2words", True):
        processor = kind(tokenizer=tiny_tokenizer(family), chat_template=template, **parts)
    processor.save_pretrained(folder)
    return processor
