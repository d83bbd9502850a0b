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

/* A warpgroup's registers for each thread, in eights. Taking waits until others have given up
 * enough. */
template <int REGISTERS>
DEVICE void give_up_registers()
{
    HOPPER_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void take_registers()
{
    HOPPER_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* Between a thread's writes to shared memory, copies included, and the products that read
 * them: on either side of the barrier. */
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
#define SUMS_18 SUMS_16 ", %69, %70, %71, %72, %73, %74, %75, %76"
#define SUMS_20 SUMS_18 ", %77, %78, %79, %80, %81, %82, %83, %84"
#define BIND_GROUP(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define BIND_2(i) BIND_GROUP(i), BIND_GROUP(i + 1)
#define BIND_4(i) BIND_2(i), BIND_2(i + 2)
#define BIND_8(i) BIND_4(i), BIND_4(i + 4)
#define BIND_16(i) BIND_8(i), BIND_8(i + 8)
/* The flags: whether to add to the sums, the two operands' signs, whether b is transposed. */
#define ADDING "1, 1, 1, 0"
#define REPLACING "0, 1, 1, 0"
#define ADDING_ROWS "1, 1, 1, 1"
#define WGMMA(groups, tokens, flags, ...)                                                          \
    if constexpr (GROUPS == groups)                                                                \
    HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32.bf16.bf16 {" SUMS_##groups     \
               "}, {%0, %1, %2, %3}, %4, " flags ";"                                               \
               : "+r"(a.word[0]), "+r"(a.word[1]), "+r"(a.word[2]), "+r"(a.word[3]),               \
                 "+l"(descriptor), __VA_ARGS__)
#define WGMMA_AT_ANY_WIDTH(flags)                                                                  \
    static_assert(GROUPS % (GROUPS > 8 ? 4 : 2) == 0 && GROUPS <= 20, "a width that is listed");   \
    WGMMA(2, 16, flags, BIND_2(0));                                                                \
    WGMMA(4, 32, flags, BIND_4(0));                                                                \
    WGMMA(6, 48, flags, BIND_4(0), BIND_2(4));                                                     \
    WGMMA(8, 64, flags, BIND_8(0));                                                                \
    WGMMA(12, 96, flags, BIND_8(0), BIND_4(8));                                                    \
    WGMMA(16, 128, flags, BIND_16(0));                                                             \
    WGMMA(20, 160, flags, BIND_16(0), BIND_4(16))

/* A 128-byte swizzle, 1024 bytes between groups of rows, and addresses in units of 16 bytes. */
DEVICE u64 describe_tile(const void *tile, u32 pieces)
{
    constexpr u64 LAYOUT = 1ULL << 62 | 64ULL << 32 | 1ULL << 16;
    return LAYOUT | ((shared_address(tile) >> 4 & 0x3fffU) + pieces);
}

/* For each warp and each of GROUPS groups of 8 rows of `tile`, starts what multiply_add does, with
 * 16 columns from 16 * step of those rows as b.
 *
 * `tile` is in shared memory, aligned to 1024 bytes. A row is 64 bf16, and its 16-byte piece i lies
 * at place i ^ (row % 8). */
template <int GROUPS>
DEVICE void warpgroup_multiply_add(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 2 * step);
    WGMMA_AT_ANY_WIDTH(ADDING);
}

/* The same, but what the sums held is dropped. */
template <int GROUPS>
DEVICE void warpgroup_multiply(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 2 * step);
    WGMMA_AT_ANY_WIDTH(REPLACING);
}

/* With the tile transposed: for each of its 8 groups of columns, b is 16 rows from 16 * step. */
DEVICE void warpgroup_multiply_add_rows(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] constexpr int GROUPS = 8;
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 16 * 8 * step);
    WGMMA(8, 64, ADDING_ROWS, BIND_8(0));
}
