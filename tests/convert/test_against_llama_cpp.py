"""A mistake that our converter and our loader shared would pass every other test. llama.cpp does not share it."""

from pathlib import Path

import pytest

from tests.support.llama_cpp import CASES, assert_llama_cpp_agrees, build_reader


@pytest.fixture(scope="module")
def reader(llama_tool, tmp_path_factory):
    prefix = Path(llama_tool("llama-quantize")).resolve().parent.parent
    return build_reader([prefix / "include"], prefix / "lib", tmp_path_factory.mktemp("reader"))


# conda-forge's build is older than deepseek4, which newest_llama_cpp.py covers.
@pytest.mark.parametrize("case", [name for name, (arch, _) in CASES.items() if arch != "deepseek4"])
def test_llama_cpp_gets_the_logits_of_transformers_from_our_file(reader, tmp_path, case):
    assert_llama_cpp_agrees(reader, tmp_path, *CASES[case])
