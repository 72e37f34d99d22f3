"""What reading and writing share: the keys, the types of token, and what llama.cpp decides by spellings and names."""

import re
from collections.abc import Collection, Iterable, Iterator

KEY, TEMPLATE, SAMPLING = "tokenizer.ggml.", "tokenizer.chat_template", "general.sampling."
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
# SentencePiece's spelling of a space.
SPACE = "\u2581"
# generation_config.json's names, and GGUF's.
SAMPLING_KEYS = {
    **{"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"},
    **{"repetition_penalty": "penalty_repeat"},
}
# llama.cpp stops at these, whatever ids a file gives.
ENDS = (
    *("<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<|im_end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<end_of_utterance>"),
    *("<|eot|>", "<EOT>", "[EOT]", "[EOS]"),
)
# Where `general.name` has this in it, llama.cpp drops the white space after every added token but three.
PHI3, PHI3_UNSTRIPPED = re.compile("(phi)-?(3)", re.IGNORECASE), ("<unk>", "<s>", "<|endoftext|>")


def padding(token: int) -> str:
    """The spelling of a row of the embedding that no token has."""
    return f"[PAD{token}]"


def splits(products: Iterable[str], tokens: Collection[str]) -> Iterator[tuple[str, str]]:
    """The merges of SentencePiece, which joins any two tokens that spell a third."""
    for product in products:
        for cut in range(1, len(product)):
            if (left := product[:cut]) in tokens and (right := product[cut:]) in tokens:
                yield left, right


def with_start(template: str) -> str:
    """llama.cpp puts the start token before a chat whose template leaves it out. transformers does not."""
    return "{{ bos_token }}" + template
