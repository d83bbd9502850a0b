/* Tiles for the kernels of weight_stream.cuh.
 *
 * There is no cost model here. A matrix's size and format decide what is wished for, and size_rings
 * makes that fit. fitted.h has the measured constants. */
#include <math.h>

#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/tiles.h"

enum {
    /* A block of this many warps fits a multiprocessor with MATVEC_REGISTERS for each thread. */
    MAX_WARPS = 24,
    /* The sums of more would spill, beside a matvec's epilogues for three or four tokens. */
    MOST_K_WARPS_FOR_FOUR_ROWS = 16,
    MOST_VARIED_STRIPS = 8,
    MOST_VARIED_K_WARPS = 16,
    /* A run has this many bytes of weights: one tile of BF16, or four of 4 bits. */
    RUN_CODE_BYTES = 2048,
};

enum {
    MORE_K_WARPS = 1,
    FEWER_K_WARPS,
    DEEPER_RINGS,
    SHALLOWER_RINGS,
    SHORTER_RUNS,
    TALLER_BLOCKS,
};

typedef struct {
    int blocks;
    int block_strips;
    int input_rows;
    int output_rows; /* Only a block of matvec.cu has several. */
    int k_warps;
    /* The rings may take this much of a multiprocessor's shared memory, on average. */
    int ring_percent;
    int run_tiles; /* A run has at most this many tiles. */
    bool has_fixed_strips;
} stream_wish;

/* Gives the number of warps, near `wanted`, among which the runs divide most evenly. */
static int even_k_warps(int runs, int wanted)
{
    int divisor = largest_divisor(runs, wanted + wanted / 4);
    return 2 * divisor > wanted ? divisor : MOEC_MIN(wanted, runs);
}

static int usual_run_tiles(int format)
{
    return RUN_CODE_BYTES / TILE_CODE_BYTES(format);
}

static weight_stream_constants size_rings(const matrix_shape *shape, stream_wish wish)
{
    const moec_target *target = shape->target;
    weight_stream_constants stream = {.format = shape->format, .tiles = shape->tiles};
    int shared = (int)target->shared_bytes;
    int fixed_bytes = stream_input_bytes(wish.input_rows, shape->tiles) + 2 * KIB;
    int fitting_tiles =
        (shared - fixed_bytes) / (2 * wish.block_strips * run_bytes(shape->format, 1));
    stream.run_tiles = largest_divisor(shape->tiles, MOEC_MIN(wish.run_tiles, fitting_tiles));
    stream.registers = MATVEC_REGISTERS;
    int runs = shape->tiles / stream.run_tiles;
    int split_bytes = wish.block_strips * run_bytes(shape->format, stream.run_tiles);
    int most_warps =
        MOEC_MIN(MAX_WARPS / wish.block_strips, (shared - fixed_bytes) / (2 * split_bytes));
    if (wish.output_rows > 2 && wish.block_strips == 1)
        most_warps = MOEC_MIN(most_warps, MOST_K_WARPS_FOR_FOUR_ROWS);
    stream.k_warps = clamp(even_k_warps(runs, wish.k_warps), 1, most_warps);
    /* Adding up the splits takes four registers for each K warp. */
    if (stream.k_warps >= 16 && wish.block_strips == 1)
        stream.registers = MANY_K_WARPS_REGISTERS;

    /* All blocks should run at once, or the last would start with nothing requested. */
    int stage_bytes = stream.k_warps * split_bytes;
    int room = shared / parts_of(wish.blocks, target->multiprocessors) - fixed_bytes;
    int wanted = shared / 100 * wish.ring_percent * target->multiprocessors / wish.blocks;
    stream.stages = MOEC_MAX(MOEC_MIN(wanted, room) / stage_bytes, 2);
    stream.stages = MOEC_MIN(stream.stages, parts_of(runs, stream.k_warps));
    return stream;
}

/* Without dependent launch there is no other kernel to make way for. */
static int pace_of(const matrix_shape *shape, stream_wish wish, weight_stream_constants stream)
{
    const moec_target *target = shape->target;
    if (!target->dependent_launch)
        return stream.stages;
    double microseconds = shape->follows_weights ? SHARING_MICROSECONDS : YIELDING_MICROSECONDS;
    double stage_bytes = (double)wish.blocks * wish.block_strips * stream.k_warps *
                         stream.run_tiles * TILE_BYTES(shape->format);
    long stages = lround(microseconds * target->gigabytes_per_second * 1e3 / stage_bytes);
    return clamp((int)stages, 1, stream.stages);
}

