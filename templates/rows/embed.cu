/* Looks up each row's token.
 *
 * Computes  x[t] = factor * table[token[t]], and the first norm if STARTS_NORM.
 * Layout    The table is in BF16 strips, so a tied lm_head reads the same bytes.
 *           The grid is (row, ROW_THREADS * THREAD_COLUMNS columns).
 * Bound by  Latency. */
#include "templates/common/normed.cuh"
#include "templates/weights/strip.cuh"

CONSTANT(TILES, 45);
CONSTANT(SCALED, 0); /* Whether the factor is other than 1. */
/* If not 0, the table has only so many tokens from `first_token` on, and others give zeros. */
CONSTANT(LOCAL_TOKENS, 0);
CONSTANT(STARTS_NORM, 1);

using Table = Strip<FORMAT_BF16, TILES>;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const step_slot *slots;
    const u8 *table;
    NormOutput norm;
    float factor;
    int first_token;
};

DEVICE bf16_pair load_pair(const u8 *table, int token, int column)
{
    const auto *steps = reinterpret_cast<const Words *>(Table::at(table, token / STRIP_ROWS));
    int lane = token % 8 * 4 + column % 8 / 2;
    return steps[column / 16 * WARP + lane].word[token % STRIP_ROWS / 8 + column % 16 / 8 * 2];
}

KERNEL(embed, ROW_THREADS, 32, 0)
{
    int row = static_cast<int>(blockIdx.x);
    int column = (static_cast<int>(blockIdx.y) * ROW_THREADS + thread_index()) * THREAD_COLUMNS;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (row >= arguments.step->row_count)
        return;
    int token = token_of(rows_of(arguments.step)[row], arguments.slots);
    float factor = SCALED ? arguments.factor : 1;
    token -= LOCAL_TOKENS > 0 ? arguments.first_token : 0;
    bool is_here = LOCAL_TOKENS == 0 || (token >= 0 && token < LOCAL_TOKENS);
    FourFloats x = {};
#pragma unroll
    for (int i = 0; i < THREAD_COLUMNS && column < Table::WIDTH && is_here; i += 2) {
        bf16_pair pair = load_pair(arguments.table, token, column + i);
        x.value[i] = factor * float_from_bits(pair << 16);
        x.value[i + 1] = factor * float_from_bits(pair & 0xffff0000U);
    }
    store_residual<Table::WIDTH, true, STARTS_NORM>(arguments.norm, row, column, x);
}
