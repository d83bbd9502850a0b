/* Tiles for gemm.cu.
 *
 * For a dense layer, the shapes of block are listed, those that cannot suit are dropped, and a cost
 * model ranks the rest. Experts follow fixed rules. fitted.h has the measured constants. */
#include <math.h>

#include "passes/cuda/tiling/fitted.h"
#include "passes/cuda/tiling/tiles.h"

enum {
    WARPGROUP = 4,
    /* A token's row of one tile takes this many bytes in BF16. */
    INPUT_TILE_BYTES = TILE_COLUMNS * 2,
    /* A block keeps at most this much in shared memory besides its ring. */
    SMALL_BYTES = 4 * KIB,
    /* A ring with fewer stages cannot keep copies in flight while one stage is multiplied. */
    FEWEST_GOOD_STAGES = 3,
    /* A lane has this many accumulators for each strip and group of tokens. */
    LANE_ACCUMULATORS = 4,
    SCHEDULERS = 4,
};

/* The variant of a dense layer that follows its runners-up, and then those of experts. */
enum {
    OTHER_SPLIT = LAST_RUNNER_UP + 1,

    MORE_STAGES = 1,
    FEWER_BLOCKS,
    OTHER_STAGE_LENGTH,
    OTHER_ROW_WARPS,
    OTHER_WARP_STRIPS,
    FEWER_TOKENS,
};

int gemm_block_tokens(const gemm_constants *gemm)
{
    return gemm->token_warps * gemm->warp_groups * GROUP_TOKENS;
}

static int block_strips(const gemm_constants *gemm)
{
    return gemm->row_warps * gemm->warp_strips;
}

uint64_t gemm_strip_blocks(const gemm_constants *gemm)
{
    return (uint64_t)parts_of(gemm->strips, block_strips(gemm));
}

static int stage_bytes(const gemm_constants *gemm)
{
    return block_strips(gemm) * gemm->k_warps *
               run_bytes(gemm->format, gemm->stage_tiles / gemm->k_warps) +
           gemm_block_tokens(gemm) * gemm->stage_tiles * INPUT_TILE_BYTES;
}

/* Gives the shared memory that a block needs with the shallowest good ring. The accumulators later
 * take the ring's place. */
static int least_bytes(const gemm_constants *gemm)
{
    int accumulator_bytes = gemm->k_warps * block_strips(gemm) * STRIP_ROWS *
                            gemm_block_tokens(gemm) * (int)sizeof(float);
    return MOEC_MAX(FEWEST_GOOD_STAGES * stage_bytes(gemm), accumulator_bytes) + SMALL_BYTES;
}

/* Reduces the wished-for constants until they divide the matrix and fit the target's shared
 * memory. */
static gemm_constants fit(const matrix_shape *shape, gemm_constants wish)
{
    int shared = (int)shape->target->shared_bytes;
    gemm_constants gemm = wish;
    gemm.format = shape->format;
    gemm.tiles = shape->tiles;
    gemm.strips = shape->strips;
    gemm.parts = 1;
    gemm.warp_strips = largest_divisor(shape->strips, wish.warp_strips);
    gemm.token_warps = largest_divisor(gemm.warp_strips, wish.token_warps);
    int row_grain = gemm.warpgroups ? WARPGROUP : 1;
    gemm.row_warps =
        MOEC_MIN(wish.row_warps, parts_of(shape->strips / gemm.warp_strips, row_grain) * row_grain);
    for (int limit = wish.stage_tiles; limit > 0; limit--) {
        gemm.stage_tiles = largest_divisor(shape->tiles, limit);
        gemm.k_warps = largest_divisor(gemm.stage_tiles, wish.k_warps);
        if (least_bytes(&gemm) <= shared)
            break;
    }
    while (gemm.row_warps > row_grain && least_bytes(&gemm) > shared)
        gemm.row_warps -= row_grain;
    gemm.blocks = clamp(shared / least_bytes(&gemm), 1, wish.blocks);
    gemm.stages = clamp((shared / gemm.blocks - SMALL_BYTES) / stage_bytes(&gemm),
                        2 + gemm.warpgroups, wish.stages);
    gemm.read_once = gemm_block_tokens(&gemm) >= shape->tokens;
    return gemm;
}

/* Gives the smallest power of two of groups that holds the tokens, up to `most`. */
static int groups_for(int tokens, int most)
{
    int groups = 1;
    while (groups < most && groups * GROUP_TOKENS < tokens)
        groups *= 2;
    return groups;
}

static int dense_blocks(const matrix_shape *shape, const gemm_constants *gemm)
{
    return parts_of(shape->tokens, gemm_block_tokens(gemm)) *
           parts_of(shape->strips, block_strips(gemm)) * gemm->splits;
}

