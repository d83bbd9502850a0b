/* The epilogues of the matrix kernels: what they do with rows g and g + 8 of a strip, for one
 * token.
 *
 * FLOATS       f32 [rows, WIDTH]
 * QKV          Turns q and k; the two rows are a rotary pair. q goes to bf16 [rows, WIDTH], and k
 *              and v to the cache (paged_cache.cuh).
 * SILU, CLAMPED_GLU, GELU   The two rows are a gate and its up. bf16 [rows, WIDTH]
 * SQUARED_RELU bf16 [rows, WIDTH]
 * RESIDUAL     Adds the residual, f32 [rows, WIDTH], and starts the next norm (normed.cuh).
 * SUM          Adds the residual, and no more. f32 [rows, WIDTH] */
#pragma once

#include "templates/common/activation.cuh"
#include "templates/common/normed.cuh"
#include "templates/common/paged_cache.cuh"
#include "templates/weights/strip.cuh"

CONSTANT(KIND, EPILOGUE_QKV);
CONSTANT(WIDTH, 4096);
CONSTANT(HEAD_SIZE, 64); /* These three are 0 except for QKV. */
CONSTANT(KV_HEADS, 8);
CONSTANT(CACHE_KIND, 0);

struct EpilogueData {
    float *floats;
    bf16 *rounded;
    bf16 *cache;
    const TwoFloats *angles; /* [rows, HEAD_SIZE / 2]: cosine and sine. */
    const float *residual;
    NormOutput norm;
    float alpha;
    float limit;
    float up_offset;
};

using EpilogueCache = PagedCache<KV_HEADS, HEAD_SIZE>;

/* In two steps, so that other work can hide the loads. */
struct Epilogue {
    static constexpr int HALF = STRIP_ROWS / 2;
    static constexpr int HEAD_STRIPS = KIND == EPILOGUE_QKV ? HEAD_SIZE / STRIP_ROWS : 1;
    static constexpr int QUERY_HEADS = WIDTH / (HEAD_STRIPS * STRIP_ROWS);

    int strip;
    int row;
    bool live;
    int cache_place;
    TwoFloats angle;
    RowPair residual;
    RowPair norm_weight;

    DEVICE int column() const
    {
        return strip * STRIP_ROWS + lane_index() / 4;
    }

    DEVICE int within_head() const
    {
        return strip % HEAD_STRIPS * HALF + lane_index() / 4;
    }

    DEVICE u64 row_start() const
    {
        return static_cast<u64>(row) * WIDTH;
    }

    DEVICE void fetch(const EpilogueData &output, const step_header *step, int own_strip,
                      int own_row, bool is_live)
    {
        *this = {own_strip, own_row, is_live};
        if (KIND == EPILOGUE_QKV && live) {
            cache_place = rows_of(step)[row].cache_place[CACHE_KIND];
            angle = output.angles[row * (HEAD_SIZE / 2) + within_head()];
        } else if (KIND == EPILOGUE_RESIDUAL && live) {
            const float *old = output.residual + row_start() + column();
            residual = {old[0], old[HALF]};
            norm_weight = {output.norm.weight[column()], output.norm.weight[column() + HALF]};
        } else if (KIND == EPILOGUE_SUM && live) {
            const float *old = output.residual + row_start() + column();
            residual = {old[0], old[HALF]};
        }
    }

    /* All 32 lanes must call it. */
    DEVICE void finish(const EpilogueData &output, RowPair y) const
    {
        if (KIND == EPILOGUE_RESIDUAL)
            write_residual(output.norm, y);
        else if (KIND == EPILOGUE_FLOATS && live)
            write_floats(output.floats + row_start(), y);
        else if (KIND == EPILOGUE_SUM && live)
            write_floats(output.floats + row_start(),
                         {residual.upper + y.upper, residual.lower + y.lower});
        else if (KIND == EPILOGUE_QKV && live)
            write_qkv(output, y);
        else if (KIND == EPILOGUE_SQUARED_RELU && live)
            write_squares(output.rounded + row_start(), y);
        else if (live)
            output.rounded[row_start() + strip * HALF + lane_index() / 4] =
                round_to_bf16(activate(output, y.upper, y.lower));
    }

    DEVICE void write_floats(float *out, RowPair y) const
    {
        if (column() < WIDTH)
            out[column()] = y.upper;
        if (column() + HALF < WIDTH)
            out[column() + HALF] = y.lower;
    }

    DEVICE void write_squares(bf16 *out, RowPair y) const
    {
        out[column()] = round_to_bf16(squared_relu(y.upper));
        out[column() + HALF] = round_to_bf16(squared_relu(y.lower));
    }

    DEVICE void write_qkv(const EpilogueData &output, RowPair y) const
    {
        int head = strip / HEAD_STRIPS;
        bool is_value = head >= QUERY_HEADS + KV_HEADS;
        if (!is_value)
            y = {y.upper * angle.first - y.lower * angle.second,
                 y.lower * angle.first + y.upper * angle.second};
        bf16 *out = output.rounded + row_start() + head * HEAD_SIZE;
        if (head >= QUERY_HEADS) {
            int kv_head = head - QUERY_HEADS - (is_value ? KV_HEADS : 0);
            out = EpilogueCache::at_place(output.cache, cache_place, kv_head, is_value);
        }
        out[within_head()] = round_to_bf16(y.upper);
        out[within_head() + HEAD_SIZE / 2] = round_to_bf16(y.lower);
    }

    static DEVICE float activate(const EpilogueData &output, float gate, float up)
    {
        if (KIND == EPILOGUE_SILU)
            return silu(gate) * up;
        if (KIND == EPILOGUE_GELU)
            return gelu(gate) * up;
        return gated_unit(gate, up, output.alpha, output.limit, output.up_offset);
    }

    /* What a RESIDUAL epilogue stores as the start of the norm, before rounding. */
    DEVICE RowPair weighted(RowPair y) const
    {
        return {(residual.upper + y.upper) * norm_weight.upper,
                (residual.lower + y.lower) * norm_weight.lower};
    }

    DEVICE void write_residual(const NormOutput &norm, RowPair y) const
    {
        RowPair x = {residual.upper + y.upper, residual.lower + y.lower};
        float squares = sum_lanes<4, WARP>(x.upper * x.upper + x.lower * x.lower);
        if (!live)
            return;
        u64 at = row_start() + column();
        norm.residual[at] = x.upper;
        norm.residual[at + HALF] = x.lower;
        norm.weighted[at] = round_to_bf16(weighted(y).upper);
        norm.weighted[at + HALF] = round_to_bf16(weighted(y).lower);
        if (lane_index() < 4)
            norm.squares[at / SQUARES_GROUP] = squares;
    }
};
