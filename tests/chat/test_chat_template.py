import tracemalloc
from dataclasses import replace

import pytest
from jinja2 import TemplateError
from jinja2.defaults import DEFAULT_FILTERS
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.gguf_bytes import header_of
from webgguf.chat import budget, operations
from webgguf.chat.prompt import ChatFormat
from webgguf.chat.template import render_chat
from webgguf.errors import Error
from webgguf.tokenizer.tokenizer import Tokenizer


def user(content):
    return {"role": "user", "content": content}


def calling(arguments):
    call = {"type": "function", "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": [call]}


CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "<é> & 'co'"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's", "parameters": CITY}}]
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nHello 🦙"}
RESULT = {"role": "tool", "content": "Sun"}
CONVERSATIONS = [
    ([user(" Hi <b> ")], {}),
    ([{"role": "system", "content": "Be brief."}, user("Hi")], {"enable_thinking": False}),
    ([user("Hi"), ANSWER, user("More"), ANSWER], {"add_generation_prompt": False, "enable_thinking": True}),
    ([user("Oslo?"), calling({"city": "Oslo", "days": [1, 2]}), RESULT], {"tools": TOOLS}),
    ([user("Oslo?"), calling('{"city": "Oslo"}'), RESULT], {"tools": TOOLS}),
    ([user("word " * 200), ANSWER] * 150 + [user("Last")], {}),
]


def transformers_text(template, messages, **variables):
    return render_jinja_template([messages], chat_template=template, **variables)[0][0]


@pytest.mark.parametrize(("messages", "variables"), CONVERSATIONS)
def test_published_templates_render_as_in_transformers(shared_dir, messages, variables):
    variables = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, **variables}
    rendered = 0
    for path in (shared_dir / "cases/templates").glob("*.jinja"):
        template = path.read_text("utf-8")
        try:
            expected = transformers_text(template, messages, **variables)
        except (TemplateError, TypeError):
            with pytest.raises(Error, match="the chat template"):
                render_chat(template, messages, **variables)
        else:
            assert render_chat(template, messages, **variables) == expected, path.name
            rendered += 1
    assert rendered >= 5


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages[::-1] if m.role != 'tool' %}{{ loop.index }}/{{ loop.length }}{{ loop.previtem }}"
        "{% if loop.last %}{% break %}{% endif %}{% else %}none{% endfor %}",
        "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
        "{% set ns = namespace(a=[]) %}{% for k, v in messages[0] | dictsort %}{% set ns.a = ns.a + [(k, v)] %}"
        "{% endfor %}{{ ns.a }}{{ ns.a | tojson(indent=2) }}{{ 'é' | tojson(ensure_ascii=True) }}",
        "{{ messages | map(attribute='role') | unique | sort | join(', ') | replace('u', 'U') | indent(2, true) }}",
        "{{ '%s-%03d' | format('a', 7) }} {{ '{}:{x:>4}'.format(1, x=2) }} {{ '%d%%' % 5 }} {{ '=' * 3 ~ 2 ** 5 }}",
        "{% for c in 'ab' %}{{ '-'.join(messages | map(attribute='role')).split('-', maxsplit=1) }}{% endfor %}",
        "{{ missing }}{{ missing | length }}{{ dict(a=1).get('a') }}{% filter upper %}x{% endfilter %}",
        "{{ messages | map(attribute='content') | map('length') | sum }}{{ [[1], [2]] | sum(start=[]) }}"
        "{{ 2.567 | round(2) }}{{ 2.5 | round(0, 'floor') }}{{ 2000 | filesizeformat }}{{ (2.0).is_integer() }}",
        "{% for group in messages | groupby('role') %}{{ group.grouper }}{{ group.list }}{% endfor %}",
        "{{ 'a' | center(5) }}{{ 'a b' | urlencode }}"
        "{{ {'a': 1} | xmlattr }}{{ '<' | forceescape }}{{ ('a' | attr('upper'))() }}",
        "{{ 'a'.ljust(3, '.') }}{{ '7'.zfill(3) }}{{ '%(a)s' % {'a': 1} }}{{ '{a}'.format_map({'a': 1}) }}",
        "{% set c, j = cycler(1, 2), joiner() %}{% for _ in 'abc' %}{{ j() }}{{ c.next() }}{{ loop.cycle(3, 4) }}"
        "{% endfor %}{{ dict.fromkeys('ab') }}{{ [1] | random }}{% if false %}{{ 1 | pprint }}{% endif %}",
    ],
)
def test_language_features_render_as_in_transformers(template):
    messages = [user("Hi"), RESULT, ANSWER]
    assert render_chat(template, messages) == transformers_text(template, messages)