/* Estimates the clocks that the busiest multiprocessor needs for one tile of columns. */
static double dense_clocks(const matrix_shape *shape, const gemm_constants *gemm)
{
    int tokens = gemm_block_tokens(gemm);
    double copying = (block_strips(gemm) * TILE_BYTES(gemm->format) + tokens * INPUT_TILE_BYTES) /
                     L2_BYTES_PER_CLOCK;
    double multiplying = (gemm->warpgroups ? WGMMA_CLOCKS : MMA_SYNC_CLOCKS) * block_strips(gemm) *
                         tokens / GROUP_TOKENS;
    if (gemm->format != FORMAT_BF16)
        multiplying += DEQUANTISE_CLOCKS * block_strips(gemm) * gemm->token_warps;
    int resident_warps = gemm->blocks * gemm->row_warps * gemm->token_warps * gemm->k_warps;
    if (!gemm->warpgroups && resident_warps < 2 * SCHEDULERS)
        multiplying *= LONE_WARP_SLOWDOWN;
    int waves = parts_of(dense_blocks(shape, gemm), shape->target->multiprocessors);
    double block_clocks =
        fmax(copying, multiplying) + UNOVERLAPPED_PART * fmin(copying, multiplying);
    return waves * block_clocks / gemm->splits;
}

/* One tile of codes is too little work for a barrier, and too few bytes to keep memory busy. So
 * where a warp has few tokens, a stage gets several tiles, up to the bytes of one tile of BF16. */
static gemm_constants lengthen_stages(const matrix_shape *shape, gemm_constants gemm,
                                      bool is_one_wave)
{
    int room = (int)shape->target->shared_bytes / gemm.blocks;
    int most = MOEC_MIN(TILE_CODE_BYTES(FORMAT_BF16) / TILE_CODE_BYTES(gemm.format),
                        is_one_wave && !gemm.warpgroups ? 4 : 2);
    for (int tiles = gemm.warp_groups <= (gemm.warpgroups ? 8 : 4) ? most : 1; tiles > 1; tiles--) {
        gemm_constants longer = gemm;
        longer.stage_tiles *= tiles;
        if (gemm.tiles % longer.stage_tiles != 0 || least_bytes(&longer) > room)
            continue;
        longer.stages =
            MOEC_MIN((room - SMALL_BYTES) / stage_bytes(&longer), tiles > 2 ? 3 : 4 + is_one_wave);
        return longer;
    }
    return gemm;
}

/* This shape suits codes at a few dozen tokens. A multiprocessor holds two blocks, and one
 * dequantises while the other multiplies. */
static bool alternates_blocks(const gemm_constants *gemm)
{
    return gemm->warpgroups && gemm->row_warps == 8;
}

static int wanted_resident_warps(const matrix_shape *shape, const gemm_constants *gemm,
                                 bool is_one_wave)
{
    int accumulators = LANE_ACCUMULATORS * gemm->warp_strips * gemm->warp_groups;
    if (accumulators > MOST_USUAL_ACCUMULATORS)
        return RESIDENT_HEAVY_WARPS;
    bool is_light = shape->format != FORMAT_BF16 && accumulators <= MOST_LIGHT_ACCUMULATORS;
    return is_light && (!is_one_wave || gemm->row_warps > 3) ? RESIDENT_LIGHT_WARPS
                                                             : RESIDENT_USUAL_WARPS;
}

/* Fills in all other constants for a shape of block. A small block splits K among its warps, to
 * have several warps for each scheduler. */
static gemm_constants dense_candidate(const matrix_shape *shape, gemm_constants gemm, int groups,
                                      bool splits)
{
    gemm.warp_groups = groups;
    gemm.splits = 1;
    if (splits)
        gemm.splits = clamp(shape->target->multiprocessors / dense_blocks(shape, &gemm), 1,
                            MOEC_MIN(MOST_SPLITS, shape->tiles / FEWEST_TILES_IN_SPLIT));
    bool is_one_wave = dense_blocks(shape, &gemm) <= shape->target->multiprocessors;
    int resident_warps = wanted_resident_warps(shape, &gemm, is_one_wave);
    int warps_in_split = gemm.row_warps * gemm.token_warps;
    gemm.blocks = is_one_wave || 2 * warps_in_split > resident_warps ? 1 : 2;
    if (!is_one_wave && alternates_blocks(&gemm))
        gemm.blocks = 2;
    gemm.k_warps = clamp(resident_warps / gemm.blocks / warps_in_split, 1, MOST_GEMM_K_WARPS);
    gemm.stage_tiles = gemm.k_warps;
    gemm.stages = DENSE_STAGES;
    gemm = fit(shape, gemm);
    /* With a second tile's many scales, 64 accumulators would spill out of 128 registers. */
    bool is_crowded = alternates_blocks(&gemm) && groups >= 8 &&
                      FORMAT_IS(shape->format, FORMAT_NVFP4, FORMAT_INT4_FINE);
    if (gemm.stage_tiles == gemm.k_warps && !is_crowded)
        gemm = lengthen_stages(shape, gemm, is_one_wave);
    gemm.splits = MOEC_MIN(gemm.splits, gemm.tiles / gemm.stage_tiles);
    return gemm;
}

