/* What the plain row kernels share. They read and write rows in any form, so that few conversions
 * are needed around them, and they take their widths as arguments, so that few are compiled.
 *
 * Layout    A kernel's Arguments are as ir_row_kernel in passes/ir/opcodes.h lists them.
 *           The grid is (row, as many blocks of ROW_THREADS as share a row).
 * Bound by  Latency for a few rows, and DRAM or L2 for many. */
#pragma once

#include "templates/common/kernel.cuh"
#include "templates/weights/strip_layout.h"

/* These two have a bit for each input. An input without either is padded FP32. */
CONSTANT(BF16_INPUTS, 0);
CONSTANT(UNPADDED_INPUTS, 0);
/* Unless it is 0, that input is some columns of a product that is this wide. */
CONSTANT(FIRST_PITCH, 0);
CONSTANT(SECOND_PITCH, 0);
CONSTANT(THIRD_PITCH, 0);
CONSTANT(BF16_RESULT, 0);
CONSTANT(UNPADDED_RESULT, 0);

#define ROW_KERNEL(name, shared_bytes) KERNEL(name, ROW_THREADS, 64, shared_bytes)

DEVICE int pitch_of(int width, bool is_unpadded)
{
    return is_unpadded ? width : (width + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
}

/* Calls use(column, value_at(column)) for every `stride`-th column from `first` up to before `end`.
 * No load may pass a store, so BATCH values are worked out before any of them is used. */
template <int BATCH, class Value, class Use>
DEVICE void visit_columns(int first, int end, int stride, Value value_at, Use use)
{
    for (; first < end; first += BATCH * stride) {
        float values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            values[i] = first + i * stride < end ? value_at(first + i * stride) : 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i * stride < end)
                use(first + i * stride, values[i]);
    }
}

/* The shared memory of a kernel that sums over its block. */
struct BlockSum {
    float of_warp[ROW_THREADS / WARP];

    /* The whole block must call it, and must meet at a barrier before it does so again. */
    DEVICE float of(float own)
    {
        of_warp[warp_index()] = sum_lanes<1, WARP>(own);
        sync_block();
        float total = 0;
        for (float part : of_warp)
            total += part;
        return total;
    }
};

/* One row of the input in place SLOT among the kernel's inputs. */
template <int SLOT>
struct InputRow {
    static constexpr int PITCH = SLOT == 0 ? FIRST_PITCH : SLOT == 1 ? SECOND_PITCH : THIRD_PITCH;
    const void *rows;
    u64 start;

    DEVICE InputRow(const void *all_rows, int row, int width)
        : rows(all_rows), start(static_cast<u64>(row) *
                                (PITCH > 0 ? PITCH : pitch_of(width, UNPADDED_INPUTS >> SLOT & 1)))
    {
    }

    DEVICE float operator[](int column) const
    {
        if constexpr (BF16_INPUTS >> SLOT & 1)
            return bf16_to_float(static_cast<const bf16 *>(rows)[start + column]);
        return static_cast<const float *>(rows)[start + column];
    }
};

/* A block's row of the result. Making one waits for the previous launch. */
struct Row {
    void *result;
    int width;
    int index = static_cast<int>(blockIdx.x);
    bool is_live;

    template <class Arguments>
    DEVICE Row(const Arguments &arguments, int live_rows)
        : result(arguments.result), width(arguments.width), is_live(index < live_rows)
    {
        wait_for_inputs(arguments.clock);
        let_next_launch_start();
    }

    template <class Arguments>
    explicit DEVICE Row(const Arguments &arguments) : Row(arguments, arguments.step->row_count)
    {
    }

    template <int SLOT>
    DEVICE InputRow<SLOT> input(const void *rows) const
    {
        return {rows, index, width};
    }

    DEVICE void store(int column, float value) const
    {
        u64 at = static_cast<u64>(index) * pitch_of(width, UNPADDED_RESULT) + column;
        if constexpr (BF16_RESULT)
            static_cast<bf16 *>(result)[at] = round_to_bf16(value);
        else
            static_cast<float *>(result)[at] = value;
    }

    DEVICE void store_padding() const
    {
        int column = width + thread_index();
        if (blockIdx.y == 0 && column < pitch_of(width, UNPADDED_RESULT))
            store(column, 0);
    }

    /* Stores value_at(column) for this block's columns, if the row is live. */
    template <class Compute>
    DEVICE void write(Compute value_at) const
    {
        if (!is_live)
            return;
        visit_columns<4>(static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index(), width,
                         static_cast<int>(gridDim.y) * ROW_THREADS, value_at,
                         [&](int column, float value) { store(column, value); });
        store_padding();
    }
};
