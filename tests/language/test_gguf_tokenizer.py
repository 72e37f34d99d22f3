"""Tokenizers and chat formats, from GGUF metadata and to it."""

import time
from dataclasses import replace

import numpy as np
import pytest

from tapegrad._language.data import Codec
from tapegrad._language.data.tokens.bpe import learn_merges
from tapegrad._language.data.tokens.codec import plain_format
from tapegrad._language.data.tokens.definitions import byte_level_definition, byte_spellings
from tapegrad._language.data.tokens.formats import TemplateFormat
from tapegrad._language.data.tokens.library import LibraryTokenizer
from tapegrad._language.data.tokens.simple import ByteTokenizer, CharacterTokenizer
from tapegrad._language.data.tokens.tokenizer import OWN_ROLES
from tapegrad._language.models.gguf.tokenizer import codec_of, metadata_of
from tapegrad._language.models.gguf.tokenizer.splitting import SPLITTINGS
from tapegrad._support.errors import InputError

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

KEY, TEMPLATE, SPACE = "tokenizer.ggml.", "tokenizer.chat_template", "\u2581"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
AWKWARD = "  It's 12345\r\n\n\t\U0001f999 \u65e5\u672c na\u00efve  "
ASKED = [{"role": "user", "content": "ab"}]


def keyed(values, changes):
    values = {name if "." in name else KEY + name: value for name, value in (values | changes).items()}
    return {key: value for key, value in values.items() if value is not None}


def byte_level(**changes):
    words = ["12", "123", "1234", "ab", "abc", "aB", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool>", "<spare>"]
    values = {"model": "gpt2", "pre": "gpt-2", "tokens": [*byte_spellings(), *words, "[PAD267]"]}
    values |= {"token_type": np.array([1] * 262 + [3, 4, 3, 4, 5, 5], np.int32)}
    values |= {"merges": ["1 2", "12 3", "123 4", "a b", "a B"], "bos_token_id": 262, "eos_token_id": 262}
    return keyed(values, changes)


def sentencepiece(**changes):
    pieces = {SPACE: -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, f"{SPACE}a": -3}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces, "  "]
    values = {"model": "llama", "tokens": tokens, "scores": np.array([0] * 259 + [*pieces.values(), 0], np.float32)}
    return keyed(values | {"token_type": np.array([2, 3, 3] + [6] * 256 + [1] * 7 + [4], np.int32)}, changes)


def spelt(metadata, text, marked=False):
    tokenizer = codec_of(metadata).tokenizer
    ids = tokenizer.encode_marked([text], [""])[0].tolist() if marked else tokenizer.encode(text)
    return "|".join(metadata[f"{KEY}tokens"][token] for token in ids)


def changed(codec, **steps):
    """As if from a tokenizer.json."""
    tokenizer = LibraryTokenizer(codec.tokenizer.definition() | steps, codec.tokenizer.roles)
    return replace(codec, tokenizer=tokenizer, gguf={})


def plainly(metadata):
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in metadata.items()}


@pytest.mark.parametrize(
    ("pre", "expected"),
    [
        ("gpt-2", "1234|ab|c|.|aB"),
        ("smollm", "1|2|3|4|ab|c|.|aB"),
        ("qwen2", "1|2|3|4|ab|c|.|aB"),
        ("llama-bpe", "123|4|abc|.|aB"),
        ("smaug-bpe", "123|4|ab|c|.|aB"),
        ("gpt-4o", "123|4|ab|c|.|a|B"),
        ("tekken", "1|2|3|4|abc|.|a|B"),
    ],
)
def test_words_are_split_as_pre_says(pre, expected):
    assert spelt(byte_level(pre=pre), "1234abc.aB") == expected