/* The larger come first, so that they win near ties. */
static const gemm_constants block_shapes[] = {
    {.row_warps = 8, .warp_strips = 2, .token_warps = 1, .warpgroups = 1},
    {.row_warps = 16, .warp_strips = 1, .token_warps = 1, .warpgroups = 1},
    {.row_warps = 4, .warp_strips = 2, .token_warps = 1, .warpgroups = 1},
    {.row_warps = 12, .warp_strips = 1, .token_warps = 1, .warpgroups = 1},
    {.row_warps = 4, .warp_strips = 1, .token_warps = 1, .warpgroups = 1},
    {.row_warps = 4, .warp_strips = 2, .token_warps = 2},
    {.row_warps = 4, .warp_strips = 2, .token_warps = 1},
    {.row_warps = 3, .warp_strips = 2, .token_warps = 1},
    {.row_warps = 5, .warp_strips = 1, .token_warps = 1},
    {.row_warps = 2, .warp_strips = 2, .token_warps = 1},
    {.row_warps = 3, .warp_strips = 1, .token_warps = 1},
    {.row_warps = 1, .warp_strips = 2, .token_warps = 1},
    {.row_warps = 1, .warp_strips = 1, .token_warps = 1},
};

/* Gives the reason to drop a shape of block, or NULL if it is worth ranking. */
static const char *why_not(const matrix_shape *shape, const gemm_constants *block)
{
    if (block->warpgroups && !shape->target->warpgroups)
        return "the target has no wgmma";
    if (alternates_blocks(block) && shape->format == FORMAT_BF16)
        return "there is no dequantising to overlap";
    if (alternates_blocks(block) && shape->tokens > MOST_TOKENS_FOR_ALTERNATING_BLOCKS)
        return "with this many tokens, the products outweigh dequantising";
    return NULL;
}

typedef struct {
    gemm_constants gemm;
    size_t block_shape;
} dense_winner;

/* Ranks each shape of block at each width in tokens. A warp takes 4 to 16 groups of tokens with
 * wgmma, and 1 to 8 with mma.sync. */
static dense_winner quickest_of(const matrix_shape *shape, bool splits, const bool *is_left_out)
{
    dense_winner best = {0};
    double best_clocks = INFINITY;
    for (size_t i = 0; i < MOEC_COUNT(block_shapes); i++) {
        const gemm_constants *block = &block_shapes[i];
        if (is_left_out[i] || why_not(shape, block))
            continue;
        int fewest_groups = block->warpgroups ? 4 : 1;
        int most_groups = groups_for(shape->tokens, block->warpgroups ? 16 : 8);
        for (int groups = most_groups; groups >= fewest_groups; groups /= 2) {
            gemm_constants candidate = dense_candidate(shape, *block, groups, splits);
            double clocks = dense_clocks(shape, &candidate);
            if (clocks < CLEAR_WIN * best_clocks) {
                best = (dense_winner){candidate, i};
                best_clocks = clocks;
            }
        }
    }
    return best;
}

static gemm_constants quickest_dense(const matrix_shape *shape, bool splits)
{
    bool is_left_out[MOEC_COUNT(block_shapes)] = {false};
    for (int place = 0; shape->variant <= LAST_RUNNER_UP && place < shape->variant; place++)
        is_left_out[quickest_of(shape, splits, is_left_out).block_shape] = true;
    return quickest_of(shape, splits, is_left_out).gemm;
}

/* Estimates the clocks of the whole product, including the launch that adds up its splits. */
static double total_clocks(const matrix_shape *shape, const gemm_constants *gemm)
{
    double strips_each = (double)shape->strips / shape->target->multiprocessors;
    double reading = strips_each * TILE_BYTES(shape->format) / DRAM_BYTES_PER_CLOCK;
    double partial_sum_bytes =
        strips_each * STRIP_ROWS * shape->tokens * gemm->splits * sizeof(float);
    double adding = gemm->splits > 1
                        ? COMBINE_LAUNCH_CLOCKS + partial_sum_bytes / PARTIAL_SUM_BYTES_PER_CLOCK
                        : 0;
    return shape->tiles * fmax(dense_clocks(shape, gemm), reading) + adding;
}

/* Every block reads its tokens' whole input. Where strips are few, blocks that split the columns
 * (split-K) can be taller, and so read less of it. */
