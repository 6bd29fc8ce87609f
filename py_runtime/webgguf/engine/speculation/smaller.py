"""What a smaller model must have in common with the one that it drafts for, and how it is loaded."""

from dataclasses import replace
from itertools import zip_longest

from webgguf.engine.options import LoadOptions
from webgguf.engine.protocol import Info
from webgguf.errors import UnsupportedError
from webgguf.gguf.header import Header
from webgguf.models.encoders import is_encoder

MOST_DIFFERENT = 0.01  # share of the vocabulary. The sizes of one family differ in their padding and control tokens


def check_drafter(model: Header, drafter: Header) -> None:
    for header, role in (model, "takes no drafts"), (drafter, "cannot draft"):
        if is_encoder(header):
            raise UnsupportedError(f"{header.name} is an encoder, so it {role}")
    own, other = (header.metadata["tokenizer.ggml.tokens"] for header in (model, drafter))
    if (different := sum(a != b for a, b in zip_longest(own, other))) > MOST_DIFFERENT * len(own):
        raise UnsupportedError(
            f"{drafter.name} cannot draft for {model.name}: {different:,} tokens of their vocabularies differ; "
            "choose a smaller model of the same family"
        )


def drafter_options(options: LoadOptions, info: Info) -> LoadOptions:
    """A number of layers was meant for the larger model, so the smaller takes what room is left."""
    gpu_layers = "auto" if options.gpu_layers else options.gpu_layers
    plain = replace(options, prompt_cache=None, draft="off", mmproj=None, lora=None)
    return replace(plain, context=info.context, gpu_layers=gpu_layers)
