/* MXFP4 products for one or two tokens, in which the scales multiply the sums instead of the
 * weights.
 *
 * That spares a fifth of the instructions. An mma has eight columns for tokens, and two tokens need
 * only two, so each tile of a run gets a pair of its own: the other columns read zeros. Lane
 * 4g + t then holds rows g and g + 8 of tile t, and needs only that tile's word of scales.
 *
 * Codes without their scales are subnormal (dequantise.cuh), and so the sums may be too. That costs
 * as much as an error of 2^-25 in each input would, which is what small FP16 inputs lose. */
#pragma once

#include "templates/weights/dequantise.cuh"

constexpr int LATE_TOKENS = 2;
constexpr int MOST_LATE_TILES = GROUP_TOKENS / LATE_TOKENS;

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

template <int FORMAT, int RUN_TILES>
struct LateScaledSums {
    float sums[4] = {};

    /* For ldmatrix, a lane points at this token's input for this tile of a run. */
    static DEVICE int lane_token()
    {
        return lane_index() % LATE_TOKENS;
    }

    static DEVICE int lane_tile()
    {
        return lane_index() % GROUP_TOKENS / LATE_TOKENS;
    }

    /* `input` is piece lane / 8 of that tile, whose second half is four pieces further on. */
    DEVICE void add(const TileRun<FORMAT, RUN_TILES> &run, const Words *input,
                    const ZeroInput &zeros)
    {
        float products[2][4] = {};
#pragma unroll
        for (int index = 0; index < RUN_TILES; index++) {
            Tile<FORMAT> tile;
            tile.load(run, index);
            const Words *row = lane_tile() == index ? input : zeros.pieces;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                Words b = load_matrices(row + 4 * half);
                multiply_add(products[half], tile.unscaled(2 * half), b.word[0], b.word[1]);
                multiply_add(products[half], tile.unscaled(2 * half + 1), b.word[2], b.word[3]);
            }
        }
        Tile<FORMAT> own;
        own.load(run, min(lane_index() % 4, RUN_TILES - 1));
#pragma unroll
        for (int i = 0; i < 8; i++) {
            u32 scales = own.half_scales(i / 4);
            sums[i % 4] += products[i / 4][i % 4] *
                           float_from_bits(i % 4 < 2 ? scales << 16 : scales & 0xffff0000U);
        }
    }

    /* Gives the accumulators of an mma that has the two tokens in every pair of columns. */
    template <int TOKENS>
    DEVICE FourFloats total() const
    {
        FourFloats all = {};
#pragma unroll
        for (int i = 0; i < 4; i += TOKENS == 1 ? 2 : 1)
            all.value[i] = sum_lanes<1, 4>(sums[i]);
        return all;
    }
};