static stream_wish vary(stream_wish wish, int variant)
{
    if (variant == MORE_K_WARPS)
        wish.k_warps = MOEC_MIN(2 * wish.k_warps, MOST_VARIED_K_WARPS);
    if (variant == FEWER_K_WARPS)
        wish.k_warps = parts_of(wish.k_warps, 2);
    if (variant == DEEPER_RINGS)
        wish.ring_percent = wish.ring_percent * 3 / 2;
    if (variant == SHALLOWER_RINGS)
        wish.ring_percent /= 2;
    if (variant == SHORTER_RUNS)
        wish.run_tiles = parts_of(wish.run_tiles, 2);
    if (variant == TALLER_BLOCKS && !wish.has_fixed_strips &&
        2 * wish.block_strips <= MOST_VARIED_STRIPS) {
        wish.block_strips *= 2;
        wish.blocks = parts_of(wish.blocks, 2);
    }
    return wish;
}

static stream_tiling tile_as_wished(const matrix_shape *shape, stream_wish wish)
{
    wish = vary(wish, shape->variant);
    stream_tiling tiling = {size_rings(shape, wish), wish.block_strips};
    tiling.stream.pace = pace_of(shape, wish, tiling.stream);
    return tiling;
}

static stream_wish wish_for_matvec(const matrix_shape *shape, int row_warps, int k_warps,
                                   int ring_percent)
{
    return (stream_wish){
        .blocks = parts_of(shape->strips, row_warps),
        .block_strips = row_warps,
        .input_rows = shape->tokens,
        .output_rows = shape->tokens,
        .k_warps = k_warps,
        .ring_percent = ring_percent,
        .run_tiles = usual_run_tiles(shape->format),
    };
}

/* Most of a small matrix arrives while the kernel before it runs, provided that the rings leave
 * that kernel room. What remains is dequantising, so it is spread over many warps. */
static stream_tiling tile_small_coded_matvec(const matrix_shape *shape)
{
    bool is_one_each = shape->strips <= shape->target->multiprocessors;
    stream_wish wish = wish_for_matvec(shape, 1, is_one_each ? 16 : 8,
                                       is_one_each ? LONE_SMALL_RING_PERCENT : SMALL_RING_PERCENT);
    if (FORMAT_HAS_BYTES(shape->format))
        wish.run_tiles = 1;
    return tile_as_wished(shape, wish);
}

/* INT8 is quick to dequantise, so a block takes one strip, as with BF16, and requests most of it
 * while the kernel before it runs. */
static stream_tiling tile_resident_int8_matvec(const matrix_shape *shape)
{
    bool is_crowded = shape->strips > 2 * shape->target->multiprocessors;
    stream_wish wish = wish_for_matvec(shape, 1, is_crowded ? CROWDED_INT8_K_WARPS : 8,
                                       RESIDENT_INT8_RING_PERCENT);
    wish.run_tiles = is_crowded ? CROWDED_INT8_RUN_TILES : 1;
    stream_tiling tiling = tile_as_wished(shape, wish);
    tiling.stream.stages = MOEC_MIN(tiling.stream.stages, MOST_RESIDENT_INT8_STAGES);
    if (is_crowded)
        tiling.stream.registers = CROWDED_INT8_REGISTERS;
    return tiling;
}

/* Each multiprocessor gets one block. Dequantising takes half of the issue slots, so one that got
 * more blocks than the others would finish late. */
static stream_tiling tile_medium_coded_matvec(const matrix_shape *shape)
{
    int row_warps = parts_of(shape->strips, shape->target->multiprocessors);
    int k_warps = MOEC_MIN(MAX_WARPS / row_warps, 16);
    bool is_long = shape->tiles >= LONG_SPLIT_RUNS * k_warps * usual_run_tiles(shape->format);
    return tile_as_wished(
        shape, wish_for_matvec(shape, row_warps, k_warps,
                               is_long ? LONG_MEDIUM_RING_PERCENT : MEDIUM_RING_PERCENT));
}

/* A large matrix gets small blocks in several waves, which even themselves out. */
static stream_tiling tile_large_coded_matvec(const matrix_shape *shape)
{
    stream_wish wish = wish_for_matvec(shape, shape->tokens > 1 ? 4 : 2, 2, LARGE_RING_PERCENT);
    wish.blocks = RESIDENT_STRIPS / wish.block_strips * shape->target->multiprocessors;
    /* Runs of one tile are too short, so where two do not divide the tiles, three may. */
    bool takes_threes = shape->format == FORMAT_INT8 && shape->tiles % 6 == 3;
    if (takes_threes)
        wish.run_tiles = wish.k_warps = 3;
    stream_tiling tiling = tile_as_wished(shape, wish);
    if (takes_threes)
        tiling.stream.stages = MOEC_MIN(tiling.stream.stages, 2);
    return tiling;
}

