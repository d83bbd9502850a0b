"""Times steps through libmoerun, so that many short measurements share one start of the driver."""

import ctypes
import os
import random
import sys
from ctypes import byref, c_bool, c_char_p, c_double, c_int32, c_size_t
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import generate

PHASES = ["decode", "prefill"]
VOCABULARY = 4096  # Prompts are drawn from this many ids.
KernelTimes = dict[str, float]


class KernelProfile(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("launches_per_step", c_double),
        ("seconds_per_launch", c_double),
    )


class Sampling(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("temperature", ctypes.c_float),
        ("top_k", c_int32),
        ("top_p", ctypes.c_float),
        ("min_p", ctypes.c_float),
        ("penalties", ctypes.c_float * 3),
        ("seeded", c_bool),
        ("seed", ctypes.c_uint64),
    )


class Stepper:
    """Equal calls give each plan of a model the same prompts and seeds."""

    def __init__(self, build: Path, plan: Path, **options: int) -> None:
        os.environ["MOERUN_LIBRARY"] = str(build / "lib" / "libmoerun.so")
        self.model = generate.Model(str(plan), **options)
        self.model.library.moerun_read_kernel_profile.restype = c_bool
        self.draws = random.Random(0)
        self.ignore_event = generate.OnEvent(lambda _context, _event: None)

    def close(self) -> None:
        self.model.close()

    def run(self, sequences: int, inputs: int, outputs: int) -> None:
        for _ in range(sequences):
            # Greedy sequences of a random model soon repeat themselves, and so do their experts.
            seed = self.draws.getrandbits(64)
            sampling = Sampling(ctypes.sizeof(Sampling), temperature=10, seeded=True, seed=seed)
            request = generate.Request(
                size=ctypes.sizeof(generate.Request),
                tokens=(c_int32 * inputs)(*self.draws.choices(range(VOCABULARY), k=inputs)),
                token_count=inputs,
                on_event=self.ignore_event,
                sampling=ctypes.addressof(sampling),
                max_tokens=outputs,
            )
            self.model.call("moerun_submit", self.model.engine, byref(request), None)
        self.model.call("moerun_run", self.model.engine)

    def kernel_times(self, phase: str) -> KernelTimes:
        """Microseconds a step."""
        times: KernelTimes = {}
        profile = KernelProfile(size=ctypes.sizeof(KernelProfile))
        read = self.model.library.moerun_read_kernel_profile
        while read(self.model.engine, PHASES.index(phase), c_size_t(len(times)), byref(profile)):
            seconds = profile.launches_per_step * profile.seconds_per_launch
            times[profile.name.decode()] = seconds * 1e6
        return times

    def time_decode(self, sequences: int, inputs: int, steps: int) -> KernelTimes:
        self.model.call("moerun_sample_steps", self.model.engine, 1, True)
        self.run(sequences, inputs, steps + 1)
        return self.kernel_times("decode")

    def time_prefill(self, tokens: int, steps: int) -> KernelTimes:
        self.run(1, tokens, 1)
        self.model.call("moerun_sample_steps", self.model.engine, 1, True)
        for _ in range(steps):
            self.run(1, tokens, 1)
        return self.kernel_times("prefill")
