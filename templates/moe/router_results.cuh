/* What a router has made of a token: its logits, and the gate of any shared expert. */
#pragma once

#include "templates/matmul/router_sums.cuh"

/* The rows of one matrix of the router. */
struct RouterRows {
    const void *results; /* Floats, or the sums of router_sums.cuh. */
    const u8 *strips;    /* Sums need their factors and biases. */
};

struct RouterData {
    RouterRows logits;
    RouterRows shared_gate;
    MatrixInput input; /* Sums need its norm. */
};

/* SUMMED_WIDTH is 0 for floats, and otherwise the width of the router's input. All 32 lanes must
 * make it, for the same token. */
template <int SUMMED_WIDTH>
struct RouterResults {
    const RouterData &data;
    int token;
    float inverse_rms = 1;

    DEVICE RouterResults(const RouterData &own_data, int own_token)
        : data(own_data), token(own_token)
    {
        if constexpr (SUMMED_WIDTH > 0) {
            InverseRms<SUMMED_WIDTH, WARP> norm;
            norm.fetch(data.input, token, true);
            inverse_rms = norm.finish(data.input);
        }
    }

    DEVICE float at(const RouterRows &rows, int pitch, int row) const
    {
        using Router = Strip<FORMAT_BF16, SUMMED_WIDTH / TILE_COLUMNS>;
        if constexpr (SUMMED_WIDTH == 0)
            return static_cast<const float *>(rows.results)[token * pitch + row];
        u64 sum = static_cast<const u64 *>(
            rows.results)[ROUTER_SUM_PLACE(static_cast<u32>(token * pitch + row))];
        TwoFloats terms =
            Router::terms(Router::at(rows.strips, row / STRIP_ROWS)).rows[row % STRIP_ROWS];
        return from_fixed_point(sum) * terms.first * inverse_rms + terms.second;
    }
};