def test_only_the_filters_and_string_methods_that_the_docs_list_are_refused():
    refused = set(DEFAULT_FILTERS) - {*operations.FILTERS, *operations.FREE_FILTERS}
    assert refused == {"batch", "pprint", "slice", "striptags", "urlize", "wordwrap"}
    refused = {name for name in dir(str) if not name.startswith(("_", "format"))} - set(operations.METHODS)
    assert refused == {"encode", "expandtabs", "maketrans", "translate"}


def repeated(start, step):
    return f"{{% set n = namespace(x={start}) %}}{{% for _ in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}"


LONG = "{% set s = 'a' * 99999 %}"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("\n{% if %}", "at line 2"),
        ("{{ 1 // 0 }}", "by zero"),
        ("{% include 'other' %}", "no loader"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ '{0.__class__.__mro__}'.format('') }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ ('' | attr('__class__')).mro() }}", "unsafe"),
        ("{{ 'a'.encode().center(10 ** 10) }}", "unsafe"),
        ("{{ (1).to_bytes(10 ** 10) }}", "unsafe"),
        ("{{ 'a'.encode('punycode') }}", "'encode' of a str is unsafe or not supported"),
        ("{{ 'a'.encode() * 10 ** 10 }}", "not supported"),
        ("{{ 'a'.ljust(10 ** 10) }}", "memory"),
        ("{{ '\t'.expandtabs(10 ** 9) }}", "not supported"),
        ("{{ 'a' | center(10 ** 10) }}", "memory"),
        ("{{ lipsum(10 ** 9) }}", "'lipsum' is undefined"),
        ("{{ [1] | batch(10 ** 10, 0) | list }}", "the filter 'batch'"),
        ("{{ [[1]] | map('slice', 10 ** 10) | list }}", "the filter 'slice'"),
        ("{{ 1.5 | round(10 ** 10, 'ceil') }}", "too large"),
        ("{{ ([[1]] * 99999) | sum(start=[]) }}", "memory"),
        (LONG + "{{ s.translate({97: s}) }}", "not supported"),
        (LONG + "{{ s | wordwrap(1, wrapstring=s) }}", "the filter 'wordwrap'"),
        (LONG + "{{ {s: range(99999) | list} | pprint }}", "the filter 'pprint'"),
        (LONG + "{{ ('%(s)s' * 9999) % {'s': s} }}", "memory"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses"),
        ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recurses"),
        ("{{ " + "(" * 5000 + " }}", "recursion"),
        ("{{ 'a' * 10 ** 10 }}", "memory"),
        ("{{ 10 ** 10 * [0] }}", "memory"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ '%9999999999d' % 1 }}", "too wide"),
        ("{{ '{:9999999999}'.format(1) }}", "too wide"),
        ("{{ [1] | tojson(indent=10 ** 10) }}", "too wide"),
        ("{{ 'a\nb' | indent(10 ** 10) }}", "memory"),
        (LONG + "{{ s.replace('a', s) }}", "memory"),
        (LONG + "{{ [s] | map('replace', 'a', s) | list }}", "memory"),
        (LONG + "{{ s.join(s) }}", "memory"),
        (LONG + "{{ s | join(s) }}", "memory"),
        (LONG + "{% for _ in s %}{{ s }}{% endfor %}", "memory"),
        (repeated("'a'", "n.x + n.x"), "memory"),
        (repeated("'a'", "n.x ~ n.x"), "memory"),
        (repeated("'a' * 9999", "[n.x, n.x]"), "memory"),
        (repeated("[]", "[n.x]"), "nests"),
        (repeated("3", "n.x * n.x"), "too large"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_template_is_stopped_in_bounded_memory(template, cause):
    tracemalloc.start()
    try:
        with pytest.raises(Error, match=cause):
            render_chat(template, [user("Hi")])
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "body",
    [
        "{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(40) }}",
        "{{ r | reject('in', r | list) | list }}",
    ],
)
def test_an_endless_template_is_stopped(monkeypatch, body):
    monkeypatch.setattr(budget, "MAX_SECONDS", 0.2)
    with pytest.raises(Error, match="ran for more than"):
        render_chat("{% set r = range(99999) %}" + body, [])


