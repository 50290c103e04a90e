"""Tokenising chat messages with a model's chat template, and telling the template's tokens from the messages'."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from compute.model.source import Ids, ModelSource
from store.errors import TwinLensError
from store.hashing import stable_hash

Messages = Sequence[Mapping[str, str]]
Arguments = Mapping[str, Any]
"""These are keyword arguments for a chat template, such as `enable_thinking`."""

TODAY = datetime(2024, 7, 26)
"""A chat template that asks for the current date gets this one, so that its token ids are the same on every day."""

_PLACEHOLDER = "\ue000"
_REASONING_SWITCHES = ("enable_thinking", "thinking")
_OPEN_REASONING = re.compile(r"(?i)[<\[]\|?(\w+:|start_|begin_of_)?(think|thought|reason)\w*\|?[>\]]\s*$")
_SET_BY_US = ("messages", "add_generation_prompt", "continue_final_message", "chat_template", "tokenize")


class ChatIds(tuple[int, ...]):
    """The token ids of a prompt under a chat template, with a record of which of them the template added.

    Use `template_positions` to read that record, since it also accepts plain token ids.
    """

    template: frozenset[int] = frozenset()
    left_out: str = ""
    """This is the white space that the template trimmed from the end of an assistant's message
    that is to be continued.
    """
    opens_reasoning: str = ""
    """If the template ends by opening a reasoning block that was not asked for, this is its tag, such as `<think>`."""


def template_positions(ids: Ids) -> frozenset[int]:
    """Return the positions of the tokens that the chat template added. A prompt outside a chat has none."""
    return ids.template if isinstance(ids, ChatIds) else frozenset()


def content_positions(ids: Ids) -> list[int]:
    """Return the positions of the tokens that hold the user's text, as opposed to the chat template's markup."""
    template = template_positions(ids)
    return [position for position in range(len(ids)) if position not in template]


def template_rows(source: str, texts: Iterable[tuple[str, Ids]]) -> dict[str, list[dict[str, Any]]]:
    """Build the rows of the table `template_tokens`, which records the chat template's positions in each text.

    `texts` holds (text id, token ids) pairs. Outside a chat the result is an empty dict, and so changes no hash.
    """
    rows = [
        {"source": source, "text_id": name, "template_positions": sorted(ids.template)}
        for name, ids in texts
        if isinstance(ids, ChatIds)
    ]
    return {"template_tokens": rows} if rows else {}


def opening(ids: Ids, n: int) -> Ids:
    """Cut a prompt's token ids after the first `n` tokens of its own text.

    Tokens of a chat template are not counted.
    """
    if not isinstance(ids, ChatIds):
        return ids[:n]
    cut = ChatIds(ids[: content_positions(ids)[:n][-1] + 1])
    cut.template = ids.template
    return cut


def template_hash(source: ModelSource, given: Arguments) -> str:
    """Hash a model's chat template, with the date, arguments and answer markup that also decide what it writes."""
    arguments, opening = _arguments(source, given), ""
    with suppress(TwinLensError):  # a template may insist on other messages
        opening = _answer_opening(source, [{"role": "user", "content": "a"}], "", arguments)
    return stable_hash(_template(source), TODAY.isoformat(), *filter(None, (arguments, opening)))


def check_outside_reasoning(prompt_ids: Ids, where: str) -> None:
    """Raise an error if a chat prompt ends inside a reasoning block, where a target would not
    be scored as the answer.
    """
    if isinstance(prompt_ids, ChatIds) and prompt_ids.opens_reasoning:
        raise TwinLensError(
            f"{where}: the chat template ends in {prompt_ids.opens_reasoning!r}, and cannot be told not to. The target "
            "would be scored as the first word of the model's reasoning. End the messages with the start of the "
            "assistant's answer; or, to score the reasoning, set chat = { enable_thinking = true }."
        )


def chat_ids(source: ModelSource, messages: Messages, where: str, given: Arguments) -> ChatIds:
    """Apply the chat template to messages, and tokenise the result up to where the assistant's answer begins.

    If the last message is the assistant's, it is left open, so that the model continues it.
    """
    arguments = _arguments(source, given)
    text = _rendered(source, messages, where, arguments)
    spans = [_span(source, messages, index, text, where, arguments) for index in range(len(messages))]
    text += _answer_opening(source, messages, where, arguments)
    encoded = source.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    if "offset_mapping" not in encoded:
        raise TwinLensError(
            f"The tokenizer of {source.name} does not say where its tokens lie, so a chat template's cannot be told "
            "from the messages'. Use a model that has a tokenizer.json."
        )
    ids = ChatIds(source.embedded(encoded["input_ids"]))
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
    if not (is_prefill(messages) or _may_reason(arguments)) and (match := _OPEN_REASONING.search(text)):
        ids.opens_reasoning = match[0]
    last = messages[-1]["content"]
    if is_prefill(messages) and not text[-1:].isspace():
        ids.left_out = last[len(last.rstrip()) :]
    return ids


