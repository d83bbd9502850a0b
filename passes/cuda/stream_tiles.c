/* Tiles for the kernels of weight_stream.cuh. */
#include "passes/cuda/tiles.h"

enum {
    MAX_WARPS = 24,            /* With up to 80 registers a thread. */
    MAX_RUN_BYTES = 2048,      /* One tile of BF16, or three of 4 bits. */
    REGISTERS_PER_LANE = 2048, /* Of a multiprocessor. */
};

typedef struct {
    int blocks;
    int block_strips;
    int input_rows;
    int k_warps;
    int ring_percent; /* Of a multiprocessor's shared memory, on average. */
} stream_wish;

static int input_bytes(int rows, int tiles)
{
    return rows * (tiles * TILE_COLUMNS + 8) * 2;
}

bool stream_input_fits(const moec_target *target, int rows, int tiles)
{
    return input_bytes(rows, tiles) <= MOEC_MIN((int)target->shared_bytes / 2, 64 * KIB);
}

/* The number of warps, near `wanted`, among which runs divide most evenly. */
static int even_share(int runs, int wanted)
{
    int divisor = largest_divisor(runs, wanted + wanted / 4);
    return 2 * divisor > wanted ? divisor : MOEC_MIN(wanted, runs);
}

static weight_stream_constants size_rings(const matrix_shape *shape, stream_wish wish)
{
    const moec_target *target = shape->target;
    weight_stream_constants stream = {.format = shape->format, .tiles = shape->tiles};
    stream.run_tiles = largest_divisor(shape->tiles, MAX_RUN_BYTES / TILE_BYTES(shape->format));
    stream.registers = shape->format == FORMAT_BF16 ? 80 : shape->format == FORMAT_MXFP4 ? 56 : 64;
    int runs = shape->tiles / stream.run_tiles;
    int shared = (int)target->shared_bytes;
    int fixed_bytes = input_bytes(wish.input_rows, shape->tiles) + 2 * KIB;
    int share_bytes = wish.block_strips * run_bytes(shape->format, stream.run_tiles);
    int most_warps =
        MOEC_MIN(MAX_WARPS / wish.block_strips, (shared - fixed_bytes) / (2 * share_bytes));
    stream.k_warps = clamp(even_share(runs, wish.k_warps), 1, most_warps);
    /* The last sum holds four registers for each K warp. */
    if (stream.k_warps >= 16 && wish.block_strips == 1)
        stream.registers = 96;

    /* All blocks should run at once, or the last would start with nothing requested. */
    int stage_bytes = stream.k_warps * share_bytes;
    int room = shared / parts_of(wish.blocks, target->multiprocessors) - fixed_bytes;
    int wanted = shared / 100 * wish.ring_percent * target->multiprocessors / wish.blocks;
    stream.stages = MOEC_MAX(MOEC_MIN(wanted, room) / stage_bytes, 2);
    stream.stages = MOEC_MIN(stream.stages, parts_of(runs, stream.k_warps));
    stream.handover_runs = stream.stages;
    return stream;
}

/* Widening takes about half of the issue slots, which needs several warps for each scheduler. Its
 * runs are short, too, so the rings of the blocks that fit at once share all the room there is. */
static stream_tiling tile_widening_matvec(const matrix_shape *shape, stream_wish wish)
{
    bool is_fp8 = FORMAT_IS(shape->format, FORMAT_FP8, FORMAT_FP8_BLOCK);
    int registers = is_fp8 ? 96 : 80;
    int most_warps = REGISTERS_PER_LANE / registers / 4 * 4;
    if (!is_fp8)
        wish.k_warps = MOEC_MAX(wish.k_warps, 8 / wish.block_strips);
    int warps = size_rings(shape, wish).k_warps * wish.block_strips;
    wish.blocks =
        MOEC_MIN(wish.blocks, MOEC_MAX(most_warps / warps, 1) * shape->target->multiprocessors);
    stream_tiling tiling = {size_rings(shape, wish), wish.block_strips};
    tiling.stream.registers = registers;
    return tiling;
}

stream_tiling tile_matvec(const matrix_shape *shape)
{
    int processors = shape->target->multiprocessors;
    int row_warps = shape->strips >= 8 * processors ? 2 : 1;
    stream_wish wish = {
        .blocks = parts_of(shape->strips, row_warps),
        .block_strips = row_warps,
        .input_rows = shape->tokens,
        .k_warps = shape->strips < processors       ? 15
                   : shape->strips < 2 * processors ? 8
                                                    : 4,
        .ring_percent = 66,
    };
    if (shape->format != FORMAT_BF16)
        return tile_widening_matvec(shape, wish);
    return (stream_tiling){size_rings(shape, wish), row_warps};
}

/* The experts' kernels let the next one start at once. They are short of issue slots as much as of
 * bandwidth, so its requests cost them little. */
static stream_tiling tile_experts(const matrix_shape *shape, stream_wish wish, int row_warps)
{
    stream_tiling tiling = {size_rings(shape, wish), row_warps};
    tiling.stream.handover_runs = shape->tiles;
    return tiling;
}

stream_tiling tile_experts_up(const matrix_shape *shape, int top_k)
{
    int row_warps = 6;
    int blocks = shape->tokens * top_k * parts_of(shape->strips, row_warps);
    return tile_experts(shape, (stream_wish){blocks, row_warps, 1, 2, 66}, row_warps);
}

stream_tiling tile_experts_down(const matrix_shape *shape, int top_k)
{
    stream_wish wish = {shape->tokens * shape->strips, top_k, top_k, 3, 40};
    stream_tiling tiling = tile_experts(shape, wish, 1);
    /* A long input takes many copies from each thread, and leaves room for few blocks anyway. */
    if (input_bytes(top_k, shape->tiles) > 32 * KIB && top_k * tiling.stream.k_warps <= 16)
        tiling.stream.registers = 128;
    return tiling;
}
