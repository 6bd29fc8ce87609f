"""The JavaScript API, with good files, bad files and failing machinery."""

import struct
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from gguf import GGUFReader
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from playwright.sync_api import Page, Playwright
from tokenizers import Tokenizer

from tests.browser.conftest import Tiny, launch_firefox
from tests.browser.driving import completion, load, open_blank
from tests.browser.loopback import PROBE, Site
from tests.support.scripted import scripted_gguf
from tests.support.tiny import tiny_gguf
from webgguf.browser.chromium import find_program

MIB = 1 << 20


@pytest.fixture
def client(page: Page, site: Site) -> Page:
    return open_blank(page, site)


def memory_that_grows(times: int) -> str:
    return f"""{PROBE}probe.growthsLeft = {times};
    wrap(WebAssembly.Memory.prototype, "grow", (proceed) => {{
      if (probe.growthsLeft-- <= 0) throw new RangeError("no more");
      return proceed();
    }});"""


def assert_answers_as_numpy_does(page: Page, tiny: Tiny) -> None:
    assert page.evaluate("([prompt, count]) => greedy(prompt, count)", [tiny.prompt, len(tiny.tokens)]) == tiny.tokens


def write_scattered(model: Path, out: Path) -> None:
    """A sparse copy whose tensors lie in reverse order, 256 MiB apart, from just under 2 GiB to well past 4."""
    reader = GGUFReader(model)
    header = bytearray(model.read_bytes()[: reader.data_offset])
    with out.open("wb") as file:
        for index, tensor in enumerate(reversed(reader.tensors)):
            offset = (7 + index) * 256 * MIB
            end_of_entry = tensor.field.offset + sum(part.nbytes for part in tensor.field.parts)
            struct.pack_into("<Q", header, end_of_entry - 8, offset)
            file.seek(reader.data_offset + offset)
            file.write(tensor.data.tobytes())
        file.seek(0)
        file.write(header)
    assert out.stat().st_size > 4 << 30


@pytest.mark.parametrize(
    ("source", "backend"), [("'/files/far.gguf'", "webgpu"), ("document.querySelector('input').files[0]", "wasm")]
)
def test_tensors_past_4_gib_and_out_of_order(client: Page, site: Site, source: str, backend: str) -> None:
    write_scattered(scripted_gguf(site.folder / "near.gguf", ["Far", " away"]), site.folder / "far.gguf")
    client.set_input_files("input", site.folder / "far.gguf")
    client.evaluate(
        f"async (options) => {{ window.model = await webgguf.load({source}, options); }}",
        {"backend": backend, "cache": False},
    )
    assert completion(client) == "Far away"


@pytest.mark.heavy
def test_a_file_past_4_gib_is_cached(playwright: Playwright, site: Site) -> None:
    write_scattered(scripted_gguf(site.folder / "near.gguf", ["Far", " away"]), site.folder / "far.gguf")
    with (
        TemporaryDirectory() as profile,  # a private window would keep its files in memory
        playwright.chromium.launch_persistent_context(profile, executable_path=find_program()) as context,
    ):
        page = open_blank(context.new_page(), site)
        load(page, "/files/far.gguf")
        (site.folder / "far.gguf").unlink()
        load(page, "/files/far.gguf")
        assert completion(page) == "Far away"


@pytest.mark.heavy
def test_an_embedding_table_over_the_default_binding_limit(client: Page, site: Site) -> None:
    scripted_gguf(site.folder / "wide.gguf", ["Wide", " table"], padding_mib=270)
    site.worker_prefix = PROBE + "probe.defaultLimits = true;"
    load(client, "/files/wide.gguf", backend="webgpu", cache=False)
    assert client.workers[0].evaluate("probe.devices[0].limits.maxStorageBufferBindingSize") == 128 * MIB
    assert completion(client) == "Wide table"


