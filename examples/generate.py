#!/usr/bin/env python3
"""libmoerun from Python: generate.py PLAN TEXT continues the text.

The structures have only the first fields of those in moerun.h. That is enough: the library reads
`size`, and takes the defaults for the rest. MOERUN_LIBRARY names the library, if the loader would
not find it.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

EVENT_TOKEN, EVENT_CONTENT, EVENT_DONE = 0, 1, 6
ERROR_BYTES = 1024


class LoadOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("context", c_uint32),
        ("max_sequences", c_uint32),
        ("max_step_tokens", c_uint32),
        ("device", c_int32),
        ("threads", c_int32),
        ("memory", c_uint64),
        ("cache_tokens", c_uint64),
    )


class Event(ctypes.Structure):
    _fields_ = (
        ("kind", c_int),
        ("request", c_uint64),
        ("prompt_tokens", c_uint32),
        ("output_tokens", c_uint32),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("position", c_uint32),
        ("token", c_int32),
        ("logprob", ctypes.c_float),
        ("top_count", c_uint32),
        ("top_tokens", c_void_p),
        ("top_logprobs", c_void_p),
        ("logits", c_void_p),
        ("experts", c_void_p),
        ("finish", c_int),
        ("status", c_int),
        ("message", c_char_p),
    )


OnEvent = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Event))


class Request(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("chat", c_char_p),
        ("text", c_char_p),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("on_event", OnEvent),
        ("context", c_void_p),
        ("sampling", c_void_p),
        ("max_tokens", c_uint32),
        ("top_logprobs", c_uint32),
    )


class Model:
    """A plan with its engine. Keyword arguments are fields of LoadOptions and of Request."""

    def __init__(self, path: str, **options: int) -> None:
        self.library = ctypes.CDLL(os.environ.get("MOERUN_LIBRARY", "libmoerun.so.0"))
        self.plan, self.engine = c_void_p(), c_void_p()
        self.call("moerun_open", os.fsencode(path), byref(self.plan))
        wishes = LoadOptions(size=ctypes.sizeof(LoadOptions), **options)
        try:
            self.call("moerun_load", self.plan, byref(wishes), byref(self.engine))
        except RuntimeError:
            self.close()
            raise

    def close(self) -> None:
        self.library.moerun_unload(self.engine)
        self.library.moerun_close(self.plan)

    def call(self, name: str, *arguments: Any) -> None:
        error = ctypes.create_string_buffer(ERROR_BYTES)
        if getattr(self.library, name)(*arguments, error) != 0:
            raise RuntimeError(error.value.decode(errors="replace"))

    def generate(self, on_event: Callable[[Event], None], **fields: Any) -> None:
        failures = []

        def deliver(_context: int, pointer: Any) -> None:
            event = pointer.contents
            if event.kind == EVENT_DONE and event.status != 0:
                failures.append(event.message.decode(errors="replace"))
            on_event(event)

        request = Request(size=ctypes.sizeof(Request), on_event=OnEvent(deliver), **fields)
        self.call("moerun_submit", self.engine, byref(request), None)
        self.call("moerun_run", self.engine)
        if failures:
            raise RuntimeError(failures[0])


def print_text(event: Event) -> None:
    if event.kind == EVENT_CONTENT:
        print(ctypes.string_at(event.text, event.text_size).decode(), end="", flush=True)


def main() -> None:
    if len(sys.argv) != 3:
        print("usage: generate.py PLAN TEXT", file=sys.stderr)
        sys.exit(2)
    try:
        with contextlib.closing(Model(sys.argv[1], max_sequences=1, cache_tokens=2048)) as model:
            model.generate(print_text, text=os.fsencode(sys.argv[2]), max_tokens=64)
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))
    print()


if __name__ == "__main__":
    main()
