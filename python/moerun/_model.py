"""Model, through which all requests go."""

from __future__ import annotations

import contextlib
import os
import queue
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from moerun._engine import ChatOptions, Engine, Output, Request
from moerun._errors import BatchError, Error
from moerun._programs import find_plan
from moerun._replies import Piece, Reply, ReplyBuilder, T, read_reply
from moerun._requests import Prompt, Settings, chat_requests, completion_request

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    Schema = type[T] | Mapping[str, Any] | None

ALL_HOST_MEMORY = 2**64 - 1
DRAFT_SOURCES = ("auto", "lookup", "off")  # In the order of moerun_draft.


def unless_error(result: Output | Error) -> Output:
    if isinstance(result, Error):
        raise result
    return result


class Model:
    """A model on its device. Any number of threads and tasks may use it, and share its batches.

    `model` is a plan file, or a short name, a Hub id or a folder, which is compiled the first
    time. The other arguments are those of moerun's command line, with 0 for the default. `memory`
    and `host_memory` are in bytes, and `memory_fraction` is a share of what is free. `host_memory`
    is "auto" by default, except for a plan file. `chat_template` is a template's text, and not the
    name of its file.

    A prompt is the user's text or a list of OpenAI's messages. `schema` holds the answer to a JSON
    schema, or to a type that Pydantic knows, such as a BaseModel or a dataclass.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        context: int = 0,
        max_sequences: int = 0,
        max_step_tokens: int = 0,
        cache_tokens: int = 0,
        memory: int = 0,
        memory_fraction: float = 0,
        host_memory: int | Literal["auto"] | None = None,
        expert_slots: int = 0,
        device: int = 0,
        threads: int = 0,
        prefix_cache: bool = True,
        draft: Literal["auto", "lookup", "off"] = "auto",
        draft_tokens: int = 0,
        chat_template: str | None = None,
        literal_template: bool = False,
    ) -> None:
        if draft not in DRAFT_SOURCES:
            raise ValueError(f"draft must be one of {', '.join(DRAFT_SOURCES)}, not {draft!r}")
        plan = find_plan(model)
        if host_memory is None:
            host_memory = 0 if plan == Path(model) else "auto"
        options = {
            "context": context,
            "max_sequences": max_sequences,
            "max_step_tokens": max_step_tokens,
            "cache_tokens": cache_tokens,
            "memory": memory,
            "memory_fraction": memory_fraction,
            "host_memory": ALL_HOST_MEMORY if host_memory == "auto" else host_memory,
            "expert_slots": expert_slots,
            "device": device,
            "threads": threads,
            "no_prefix_cache": not prefix_cache,
            "draft": DRAFT_SOURCES.index(draft),
            "draft_tokens": draft_tokens,
        }
        self._engine = Engine(plan, options, ChatOptions(chat_template, literal_template))
        self._finalizer = weakref.finalize(self, self._engine.close)
        self.name = self._engine.description.name
        self.device = self._engine.description.device
        self.context = self._engine.description.context

    def close(self) -> None:
        """Frees the device. Requests under way end with an Error."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def chat(
        self, prompt: Prompt, *, schema: Schema[T] = None, **settings: Unpack[Settings]
    ) -> Reply[T]:
        (result,) = self._answer_all(chat_requests([prompt], schema, settings))
        return read_reply(unless_error(result).text, schema)

    def complete(
        self, text: str, *, schema: Schema[T] = None, **settings: Unpack[Settings]
    ) -> Reply[T]:
        """Continues the text, without the chat template."""
        (result,) = self._answer_all([completion_request(text, schema, settings)])
        return read_reply(unless_error(result).text, schema)

    def batch(
        self, prompts: Iterable[Prompt], *, schema: Schema[T] = None, **settings: Unpack[Settings]
    ) -> list[Reply[T]]:
        """Chats with all the prompts at once. If some fail, a BatchError has the other replies."""
        if isinstance(prompts, str):
            raise TypeError("batch() takes a list of prompts")
        results = [
            result if isinstance(result, Error) else read_reply(result.text, schema)
            for result in self._answer_all(chat_requests(list(prompts), schema, settings))
        ]
        errors = [(at, result) for at, result in enumerate(results) if isinstance(result, Error)]
        if errors:
            at, first = errors[0]
            summary = f"{len(errors)} of {len(results)} prompts failed, first number {at}: {first}"
            failure = BatchError(summary, first.status)
            failure.results = results
            raise failure
        return [result for result in results if isinstance(result, Reply)]

    def stream(
        self, prompt: Prompt, *, schema: Schema[T] = None, **settings: Unpack[Settings]
    ) -> Generator[Piece[T], None, None]:
        """Leaving the loop early stops the answer."""
        (body,) = chat_requests([prompt], schema, settings, streams=True)
        outputs: queue.SimpleQueue[Output | Error] = queue.SimpleQueue()
        builder = ReplyBuilder(schema)
        with self._submitted([Request(body, outputs.put)]):
            while True:
                output = unless_error(outputs.get())
                yield from builder.add_events(output.text)
                if output.is_last:
                    return

    async def achat(
        self, prompt: Prompt, *, schema: Schema[T] = None, **settings: Unpack[Settings]
    ) -> Reply[T]:
        """Cancelling the task stops the answer."""
        (body,) = chat_requests([prompt], schema, settings)
        (output,) = [output async for output in self._await_outputs(body)]
        return read_reply(output.text, schema)

    async def astream(
        self, prompt: Prompt, *, schema: Schema[T] = None, **settings: Unpack[Settings]
    ) -> AsyncGenerator[Piece[T], None]:
        (body,) = chat_requests([prompt], schema, settings, streams=True)
        builder = ReplyBuilder(schema)
        async with contextlib.aclosing(self._await_outputs(body)) as outputs:
            async for output in outputs:
                for piece in builder.add_events(output.text):
                    yield piece

    @contextlib.contextmanager
    def _submitted(self, requests: Sequence[Request]) -> Iterator[None]:
        """However the block is left, by Ctrl-C too, the requests do not run on."""
        try:
            self._engine.submit(requests)
            yield
        finally:
            for request in requests:
                request.is_cancelled = True

    def _answer_all(self, bodies: Sequence[bytes]) -> list[Output | Error]:
        boxes: list[queue.SimpleQueue[Output | Error]] = [queue.SimpleQueue() for _ in bodies]
        requests = [Request(body, box.put) for body, box in zip(bodies, boxes, strict=True)]
        with self._submitted(requests):
            return [box.get() for box in boxes]

    async def _await_outputs(self, body: bytes) -> AsyncGenerator[Output, None]:
        # Not at the top, since it would delay the start of the two programs.
        import asyncio

        loop = asyncio.get_running_loop()
        outputs: asyncio.Queue[Output | Error] = asyncio.Queue()

        def deliver(result: Output | Error) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(outputs.put_nowait, result)

        with self._submitted([Request(body, deliver)]):
            while True:
                output = unless_error(await outputs.get())
                yield output
                if output.is_last:
                    return