def is_prefill(messages: Messages) -> bool:
    """Whether the last message is the start of the assistant's answer, which the model is to continue."""
    return messages[-1]["role"] == "assistant"


def _template(source: ModelSource) -> str:
    try:
        return str(source.tokenizer.get_chat_template())
    except ValueError as error:
        raise TwinLensError(
            f"chat = true, but the tokenizer of {source.name} has no chat template. Use the model's instruct "
            "version, or delete chat = true."
        ) from error


def _arguments(source: ModelSource, given: Arguments) -> Arguments:
    """Check the user's arguments for the chat template, and switch reasoning off unless they switch it on."""
    template = _template(source)
    for name in given:
        is_known = name == "enable_thinking" or re.search(rf"\b{re.escape(name)}\b", template)
        if name in _SET_BY_US or not is_known:
            raise TwinLensError(
                f"The chat template of {source.name} takes no argument {name!r}. Delete it from chat."
            )
    switches = [
        name for name in _REASONING_SWITCHES if re.search(rf"{{[%{{][^}}]*(?<![\w.\"']){name}\b", template)
    ]
    return dict.fromkeys(switches, _may_reason(given)) | dict(given)


def _may_reason(arguments: Arguments) -> bool:
    return any(arguments.get(name) for name in _REASONING_SWITCHES)


def _answer_opening(source: ModelSource, messages: Messages, where: str, arguments: Arguments) -> str:
    """Return any markup that a template puts between its generation prompt and the answer, such
    as gpt-oss's channel.
    """
    if is_prefill(messages) or _may_reason(arguments):
        return ""
    prompt_text = _rendered(source, messages, where, arguments)
    answer = {"role": "assistant", "content": _PLACEHOLDER}
    with suppress(TwinLensError):  # a template need not be able to write an answer
        answered = _rendered(source, [*messages, answer], where, arguments).rpartition(_PLACEHOLDER)[0]
        if answered.startswith(prompt_text) and answered[len(prompt_text) :].strip():
            return answered[len(prompt_text) :]
    return ""


def _holds_a_control_token(source: ModelSource, messages: Messages) -> bool:
    return any(not source.special_ids.isdisjoint(source.encode_target(each["content"])) for each in messages)


def _span(
    source: ModelSource, messages: Messages, index: int, text: str, where: str, arguments: Arguments
) -> tuple[int, int]:
    """Find the range of characters that one message takes up in the rendered chat text.

    It is the part that changes when the message is replaced. A search for the message could match the template's
    words.
    """
    changed = [{**m, "content": _PLACEHOLDER} if i == index else m for i, m in enumerate(messages)]
    other = _rendered(source, changed, where, arguments)
    start = _common_prefix_length(text, other)
    return start, len(text) - _common_prefix_length(text[start:][::-1], other[start:][::-1])


def _common_prefix_length(first: str, second: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, first, second)))


def _rendered(source: ModelSource, messages: Messages, where: str, arguments: Arguments) -> str:
    ending: Any = {"continue_final_message" if is_prefill(messages) else "add_generation_prompt": True}
    try:
        return str(
            source.tokenizer.apply_chat_template(
                [dict(each) for each in messages],
                chat_template=_template_with_fixed_date(source),
                tokenize=False,
                **ending,
                **arguments,
            )
        )
    except (TemplateError, ValueError) as error:
        raise TwinLensError(
            f"{where}: the chat template of {source.name} refuses these messages: {str(error)[:200]}"
        ) from error


def _template_with_fixed_date(source: ModelSource) -> str:
    """Return the chat template with a macro before it that replaces transformers' clock with the fixed date `TODAY`."""
    if "strftime_now" not in (template := _template(source)):
        return template
    parts = {f"%{letter}": TODAY.strftime(f"%{letter}") for letter in "aAbBcdDeFHIjmMpSTuUwWxXyYzZ"}
    parts |= {f"%-{letter}": str(int(parts[f"%{letter}"])) for letter in "dHIjmMS"}
    filled = "".join(f" | replace({code!r}, {text!r})" for code, text in parts.items())
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}\n" + template