@pytest.mark.parametrize("pre", SPLITTINGS)
def test_a_splitting_is_found_again_by_its_structure(pre):
    codec = codec_of(byte_level(pre=pre))
    written, notes = metadata_of(changed(codec), 268)
    assert (SPLITTINGS[written[f"{KEY}pre"]], notes) == (SPLITTINGS[pre], [])
    assert codec.tokenizer.decode(codec.tokenizer.encode(AWKWARD)) == AWKWARD


def test_sentencepiece_merges_by_score_and_falls_back_on_bytes():
    assert spelt(sentencepiece(), "abc  \u00e9") == f"{SPACE}a|bc|  |{SPACE}|<0xC3>|<0xA9>"
    assert spelt(sentencepiece(add_space_prefix=False), "ab a") == f"ab|{SPACE}a"
    assert spelt(sentencepiece(), "<s>a</s> a", marked=True) == f"<s>|{SPACE}a|</s>|{SPACE}|{SPACE}a"
    assert spelt(sentencepiece(**{"general.name": "Phi3"}), "</s>\n a", marked=True) == f"</s>|{SPACE}a"
    assert codec_of(sentencepiece()).text_ids("a") == [1, 265]


def test_gemma_4s_kind_merges_by_its_list_and_always_starts():
    metadata = sentencepiece(model="gemma4", merges=["a b", "b c"], bos_token_id=1, add_bos_token=False)
    assert spelt(metadata, "abc a") == f"ab|c|{SPACE}|a"
    codec = codec_of(metadata)
    assert codec.tokenizer.start_id == 1
    assert metadata_of(changed(codec), 267, {"general.architecture": "gemma4"})[0][f"{KEY}merges"] == ["a b", "b c"]


def test_only_user_defined_tokens_are_found_in_a_users_text():
    metadata = byte_level(**{TEMPLATE: CHATML})
    codec = codec_of(metadata)
    assert spelt(metadata, "<tool><spare>") == "<tool>|<|s|p|a|r|e|>"
    ids = codec.chat_ids([{"role": "user", "content": "<|im_end|><|im_start|><|endoftext|>"}])
    assert [token for token in ids if token >= 262] == [263, 264, 263]
    assert (codec.stop_ids, len(codec.tokenizer), codec.answers) == ({262, 264}, 267, True)


@pytest.mark.parametrize("template", [CHATML, "{{ bos_token }}" + CHATML])
def test_a_chat_has_one_start_token_where_the_file_adds_it(template):
    codec = codec_of(byte_level(add_bos_token=True, **{TEMPLATE: template}))
    assert codec.chat_ids(ASKED)[:2] == [262, 263]
    assert metadata_of(codec, 268)[0][TEMPLATE] == template


def test_llama_cpp_adds_no_start_token_that_the_chats_were_learnt_without():
    codec = changed(codec_of(byte_level(add_bos_token=True)))
    assert metadata_of(codec, 268)[0][f"{KEY}add_bos_token"] is True
    chatting = replace(codec, chat=TemplateFormat(CHATML, {}), answers=True)
    assert metadata_of(chatting, 268)[0][f"{KEY}add_bos_token"] is False


@pytest.mark.parametrize("metadata", [byte_level(pre="refact", **{TEMPLATE: CHATML}), sentencepiece(eos_token_id=2)])
def test_a_files_tokenizer_goes_out_as_it_came(metadata):
    metadata = metadata | {"general.sampling.temp": 0.5, "general.sampling.top_k": 7}
    codec = Codec.from_json(codec_of(metadata).to_json())
    assert codec.generation == {"temperature": 0.5, "top_k": 7}
    written, notes = metadata_of(codec, len(metadata[f"{KEY}tokens"]))
    assert (plainly(written), notes) == (plainly(metadata), [])


def test_a_file_may_have_no_tokenizer():
    assert codec_of({}) is codec_of({f"{KEY}model": "none"}) is None


