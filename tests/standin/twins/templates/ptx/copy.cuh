/* Host twins of templates/ptx/copy.cuh. */
#pragma once

#include "templates/types.cuh"

constexpr int LINE_BYTES = 128;

TWIN void prefetch_line(const void *global)
{
    if (!global)
        machine->fault("prefetch from a null pointer", CALL_SITE);
}

TWIN void copy_async(void *shared, const void *global)
{
    if (!global)
        machine->fault("copy from a null pointer", CALL_SITE);
    machine->start_copy(shared, global, STANDIN_COPY_BYTES, CALL_SITE);
}

TWIN void copy_word_async(void *shared, const void *global)
{
    machine->start_copy(shared, global, sizeof(u32), CALL_SITE);
}

TWIN void copy_async_or_zero(void *shared, const void *global, bool live)
{
    machine->start_copy(shared, live ? global : nullptr, STANDIN_COPY_BYTES, CALL_SITE);
}

DEVICE FourFloats load_shared_four(const float *shared)
{
    return *reinterpret_cast<const FourFloats *>(shared);
}

DEVICE u64 read_once_policy()
{
    return 0;
}

DEVICE void copy_async(void *shared, const void *global, u64)
{
    copy_async(shared, global);
}

DEVICE void copy_async_or_zero(void *shared, const void *global, bool live, u64)
{
    copy_async_or_zero(shared, global, live);
}

TWIN void commit_copies()
{
    machine->commit_copies();
}

template <int PENDING>
TWIN void wait_for_copies()
{
    machine->wait_for_copies(PENDING);
}
