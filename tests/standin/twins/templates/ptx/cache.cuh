/* Host twins of templates/ptx/cache.cuh. */
#pragma once

#include "templates/types.cuh"

template <class Value>
DEVICE Value load_once(const Value *global)
{
    return *global;
}

/* It leaves NaN, as a float and as bf16. */
TWIN void discard_line(void *global)
{
    if (reinterpret_cast<u64>(global) % 128 != 0)
        machine->fault("a discarded line must be aligned to 128 bytes", CALL_SITE);
    machine->access(global, 128, STANDIN_WRITE, CALL_SITE);
    __builtin_memset(global, 0xff, 128);
}
