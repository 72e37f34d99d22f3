"""Write text with a model, answer a file of prompts, or chat."""

import argparse
import contextlib
import itertools
import json
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..._language.data import Codec, DataOptions, Message
from ..._language.data.options import OF_TRAINING, absolute
from ..._language.data.prompts import Prompt, PromptOptions, Prompts
from ..._language.models.bundle import Bundle, open_bundle
from ..._language.models.completions import Request, complete
from ..._language.models.opening import generation_of
from ..._language.models.quantised import SCHEMES
from ..._language.models.sampling import Sampling
from ..._language.models.writing import Writer, unseen
from ..._support.errors import InputError
from ..._support.terminal import printable
from ..train.evaluation import evaluating
from ..train.placement import CPU, is_contested
from .flags import add_flags, given_flags
from .options import add_machine_arguments, admitted, between, prepare_machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's flags."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder or its checkpoint, a Hugging Face folder, or a hub name")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--prompt", default="", metavar="TEXT", help="the text to continue, or the question to answer")
    way.add_argument("--prompts", metavar="FILE", help="many: a text with one on each line, or data as train reads it")
    way.add_argument("--chat", action="store_true", help="talk with the model, a line at a time")
    add("--system", metavar="TEXT", help="a system message, for a chat or a question")
    add("--raw", action="store_true", help="continue the prompt as it is, even if the model has a chat format")
    add("--tokens", type=between(int, 0, 10**9), default=500, metavar="N", help="the most to write (default: 500)")
    add("--stop", action="append", default=[], metavar="TEXT", help="end before this text; may be given again")
    add_flags(parser, "drawing (default: as the model's generation_config.json says, or temperature 0.8)", Sampling)
    add("--seed", type=between(int, 0, 2**63 - 1), metavar="N", help="the same seed writes the same text")
    add("--base", metavar="MODEL", help="where a LoRA run's base model is, if it has moved")
    add("--quantize", choices=SCHEMES, help="quantise the model, or an adapter's base, as it is read")
    add_machine_arguments(parser)
    of_a_file = add_flags(parser, "with --prompts", DataOptions, without=(*OF_TRAINING, "system", "reverse_lengths"))
    of_a_file.add_argument("--json", action="store_true", help="print a line of JSON for each prompt")


def _note(text: str) -> None:
    print(printable(f"tapegrad: {text}"), file=sys.stderr)


def _show(pieces: Iterable[str], lead: str = "") -> str:
    """Prints the text as it comes, and returns it."""
    shown = []
    try:
        for piece in itertools.chain([lead], pieces):
            print(printable(piece), end="", flush=True)
            shown.append(piece)
    finally:
        print()
    return "".join(shown)


def write_sample(bundle: Bundle[Codec], question: str, tokens: int, seed: int) -> None:
    """Answers the question. With none, it writes freely."""
    with evaluating(bundle.model):
        _show(
            Writer(bundle.model, bundle.codec, Sampling.of(bundle.codec.generation), tokens, seed, (), _note).reply(
                question
            )
        )


def _lines() -> Iterator[str]:
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (it gives `input` editing and history)
        print("Type a message. Ctrl-C ends the chat.")
    try:
        while True:
            if line := input("\n> " if interactive else "").strip():
                yield line
    except EOFError:
        return
    except UnicodeDecodeError:
        raise InputError(f"the input is not {sys.stdin.encoding} text") from None


def _prompts(arguments: argparse.Namespace) -> Prompts | None:
    given = {name: value for name, value in given_flags(arguments, DataOptions).items() if name != "system"}
    if arguments.prompts is None:
        if flag := "json" if arguments.json else next(iter(given), None):
            raise InputError(f"--{flag.replace('_', '-')} is for a file of prompts: name one with --prompts")
        return None
    prompts = Prompts(PromptOptions(absolute([arguments.prompts]), **given))
    for note in prompts.notes:
        _note(note)
    return prompts


def _answer_all(prompts: Prompts, bundle: Bundle[Codec], sampling: Sampling, arguments: argparse.Namespace) -> None:
    codec = bundle.codec if arguments.system is None else replace(bundle.codec, system=arguments.system or None)
    asks = (codec.answers or arguments.system is not None) and not arguments.raw

    def request(prompt: Prompt) -> Request:
        if arguments.raw and not prompt.is_bare:
            raise InputError(f"{prompt.place} is a chat, which --raw cannot continue")
        continued = prompt.is_bare and not asks
        ids = codec.text_ids(prompt.text) if continued else prompt.chat_ids(codec)
        for note in unseen(codec, prompt.text, len(ids), bundle.model.config.context):
            _note(f"{prompt.place}: {note}")
        return Request(ids, arguments.tokens, continued)

    ahead, behind = itertools.tee(prompts)
    completions = complete(bundle.model, codec, map(request, ahead), sampling, arguments.seed, arguments.stop)
    for prompt, completion in zip(behind, completions, strict=True):
        if arguments.json:
            line = {"line": prompt.line, "prompt": prompt.text, "answer": completion.text}
            line |= {} if prompt.expected is None else {"expected": prompt.expected}
            print(json.dumps(line | {"finished": completion.finished}))
        else:
            print(printable(f"{textwrap.indent(prompt.text, '> ', lambda _: True)}\n{completion.text}\n"))


def main(arguments: argparse.Namespace) -> int:
    """Runs the command, and returns its status."""
    if arguments.raw and (arguments.chat or arguments.system is not None):
        raise InputError("--raw uses no chat format, so it cannot go with --chat or --system")
    if "" in arguments.stop:
        raise InputError("--stop needs some text")
    Sampling(**given_flags(arguments, Sampling))
    prompts, device = _prompts(arguments), prepare_machine(arguments)
    # Each token reads all the weights once, from memory that an integrated GPU shares, and then waits for a read-back.
    device = CPU if arguments.device == "auto" and is_contested(device) else admitted(device)
    bundle = open_bundle(arguments.model, device, base=arguments.base, frozen=True, quantize=arguments.quantize)
    sampling = Sampling.of(generation_of(bundle.model._origin), **given_flags(arguments, Sampling))
    if prompts:
        _answer_all(prompts, bundle, sampling, arguments)
        return 0
    codec = bundle.codec
    writer = Writer(bundle.model, codec, sampling, arguments.tokens, arguments.seed, arguments.stop, _note)
    system = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    asks = codec.answers and not arguments.raw
    if arguments.chat:
        if codec.chat is None:
            _note("this model has no chat format and was not trained on conversations, so expect little")
        turns: list[Message] = []
        for line in _lines():
            turns.append({"role": "user", "content": line})
            turns.append({"role": "assistant", "content": _show(writer.answer(system, turns))})
    elif system or (asks and arguments.prompt):
        _show(writer.answer(system, [{"role": "user", "content": arguments.prompt}]))
    else:
        if asks:
            _note("this model answers questions: ask one with --prompt, or use --chat")
        _show(writer.continuation(arguments.prompt), arguments.prompt)
    return 0