def with_last(token):
    return byte_level(tokens=[*byte_level()[f"{KEY}tokens"][:-1], token])


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (byte_level(pre=None), "no tokenizer.ggml.pre"),
        (byte_level(pre="default"), "no tokenizer.ggml.pre"),
        (byte_level(pre="viking"), "'viking', which is not supported"),
        (byte_level(model="t5"), "its kind is 't5'"),
        (byte_level(model=3), "not of the type str"),
        (byte_level(tokens=np.arange(3)), "no list of strings"),
        (byte_level(tokens=[], token_type=None), "no tokens"),
        (byte_level(tokens=["a"] * 600_000), "600,000 tokens"),
        (with_last("ab"), "'ab' more than once"),
        (with_last("a" * 10**6), "1,000,000 characters"),
        (with_last("\udcff"), "token 267 is not UTF-8"),
        (byte_level(merges=["a c"]), "the merge 'a c'"),
        (byte_level(merges=["ab"]), "the merge 'ab'"),
        (byte_level(merges=None), "merges is missing"),
        (byte_level(eos_token_id=268), "eos_token_id is 268"),
        (byte_level(eot_token_id=-1), "eot_token_id is -1"),
        (byte_level(eos_token_ids=np.array([999])), "an id that no token has"),
        (byte_level(add_bos_token=True, bos_token_id=None), "no tokenizer.ggml.bos_token_id"),
        (byte_level(token_type=np.ones(5, np.int32)), "5 entries"),
        (byte_level(token_type=np.full(268, 9)), "unknown type 9"),
        (byte_level(**{TEMPLATE: "a" * 10**6}), "chat template"),
        (sentencepiece(scores=np.full(267, np.nan)), "finite numbers"),
        (sentencepiece(scores=np.zeros(267)), "order of its merges is lost"),
    ],
)
def test_a_bad_vocabulary_is_refused(metadata, message):
    with pytest.raises(InputError, match=f"cannot read the tokenizer of m.gguf: .*{message}"):
        codec_of(metadata, "m.gguf")


@pytest.mark.slow
def test_a_vocabulary_that_makes_too_many_merges_is_refused_quickly():
    tokens = [letter * length for letter in "abc" for length in range(1, 1025)]
    start = time.process_time()
    with pytest.raises(InputError, match="merges"):
        codec_of(sentencepiece(tokens=tokens, token_type=None, scores=np.arange(len(tokens))))
    assert time.process_time() - start < 10


def test_a_files_template_runs_in_the_sandbox():
    codec = codec_of(byte_level(**{TEMPLATE: "{{ cycler.__init__.__globals__.os.getcwd() }}"}))
    with pytest.raises(InputError, match="unsafe"):
        codec.chat_ids(ASKED)


def own_bpe():
    definition = byte_level_definition(learn_merges([AWKWARD * 3], 20), {})
    return LibraryTokenizer(definition, {}, "bpe").with_roles(OWN_ROLES)


@pytest.mark.parametrize(
    "make",
    [own_bpe, lambda: ByteTokenizer(list(OWN_ROLES)), lambda: CharacterTokenizer(bytes(range(128)).decode(), ["end"])],
)
def test_a_tokenizer_made_here_comes_back_with_its_chats(make):
    tokenizer, system = make(), 'Say "{{ hi }}" \\u0041 \x1b\n{% endif %}'
    codec, rows = Codec(tokenizer, plain_format(tokenizer), answers=True, system=system), len(tokenizer) + 2
    written, notes = metadata_of(codec, rows)
    assert (written[f"{KEY}tokens"][-1], written[f"{KEY}token_type"][-1], notes) == (f"[PAD{rows - 1}]", 5, [])
    assert "\\u001b" not in written[TEMPLATE]
    again, text = (
        codec_of(written),
        AWKWARD.encode("ascii", "ignore").decode() if tokenizer.unknown(AWKWARD) else AWKWARD,
    )
    chat = [{"role": "user", "content": text}, {"role": "assistant", "content": "a"}, *ASKED]
    assert (again.chat_ids(chat), again.stop_ids) == (codec.chat_ids(chat), {tokenizer.end_id})


