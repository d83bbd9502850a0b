/* What output.cuh does, in whole sectors: a warp takes two strips for a group of 8 tokens.
 *
 * The sums pass through shared memory, after which four lanes share a token, and each has two runs
 * of four rows. For the kinds that work on pairs of rows, those are the pairs' two halves. */
#pragma once

#include "templates/output.cuh"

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

DEVICE void store_rounded(bf16 *out, const FourFloats &x)
{
    u64 low = pack_bf16(x.value[0], x.value[1]);
    u64 high = pack_bf16(x.value[2], x.value[3]);
    *reinterpret_cast<u64 *>(out) = low | high << 32;
}

/* What a lane loads for one token, well before it is needed. */
struct WideToken {
    u32 row;
    u32 cache_place;
    FourFloats loaded[2]; /* The residual, or cosines and sines. */
};

struct WideWriter {
    static constexpr bool PAIRED =
        KIND == OUTPUT_QKV || KIND == OUTPUT_SILU || KIND == OUTPUT_CLAMPED_GLU;
    static constexpr u32 HALF = OutputWriter::HALF;
    static constexpr u32 HEAD_PAIRS = OutputWriter::HEAD_STRIPS * HALF;
    static constexpr u32 QUERY_HEADS = OutputWriter::QUERY_HEADS;

    const MatrixOutput &output;
    u32 first_strip;
    /* Of the lane's first row, or pair of rows. */
    u32 column = first_strip * (PAIRED ? HALF : STRIP_ROWS) + threadIdx.x % 4 * 4;
    FourFloats norm_weights[WIDE_STRIPS] = {norm_weights_of(0), norm_weights_of(1)};

    static DEVICE int own_token()
    {
        return lane_index() / 4;
    }

    DEVICE FourFloats norm_weights_of(int strip) const
    {
        if (KIND != OUTPUT_RESIDUAL)
            return {};
        return *reinterpret_cast<const FourFloats *>(output.norm.weight + column +
                                                     strip * STRIP_ROWS);
    }

    DEVICE u64 place(u32 row) const
    {
        return static_cast<u64>(row) * WIDTH + column;
    }

    DEVICE WideToken fetch(const step_header *step, u32 row) const
    {
        if (KIND == OUTPUT_QKV) {
            const auto *angles = reinterpret_cast<const FourFloats *>(
                output.angles + (row * HEAD_PAIRS + column % HEAD_PAIRS));
            auto cache_place = static_cast<u32>(rows_of(step)[row].cache_place[CACHE_KIND]);
            return {row, cache_place, {angles[0], angles[1]}};
        }
        if (PAIRED || KIND == OUTPUT_FLOATS)
            return {row};
        const auto *old = reinterpret_cast<const FourFloats *>(output.residual + place(row));
        return {row, 0, {old[0], old[STRIP_ROWS / 4]}};
    }

    /* All 32 lanes must call it. */
    DEVICE void finish(const WideToken &token, const GroupSums &sums) const
    {
        u32 quad = threadIdx.x % 4;
        const auto *mine = reinterpret_cast<const FourFloats *>(sums.rows[own_token()]) +
                           (PAIRED ? quad / 2 * 4 + quad % 2 : quad);
        FourFloats y[2] = {mine[0], mine[PAIRED ? 2 : 4]};
        if (KIND == OUTPUT_QKV) {
            write_qkv(token, y);
        } else if (PAIRED) {
            write_activations(token, y);
        } else {
            write_strip(token, 0, y[0]);
            write_strip(token, 1, y[1]);
        }
    }

    DEVICE void write_strip(const WideToken &token, int strip, FourFloats x) const
    {
        u64 at = place(token.row) + strip * STRIP_ROWS;
        if (KIND != OUTPUT_FLOATS)
            x += token.loaded[strip];
        float *floats = KIND == OUTPUT_RESIDUAL ? output.norm.residual : output.floats;
        *reinterpret_cast<FourFloats *>(floats + at) = x;
        if (KIND != OUTPUT_RESIDUAL)
            return;
        float squares = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            squares += x.value[i] * x.value[i];
            x.value[i] *= norm_weights[strip].value[i];
        }
        store_rounded(output.norm.weighted + at, x);
        output.norm.squares[token.row * (WIDTH / SQUARES_GROUP) + first_strip + strip] =
            sum_lanes<1, 4>(squares);
    }

    DEVICE void write_activations(const WideToken &token, FourFloats (&y)[2]) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            y[0].value[i] = OutputWriter::activate(output, y[0].value[i], y[1].value[i]);
        store_rounded(output.rounded + place(token.row), y[0]);
    }

    DEVICE void write_qkv(const WideToken &token, FourFloats (&y)[2]) const
    {
        u32 head = column / HEAD_PAIRS;
        bool is_query = head < QUERY_HEADS;
        bool is_value = head >= QUERY_HEADS + KV_HEADS;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float cosine = is_value ? 1 : token.loaded[i / 2].value[i % 2 * 2];
            float sine = is_value ? 0 : token.loaded[i / 2].value[i % 2 * 2 + 1];
            RowPair old = {y[0].value[i], y[1].value[i]};
            y[0].value[i] = old.upper * cosine - old.lower * sine;
            y[1].value[i] = old.lower * cosine + old.upper * sine;
        }
        u32 kv_head = head - QUERY_HEADS - (is_value ? KV_HEADS : 0);
        u32 part = (token.cache_place / PAGE_TOKENS * KV_HEADS + kv_head) * 2 + is_value;
        u64 cached = static_cast<u64>(part) * PAGE_TOKENS + token.cache_place % PAGE_TOKENS;
        u64 vector = is_query ? token.row * QUERY_HEADS + head : cached;
        bf16 *out =
            (is_query ? output.rounded : output.cache) + vector * HEAD_SIZE + column % HEAD_PAIRS;
        store_rounded(out, y[0]);
        store_rounded(out + HEAD_SIZE / 2, y[1]);
    }
};
