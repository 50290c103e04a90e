"""Messages under a tokenizer's own chat template, and which of the resulting tokens are the template's."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from compute.model.source import Ids, ModelSource
from store.errors import TwinLensError
from store.hashing import stable_hash

Messages = Sequence[Mapping[str, str]]

TODAY = datetime(2024, 7, 26)
"""What a template gets when it asks for the date, so that its ids are the same on every day."""

_OTHER_CONTENT = "\ue000"


class ChatIds(tuple[int, ...]):
    """A prompt's ids under a chat template. Read what it adds through `template_positions`."""

    template: frozenset[int] = frozenset()
    left_out: str = ""
    """The white space that the template trimmed from the end of a message that is to be continued."""


def template_positions(ids: Ids) -> frozenset[int]:
    """The tokens that hold nothing of what the user wrote. A prompt outside a chat has none."""
    return ids.template if isinstance(ids, ChatIds) else frozenset()


def content_positions(ids: Ids) -> list[int]:
    return [position for position in range(len(ids)) if position not in template_positions(ids)]


def template_rows(source: str, texts: Iterable[tuple[str, Ids]]) -> dict[str, list[dict[str, Any]]]:
    """The table `template_tokens` of (text id, ids) pairs. Outside a chat it is absent, and so adds to no hash."""
    rows = [
        {"source": source, "text_id": name, "template_positions": sorted(ids.template)}
        for name, ids in texts
        if isinstance(ids, ChatIds)
    ]
    return {"template_tokens": rows} if rows else {}


def opening(ids: Ids, n: int) -> Ids:
    """A prompt cut after its first `n` tokens of content."""
    if not isinstance(ids, ChatIds):
        return ids[:n]
    cut = ChatIds(ids[: content_positions(ids)[:n][-1] + 1])
    cut.template = ids.template
    return cut


def template_hash(source: ModelSource) -> str:
    try:
        return stable_hash(source.tokenizer.get_chat_template(), TODAY.isoformat())
    except ValueError as error:
        raise TwinLensError(
            f"chat = true, but the tokenizer of {source.name} has no chat template. Use the model's instruct "
            "version, or delete chat = true."
        ) from error


def chat_ids(source: ModelSource, messages: Messages, where: str) -> ChatIds:
    """With the generation prompt; or, if the last message is the assistant's, so as to continue it."""
    template_hash(source)
    text = _rendered(source, messages, where)
    spans = [_span(source, messages, index, text, where) for index in range(len(messages))]
    encoded = source.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    if "offset_mapping" not in encoded:
        raise TwinLensError(
            f"The tokenizer of {source.name} does not say where its tokens lie, so a chat template's cannot be told "
            "from the messages'. Use a model that has a tokenizer.json."
        )
    ids = ChatIds(encoded["input_ids"])
    if getattr(source.tokenizer, "sanitize_control_tokens", False) and _holds_a_control_token(
        source, messages
    ):
        raise TwinLensError(
            f"{where}: a message holds one of the special tokens of {source.name}, whose tokenizer would spell it "
            "out as text. Delete it."
        )
    ids.template = frozenset(
        position
        for position, (start, end) in enumerate(encoded["offset_mapping"])
        if not any(max(start, low) < min(end, high) or low < start == end <= high for low, high in spans)
    )
    if len(ids.template) == len(ids):
        raise TwinLensError(f"{where}: the chat template of {source.name} leaves nothing of these messages.")
    last = messages[-1]["content"]
    if is_prefill(messages) and not text[-1:].isspace():
        ids.left_out = last[len(last.rstrip()) :]
    return ids


def is_prefill(messages: Messages) -> bool:
    return messages[-1]["role"] == "assistant"


def _holds_a_control_token(source: ModelSource, messages: Messages) -> bool:
    return any(not source.special_ids.isdisjoint(source.encode_target(each["content"])) for each in messages)


def _span(source: ModelSource, messages: Messages, index: int, text: str, where: str) -> tuple[int, int]:
    """Where a message lies in the text: the part that changes with it. Searching could find the template's words."""
    changed = [{**m, "content": _OTHER_CONTENT} if i == index else m for i, m in enumerate(messages)]
    other = _rendered(source, changed, where)
    start = _shared_length(text, other)
    return start, len(text) - _shared_length(text[start:][::-1], other[start:][::-1])


def _shared_length(first: str, second: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, first, second)))


def _rendered(source: ModelSource, messages: Messages, where: str) -> str:
    ending: Any = {"continue_final_message" if is_prefill(messages) else "add_generation_prompt": True}
    try:
        return str(
            source.tokenizer.apply_chat_template(
                [dict(each) for each in messages], chat_template=_pinned(source), tokenize=False, **ending
            )
        )
    except (TemplateError, ValueError) as error:
        raise TwinLensError(
            f"{where}: the chat template of {source.name} refuses these messages: {str(error)[:200]}"
        ) from error


def _pinned(source: ModelSource) -> str:
    """The template, behind a macro that takes the place of transformers' clock."""
    if "strftime_now" not in (template := source.tokenizer.get_chat_template()):
        return template
    parts = {f"%{letter}": TODAY.strftime(f"%{letter}") for letter in "aAbBcdDeFHIjmMpSTuUwWxXyYzZ"}
    parts |= {f"%-{letter}": str(int(parts[f"%{letter}"])) for letter in "dHIjmMS"}
    filled = "".join(f" | replace({code!r}, {text!r})" for code, text in parts.items())
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}\n" + template
