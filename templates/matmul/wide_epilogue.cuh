/* What epilogue.cuh does, in few and long requests: a warp takes two strips for a group of 8
 * tokens.
 *
 * The sums pass through shared memory, after which a lane has two runs of four rows. For QKV, those
 * are the halves of rotary pairs, of one token. For the others they are the same rows of two
 * tokens, so that eight lanes fill a line. The gated kinds are in narrow_epilogue.cuh.
 *
 * A token's extras, which are its residual or its cosines and sines, must be in shared memory too.
 * A thread has too few counters to keep global loads in flight among its other accesses. */
#pragma once

#include "templates/matmul/epilogue.cuh"
#include "templates/ptx/copy.cuh"

constexpr int WIDE_STRIPS = 2;

/* The padding spreads tokens over the banks. */
struct alignas(16) GroupSums {
    float rows[GROUP_TOKENS][WIDE_STRIPS * STRIP_ROWS + 4];

    /* For token `side` of this lane's two. */
    DEVICE void put(int strip, int side, RowPair y)
    {
        float *mine = rows[lane_index() % 4 * 2 + side] + strip * STRIP_ROWS + lane_index() / 4;
        mine[0] = y.upper;
        mine[STRIP_ROWS / 2] = y.lower;
    }
};

struct alignas(8) OutputPlace {
    u32 row;
    u32 cache_place;

    static DEVICE OutputPlace of(const step_header *step, int row)
    {
        int cache_place = KIND == EPILOGUE_QKV ? rows_of(step)[row].cache_place[CACHE_KIND] : 0;
        return {static_cast<u32>(row), static_cast<u32>(cache_place)};
    }
};

/* A group's tokens. */
struct WideTokens {
    const OutputPlace *places;
    const FourFloats *extras; /* For the strips from `first_strip` on. */
    u32 extra_pitch;
    u32 first_strip;
};

struct WideEpilogue {
    static constexpr bool IS_GATED =
        KIND == EPILOGUE_SILU || KIND == EPILOGUE_CLAMPED_GLU || KIND == EPILOGUE_GELU;
    static constexpr bool PAIRED = KIND == EPILOGUE_QKV;
    static constexpr u32 HALF = Epilogue::HALF;
    static constexpr u32 HEAD_PAIRS = Epilogue::HEAD_STRIPS * HALF;
    static constexpr u32 QUERY_HEADS = Epilogue::QUERY_HEADS;
    static constexpr bool ADDS = KIND == EPILOGUE_RESIDUAL || KIND == EPILOGUE_SUM;
    static constexpr u32 TOKEN_LANES = PAIRED ? 4 : 8;

    const EpilogueData &output;
    u32 first_strip;
    /* Of the lane's first row, or pair of rows. */
    u32 column = first_strip * (PAIRED ? HALF : STRIP_ROWS) + threadIdx.x % TOKEN_LANES * 4;
    FourFloats norm_weights =
        KIND == EPILOGUE_RESIDUAL ? four_at(output.norm.weight + column) : FourFloats{};

    static DEVICE u32 token_of(int run)
    {
        return threadIdx.x % WARP / TOKEN_LANES + (PAIRED ? 0 : 4 * run);
    }

    DEVICE u64 place(u32 row) const
    {
        return static_cast<u64>(row) * WIDTH + column;
    }

    /* Of a token, in fours. */
    static DEVICE constexpr int extra_count(int strips)
    {
        return KIND == EPILOGUE_QKV ? HEAD_SIZE / 4 : ADDS ? strips * STRIP_ROWS / 4 : 0;
    }

    static DEVICE const FourFloats *extras_of(const EpilogueData &output, u64 row, u32 from_strip)
    {
        if (KIND == EPILOGUE_QKV)
            return reinterpret_cast<const FourFloats *>(output.angles + row * HEAD_PAIRS);
        return reinterpret_cast<const FourFloats *>(output.residual + row * WIDTH +
                                                    from_strip * STRIP_ROWS);
    }

    /* All 32 lanes must call it. */
    DEVICE void finish(const WideTokens &tokens, const GroupSums &sums) const
    {
        u32 quad = threadIdx.x % TOKEN_LANES;
        FourFloats y[2];
#pragma unroll
        for (int run = 0; run < 2; run++) {
            u32 first = PAIRED ? quad / 2 * STRIP_ROWS + run * HALF + quad % 2 * 4 : quad * 4;
            y[run] = load_shared_four(sums.rows[token_of(run)] + first);
        }
        if (KIND == EPILOGUE_QKV) {
            write_qkv(tokens, y);
        } else {
            write_plain(tokens, 0, y[0]);
            write_plain(tokens, 1, y[1]);
        }
    }

    DEVICE void write_plain(const WideTokens &tokens, int run, FourFloats x) const
    {
        u64 at = place(tokens.places[token_of(run)].row);
        if (KIND == EPILOGUE_SQUARED_RELU) {
#pragma unroll
            for (float &value : x.value)
                value = squared_relu(value);
            store_rounded(output.rounded + at, x);
            return;
        }
        if (ADDS)
            x += tokens.extras[token_of(run) * tokens.extra_pitch +
                               (column - tokens.first_strip * STRIP_ROWS) / 4];
        float *floats = KIND == EPILOGUE_RESIDUAL ? output.norm.residual : output.floats;
        *reinterpret_cast<FourFloats *>(floats + at) = x;
        if (KIND != EPILOGUE_RESIDUAL)
            return;
        float squares = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            squares += x.value[i] * x.value[i];
            x.value[i] *= norm_weights.value[i];
        }
        store_rounded(output.norm.weighted + at, x);
        output.norm.squares[at / SQUARES_GROUP] = sum_lanes<1, 4>(squares);
    }

    DEVICE void write_qkv(const WideTokens &tokens, FourFloats (&y)[2]) const
    {
        OutputPlace token = tokens.places[token_of(0)];
        const FourFloats *own =
            tokens.extras + token_of(0) * tokens.extra_pitch + column % HEAD_PAIRS / 2;
        FourFloats angles[2] = {own[0], own[1]};
        u32 head = column / HEAD_PAIRS;
        bool is_query = head < QUERY_HEADS;
        bool is_value = head >= QUERY_HEADS + KV_HEADS;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float cosine = is_value ? 1 : angles[i / 2].value[i % 2 * 2];
            float sine = is_value ? 0 : angles[i / 2].value[i % 2 * 2 + 1];
            RowPair old = {y[0].value[i], y[1].value[i]};
            y[0].value[i] = old.upper * cosine - old.lower * sine;
            y[1].value[i] = old.lower * cosine + old.upper * sine;
        }
        u32 kv_head = head - QUERY_HEADS - (is_value ? KV_HEADS : 0);
        u64 cached = EpilogueCache::vector(token.cache_place / PAGE_TOKENS, kv_head, is_value,
                                           token.cache_place % PAGE_TOKENS);
        u64 vector = is_query ? token.row * QUERY_HEADS + head : cached;
        bf16 *out =
            (is_query ? output.rounded : output.cache) + vector * HEAD_SIZE + column % HEAD_PAIRS;
        store_rounded(out, y[0]);
        store_rounded(out + HEAD_SIZE / 2, y[1]);
    }
};
