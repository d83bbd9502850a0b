/* Hopper's asynchronous tensor-core instructions (wgmma), which exist on sm_90a only.
 *
 * A warpgroup is four consecutive warps, starting at a multiple of four. All its threads must call
 * these functions. `sums` is the accumulator. */
#pragma once

#include "templates/ptx/copy.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER_ASM asm volatile
#else
#define HOPPER_ASM(...)
#endif

/* These two set the number of registers for each thread of a warpgroup, which is a multiple of
 * eight. take_registers waits until other warpgroups have given up enough. */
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

/* This fence must stand between a thread's writes to shared memory, copies included, and the
 * products that read them. It may be on either side of the barrier. */
DEVICE void publish_to_warpgroups()
{
    HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* This fence must stand between writing the registers that products use and starting those
 * products. Settle the registers first. */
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
 * product's accumulator may be used only by other products, and its tile may not change. */
template <int PENDING>
DEVICE void warpgroup_wait()
{
    HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* The instruction names every register. `a` and the descriptor come first, as operands that are
 * said to be written, so that their numbers are the same at every width. */
#define SUMS_1 "%5, %6, %7, %8"
#define SUMS_2 SUMS_1 ", %9, %10, %11, %12"
#define SUMS_3 SUMS_2 ", %13, %14, %15, %16"
#define SUMS_4 SUMS_3 ", %17, %18, %19, %20"
#define SUMS_5 SUMS_4 ", %21, %22, %23, %24"
#define SUMS_6 SUMS_5 ", %25, %26, %27, %28"
#define SUMS_7 SUMS_6 ", %29, %30, %31, %32"
#define SUMS_8 SUMS_7 ", %33, %34, %35, %36"
#define SUMS_9 SUMS_8 ", %37, %38, %39, %40"
#define SUMS_10 SUMS_9 ", %41, %42, %43, %44"
#define SUMS_11 SUMS_10 ", %45, %46, %47, %48"
#define SUMS_12 SUMS_11 ", %49, %50, %51, %52"
#define SUMS_13 SUMS_12 ", %53, %54, %55, %56"
#define SUMS_14 SUMS_13 ", %57, %58, %59, %60"
#define SUMS_15 SUMS_14 ", %61, %62, %63, %64"
#define SUMS_16 SUMS_15 ", %65, %66, %67, %68"
#define SUMS_17 SUMS_16 ", %69, %70, %71, %72"
#define SUMS_18 SUMS_17 ", %73, %74, %75, %76"
#define SUMS_19 SUMS_18 ", %77, %78, %79, %80"
#define SUMS_20 SUMS_19 ", %81, %82, %83, %84"
#define SUMS_21 SUMS_20 ", %85, %86, %87, %88"
#define SUMS_22 SUMS_21 ", %89, %90, %91, %92"
#define BIND_GROUP(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define BIND_1 BIND_GROUP(0)
#define BIND_2 BIND_1, BIND_GROUP(1)
#define BIND_3 BIND_2, BIND_GROUP(2)
#define BIND_4 BIND_3, BIND_GROUP(3)
#define BIND_5 BIND_4, BIND_GROUP(4)
#define BIND_6 BIND_5, BIND_GROUP(5)
#define BIND_7 BIND_6, BIND_GROUP(6)
#define BIND_8 BIND_7, BIND_GROUP(7)
#define BIND_9 BIND_8, BIND_GROUP(8)
#define BIND_10 BIND_9, BIND_GROUP(9)
#define BIND_11 BIND_10, BIND_GROUP(10)
#define BIND_12 BIND_11, BIND_GROUP(11)
#define BIND_13 BIND_12, BIND_GROUP(12)
#define BIND_14 BIND_13, BIND_GROUP(13)
#define BIND_15 BIND_14, BIND_GROUP(14)
#define BIND_16 BIND_15, BIND_GROUP(15)
#define BIND_17 BIND_16, BIND_GROUP(16)
#define BIND_18 BIND_17, BIND_GROUP(17)
#define BIND_19 BIND_18, BIND_GROUP(18)
#define BIND_20 BIND_19, BIND_GROUP(19)
#define BIND_21 BIND_20, BIND_GROUP(20)
#define BIND_22 BIND_21, BIND_GROUP(21)
/* The flags say whether to add to the accumulator, the signs of the two operands, and for 16 bits
 * whether b is transposed. */
#define INSTRUCTION(tokens, types, operands, flags)                                                \
    "wgmma.mma_async.sync.aligned.m64n" tokens types " " operands ", " flags ";"
#define BF16(tokens, operands, flags) INSTRUCTION(tokens, "k16.f32.bf16.bf16", operands, flags)
#define F16(tokens, operands, flags) INSTRUCTION(tokens, "k16.f32.f16.f16", operands, flags)
#define E4M3(tokens, operands, flags) INSTRUCTION(tokens, "k32.f32.e4m3.e4m3", operands, flags)
#define ADDING(tokens, operands) BF16(tokens, operands, "1, 1, 1, 0")
#define REPLACING(tokens, operands) BF16(tokens, operands, "0, 1, 1, 0")
#define ADDING_ROWS(tokens, operands) BF16(tokens, operands, "1, 1, 1, 1")
#define ADDING_F16(tokens, operands) F16(tokens, operands, "1, 1, 1, 0")
#define REPLACING_F16(tokens, operands) F16(tokens, operands, "0, 1, 1, 0")
#define ADDING_ROWS_F16(tokens, operands) F16(tokens, operands, "1, 1, 1, 1")
#define ADDING_E4M3(tokens, operands) E4M3(tokens, operands, "1, 1, 1")
/* The assembler cannot tell that this flag is off, so it keeps the accumulator in the same
 * registers. Otherwise it takes new ones while the old are still being read, and runs out of
 * them. */
#define REPLACING_E4M3(tokens, operands)                                                           \
    "{ .reg .pred adds; .reg .u32 bytes;"                                                          \
    "  mov.u32 bytes, %%dynamic_smem_size;"                                                        \
    "  setp.eq.u32 adds, bytes, 0;" E4M3(tokens, operands, "adds, 1, 1") "}"
#define WGMMA(groups, tokens, kind)                                                                \
    if constexpr (GROUPS == groups)                                                                \
    HOPPER_ASM(kind(#tokens, "{" SUMS_##groups "}, {%0, %1, %2, %3}, %4")                          \
               : "+r"(a.word[0]), "+r"(a.word[1]), "+r"(a.word[2]), "+r"(a.word[3]),               \
                 "+l"(descriptor), BIND_##groups)
#define WGMMA_AT_ANY_WIDTH(kind)                                                                   \
    static_assert(GROUPS >= 2 && GROUPS <= 22, "a width that is listed");                          \
    WGMMA(2, 16, kind);                                                                            \
    WGMMA(3, 24, kind);                                                                            \
    WGMMA(4, 32, kind);                                                                            \
    WGMMA(5, 40, kind);                                                                            \
    WGMMA(6, 48, kind);                                                                            \
    WGMMA(7, 56, kind);                                                                            \
    WGMMA(8, 64, kind);                                                                            \
    WGMMA(9, 72, kind);                                                                            \
    WGMMA(10, 80, kind);                                                                           \
    WGMMA(11, 88, kind);                                                                           \
    WGMMA(12, 96, kind);                                                                           \
    WGMMA(13, 104, kind);                                                                          \
    WGMMA(14, 112, kind);                                                                          \
    WGMMA(15, 120, kind);                                                                          \
    WGMMA(16, 128, kind);                                                                          \
    WGMMA(17, 136, kind);                                                                          \
    WGMMA(18, 144, kind);                                                                          \
    WGMMA(19, 152, kind);                                                                          \
    WGMMA(20, 160, kind);                                                                          \
    WGMMA(21, 168, kind);                                                                          \
    WGMMA(22, 176, kind)

/* Makes wgmma's descriptor of a tile in shared memory. It has a 128-byte swizzle, 1024 bytes
 * between groups of rows, and an address in units of 16 bytes. */
DEVICE u64 describe_tile(const void *tile, u32 pieces)
{
    constexpr u64 LAYOUT = 1ULL << 62 | 64ULL << 32 | 1ULL << 16;
    return LAYOUT | ((shared_address(tile) >> 4 & 0x3fffU) + pieces);
}

/* For each warp and each of GROUPS groups of 8 rows of `tile`, starts what multiply_add does, with
 * 16 columns from 16 * step of those rows as b.
 *
 * `tile` is in shared memory, aligned to 1024 bytes. A row is 64 bf16, and its 16-byte piece i lies
 * at place i ^ (row % 8). With IS_F16, both operands are FP16 instead. */
template <int GROUPS, bool IS_F16 = false>
DEVICE void warpgroup_multiply_add(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 2 * step);
    if constexpr (IS_F16) {
        WGMMA_AT_ANY_WIDTH(ADDING_F16);
    } else {
        WGMMA_AT_ANY_WIDTH(ADDING);
    }
}

/* Does the same, but overwrites the accumulator. */
template <int GROUPS, bool IS_F16 = false>
DEVICE void warpgroup_multiply(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 2 * step);
    if constexpr (IS_F16) {
        WGMMA_AT_ANY_WIDTH(REPLACING_F16);
    } else {
        WGMMA_AT_ANY_WIDTH(REPLACING);
    }
}

/* These two do the same in E4M3, where a row is 128 codes and a step is 32. */
template <int GROUPS>
DEVICE void warpgroup_multiply_add_e4m3(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 2 * step);
    WGMMA_AT_ANY_WIDTH(ADDING_E4M3);
}

template <int GROUPS>
DEVICE void warpgroup_multiply_e4m3(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 2 * step);
    WGMMA_AT_ANY_WIDTH(REPLACING_E4M3);
}

/* Takes the tile transposed: for each of its 8 groups of columns, b is 16 rows from 16 * step. */
template <bool IS_F16 = false>
DEVICE void warpgroup_multiply_add_rows(float (*sums)[4], Words a, const void *tile, int step)
{
    [[maybe_unused]] constexpr int GROUPS = 8;
    [[maybe_unused]] u64 descriptor = describe_tile(tile, 16 * 8 * step);
    if constexpr (IS_F16) {
        WGMMA(8, 64, ADDING_ROWS_F16);
    } else {
        WGMMA(8, 64, ADDING_ROWS);
    }
}