/* Each block of matvec.cu holds every token's whole input. With several tokens, a multiprocessor
 * therefore gets one block, which leaves most of its room to the weights. */
static stream_tiling tile_tall_bf16_matvec(const matrix_shape *shape)
{
    int row_warps = parts_of(shape->strips, shape->target->multiprocessors);
    return tile_as_wished(shape, wish_for_matvec(shape, row_warps, TALL_BF16_WARPS / row_warps,
                                                 TALL_BF16_RING_PERCENT));
}

static stream_tiling tile_bf16_matvec(const matrix_shape *shape, bool is_large)
{
    int processors = shape->target->multiprocessors;
    if (shape->tokens > 2 && shape->strips > processors && !is_large)
        return tile_tall_bf16_matvec(shape);
    int k_warps = shape->strips < processors       ? clamp(shape->tiles / 3, 1, 15)
                  : shape->strips < 2 * processors ? 8
                                                   : 4;
    return tile_as_wished(shape,
                          wish_for_matvec(shape, is_large ? 2 : 1, k_warps, BF16_RING_PERCENT));
}

stream_tiling tile_matvec(const matrix_shape *shape)
{
    int processors = shape->target->multiprocessors;
    bool is_large = shape->strips >= LARGE_MATRIX_STRIPS * processors;
    if (shape->format == FORMAT_BF16)
        return tile_bf16_matvec(shape, is_large);
    if (is_large)
        return tile_large_coded_matvec(shape);
    double bytes = (double)shape->strips * shape->tiles * TILE_BYTES(shape->format);
    double resident_part = bytes / processors / shape->target->shared_bytes;
    if (shape->format == FORMAT_INT8 && shape->tokens == 1 && shape->strips > processors &&
        100 * resident_part <= RESIDENT_INT8_RING_PERCENT)
        return tile_resident_int8_matvec(shape);
    return resident_part <= SMALL_MATRIX_PART ? tile_small_coded_matvec(shape)
                                              : tile_medium_coded_matvec(shape);
}

static stream_tiling tile_experts(const matrix_shape *shape, stream_wish wish)
{
    stream_tiling tiling = tile_as_wished(shape, wish);
    if (shape->format != FORMAT_BF16)
        tiling.stream.registers = CODED_EXPERTS_REGISTERS;
    return tiling;
}

stream_tiling tile_experts_up(const matrix_shape *shape, int top_k)
{
    int pairs = shape->tokens * top_k;
    int row_warps = clamp(parts_of(pairs * shape->strips, 2 * shape->target->multiprocessors), 1,
                          MOST_EXPERT_ROW_WARPS);
    stream_wish wish = {
        .blocks = pairs * parts_of(shape->strips, row_warps),
        .block_strips = row_warps,
        .input_rows = 1,
        .k_warps = 2,
        .ring_percent = EXPERTS_UP_RING_PERCENT,
        .run_tiles = shape->format == FORMAT_BF16 ? 1 : 4,
    };
    stream_tiling tiling = tile_experts(shape, wish);
    /* The experts are not known before the PDL wait, so nothing is requested early. A warp starts
     * to multiply only when it has requested its whole ring, so the ring is kept to half of its
     * runs. */
    weight_stream_constants *stream = &tiling.stream;
    int half = parts_of(shape->tiles / stream->run_tiles, 2 * stream->k_warps);
    stream->stages = stream->pace = MOEC_MIN(stream->stages, MOEC_MAX(half, 2));
    if (shape->format == FORMAT_MXFP4)
        stream->registers = MXFP4_EXPERTS_UP_REGISTERS;
    return tiling;
}

stream_tiling tile_experts_down(const matrix_shape *shape, int top_k)
{
    stream_wish wish = {
        .blocks = shape->tokens * shape->strips,
        .block_strips = top_k,
        .has_fixed_strips = true,
        .input_rows = top_k,
        .k_warps = top_k > 5 ? 2 : 3,
        .ring_percent = EXPERTS_DOWN_RING_PERCENT,
        .run_tiles = usual_run_tiles(shape->format),
    };
    if (shape->tiles % wish.k_warps == 0)
        wish.run_tiles = largest_divisor(shape->tiles / wish.k_warps, wish.run_tiles);
    stream_tiling tiling = tile_experts(shape, wish);
    /* A long input takes many copies from each thread, and leaves room for few blocks anyway. */
    if (stream_input_bytes(top_k, shape->tiles) > 32 * KIB && top_k * tiling.stream.k_warps <= 16)
        tiling.stream.registers = LONG_EXPERTS_DOWN_REGISTERS;
    return tiling;
}