def test_ids_are_the_models_own_and_a_follow_up_is_as_a_fresh_run(client: Page, site: Site, tiny: Tiny) -> None:
    site.worker_prefix = PROBE
    load(client, "/files/tiny.gguf", backend="webgpu", precision="f32")
    greedy = "(prompt) => greedy(prompt, 4)"
    text = "a\n\nb   the    fox 1234567 DON'T doesn't\r\nstop 🦙日本"
    client.evaluate(greedy, text)
    own = Tokenizer.from_file(str(tiny.path.with_name("tokenizer.json")))
    assert client.workers[0].evaluate("probe.promptIds") == own.encode(text).ids

    follow_up = client.evaluate(greedy, f"{text} again")
    assert client.evaluate("lastPiece.usage.cachedTokens") > 20
    client.evaluate(greedy, "Something else")
    assert client.evaluate(greedy, f"{text} again") == follow_up
    assert client.evaluate("lastPiece.usage.cachedTokens") == 0


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("throw new Error('broken script');", "broken script"),
        (
            "StorageManager.prototype.getDirectory = () => new Promise(() => close());",
            "the worker died: it was ended",
        ),
        (memory_that_grows(times=0), "ran out of memory"),
        (memory_that_grows(times=1), "the worker ran out of memory"),
    ],
    ids=["throws", "is killed", "runs out of memory", "runs out of memory later"],
)
def test_a_worker_that_fails_while_loading_rejects(
    client: Page, site: Site, smollm: Callable[[str], Path], sabotage: str, cause: str
) -> None:
    (site.folder / "real.gguf").symlink_to(smollm("Q8_0"))  # its vocabulary outgrows Python's first heap
    site.worker_prefix = sabotage
    assert cause in client.evaluate("failure(webgguf.load('/files/real.gguf'))")


def test_a_bad_option_is_named_as_javascript_spells_it(client: Page) -> None:
    def failure(call: str) -> str:
        return str(client.evaluate(f"failure({call})"))

    misspelt = failure("webgguf.load('/files/tiny.gguf', { onprogress() {} })")
    assert misspelt.startswith('Error: unknown option "onprogress"; the options are') and "onProgress" in misspelt
    assert failure("webgguf.load('/files/tiny.gguf', { gpuLayers: -1 })").startswith("Error: gpuLayers must be")
    load(client, "/files/tiny.gguf", backend="wasm")
    misspelt = failure("collect(model.chat([], { maxToken: 1 }))")
    assert '"maxToken"' in misspelt and "maxTokens, " in misspelt and "toolChoice" in misspelt and "_" not in misspelt
    assert failure("collect(model.complete('Hi', { tools: [] }))").startswith('Error: unknown option "tools"')
    assert failure("collect(model.complete('Hi', { topK: 'top_k' }))").endswith("at least 0, not 'top_k'")
    assert failure("collect(model.complete('Hi', { topK: -1 }))").startswith("Error: topK must be")
    assert failure("collect(model.complete('Hi', { max_tokens: 1, other: undefined }))") == "no error"


def test_aborting_a_load(client: Page) -> None:
    script = "failure(webgguf.load('/files/tiny.gguf', { signal: AbortSignal.timeout(1) }))"
    assert client.evaluate(script).startswith("TimeoutError")


def test_generating_allocates_nothing_and_survives_being_cut_off(client: Page, site: Site, tiny: Tiny) -> None:
    site.worker_prefix = PROBE
    assert load(client, "/files/tiny.gguf", backend="webgpu", precision="f32")["dispatchesPerToken"] > 0
    assert_answers_as_numpy_does(client, tiny)
    assert client.evaluate("[lastPiece.finishReason, lastPiece.usage.completionTokens]") == ["length", len(tiny.tokens)]

    allocations = client.workers[0].evaluate("probe.allocations")
    assert allocations > 0
    assert len(client.evaluate("(prompt) => greedy(prompt, 64)", tiny.prompt)) == 64
    assert client.workers[0].evaluate("probe.allocations") == allocations

    client.evaluate("async () => { for await (const _ of model.complete('The quick', { temperature: 0 })) break; }")
    assert_answers_as_numpy_does(client, tiny)
    assert client.evaluate("failure(greedy('x y '.repeat(5000), 1))").startswith("ContextError")
    client.evaluate("model.close()")
    assert client.evaluate("failure(greedy('Hello', 1))") == "Error: the model is closed"


