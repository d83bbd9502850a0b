#!/usr/bin/env python3
"""Plants one fault at a time in a copy of the tree, and shows which kernel test fails.

Exits with 1 if a fault goes unnoticed, or if its place in the source is gone.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Fault(NamedTuple):
    name: str
    group: str  # And then the shape, if it is not the usual one.
    path: str
    pattern: str
    replacement: str


FAULTS = [
    Fault(
        "a missing barrier",
        "dense",
        "templates/matmul/gemm.cu",
        r"(publish_to_warpgroups\(\);)\s*sync_block\(\);",
        r"\1",
    ),
    Fault(
        "a missing wait for a copy",
        "dense",
        "templates/matmul/gemm.cu",
        r"wait_for_copies<AHEAD - 1>\(\);",
        "",
    ),
    Fault(
        "a window off by one",
        "attention",
        "templates/attention/attention.cuh",
        r"position - WINDOW \+ 1",
        "position - WINDOW + 2",
    ),
    Fault(
        "a long window that is masked for a warp's first query only",
        "attention",
        "templates/attention/attend_wgmma.cu",
        r"key < first_visible_key\(latest\)",
        "key < first_visible_key(earliest)",
    ),
    Fault(
        "a stage that is given back while it is read",
        "dense",
        "templates/matmul/gemm_persistent.cu",
        r"warpgroup_wait<1>",
        "warpgroup_wait<2>",
    ),
    Fault(
        "a down product that does not wait for its tile",
        "experts",
        "templates/matmul/job_schedule.cuh",
        r"finished_jobs \+ number / STRIP_BLOCKS",
        "finished_jobs",
    ),
    Fault(
        "a wrong scale index",
        "experts",
        "templates/weights/dequantise.cuh",
        r"half_scales\(step / 2\)",
        "half_scales(step / 3)",
    ),
    Fault(
        "a padded row that writes KV",
        "attention",
        "templates/matmul/epilogue.cuh",
        r"KIND == EPILOGUE_QKV && live\)(\s*write_qkv)",
        r"KIND == EPILOGUE_QKV && (live || strip / HEAD_STRIPS >= QUERY_HEADS))\1",
    ),
    Fault(
        "an index of 32 bits where a persistent kernel writes KV",
        "attention far",
        "templates/matmul/wide_epilogue.cuh",
        r"u64 vector =",
        "u32 vector =",
    ),
    Fault(
        "an index of 32 bits into the cache",
        "attention far",
        "templates/common/paged_cache.cuh",
        r"cache \+ vector\(page",
        "cache + (u32)vector(page",
    ),
    Fault(
        "an index of 32 bits into the weights",
        "quantised far",
        "templates/weights/strip.cuh",
        r"static_cast<u64>\(index\) \* BYTES",
        "static_cast<u32>(index * BYTES)",
    ),
    Fault(
        "a sketch whose error does not count",
        "sketch",
        "templates/sampling/sketch_make.cu",
        r"return error \+ SUM_ERROR",
        "return SUM_ERROR",
    ),
    Fault(
        "two live buffers that overlap",
        "experts",
        "passes/assign_memory.c",
        r"last_launch >= launch",
        "last_launch > launch",
    ),
]


def run_group(tree, group):
    """Gives the lines that say what failed first, or none."""
    subprocess.run(
        ["cmake", "--build", tree / "build", "--target", "test_kernels", "--parallel", "2"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    result = subprocess.run(
        [tree / "build/bin/test_kernels", "standin", *group.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    reason = re.search(r"^(stand-in|ERROR): .*", result.stdout, re.MULTILINE)
    test = re.search(r"^\[  FAILED  \] ([a-z]\w+)$", result.stdout, re.MULTILINE)
    return [test[1], reason[0] if reason else "an assertion failed"] if test else []


def is_noticed(tree, fault):
    path = tree / fault.path
    sound = path.read_text()
    faulty, count = re.subn(fault.pattern, fault.replacement, sound, count=1)
    if count == 0:
        print(f"{fault.name}: {fault.path} no longer has {fault.pattern}")
        return False
    path.write_text(faulty)
    failure = run_group(tree, fault.group)
    path.write_text(sound)
    print(f"{fault.name}:", *(failure or ["NO TEST FAILED"]), sep="\n    ", flush=True)
    return bool(failure)


def main():
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "tree"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "build-*"))
        subprocess.run(
            ["cmake", "-S", tree, "-B", tree / "build", "-DMOEC_TESTS=ON"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        for group in sorted({fault.group for fault in FAULTS}):
            if failure := run_group(tree, group):
                sys.exit(f"{failure[0]} fails with no fault planted")
        noticed = [is_noticed(tree, fault) for fault in FAULTS]
    sys.exit(0 if all(noticed) else 1)


if __name__ == "__main__":
    main()