gemm_constants tile_dense_gemm(const matrix_shape *shape, bool may_split)
{
    gemm_constants whole = quickest_dense(shape, false);
    bool input_matters =
        shape->format != FORMAT_BF16 || shape->tokens >= FEWEST_TOKENS_TO_SPLIT_BF16;
    if (!may_split || shape->tiles < 2 * FEWEST_TILES_IN_SPLIT)
        return whole;
    gemm_constants split = quickest_dense(shape, true);
    bool splits = input_matters && total_clocks(shape, &split) < total_clocks(shape, &whole);
    return splits != (shape->variant == OTHER_SPLIT) ? split : whole;
}

static gemm_constants vary_expert_gemm(gemm_constants gemm, int variant)
{
    if (variant == FEWER_BLOCKS || variant == MORE_STAGES)
        gemm.stages += 2;
    if (variant == FEWER_BLOCKS)
        gemm.blocks--;
    if (variant == OTHER_STAGE_LENGTH)
        gemm.stage_tiles = gemm.stage_tiles == 1 ? 2 : 1;
    if (variant == OTHER_ROW_WARPS) {
        gemm.blocks = gemm.row_warps == 4 ? gemm.blocks / 2 : gemm.blocks * 3 / 2;
        gemm.row_warps = gemm.row_warps == 4 ? 8 : 4;
    }
    if (variant == OTHER_WARP_STRIPS) {
        gemm.blocks = gemm.warp_strips == 1 ? gemm.blocks / 2 : gemm.blocks;
        gemm.warp_strips = gemm.warp_strips == 1 ? 2 : gemm.warp_strips / 2;
    }
    if (variant == FEWER_TOKENS && gemm.warp_groups > 2)
        gemm.warp_groups = parts_of(gemm.warp_groups, 4) * 2;
    return gemm;
}

/* A block takes all of an expert's tokens where it can, so that the weights are read once. The
 * main cases are a few tokens, which wait for DRAM and want many blocks with long stages; more
 * tokens with wgmma; and more tokens with mma.sync. */
gemm_constants tile_expert_gemm(const matrix_shape *shape, bool warpgroups, bool fits_one_group)
{
    int packed_tiles = shape->format == FORMAT_BF16 ? 1 : 3;
    int groups = parts_of(shape->tokens, GROUP_TOKENS);
    int grain = groups > 8 ? 4 : groups > 1 || warpgroups ? 2 : 1;
    gemm_constants gemm = {
        .row_warps = 4,
        .token_warps = 1,
        .k_warps = 1,
        .warp_strips = 1,
        .warp_groups = MOEC_MIN(parts_of(groups, grain) * grain, warpgroups ? 16 : 8),
        .stage_tiles = 1,
        .stages = 4,
        .warpgroups = warpgroups,
        .blocks = 2,
        .splits = 1,
    };
    if (fits_one_group && !warpgroups && has_nibbles(shape->format) &&
        shape->tiles % LONG_STAGE_TILES == 0) {
        /* Few experts make few waves. Short-lived blocks end evenly, and read in long runs. */
        gemm.row_warps = LONG_STAGE_ROW_WARPS;
        gemm.k_warps = LONG_STAGE_K_WARPS;
        gemm.stage_tiles = LONG_STAGE_TILES;
        gemm.stages = LONG_STAGES;
        gemm.blocks = LONG_STAGE_BLOCKS;
    } else if (gemm.warp_groups <= 2) {
        bool wants_four = TILE_CODE_BYTES(shape->format) <= 512 && shape->tiles % 3 != 0;
        gemm.stage_tiles = wants_four ? 4 : packed_tiles;
        /* A step of a few rows has few experts, whose blocks spread more evenly if they are small.
         */
        gemm.row_warps = fits_one_group && !warpgroups ? 2 : 4;
        gemm.blocks = 16 / gemm.row_warps;
    } else if (warpgroups && shape->format == FORMAT_MXFP4 && gemm.warp_groups == 6) {
        /* A block reads as many bytes of tokens as of eight strips, so it takes twice as many. */
        gemm.row_warps = 8;
        gemm.warp_strips = 2;
        gemm.stages = 6;
    } else if (warpgroups) {
        gemm.row_warps = 8;
        /* Three tiles of 8-bit codes would leave no room for the second block. */
        bool has_bytes = FORMAT_HAS_BYTES(shape->format);
        gemm.stage_tiles = gemm.warp_groups > 8 ? 1 : has_bytes ? 2 : packed_tiles;
    } else {
        /* A loaded tile of MXFP4 takes few registers, so a warp can hold four. */
        bool has_few_registers = shape->format == FORMAT_MXFP4;
        gemm.warp_strips = gemm.warp_groups == 8 && has_few_registers ? 4 : 2;
        gemm.stages = 5;
        gemm.blocks = gemm.warp_groups == 8 && shape->format != FORMAT_BF16 ? 2 : 3;
    }
    return fit(shape, vary_expert_gemm(gemm, shape->variant));
}
