"""Reads the stages of tokenizer.json."""

from webgguf.convert.checkpoint import Json

_MEMBERS = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "post_processor": "processors"}


def steps_of(tokenizer: Json, *stages: str) -> list[Json]:
    """The stages as one flat list, whether each is absent, one step or a sequence."""
    return [step for stage in stages for step in _flat(tokenizer.get(stage), _MEMBERS[stage])]


def _flat(stage: Json | None, members: str) -> list[Json]:
    if stage is None:
        return []
    return [step for member in stage[members] for step in _flat(member, members)] if members in stage else [stage]
