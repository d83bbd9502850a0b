#include "passes/cuda/tiles.h"

#include "passes/strips.h"

enum {
    KIB = 1024,
    GROUP_TOKENS = 8,
    MAX_WARPS = 32,
    /* Bytes in flight on each multiprocessor: bandwidth times latency, with a margin. */
    IN_FLIGHT_BYTES = 64 * KIB,
};

matrix_shape matrix_shape_of(const lowering *lower, const stored_weight *weight, int tokens)
{
    return (matrix_shape){
        .target = lower->module->options.target,
        .format = strip_format(weight->matrices[0]->format),
        .tiles = tile_count(weight->matrices[0]->columns),
        .strips = (int)weight->units,
        .tokens = tokens,
    };
}

static int largest_divisor(int value, int limit)
{
    int divisor = MOEC_MAX(limit, 1);
    while (value % divisor != 0)
        divisor--;
    return divisor;
}

static int clamp(int value, int lowest, int highest)
{
    return MOEC_MAX(lowest, MOEC_MIN(value, highest));
}

static int staged_bytes(int rows, int tiles)
{
    return rows * (tiles * TILE_COLUMNS + 8) * 2;
}

bool stream_input_fits(const moec_target *target, int rows, int tiles)
{
    return staged_bytes(rows, tiles) <= MOEC_MIN((int)target->shared_bytes / 2, 64 * KIB);
}

/* The number of warps, near `wanted`, among which runs divide most evenly. */
static int even_share(int runs, int wanted)
{
    int divisor = largest_divisor(runs, wanted + wanted / 4);
    return 2 * divisor > wanted ? divisor : MOEC_MIN(wanted, runs);
}

/* Sizes the rings so that, over all the blocks that run at once, enough bytes are in flight. */
static weight_stream_constants size_rings(const matrix_shape *shape, int wanted_k_warps,
                                          int strips_per_block, int blocks, int input_rows)
{
    weight_stream_constants stream = {.format = shape->format, .tiles = shape->tiles};
    stream.run_tiles = shape->format == FORMAT_BF16 ? 1 : largest_divisor(shape->tiles, 3);
    int runs = shape->tiles / stream.run_tiles;
    stream.k_warps = even_share(runs, wanted_k_warps);
    int stage_bytes =
        strips_per_block * stream.k_warps * stream.run_tiles * TILE_BYTES(shape->format);
    int room = (int)shape->target->shared_bytes - staged_bytes(input_rows, shape->tiles) - KIB;
    while (stream.k_warps > 1 &&
           (2 * stage_bytes > room || strips_per_block * stream.k_warps > MAX_WARPS)) {
        stage_bytes -= stage_bytes / stream.k_warps;
        stream.k_warps--;
    }
    int64_t wanted = (int64_t)IN_FLIGHT_BYTES * shape->target->multiprocessors / blocks;
    int most =
        MOEC_MIN((int)divide_up((uint64_t)runs, (uint64_t)stream.k_warps), room / stage_bytes);
    stream.stages = MOEC_MAX(1, MOEC_MIN(MOEC_MAX((int)(wanted / stage_bytes), 2), most));
    stream.handover_runs = stream.stages;
    stream.registers = shape->format == FORMAT_BF16 ? 72 : 56;
    return stream;
}

stream_tiling tile_matvec(const matrix_shape *shape)
{
    int processors = shape->target->multiprocessors;
    int row_warps = shape->strips >= 8 * processors ? 2 : 1;
    int k_warps = shape->strips < processors ? 15 : shape->strips < 2 * processors ? 8 : 4;
    int blocks = (int)divide_up((uint64_t)shape->strips, (uint64_t)row_warps);
    return (stream_tiling){size_rings(shape, k_warps, row_warps, blocks, shape->tokens), row_warps};
}

stream_tiling tile_experts_up(const matrix_shape *shape, int top_k)
{
    int row_warps = 4;
    int blocks =
        shape->tokens * top_k * (int)divide_up((uint64_t)shape->strips, (uint64_t)row_warps);
    return (stream_tiling){size_rings(shape, 3, row_warps, blocks, 1), row_warps};
}

stream_tiling tile_experts_down(const matrix_shape *shape, int top_k)
{
    return (stream_tiling){size_rings(shape, 3, top_k, shape->tokens * shape->strips, top_k), 1};
}

int gemm_block_tokens(const gemm_constants *constants)
{
    return constants->token_warps * constants->warp_groups * GROUP_TOKENS;
}