@pytest.mark.heavy
def test_loading_holds_at_most_128_mib_however_slow_the_gpu(client: Page, site: Site) -> None:
    large = tiny_gguf(site.folder, "llama", hidden_size=256, intermediate_size=16384, num_hidden_layers=8)
    assert large.stat().st_size > 384 * MIB
    site.worker_prefix = PROBE + "probe.fenceDelay = 400;"
    load(client, f"/files/{large.name}", backend="webgpu", context=64, cache=False)
    written, peak = client.workers[0].evaluate("[probe.written, probe.peakHeld]")
    assert written > 384 * MIB
    assert 0 < peak <= 128 * MIB


def test_firefox_with_shader_f16(playwright: Playwright, site: Site, tiny: Tiny) -> None:
    with launch_firefox(playwright) as firefox:
        page = open_blank(firefox.new_page(), site)
        assert load(page, "/files/tiny.gguf", backend="webgpu", precision="f16")["precision"] == "f16"
        assert_answers_as_numpy_does(page, tiny)


def test_a_cached_download_is_split_between_webgpu_and_wasm(client: Page, tiny: Tiny) -> None:
    info = load(client, "/files/tiny.gguf", backend="webgpu", gpuLayers=1, kvType="f32")
    assert (info["gpuLayers"], info["precision"]) == (1, "f32")
    assert len(client.evaluate("() => webgguf.cachedModels()")) == 1
    assert_answers_as_numpy_does(client, tiny)


def test_tools_and_openais_api(client: Page, site: Site, shared_dir: Path) -> None:
    template = (shared_dir / "cases/templates/Qwen-Qwen3-0.6B.jinja").read_text("utf-8")
    script = ["<think>", "Hm.", "</think>", "<tool_call>\n", '{"name": "f", "arguments": {"a_b": 1}}', "\n</tool_call>"]
    scripted_gguf(site.folder / "agent.gguf", script, template=template, endless=True)
    load(client, "/files/agent.gguf", backend="wasm", context=1 << 16, cache=False)
    got = client.evaluate("""async () => {
      const messages = [{ role: "user", content: "Hi" }];
      const tools = [{ type: "function", function: { name: "f", parameters: { properties: { a_b: { const: 1 } } } } }];
      const create = (body, options) => model.chat.completions.create({ messages, ...body }, options);
      const [caller, once] = [new AbortController(), { tools, parallel_tool_calls: false }];
      const aborted = await create({ stream: true }, { signal: caller.signal });
      caller.abort();
      const stopped = await create({ stream: true });
      for await (const _ of stopped) stopped.controller.abort();
      for await (const _ of await create({ stream: true })) break;
      return {
        pieces: await collect(model.chat(messages, { tools, parallelToolCalls: false })),
        whole: await create({ ...once, tool_choice: "required" }),
        chunks: await collect(await create({ ...once, stream: true, stream_options: { include_usage: true } })),
        failures: [await failure(collect(aborted)), await failure(create({ stream: true, audio: {} }))],
      };
    }""")
    assert [piece["thinking"] for piece in got["pieces"]] == ["Hm.", "", ""]
    assert got["pieces"][1]["toolCalls"][0]["function"] == {"name": "f", "arguments": {"a_b": 1}}
    whole = ChatCompletion.model_validate(got["whole"], strict=True).choices[0]
    chunks = [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in got["chunks"]]
    for message in whole.message, chunks[1].choices[0].delta:
        assert message.tool_calls[0].function.to_dict() == {"name": "f", "arguments": '{"a_b": 1}'}
    assert (whole.message.reasoning_content, whole.finish_reason) == ("Hm.", "tool_calls")
    assert chunks[-1].usage.completion_tokens == len(script)
    assert [failure.partition(":")[0] for failure in got["failures"]] == ["AbortError", "UnsupportedError"]