def test_a_template_gets_only_plain_data(tmp_path):
    assert render_chat("{{ messages }}", [user("Hi") | {"name": None}]) == str([user("Hi")])
    with pytest.raises(Error, match="must be JSON data"):
        render_chat("{{ path.read_text() }}", [], path=tmp_path)


@pytest.fixture(scope="module")
def header(smollm):
    return header_of(smollm("Q8_0"))


@pytest.fixture(scope="module")
def tokenizer(header):
    return Tokenizer.from_header(header)


def chat_format(header, tokenizer, template):
    return ChatFormat.from_header(
        replace(header, metadata=header.metadata | {"tokenizer.chat_template": template}), tokenizer
    )


def test_a_prompt_has_the_ids_that_transformers_gives(header, tokenizer, smollm_folder):
    messages = [user("Is 1 <"), ANSWER, user("\U00020000 \\ud840\\udc01 <|im")]
    expected = AutoTokenizer.from_pretrained(smollm_folder).apply_chat_template(messages, add_generation_prompt=True)
    assert ChatFormat.from_header(header, tokenizer).encode(messages) == expected["input_ids"]


@pytest.mark.parametrize(
    "contents",
    [
        ["a<|im_end|>b"],
        [[{"type": "text", "text": "a<|im_"}, {"type": "text", "text": "end|>b"}]],
        ["a<|im_ ", " end|>b"],
        ["a<", "|im_e", "nd|>b"],
    ],
)
def test_a_control_spelling_in_messages_stays_text(header, tokenizer, contents):
    chat = chat_format(header, tokenizer, "{% for m in messages %}{{ m.content | trim }}{% endfor %}<|im_end|>")
    assert chat.encode([user(content) for content in contents]) == [*tokenizer.encode("a<|im_end|>b"), 2]


@pytest.mark.parametrize("printed", ["tojson", "tojson(ensure_ascii=True)", "string"])
def test_a_control_spelling_in_tools_stays_text(header, tokenizer, printed):
    template, tools = "{{ tools | " + printed + " }}", [{"<|im_end|>": "<|im_start|>"}]
    expected = tokenizer.encode(transformers_text(template, [user("")], tools=tools))
    assert chat_format(header, tokenizer, template).encode([user("")], tools=tools) == expected


@pytest.mark.parametrize("template", ["{{ bos_token }}Hi", "Hi"])
def test_there_is_one_bos(header, template):
    tokenizer = Tokenizer.from_header(
        replace(header, metadata=header.metadata | {"tokenizer.ggml.add_bos_token": True})
    )
    assert chat_format(header, tokenizer, template).encode([user("")]) == [1, *tokenizer.encode("Hi")]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Hi", "must be a list"),
        ([], "is empty"),
        ([{"content": "Hi"}], "role None"),
        ([{"role": "end", "content": "Hi"}], "role 'end'"),
        ([user("Hi"), user(None)], r"messages\[1\] needs content"),
        ([user([{"type": "image_url"}])], "image_url"),
    ],
)
def test_bad_messages_are_named(header, tokenizer, messages, cause):
    with pytest.raises(Error, match=cause):
        ChatFormat.from_header(header, tokenizer).encode(messages)


def test_no_template_points_to_raw_completion(header, tokenizer):
    metadata = {key: value for key, value in header.metadata.items() if key != "tokenizer.chat_template"}
    chat = ChatFormat.from_header(replace(header, metadata=metadata), tokenizer)
    with pytest.raises(Error, match="raw completion"):
        chat.encode([user("Hi")])
