"""The default arithmetic is as close to transformers as f32 with an f16 cache is."""

import sys

import pytest

from paths import ROOT

sys.path.append(str(ROOT / "bench"))
import accuracy


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_on_prose_and_code(model):
    for text, errors in accuracy.errors(model, threads=1).items():
        ours, theirs = errors[accuracy.DEFAULT], errors[accuracy.F16_CACHE]
        assert not ours.equal(theirs)
        assert ours.mean() <= 1.2 * theirs.mean() < 0.001, text
        assert ours.max() <= 1.5 * theirs.max(), text
