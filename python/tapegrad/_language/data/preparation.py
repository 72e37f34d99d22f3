"""From the options to a corpus: finding the files, choosing the codec, and tokenising."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._support.errors import InputError, import_extra
from .cache import Write, cached
from .corpus import Corpus, ExampleCorpus, Sides, TextCorpus
from .encoding import Encoder, characters_in, mixed, text_for_a_vocabulary
from .options import DEFAULT_VOCAB_SIZE, REVERSAL, TOKENIZERS, DataOptions, tokenizer_path
from .pairs import PairCorpus
from .parallel import mapped
from .reading.finding import TO_TEST, TO_TRAIN, TO_VALIDATE, Finder
from .reading.preferences import Pair
from .reading.reader import Understand
from .reading.records import understand
from .reading.sources import Source
from .reversal import ReversalCorpus
from .sides import sides
from .text import ending_in_newline
from .tokenized import Files, Progress, Tokenized, all_blocks, tokenize
from .tokens.bpe import learn_merges
from .tokens.codec import Codec, plain_format
from .tokens.definitions import byte_level_definition
from .tokens.formats import SeparatorFormat
from .tokens.library import LibraryTokenizer
from .tokens.simple import ByteTokenizer, CharacterTokenizer, distinct_characters
from .tokens.tokenizer import OWN_ROLES, Tokenizer
from .tokens.turns import NeedsThinking


@dataclass(frozen=True)
class Rules:
    """The steps that a migration replaces, so that an old run gets the tokens and the split that it had."""

    understand: Understand = understand
    tokenize: Callable[[Files, Encoder], Tokenized] = tokenize
    sides: Sides = sides


def _texts(parts: Sequence[Files], only_characters: bool) -> Iterator[str]:
    """All the text that will be tokenised, for a vocabulary to be made from."""
    for files in parts:
        reader = files.reader("building the vocabulary")
        if only_characters and files.are_records:
            yield from mapped(characters_in, all_blocks(reader))
        else:
            for item in reader:
                if item.layout:
                    yield text_for_a_vocabulary(item)
                else:
                    yield from item.pieces if files.ends_with(item) else ending_in_newline(item.pieces)
        files.check_unchanged()
    if system := parts[0].options.system:
        yield f"System:\n{system}"


def _trained_codec(kind: str, size: int, parts: Sequence[Files]) -> Codec:
    def build(write: Write) -> dict[str, Any]:
        if kind == "characters":
            return Codec(CharacterTokenizer(distinct_characters(_texts(parts, True)))).to_json()
        import_extra("tokenizers", "tokenizers", "a BPE tokenizer")
        merges = learn_merges(_texts(parts[:1], False), size - 256 - len(OWN_ROLES))
        return Codec(LibraryTokenizer(byte_level_definition(merges, {}), {}, kind).with_roles(OWN_ROLES)).to_json()

    return Codec.from_json(cached([kind, size, [files.key for files in parts]], build).about)


def _new_codec(options: DataOptions, parts: Sequence[Files], examples: bool, separator: bool) -> Codec:
    kind = options.tokenizer or "characters"
    if kind not in TOKENIZERS:
        codec = Codec.from_folder(tokenizer_path(kind))
        needed = list(OWN_ROLES) if separator else ["end"]
    else:
        size = options.vocab_size or DEFAULT_VOCAB_SIZE
        codec = Codec(ByteTokenizer()) if kind == "bytes" else _trained_codec(kind, size, parts)
        needed = list(OWN_ROLES)
    return replace(codec, tokenizer=codec.tokenizer.with_roles(needed)) if examples else codec


def _check_tokenizer(options: DataOptions, tokenizer: Tokenizer) -> None:
    """A resumed run still has the options that made its tokenizer. Options for any other cannot be honoured."""
    if (chosen := options.tokenizer) is None:
        return
    if chosen in TOKENIZERS:
        same = chosen == tokenizer.kind and len(tokenizer) <= (options.vocab_size or len(tokenizer))
    elif Path(chosen).exists():
        same = Codec.from_folder(Path(chosen)).tokenizer.agrees_with(tokenizer)
    else:
        same = tokenizer.kind == "pretrained"
    if not same:
        raise InputError(f"the model has its own tokenizer, which is not {chosen}: leave out --tokenizer")


def _for_examples(codec: Codec, chat_format: str) -> Codec:
    """The codec with the format in which it will be trained."""
    roles = codec.tokenizer.roles
    if "end" not in roles:
        raise InputError("the model learnt plain text, and has no token to end an answer with. Give it plain text")
    if chat_format == "none":
        return codec
    if chat_format == "separator":
        if "separator" not in roles:
            raise InputError("the model's tokenizer has no separator token: use --chat-format plain")
        return replace(codec, chat=SeparatorFormat(roles.get("start", ""), roles["separator"], roles["end"]))
    return codec if codec.chat and chat_format == "auto" else replace(codec, chat=plain_format(codec.tokenizer))


def _has_no_chat_format(pair: Pair, codec: Codec | None, options: DataOptions) -> bool:
    """Comparing answers teaches no format, so a model that has none is given plain strings as they stand."""
    return pair.is_text or bool(pair.texts and codec and codec.chat is None and not options.system)


def _find(finder: Finder, to_test: bool) -> list[list[Source]]:
    options = finder.options
    validates = not (to_test or options.validation) and options.val_fraction is None
    sources, named = finder.find(options.sources, TO_TEST if to_test else TO_TRAIN, validates)
    held_out = finder.without_repeats(named or finder.find(options.validation, TO_VALIDATE)[0], [])
    return [finder.without_repeats(sources or [Source(None, "text")], held_out), held_out]


def prepare(
    options: DataOptions,
    codec: Codec | None = None,
    *,
    separator: bool = False,
    to_test: bool = False,
    progress: Progress | None = None,
    rules: Rules = Rules(),
) -> Corpus:
    """With no codec, one is made for the data. `separator` makes `prompt SEP answer END` the default format.

    `to_test` takes a data set's test split, where it has one, in the place of its training split.
    """
    if options.sources == (REVERSAL,):
        return ReversalCorpus(options, codec)
    finder = Finder(options)
    parts = [Files(group, options, rules.understand, progress) for group in _find(finder, to_test) if group]

    chat_format = options.chat_format
    if chat_format == "auto" and (isinstance(codec.chat, SeparatorFormat) if codec else separator):
        chat_format = "separator"
    first = parts[0].first
    if chat_format == "auto" and first.pair and _has_no_chat_format(first.pair, codec, options):
        chat_format = "none"
    if chat_format == "none" and (not first.pair or options.system):
        raise InputError("--chat-format none is for preference pairs of plain strings, with no --system")
    examples = bool(first.chat) or (first.layout is not None and chat_format == "separator")
    if not examples and (flag := "--chat-format" if options.chat_format != "auto" else options.system and "--system"):
        raise InputError(f"{parts[0].sources[0]} holds plain text, not prompts and answers, so leave out {flag}")
    for files in parts if examples else ():
        for source in (source for source in files.sources if source.format == "text"):
            raise mixed(source.at(1), "text", "pairs" if first.pair else "examples")

    covers_the_data = codec is None and options.tokenizer in (None, *TOKENIZERS)
    if codec is None:
        codec = _new_codec(options, parts, examples, chat_format == "separator")
    else:
        _check_tokenizer(options, codec.tokenizer)
    codec = _for_examples(codec, chat_format) if examples else codec
    as_text, system = chat_format == "none", codec.system if options.system is None else options.system or None
    codec = replace(codec, answers=codec.answers if as_text else bool(first.chat), system=system)
    encoder = Encoder(codec, examples, not covers_the_data, bool(first.pair), as_text)
    try:
        tokenized = [rules.tokenize(files, encoder) for files in parts]
    except NeedsThinking as switch:
        # Sampling gives every question one kind of prompt, so the switch holds for all of the data.
        codec = replace(codec, chat=switch.args[0])
        tokenized = [rules.tokenize(files, replace(encoder, codec=codec)) for files in parts]
    return (PairCorpus if first.pair else ExampleCorpus if examples else TextCorpus)(
        codec, tokenized, finder, rules.sides
    )
