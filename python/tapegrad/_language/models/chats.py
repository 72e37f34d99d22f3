"""Between a model's chats and its token ids, for those who write their own objective."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._support.errors import InputError
from ..._tensor import Tensor
from ..._tensor.ops.exchange import from_numpy
from ..data import Batch, Codec, Message
from ..data.reading.fields import Layout
from ..data.reading.reader import Tally
from ..data.reading.records import add_extra, opening
from ..data.reading.rows import RowError
from ..data.tokens.tokenizer import lead_of
from .bundle import own_codec
from .model import LanguageModel


def _codec(model: LanguageModel) -> Codec:
    if (codec := own_codec(model)) is None:
        raise InputError("this model came with no tokenizer, so it knows only token ids")
    return codec


def encode_chat(
    model: LanguageModel, messages: Sequence[Message], *, tools: Sequence[dict[str, Any]] = ()
) -> tuple[list[int], list[bool]]:
    """A chat's token ids in the model's own format, and whether each is scored, as `tapegrad train` has them.

    The assistant's answers are scored, with the tokens that end them. A chat that ends with another's turn is a
    prompt: its ids go on to where the answer begins, and none is scored. Nor is an earlier answer that the template
    rewrites.

    >>> import pathlib; _ = pathlib.Path("qa.csv").write_text("prompt,answer\\nHi,Ho\\nHo,Hi\\n")
    >>> text = tg.train.Text("qa.csv", context=32)
    >>> config = tg.models.TransformerConfig(vocabulary=text.vocabulary, context=32, layers=1, heads=2, width=8)
    >>> _ = tg.train.fit(model := tg.models.Transformer(config), text, "run", steps=1, progress=False)
    >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]
    >>> ids, scored = tg.models.encode_chat(model, chat)
    >>> tg.models.decode(model, ids), scored[-4:]
    ('User:\\nHi\\n\\nAssistant:\\nHo', [False, True, True, True])
    """
    codec = _codec(model)
    try:
        if (
            isinstance(messages, str)
            or not (chat := opening({"chat": list(messages)}, Layout(messages="chat"))).messages
        ):
            raise RowError('a chat is a list of messages, such as [{"role": "user", "content": "Hello"}]')
        if tools:
            add_extra(chat, "tools", list(tools), "tools")
    except RowError as error:
        raise InputError(str(error)) from None
    if is_prompt := chat.messages[-1]["role"] != "assistant":
        # Writing an answer too checks that the template leaves nothing out.
        chat.messages.append({"role": "assistant", "content": "a"})
        chat.scored = [False] * len(chat.scored) + [True]
    if not chat.scored[-1]:
        raise InputError("the chat ends with an answer that is marked not to be scored")
    row = codec.scribe.rows(chat, Tally())[-1][: 1 if is_prompt else None]
    ids, lengths = codec.tokenizer.encode_marked(row, ["", *map(lead_of, row[:-1])])
    return ids.tolist(), np.repeat(np.arange(len(row)) % 2 == 1, lengths).tolist()


def decode(model: LanguageModel, ids: Iterable[int]) -> str:
    """The text of token ids, by the model's own tokenizer. Special tokens give none.

    >>> import pathlib; _ = pathlib.Path("song.txt").write_text("la la land " * 20)
    >>> model = tg.models.Transformer(tg.models.TransformerConfig(vocabulary=5, context=8, layers=1, heads=2, width=8))
    >>> _ = tg.train.fit(model, tg.train.Text("song.txt", context=8), "run", steps=1, progress=False)
    >>> tg.models.decode(model, [3, 1])
    'la'
    """
    return _codec(model).tokenizer.decode([operator.index(token) for token in ids])


def as_batch(rows: Iterable[tuple[Sequence[int], Sequence[bool]]]) -> tuple[Tensor, Tensor]:
    """The padded `ids` and `targets` that `loss` and `log_probs` take, from each row's ids and whether each is scored.

    >>> ids, targets = tg.models.as_batch([([3, 1, 4], [False, False, True]), ([2, 7], [False, True])])
    >>> ids.tolist(), targets.tolist()
    ([[3, 1], [2, 0]], [[-100, 4], [7, -100]])
    """
    arrays = [(np.array(ids, np.int64), np.array(scored, bool)) for ids, scored in rows]
    if not arrays:
        raise InputError("a batch needs at least one row")
    for number, (ids, scored) in enumerate(arrays):
        if ids.ndim != 1 or ids.shape != scored.shape or len(ids) < 2:
            raise InputError(
                f"a row needs 2 ids or more, and a flag for each, but row {number} has ids of shape {ids.shape} and "
                f"flags of shape {scored.shape}"
            )
    inputs, targets = Batch.of(arrays)
    return from_numpy(inputs), from_numpy(targets)
