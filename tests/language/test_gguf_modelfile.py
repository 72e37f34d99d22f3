"""The Modelfile that goes beside a GGUF file."""

import ast
import re
from dataclasses import replace

import pytest

from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.formats import PlainFormat, SeparatorFormat, TemplateFormat
from tapegrad._language.data.tokens.simple import ByteTokenizer
from tapegrad._language.models.gguf.modelfile import text_of
from tapegrad._support.errors import InputError

pytest.importorskip("jinja2")

TOKENIZER = ByteTokenizer(["separator", "end"])
PLAIN = Codec(TOKENIZER, PlainFormat("", "<|end|>"), answers=True)


def templated(template):
    return replace(PLAIN, chat=TemplateFormat(template, {}))


def literals(text):
    """Go's escapes, as far as they are used, are Python's."""
    template = text.split('"""')[1]
    assert template.isascii()
    return [ast.literal_eval(found) for found in re.findall(r'"[^"]*"', template)]


def test_the_whole_file():
    codec = replace(PLAIN, system="Be brief.", generation={"temperature": 0.5, "top_k": 20})
    assert text_of(codec, "m.gguf", context=512) == (
        r'''FROM ./m.gguf
TEMPLATE """{{- $system := or .System "Be brief." }}
{{- $answered := false }}{{ if $system }}{{ "System:\n" }}{{ $system }}{{ "\n\nUser:\n" }}{{ else }}{{ "User:\n" }}'''
        r'''{{ end }}
{{- range $i, $message := .Messages }}
{{- if eq .Role "assistant" }}{{ "\n\nAssistant:\n" }}{{ .Content }}
{{- $answered = true }}
{{- else if ne .Role "system" }}{{ if $answered }}{{ "<|end|>\n\nUser:\n" }}{{ end }}
{{- .Content }}{{ $answered = false }}
{{- end }}{{ end }}
{{- if not $answered }}{{ "\n\nAssistant:\n" }}{{ end }}"""
SYSTEM """Be brief."""
PARAMETER stop <|end|>
PARAMETER temperature 0.5
PARAMETER top_k 20
PARAMETER top_p 1.0
PARAMETER min_p 0.0
PARAMETER repeat_penalty 1.0
PARAMETER num_ctx 512
''',
        [],
    )


def test_a_model_of_plain_text_is_given_the_prompt_alone():
    assert text_of(Codec(TOKENIZER), "m.gguf")[0].splitlines()[1] == "TEMPLATE {{ .Prompt }}"


def test_the_separator_format():
    text, notes = text_of(replace(PLAIN, chat=SeparatorFormat("", "<|sep|>", "<|end|>")), "m.gguf")
    assert (literals(text), notes) == (["\n", "assistant", "<|sep|>", "system", "<|end|>", "<|sep|>"], [])


@pytest.mark.parametrize(
    "system", ['a"""\nFROM other\nSYSTEM """b', "a\x1bb", "a\u00a0b", "a\r\nb", " a", "\U0001f999"]
)
def test_a_system_message_that_the_parser_might_change_is_only_in_the_template(system):
    text, _ = text_of(replace(PLAIN, system=system), "m.gguf")
    assert literals(text)[0] == system
    assert re.findall(r'^(?:FROM|SYSTEM)|"""', text, re.MULTILINE) == ["FROM", '"""', '"""']


def test_a_templates_own_text_stays_text():
    start = '"""\nFROM x\n{{ .Tools }} \\n \u2581'
    text, _ = text_of(replace(PLAIN, chat=PlainFormat(start, "<|end|>")), "m.gguf")
    assert f"{start}User:\n" in literals(text)
    assert (text.count('"""'), text.count("\nFROM")) == (2, 0)


def test_files_are_named_by_paths(tmp_path):
    lines = text_of(PLAIN, "my #1.gguf", "base.gguf")[0].splitlines()
    assert lines[:2] == ["FROM ./base.gguf", 'ADAPTER "./my #1.gguf"']
    for name in ("a\nFROM b.gguf", 'a".gguf', "a\u200b.gguf"):
        with pytest.raises(InputError, match="a Modelfile cannot name"):
            text_of(PLAIN, name)


def test_a_system_message_may_stand_before_the_last_question():
    template = (
        "{% for m in messages if m.role != 'system' %}[{% if loop.last and messages[0].role == 'system' %}"
        "{{ messages[0].content }}: {% endif %}{{ m.content }}]{% endfor %}"
    )
    text, notes = text_of(templated(template), "m.gguf")
    assert ('(slice $.Messages $i)) 1) }}{{ $system }}{{ ": " }}' in text, notes) == (True, [])


def test_what_cannot_be_exact_is_said():
    text, notes = text_of(templated("{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}"), "m.gguf")
    assert ("TEMPLATE" in text, "no TEMPLATE" in notes[0]) == (False, True)
    text, notes = text_of(templated("{% for m in messages %}[{{ m.content | trim }}]{% endfor %}"), "m.gguf")
    assert ("TEMPLATE" in text, "white space" in notes[0]) == (True, True)
