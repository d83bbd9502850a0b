/* Hopper's asynchronous tensor-core instructions, which exist on sm_90a only.
 *
 * A warpgroup is four consecutive warps, from a multiple of four. All its threads must call these.
 */
#pragma once

#include "templates/ptx/copy.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER_ASM asm volatile
#else
#define HOPPER_ASM(...)
#endif

/* Between a thread's writes to shared memory, copies included, and the barrier after which
 * warpgroup_multiply_add reads them. */
DEVICE void publish_to_warpgroups()
{
    HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Between writing the registers that products use and starting those products. Settle the
 * registers first. */
DEVICE void warpgroup_begin()
{
    HOPPER_ASM("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Closes a batch of products. */
DEVICE void warpgroup_commit()
{
    HOPPER_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until at most PENDING of the newest batches are unfinished. Until its batch has finished, a
 * product's sums may be used only by other products, and its tile may not change. */
template <int PENDING>
DEVICE void warpgroup_wait()
{
    HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* The instruction names every register. `a` and the descriptor come first, as operands that are
 * said to be written, so that their numbers are the same at every width. */
#define SUMS_2 "%5, %6, %7, %8, %9, %10, %11, %12"
#define SUMS_4 SUMS_2 ", %13, %14, %15, %16, %17, %18, %19, %20"
#define SUMS_6 SUMS_4 ", %21, %22, %23, %24, %25, %26, %27, %28"
#define SUMS_8 SUMS_6 ", %29, %30, %31, %32, %33, %34, %35, %36"
#define SUMS_10 SUMS_8 ", %37, %38, %39, %40, %41, %42, %43, %44"
#define SUMS_12 SUMS_10 ", %45, %46, %47, %48, %49, %50, %51, %52"
#define SUMS_14 SUMS_12 ", %53, %54, %55, %56, %57, %58, %59, %60"
#define SUMS_16 SUMS_14 ", %61, %62, %63, %64, %65, %66, %67, %68"
#define BIND_GROUP(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define BIND_2(i) BIND_GROUP(i), BIND_GROUP(i + 1)
#define BIND_4(i) BIND_2(i), BIND_2(i + 2)
#define BIND_8(i) BIND_4(i), BIND_4(i + 4)
#define WGMMA(groups, tokens, ...)                                                                 \
    if constexpr (GROUPS == groups)                                                                \
    HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32.bf16.bf16 {" SUMS_##groups     \
               "}, {%0, %1, %2, %3}, %4, 1, 1, 1, 0;"                                              \
               : "+r"(a.word[0]), "+r"(a.word[1]), "+r"(a.word[2]), "+r"(a.word[3]),               \
                 "+l"(descriptor), __VA_ARGS__)

/* For each warp and each of GROUPS groups of 8 rows of `tile`, starts what multiply_add does, with
 * 16 columns from 16 * step of those rows as b.
 *
 * `tile` is in shared memory, aligned to 1024 bytes. A row is 64 bf16, and its 16-byte piece i lies
 * at place i ^ (row % 8). */
template <int GROUPS>
DEVICE void warpgroup_multiply_add(float (*sums)[4], Words a, const void *tile, int step)
{
    static_assert(GROUPS % (GROUPS > 8 ? 4 : 2) == 0 && GROUPS <= 16, "a width that is listed");
    /* A 128-byte swizzle, 1024 bytes between groups, and addresses in units of 16 bytes. */
    constexpr u64 LAYOUT = 1ULL << 62 | 64ULL << 32 | 1ULL << 16;
    [[maybe_unused]] u64 descriptor = LAYOUT | ((shared_address(tile) >> 4 & 0x3fffU) + 2 * step);
    WGMMA(2, 16, BIND_2(0));
    WGMMA(4, 32, BIND_4(0));
    WGMMA(6, 48, BIND_4(0), BIND_2(4));
    WGMMA(8, 64, BIND_8(0));
    WGMMA(12, 96, BIND_8(0), BIND_4(8));
    WGMMA(16, 128, BIND_8(0), BIND_8(8));
}
