/* How a template declares itself.
 *
 * A template is one kernel that takes one `struct Arguments`. In it, a pointer to const is read and
 * any other pointer is written; memory assignment takes its lifetimes from that. The build parses
 * the constants and the struct into the tables that the passes fill in (templates/glue/). */
#pragma once

#include "runtime/plan/step.h"
#include "templates/common/modes.h"
#include "templates/ptx/convert.cuh"
#include "templates/ptx/launch.cuh"
#include "templates/ptx/sync.cuh"

/* The compiler writes each value above its #include of the template. The example stands in when a
 * tool parses the template alone. */
#ifdef SPECIALISED
#define CONSTANT(name, example) constexpr int name = specialised::name
#define EARLY_IF(condition)
#else
#define CONSTANT(name, example) __attribute__((annotate("constant"))) constexpr int name = example
#define EARLY_IF(condition) __attribute__((annotate("early " #condition)))
#endif

/* Marks an argument that the kernel reads before wait_for_inputs, always or if a condition on its
 * constants holds. Where a launch that may still be running writes it, the compiler keeps this one
 * from overlapping. */
#define EARLY EARLY_IF(true)

/* The compiler sets this where the next launch should start even before this one has its inputs
 * (passes/cuda/handover.h). */
#ifndef HANDS_OVER_EARLY
#define HANDS_OVER_EARLY 0
#endif

/* `registers` caps a thread's. The compiler reads kernel_needs back out of the cubin. The suffix
 * keeps a name such as `norm` from meeting the C function. */
#define KERNEL(name, threads, registers, shared_bytes)                                             \
    extern "C" {                                                                                   \
    __device__ u32 kernel_needs[2] = {threads, shared_bytes};                                      \
    }                                                                                              \
    DEVICE void name##_body(const Arguments &arguments);                                           \
    extern "C" __global__ void __maxnreg__(registers) name##_kernel(Arguments arguments)           \
    {                                                                                              \
        if (HANDS_OVER_EARLY)                                                                      \
            let_next_launch_start();                                                               \
        name##_body(arguments);                                                                    \
    }                                                                                              \
    DEVICE void name##_body(const Arguments &arguments)

/* The most registers that let BLOCKS blocks share a multiprocessor. Each of its four schedulers has
 * 512 for a lane, and gives them out in eights. */
template <int THREADS, int BLOCKS>
constexpr int REGISTER_SHARE = THREADS *BLOCKS <= 256
                                   ? 255
                                   : 512 / ((THREADS * BLOCKS + 127) / 128) / 8 * 8;

constexpr float LOG2_E = 1.4426950408889634F;

DEVICE float negative_infinity()
{
    return float_from_bits(0xff800000U);
}

DEVICE int thread_index()
{
    return static_cast<int>(threadIdx.x);
}

DEVICE int lane_index()
{
    return static_cast<int>(threadIdx.x % WARP);
}

DEVICE int warp_index()
{
    return static_cast<int>(threadIdx.x / WARP);
}

template <class Shared>
DEVICE Shared &shared_as()
{
    return *static_cast<Shared *>(shared_memory());
}

DEVICE const step_row *rows_of(const step_header *step)
{
    return reinterpret_cast<const step_row *>(step + 1);
}

DEVICE int token_of(const step_row &row, const step_slot *slots)
{
    return row.token == STEP_LAST_TOKEN ? slots[row.slot].last_token : row.token;
}

/* Counts the drafts in a row's chain, up to and including the row. */
DEVICE int drafts_up_to(const step_row &row)
{
    return row.chain_row > 0 ? row.chain_row - 1 : 0;
}

/* See passes/cuda/last_layer.h. */
DEVICE bool is_cache_only(const step_header *step, int row)
{
    return rows_of(step)[row].chain_row == STEP_CACHE_ONLY;
}

/* A head has a list of the body's rows. */
template <int SOURCE>
DEVICE int live_rows(const step_header *step)
{
    return SOURCE == SOURCE_HEAD_ROWS ? step->head_row_count : step->row_count;
}

template <int SOURCE>
DEVICE int source_row(const step_header *step, int row)
{
    return SOURCE == SOURCE_HEAD_ROWS ? step->head_rows[row].row : row;
}

DEVICE bf16 round_to_bf16(float value)
{
    return static_cast<bf16>(pack_bf16(value, 0));
}

DEVICE float bf16_to_float(bf16 value)
{
    return float_from_bits(static_cast<u32>(value) << 16);
}

DEVICE void record_time(u64 *clock)
{
    if (threadIdx.x == 0 && blockIdx.x == 0 && blockIdx.y == 0 && blockIdx.z == 0)
        *clock = clock_nanoseconds();
}

/* The wait of programmatic dependent launch (PDL). Before it, a kernel may read the step, whatever
 * no kernel writes, such as weights and page tables, and the arguments that are marked EARLY.
 * A launch that runs beside the previous one also reads what wait_for_count covers, and writes.
 * A kernel's own code must get here before it lets the next one start, so that the compiler knows
 * which launches can still be running. */
DEVICE void wait_for_inputs(u64 *clock)
{
    wait_for_previous_launch();
    record_time(clock);
}

DEVICE void operator+=(FourFloats &sum, const FourFloats &part)
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        sum.value[i] += part.value[i];
}

DEVICE float shuffle_xor(float value, int lane_mask)
{
    return float_from_bits(shuffle_xor(float_bits(value), lane_mask));
}

/* Sums over the lanes that differ only in the bits from FIRST up to below END. */
template <int FIRST, int END>
DEVICE float sum_lanes(float value)
{
#pragma unroll
    for (int mask = FIRST; mask < END; mask *= 2)
        value += shuffle_xor(value, mask);
    return value;
}

DEVICE float shuffle(float value, int source_lane)
{
    return float_from_bits(shuffle(float_bits(value), source_lane));
}

DEVICE int shuffle(int value, int source_lane)
{
    return static_cast<int>(shuffle(static_cast<u32>(value), source_lane));
}

/* Sums over this lane and those before it. */
template <class Number>
DEVICE Number sum_through_lane(Number value)
{
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        Number earlier = shuffle(value, max(lane_index() - distance, 0));
        value += lane_index() >= distance ? earlier : 0;
    }
    return value;
}

/* Bits that compare as the floats do, with both zeros equal. */
DEVICE u32 ordered_bits(float value)
{
    u32 bits = float_bits(value + 0.0F);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

DEVICE float float_from_ordered(u32 bits)
{
    return float_from_bits(bits >> 31 ? bits & 0x7fffffffU : ~bits);
}

/* True in every thread of the last of `blocks` blocks to get here, which then sees what the others
 * wrote before. The counter is left at zero. */
DEVICE bool is_last_block(u32 *counter, int blocks, bool &shared_verdict)
{
    sync_block();
    if (thread_index() == 0) {
        shared_verdict = count_arrival(counter) == static_cast<u32>(blocks - 1);
        if (shared_verdict)
            *counter = 0;
    }
    sync_block();
    return shared_verdict;
}
