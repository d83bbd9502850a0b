/* Looks up the rows that each token's last few choose by their hashes.
 *
 * Computes  An ir_ngrams of passes/ir/attributes.h.
 * Layout    The table is in LAYOUT_TABLE of passes/ir/module.h. It has LOCAL_ROWS from `first_row`
 *           on, and the others, which other ranks have, give zeros. The grid is (row, head).
 * Bound by  Latency, which is that of the link if the table lies on the host. */
#include "templates/common/kernel.cuh"

CONSTANT(LENGTH, 3);
CONSTANT(HEADS, 8); /* For each length. */
CONSTANT(COLUMNS, 160);
CONSTANT(IS_FP8, 1);
CONSTANT(ROW_BYTES, 164);
CONSTANT(LOCAL_ROWS, 320001536);
CONSTANT(TOKEN_PITCH, 64);
CONSTANT(PITCH, 2560);

constexpr int ALL_HEADS = (LENGTH - 1) * HEADS;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const float *tokens;
    const u64 *terms;
    const u8 *table;
    float *result;
    int first_row;
    int end_token;
};

DEVICE int find_row(const Arguments &arguments, int row, int head)
{
    const float *last = arguments.tokens + row * TOKEN_PITCH + LENGTH - 1;
    u64 hash = 0;
    bool has_ended = false;
    for (int back = 0; back <= head / HEADS + 1; back++) {
        int token = static_cast<int>(last[-back]);
        has_ended |= back > 0 && token == arguments.end_token;
        hash ^= static_cast<u64>(has_ended ? arguments.end_token : token) * arguments.terms[back];
    }
    const u64 *size = arguments.terms + LENGTH + head;
    return static_cast<int>(hash % *size + size[ALL_HEADS]);
}

/* In a BF16's places, the bits of a code are 2^-120 times its value. */
DEVICE float widen_code(u32 code)
{
    constexpr bf16_pair TWO_TO_THE_120 = 0x7b80U;
    bf16_pair small = (code & 0x80) << 8 | (code & 0x7f) << 4;
    return bf16_to_float(static_cast<bf16>(multiply_pairs(small, TWO_TO_THE_120)));
}

DEVICE float value_at(const u8 *stored, int column)
{
    if constexpr (IS_FP8)
        return widen_code(stored[column]) * reinterpret_cast<const float *>(stored + ROW_BYTES)[-1];
    return bf16_to_float(reinterpret_cast<const bf16 *>(stored)[column]);
}

KERNEL(ngrams, ROW_THREADS, 64, 0)
{
    int row = static_cast<int>(blockIdx.x);
    int head = static_cast<int>(blockIdx.y);
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (row >= arguments.step->row_count)
        return;
    int local = find_row(arguments, row, head) - arguments.first_row;
    bool is_here = local >= 0 && local < LOCAL_ROWS;
    const u8 *stored = arguments.table + static_cast<u64>(is_here ? local : 0) * ROW_BYTES;
    float *result = arguments.result + static_cast<u64>(row) * PITCH + head * COLUMNS;
    int end = head == ALL_HEADS - 1 ? PITCH - head * COLUMNS : COLUMNS;
    for (int column = thread_index(); column < end; column += ROW_THREADS)
        result[column] = is_here && column < COLUMNS ? value_at(stored, column) : 0;
}