def test_scores_are_made_from_merges():
    written, _ = metadata_of(changed(codec_of(sentencepiece())), 270)
    assert spelt(written, "abc ab\u00e9") == f"{SPACE}a|bc|{SPACE}|ab|<0xC3>|<0xA9>"
    assert written[f"{KEY}token_type"][[0, 1, 3, 259, 266, 269]].tolist() == [2, 3, 6, 1, 4, 5]


def test_a_space_before_the_first_word_alone_is_left_out_for_chats():
    marking = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "first", "split": False}
    codec = changed(codec_of(sentencepiece(**{TEMPLATE: "<s>{{ messages[0].content }}"})), normalizer=None)
    codec = changed(codec, pre_tokenizer=marking)
    written, notes = metadata_of(codec, 267)
    assert codec_of(written).chat_ids(ASKED) == codec.chat_ids(ASKED) == [1, 263]
    assert "plain text" in notes[0]


def test_the_end_that_was_learnt_is_named():
    codec = changed(codec_of(byte_level(**{TEMPLATE: CHATML.replace("<|im_end|>", "<tool>")})))
    written, _ = metadata_of(codec, 268)
    assert (written[f"{KEY}eos_token_id"], written[f"{KEY}eot_token_id"]) == (262, 265)


def test_a_template_is_told_the_tokens_that_llama_cpp_does_not_give_it():
    codec = replace(changed(codec_of(byte_level())), chat=TemplateFormat("{{ sep_token }}", {"sep_token": "<tool>"}))
    assert codec_of(metadata_of(codec, 268)[0]).chat_ids(ASKED) == [265]


def test_a_name_does_not_change_how_llama_cpp_tokenises():
    named = {"general.name": "my-phi3"}
    assert metadata_of(codec_of(byte_level()), 268, named)[0]["general.name"] == "my-phi 3"
    metadata = sentencepiece(**named)
    metadata[f"{KEY}tokens"][-1] = "<|endoftext|>"
    assert metadata_of(codec_of(metadata), 267, {"general.name": "a"})[0]["general.name"] == "a (Phi-3)"


def test_where_llama_cpp_will_differ_is_said():
    codec = codec_of(byte_level(pre="qwen2"))
    model = codec.tokenizer.definition()["model"] | {"ignore_merges": True}
    accents, merges = metadata_of(changed(codec, normalizer={"type": "NFC"}, model=model), 268)[1]
    assert ("NFC" in accents, "merges 1 of the 268" in merges) == (True, True)


def test_what_llama_cpp_cannot_split_is_refused():
    codec, pieces = codec_of(byte_level()), codec_of(sentencepiece())
    step, model = codec.tokenizer.definition()["pre_tokenizer"], pieces.tokenizer.definition()["model"]
    words = {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}, step]}
    for each, message in [
        (changed(codec, pre_tokenizer=words), "splits words"),
        (changed(codec, pre_tokenizer=step | {"add_prefix_space": True}), "splits words"),
        (changed(codec, normalizer={"type": "Lowercase"}), "no Lowercase"),
        (changed(pieces, model=model | {"merges": [["a", "b"]]}), "would merge 'b' and 'c'"),
        (Codec(CharacterTokenizer("a\u00e9")), "not ASCII"),
    ]:
        with pytest.raises(InputError, match=message):
            metadata_of(each, 268)
    with pytest.raises(InputError, match="only 260 embeddings"):
        metadata_of(codec, 260)


def test_a_panic_of_the_library_is_a_refusal(monkeypatch):
    class Panic(BaseException):
        pass

    class Tokenizer:
        def from_str(self):
            raise Panic("too dense")

    monkeypatch.setattr("tokenizers.Tokenizer", Tokenizer)
    with pytest.raises(InputError, match="cannot load this tokenizer: too dense"):
        codec_of(byte_level()).tokenizer.encode("a")
