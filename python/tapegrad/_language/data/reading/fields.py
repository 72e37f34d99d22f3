"""Telling from a record's field names what it holds."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ...._support.errors import suggestion
from ..options import DataOptions
from .rows import RowError

_MESSAGES = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue")
_PROMPTS = ("prompt", "prompts", "question", "questions", "instruction", "instructions", "query", "problem")
_ANSWERS = ("answer", "answers", "response", "responses", "completion", "output", "outputs", "solution", "reply")
# These often name something else, so they count only where none of the above is present.
_VAGUE_PROMPTS = ("input", "inputs", "input_text", "user", "human", "source", "src", "q", "context")
_VAGUE_ANSWERS = ("assistant", "target", "targets", "target_text", "output_text", "tgt", "a", "answerkey", "answer_key")
# A pair's sides may be called `chosen_response` or `text_rejected`, while `chosen_rating` is none.
_OF_A_SIDE = (*_ANSWERS, *_MESSAGES, "text", "summary")
_CHOSEN, _REJECTED = (
    (side, other, *(f"{side}_{word}" for word in _OF_A_SIDE), *(f"{word}_{side}" for word in _OF_A_SIDE))
    for side, other in (("chosen", "preferred_output"), ("rejected", "non_preferred_output"))
)
_CONTEXTS = ("input", "context")
_PASSAGES = ("passage", "passages", "paragraph", "article", "story", "document", "contexts", "support")
_CHOICES = ("choices", "options")
_REASONINGS = (
    *("reasoning", "reasoning_content", "reasoning_trace", "thinking", "thought", "thoughts", "rationale"),
    *("cot", "complex_cot", "chain_of_thought"),
)
_SYSTEMS = ("system", "system_prompt")
_TEXTS = ("text", "content", "document", "body", "story", "article")
# The other fields that bear on a chat, by the name that they go under.
_EXTRAS = {
    **{"tools": "tools", "functions": "tools", "documents": "documents", "chat_template_kwargs": "variables"},
    **dict.fromkeys(("system_message", "system_instruction"), "system"),
    **dict.fromkeys(("label", "kto_tag"), "label"),
    **dict.fromkeys(("weight", "sample_weight", "loss_weight"), "weight"),
    **dict.fromkeys(("image", "images", "video", "videos", "audio", "audios"), "media"),
}
_IDENTIFIER = re.compile(r"(.*_)?(id|idx|index|uuid|url|hash)|unnamed:_\d+|_index_level.*|")

_CURE = "--text-field, --messages-field, or --prompt-field and --answer-field"


class UnknownFieldsError(RowError):
    """Nothing in the names says what to train on."""


@dataclass(frozen=True)
class Layout:
    """The fields to use, spelt as the record spells them: `text`, or `messages`, or `prompt` and `answer`.

    Beside `messages`, the `answer` is that of a last question that has none. With `rejected`, it is the chosen one.
    """

    text: str | None = None
    messages: str | None = None
    prompt: tuple[str, ...] = ()
    answer: str | None = None
    system: str | None = None
    history: str | None = None
    choices: tuple[str, ...] = ()
    reasoning: str | None = None
    split: str | None = None
    extras: tuple[tuple[str, str], ...] = ()  # what each is, and its field
    unused: tuple[str, ...] = ()
    rejected: str | None = None

    def parts(self) -> dict[str, tuple[str | None, ...]]:
        return {
            **{"text": (self.text,), "messages": (self.messages,), "system prompt": (self.system,)},
            **{"history": (self.history,), "prompt": self.prompt + self.choices, "reasoning": (self.reasoning,)},
            **{"chosen" if self.rejected else "answer": (self.answer,), "rejected": (self.rejected,)},
            "tools": tuple(name for role, name in self.extras if role == "tools"),
        }

    def __str__(self) -> str:
        parts = self.parts().items()
        return ", ".join(f"{role} from {' and '.join(map(repr, names))}" for role, names in parts if any(names))

    def flag_for(self, name: str) -> str:
        """How to have an unused field read."""
        if self.text:
            return f"to learn it instead: --text-field {name}"
        prompt = ",".join((*self.prompt, name, *self.choices))
        if self.rejected:
            return f"to read it: --prompt-field {prompt}"
        return f"to read it: {f'--prompt-field {prompt} or ' if self.prompt else ''}--reasoning-field {name}"


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """A name without its letter case and its kind of spacing."""
    return re.sub(r"[\s_-]+", "_", name.replace("\ufeff", "").strip().casefold())


def is_message(names: Iterable[str]) -> bool:
    plain = set(map(plain_name, names))
    return {"role", "content"} <= plain or {"from", "value"} <= plain


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names if name.strip()]
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "") or "none"


def _one(names: Sequence[str], known: Sequence[str], flag: str | None) -> str | None:
    found = [name for name in names if plain_name(name) in known]
    if len(found) > 1:
        same = len(set(map(plain_name, found))) < len(found)
        cure = f"Choose one with {flag}" if flag and not same else "Rename all but one"
        raise RowError(f"it is not clear which of the fields {listed(found)} to use. {cure}")
    return found[0] if found else None


def _chosen(names: Sequence[str], wanted: str) -> str:
    """The field that a flag names. After a dot may come a path into it."""
    if names.count(wanted) == 1:
        return wanted
    if name := _one(names, [plain_name(wanted)], None):
        return name
    head, dot, path = wanted.partition(".")
    if dot and (name := _one(names, [plain_name(head)], None)):
        return f"{name}.{path}"
    hint = suggestion(wanted, [name[:40] for name in names[:40]]) if names else "The record is empty"
    raise UnknownFieldsError(f"there is no field {wanted!r}. {hint}")


def _side(names: Sequence[str], known: Sequence[str], named: str | None, flag: str) -> str | None:
    return _chosen(names, named) if named else _one(names, known[:1], flag) or _one(names, known, flag)


def _pair_fields(names: tuple[str, ...], options: DataOptions) -> Layout | None:
    """None if the record has no pair, or if a flag names what is to be imitated."""
    names_a_side = options.chosen_field or options.rejected_field
    if options.text_field or options.answer_field or (options.messages_field and not names_a_side):
        return None
    chosen = _side(names, _CHOSEN, options.chosen_field, "--chosen-field")
    rejected = _side(names, _REJECTED, options.rejected_field, "--rejected-field")
    if not (chosen and rejected):
        if options.chosen_field or options.rejected_field:
            lacks = "rejected" if chosen else "chosen"
            raise UnknownFieldsError(f"the fields ({listed(names)}) have no {lacks} answer: give --{lacks}-field")
        return None
    if options.reasoning_field:
        raise UnknownFieldsError("--reasoning-field is for one answer. A pair's reasoning belongs in its messages")
    free = [name for name in names if name not in (chosen, rejected)]
    layout = Layout(answer=chosen, rejected=rejected, system=_one(free, _SYSTEMS, None))
    if options.messages_field:
        return replace(layout, messages=_chosen(names, options.messages_field))
    if options.prompt_field:
        return replace(layout, prompt=tuple(_chosen(names, name) for name in options.prompt_field.split(",")))
    if first := _one(free, _PROMPTS, "--prompt-field"):
        return replace(layout, prompt=(first, *(name for each in _CONTEXTS if (name := _one(free, [each], None)))))
    if messages := _one(free, _MESSAGES, "--messages-field"):
        return replace(layout, messages=messages)
    # Beside a pair, `source` names the data set that it came from.
    first = _one(free, [name for name in _VAGUE_PROMPTS if name != "source"], "--prompt-field")
    return replace(layout, prompt=(first,) if first else ())


def main_fields(names: tuple[str, ...], options: DataOptions) -> Layout:
    if options.version > 1 and (pair := _pair_fields(names, options)):
        return pair
    if options.text_field:
        return Layout(text=_chosen(names, options.text_field))
    if options.messages_field:
        return Layout(messages=_chosen(names, options.messages_field), system=_one(names, _SYSTEMS, None))
    if not options.named_fields and (messages := _one(names, _MESSAGES, "--messages-field")):
        return Layout(messages=messages, system=_one(names, _SYSTEMS, None))

    prompt = tuple(_chosen(names, name) for name in options.prompt_field.split(",")) if options.prompt_field else ()
    answer = _chosen(names, options.answer_field) if options.answer_field else None
    free = [name for name in names if name not in (*prompt, answer)]
    answer = answer or _one(free, _ANSWERS, "--answer-field")
    if not prompt and (first := _one(free, _PROMPTS, "--prompt-field")):
        prompt = (first, *(name for context in _CONTEXTS if (name := _one(free, [context], None))))
    if prompt or answer or not any(plain_name(name) in _TEXTS for name in names):
        answer = answer or _one(free, _VAGUE_ANSWERS, "--answer-field")
        if (
            not prompt
            and (answer or not options.needs_answers)
            and (first := _one(free, _VAGUE_PROMPTS, "--prompt-field"))
        ):
            prompt = (first,)
        if not prompt and options.answer_field and (first := _one(free, _MESSAGES, "--prompt-field")):
            prompt = (first,)
    if prompt and (answer or not options.needs_answers):
        is_alpaca = not options.prompt_field and plain_name(prompt[0]) == "instruction"
        history = _one(free, ["history"], None) if is_alpaca else None
        return Layout(prompt=prompt, answer=answer, system=_one(free, _SYSTEMS, None), history=history)
    if prompt or answer:
        has, lacks = (f"a prompt, {prompt[0]!r}", "answer") if prompt else (f"an answer, {answer!r}", "prompt")
        raise UnknownFieldsError(
            f"the fields ({listed(names)}) have {has}, but no {lacks}. Name it with --{lacks}-field, or train on one "
            "field with --text-field"
        )
    if is_message(names):
        raise RowError('the record is one message. Put each conversation in one record, as {"messages": [...]}')
    if text := _one(names, _TEXTS, "--text-field"):
        return Layout(text=text)
    raise UnknownFieldsError(f"none of the fields ({listed(names)}) has a known name. Choose with {_CURE}")


def _refuse_other_objectives(names: tuple[str, ...], options: DataOptions) -> None:
    pair = [name for name in names if {"chosen", "rejected"} & set(plain_name(name).split("_"))]
    if len(pair) > 1 and not _pair_fields(names, options):
        raise RowError(
            f"the fields {listed(pair)} look like preference data. Name its sides with --chosen-field and "
            "--rejected-field, or one answer to imitate with --answer-field"
        )
    if set(map(plain_name, names)) == {"segments"}:
        raise RowError("'segments' scores parts of a text, which tapegrad cannot. Give them as a prompt and an answer")


def _for_a_chat(layout: Layout, names: tuple[str, ...], options: DataOptions) -> Layout:
    """Adds what the usual names offer, wherever no flag has said what to use."""
    free = [name for name in names if name not in (*layout.prompt, layout.answer, layout.rejected, layout.messages)]
    answer, prompt, history, choices = layout.answer, layout.prompt, layout.history, list[str]()
    if layout.messages and not layout.rejected:
        answers = [name for name in free if plain_name(name) in _ANSWERS]
        answer = answers[0] if len(answers) == 1 else None
    elif prompt and not options.prompt_field:
        prompt += tuple(name for name in free if plain_name(name) in _PASSAGES)
        history = _one(free, ["history"], None)
        choices = [name for name in free if re.fullmatch(r"((option|choice)_?)?[a-j]", plain_name(name))]
        choices = [name for name in free if plain_name(name) in _CHOICES] or (choices if len(choices) > 1 else [])
    if options.reasoning_field:
        reasoning: str | None = _chosen(names, options.reasoning_field)
    else:
        reasoning = None if options.answer_field or layout.rejected else _one(free, _REASONINGS, "--reasoning-field")
    extras = [(_EXTRAS[plain_name(name)], name) for name in free if plain_name(name) in _EXTRAS]
    # A flag that names the answer says that it is wanted, whatever lies beside it.
    extras = [(role, name) for role, name in extras if role not in ("label", "media") or not options.named_fields]
    system = layout.system or dict(extras).get("system")
    layout = replace(layout, prompt=prompt, answer=answer, system=system, history=history)
    return replace(layout, choices=tuple(choices), reasoning=reasoning, extras=tuple(extras))


@lru_cache(maxsize=64)
def find_layout(names: tuple[str, ...], options: DataOptions) -> Layout:
    if options.version == 1:
        return main_fields(names, options)
    if not options.named_fields:
        _refuse_other_objectives(names, options)
    layout = main_fields(names, options)
    layout = layout if layout.text else _for_a_chat(layout, names, options)
    used = {name for part in (*layout.parts().values(), *layout.extras) for name in part if name}
    free = [name for name in names if not any(each == name or each.startswith(f"{name}.") for each in used)]
    split = _one(free, ["split"], None)
    unused = (name for name in free if name != split and not _IDENTIFIER.fullmatch(plain_name(name)))
    return replace(layout, split=split, unused=tuple(unused))
