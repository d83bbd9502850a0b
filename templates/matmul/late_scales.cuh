/* MXFP4 products for up to four tokens, in which the scales multiply the sums instead of the
 * weights.
 *
 * For one or two tokens that spares a fifth of the instructions. An mma has eight columns, and a
 * pair of tokens needs only two, so each tile of a run gets two of its own: the other columns read
 * zeros. Lane 4g + t then holds rows g and g + 8 of tile t, and needs only that tile's word of
 * scales. A second pair takes mma instructions of its own, so a token's bits do not depend on how
 * many others there are.
 *
 * Codes without their scales are subnormal (dequantise.cuh), and so the sums may be too. That costs
 * as much as an error of 2^-25 in each input would, which is what small FP16 inputs lose. */
#pragma once

#include "templates/weights/dequantise.cuh"

constexpr int PAIR_TOKENS = 2;
constexpr int MOST_LATE_TILES = GROUP_TOKENS / PAIR_TOKENS;

DEVICE constexpr bool can_scale_late(int format, int run_tiles)
{
    return format == FORMAT_MXFP4 && run_tiles <= MOST_LATE_TILES;
}

/* It stands in for a tile of a token's input. A sync_block must follow `clear`. */
struct ZeroInput {
    Words pieces[TILE_COLUMNS / COPY_ELEMENTS];

    DEVICE void clear()
    {
        if (thread_index() < TILE_COLUMNS / COPY_ELEMENTS)
            pieces[thread_index()] = {};
    }
};

/* FORMAT is a parameter only so that kernels of other formats need not compile this. */
template <int FORMAT, int RUN_TILES, int TOKENS>
struct LateScaledSums {
    static constexpr int PAIRS = (TOKENS + PAIR_TOKENS - 1) / PAIR_TOKENS;
    using Run = TileRun<FORMAT, RUN_TILES>;

    float sums[PAIRS][4] = {};

    /* For ldmatrix, a lane points at this tile of a run. */
    static DEVICE int lane_tile()
    {
        return lane_index() % GROUP_TOKENS / PAIR_TOKENS;
    }

    /* locate(token) gives piece lane / 8 of the token's input in that tile. The tile's second half
     * is four pieces further on. */
    template <class Locate>
    DEVICE void add(const Run &run, const ZeroInput &zeros, Locate locate)
    {
        float products[PAIRS][2][4] = {};
#pragma unroll
        for (int index = 0; index < RUN_TILES; index++) {
            Tile<FORMAT> tile;
            tile.load(run, index);
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++) {
                const Words *own = locate(pair * PAIR_TOKENS + lane_index() % PAIR_TOKENS);
                multiply(tile, lane_tile() == index ? own : zeros.pieces, products[pair]);
            }
        }
        add_scaled(run, products);
    }

    static DEVICE void multiply(const Tile<FORMAT> &tile, const Words *input,
                                float (&products)[2][4])
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            Words b = load_matrices(input + 4 * half);
            multiply_add(products[half], tile.unscaled(2 * half), b.word[0], b.word[1]);
            multiply_add(products[half], tile.unscaled(2 * half + 1), b.word[2], b.word[3]);
        }
    }

    DEVICE void add_scaled(const Run &run, const float (&products)[PAIRS][2][4])
    {
        Tile<FORMAT> own;
        own.load(run, min(lane_index() % 4, RUN_TILES - 1));
#pragma unroll
        for (int i = 0; i < 8 * PAIRS; i++) {
            int half = i / 4 % 2;
            u32 both = own.half_scales(half);
            float scale = float_from_bits(i % 4 < 2 ? both << 16 : both & 0xffff0000U);
            float &sum = sums[i / 8][i % 4];
            sum = fmaf(products[i / 8][half][i % 4], scale, sum);
        }
    }

    /* Gives the lane's four accumulators of an ordinary mma. */
    DEVICE FourFloats total() const
    {
        FourFloats all = {};
#pragma unroll
        for (int i = 0; i < 4 * PAIRS; i += TOKENS == 1 ? 2 : 1) {
            float sum = sum_lanes<1, 4>(sums[i / 4][i % 4]);
            if (PAIRS == 1 || lane_index() % 4 == i / 4)
                all.value[i % 4] = sum;
        }
        return all;
    }
};
