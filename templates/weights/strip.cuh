/* Reads strips (see strip_layout.h) as tensor-core operands.
 *
 * Weights are always the A operand and tokens the B operand, so one instruction serves 256 weights
 * for up to 8 tokens, and the four accumulators of lane 4 * g + t are rows g and g + 8 for tokens
 * 2t and 2t + 1. */
#pragma once

#include "templates/common/kernel.cuh"
#include "templates/ptx/matrix.cuh"
#include "templates/weights/strip_layout.h"

constexpr int COPY_BYTES = 16;
constexpr int COPY_ELEMENTS = COPY_BYTES / sizeof(bf16);

/* A value for each of a lane's two rows of a strip, g and g + 8. */
struct RowPair {
    float upper;
    float lower;
};

/* The factor (first) and the bias (second) of a lane's two rows, which the epilogue applies. */
struct RowTerms {
    TwoFloats upper;
    TwoFloats lower;

    DEVICE RowPair scaled(RowPair sums, float scale) const
    {
        return {sums.upper * upper.first * scale + upper.second,
                sums.lower * lower.first * scale + lower.second};
    }
};

struct alignas(16) StripTerms {
    TwoFloats rows[STRIP_ROWS];

    DEVICE RowTerms of_lane() const
    {
        return {rows[lane_index() / 4], rows[lane_index() / 4 + STRIP_ROWS / 2]};
    }
};

/* `addresses` is null unless the experts are cached (runtime/plan/expert_cache.h). Going by way of
 * `matrix` tells the compiler that the result is in global memory. */
DEVICE const u8 *expert_start(const u8 *matrix, const u64 *addresses, int expert, u64 expert_bytes)
{
    u64 start = addresses ? addresses[expert] - reinterpret_cast<u64>(matrix)
                          : static_cast<u32>(expert) * expert_bytes;
    return matrix + static_cast<long long>(start);
}

template <int FORMAT, int TILES>
struct Strip {
    static constexpr int WIDTH = TILES * TILE_COLUMNS;
    static constexpr int SCALES_AT = TILES * TILE_CODE_BYTES(FORMAT);
    static constexpr int BYTES = STRIP_BYTES(FORMAT, TILES);

    static DEVICE const u8 *at(const u8 *matrix, int index)
    {
        return matrix + static_cast<u64>(index) * BYTES;
    }

    /* For a matrix with STRIPS strips for each expert. */
    template <int STRIPS>
    static DEVICE const u8 *of_expert(const u8 *matrix, const u64 *addresses, int expert, int index)
    {
        return at(expert_start(matrix, addresses, expert, u64{STRIPS} * BYTES), index);
    }

    static DEVICE const StripTerms &terms(const u8 *strip)
    {
        return *reinterpret_cast<const StripTerms *>(strip + TILES * TILE_BYTES(FORMAT));
    }
};

/* COUNT consecutive tiles of a strip, in shared memory. Copies are quickest when their two ends
 * are aligned alike. */
template <int FORMAT, int COUNT>
struct alignas(128) TileRun {
    static constexpr int CODE_BYTES = COUNT * TILE_CODE_BYTES(FORMAT);
    static constexpr int SCALE_BYTES = COUNT * TILE_SCALE_BYTES(FORMAT);
    static_assert(SCALE_BYTES <= WARP * COPY_BYTES, "one copy per lane brings the scales");
    u8 bytes[CODE_BYTES + SCALE_BYTES];

    /* Where this lane starts to copy the codes and the scales of a run. */
    struct Source {
        const u8 *codes;
        const u8 *scales;

        DEVICE Source after(int strip_bytes, int runs) const
        {
            return {codes + runs * CODE_BYTES + strip_bytes,
                    scales + runs * SCALE_BYTES + strip_bytes};
        }
    };

    template <class Matrix>
    static DEVICE Source source(const u8 *strip, int run)
    {
        const u8 *mine = strip + lane_index() * COPY_BYTES;
        Source found = Source{mine, mine + Matrix::SCALES_AT}.after(0, run);
        settle(found.codes);
        settle(found.scales);
        return found;
    }

    /* `codes` is where this lane starts. */
    template <class... Policy>
    DEVICE void request_codes(const u8 *codes, Policy... policy)
    {
#pragma unroll
        for (int at = 0; at < CODE_BYTES; at += WARP * COPY_BYTES)
            copy_async(bytes + lane_index() * COPY_BYTES + at, codes + at, policy...);
    }

    /* Starts to copy the run. All lanes of one warp call it. */
    template <class... Policy>
    DEVICE void request(Source from, Policy... policy)
    {
        int mine = lane_index() * COPY_BYTES;
        request_codes(from.codes, policy...);
        if (SCALE_BYTES > 0 && mine < SCALE_BYTES)
            copy_async(bytes + CODE_BYTES + mine, from.scales, policy...);
    }
};
