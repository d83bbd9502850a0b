/* Asynchronous copies from global to shared memory, and a load from there. */
#pragma once

#include "templates/types.cuh"

DEVICE u32 shared_address(const void *pointer)
{
    return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/* Loads four floats in one instruction. NVRTC 13.0 takes a plain load apart, and where many have
 * the same base address, which ones it puts together again differs from run to run. */
DEVICE FourFloats load_shared_four(const float *shared)
{
    FourFloats four;
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(four.value[0]), "=f"(four.value[1]), "=f"(four.value[2]),
                   "=f"(four.value[3])
                 : "r"(shared_address(shared))
                 : "memory");
    return four;
}

constexpr int LINE_BYTES = 128;

/* Asks L2 for the line that holds the address. Nothing waits for it. */
DEVICE void prefetch_line(const void *global)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/* Starts to copy 16 bytes. Both addresses are multiples of 16, here and in the variants below. */
DEVICE void copy_async(void *shared, const void *global)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                 "l"(global)
                 : "memory");
}

/* When `live` is false, it reads nothing and writes zeros. */
DEVICE void copy_async_or_zero(void *shared, const void *global, bool live)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(live ? 16 : 0)
                 : "memory");
}

/* Starts to copy 4 bytes. */
DEVICE void copy_word_async(void *shared, const void *global)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(shared)),
                 "l"(global)
                 : "memory");
}

/* Gives a cache policy for data that is read once, so that it does not push other data out of
 * L2. */
DEVICE u64 read_once_policy()
{
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

/* NVRTC sometimes turns the cache hint into an illegal instruction. moec recognises its sm_90
 * encoding and then compiles again with NO_CACHE_HINTS. It cannot check other targets, so they get
 * no hint. */
DEVICE void copy_async(void *shared, const void *global, [[maybe_unused]] u64 policy)
{
#if __CUDA_ARCH__ == 900 && !defined(NO_CACHE_HINTS)
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                     shared_address(shared)),
                 "l"(global), "l"(policy)
                 : "memory");
#else
    copy_async(shared, global);
#endif
}

DEVICE void copy_async_or_zero(void *shared, const void *global, bool live,
                               [[maybe_unused]] u64 policy)
{
#if __CUDA_ARCH__ == 900 && !defined(NO_CACHE_HINTS)
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(
                     shared_address(shared)),
                 "l"(global), "r"(live ? 16 : 0), "l"(policy)
                 : "memory");
#else
    copy_async_or_zero(shared, global, live);
#endif
}

/* Closes a group of this thread's copies; it may be empty. */
DEVICE void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of this thread's newest groups are unfinished. Other threads see the
 * data only after a barrier. */
template <int PENDING>
DEVICE void wait_for_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