uint64_t gemm_strip_blocks(const gemm_constants *constants)
{
    return divide_up((uint64_t)constants->strips,
                     (uint64_t)constants->row_warps * constants->warp_strips);
}

static int gemm_stage_bytes(const gemm_constants *gemm)
{
    return gemm->row_warps * gemm->warp_strips * gemm->stage_tiles * TILE_BYTES(gemm->format) +
           staged_bytes(gemm_block_tokens(gemm), gemm->stage_tiles);
}

/* Makes a wish fit the matrix and the target. `wish.blocks` should share a multiprocessor. */
static gemm_constants fit_gemm(const matrix_shape *shape, gemm_constants wish)
{
    gemm_constants gemm = wish;
    gemm.format = shape->format;
    gemm.tiles = shape->tiles;
    gemm.strips = shape->strips;
    gemm.warp_strips = largest_divisor(shape->strips, wish.warp_strips);
    gemm.token_warps = largest_divisor(gemm.warp_strips, wish.token_warps);
    gemm.row_warps = MOEC_MIN(wish.row_warps, shape->strips / gemm.warp_strips);
    int room = (int)shape->target->shared_bytes - 2 * KIB;
    gemm.stage_tiles = largest_divisor(shape->tiles, wish.stage_tiles);
    while (gemm.stage_tiles > 1 && 3 * gemm_stage_bytes(&gemm) > room)
        gemm.stage_tiles = largest_divisor(shape->tiles, gemm.stage_tiles - 1);
    while (gemm.row_warps > 1 && 2 * gemm_stage_bytes(&gemm) > room)
        gemm.row_warps /= 2;
    gemm.k_warps = largest_divisor(gemm.stage_tiles, wish.k_warps);
    gemm.blocks = clamp(room / (3 * gemm_stage_bytes(&gemm)), 1, wish.blocks);
    gemm.stages = clamp((room / gemm.blocks - 2 * KIB) / gemm_stage_bytes(&gemm), 2, wish.stages);
    return gemm;
}

static int groups_for(int tokens, int most)
{
    int groups = 1;
    while (groups < most && groups * GROUP_TOKENS < tokens)
        groups *= 2;
    return groups;
}

static gemm_constants wish(int row_warps, int k_warps, int warp_strips, int warp_groups,
                           int stage_tiles, int stages, int blocks)
{
    return (gemm_constants){
        .row_warps = row_warps,
        .token_warps = 1,
        .k_warps = k_warps,
        .warp_strips = warp_strips,
        .warp_groups = warp_groups,
        .stage_tiles = stage_tiles,
        .stages = stages,
        .blocks = blocks,
    };
}

/* The largest tile that still gives every multiprocessor a block. Small ones split K over their
 * warps instead. */
gemm_constants tile_dense_gemm(const matrix_shape *shape)
{
    int groups = groups_for(shape->tokens, 8);
    gemm_constants wishes[] = {
        wish(2, 1, 4, groups, 1, 3, 2),
        wish(4, 1, 2, groups, 1, 4, 2),
        wish(4, 1, 1, groups, 1, 6, 2),
        wish(1, 5, 2, groups, 5, 4, 1),
        wish(1, 5, 2, groups_for(shape->tokens, 4), 5, 4, 1),
        wish(1, 5, 1, groups_for(shape->tokens, 2), 5, 4, 2),
        wish(1, 9, 1, 1, 9, 4, 1),
    };
    wishes[0].token_warps = 2;
    gemm_constants gemm = {0};
    for (size_t i = shape->tokens < 128 ? 1 : 0; i < MOEC_COUNT(wishes); i++) {
        gemm = fit_gemm(shape, wishes[i]);
        uint64_t token_blocks =
            divide_up((uint64_t)shape->tokens, (uint64_t)gemm_block_tokens(&gemm));
        if (token_blocks * gemm_strip_blocks(&gemm) >=
            (uint64_t)shape->target->multiprocessors * gemm.blocks * 9 / 10)
            break;
    }
    return gemm;
}

gemm_constants tile_expert_gemm(const matrix_shape *shape)
{
    int groups = groups_for(shape->tokens, 8);
    bool packed = shape->format != FORMAT_BF16;
    if (groups <= 2)
        return fit_gemm(shape, wish(4, 1, 1, groups, packed ? 3 : 1, 4, 4));
    return fit_gemm(shape,
                    wish(4, 1, groups == 8 && packed ? 4 : 2, groups, 1, 5, groups == 8 ? 2 : 3));
}
