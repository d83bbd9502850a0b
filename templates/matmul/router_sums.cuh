/* A router without a launch of its own, for a few tokens.
 *
 * The product that writes the router's input, normed as in normed.cuh, has it 16 columns to a
 * strip. That is one step of an mma, so each block multiplies its columns by the router's, and adds
 * the results to u64 [rows, 16 * the router's strips], spread by ROUTER_SUM_PLACE. The sums are in
 * fixed point, so the order of the blocks changes no bit. An earlier launch has cleared them, and
 * whoever reads them finishes the norm and adds the bias. */
#pragma once

#include "templates/common/normed.cuh"
#include "templates/ptx/copy.cuh"
#include "templates/weights/strip.cuh"

/* A sum is its logit times the input's RMS. It has steps of 1e-9, and wraps around beyond 8e9,
 * which is far above any model's. */
constexpr float SUM_UNIT = 0x1p-30F;

DEVICE u64 to_fixed_point(float value)
{
    constexpr float LARGEST = 0x1p62F;
    float units = fminf(fmaxf(value * (1 / SUM_UNIT), -LARGEST), LARGEST);
    return static_cast<u64>(static_cast<long long>(units));
}

DEVICE float from_fixed_point(u64 sum)
{
    return static_cast<float>(static_cast<long long>(sum)) * SUM_UNIT;
}

struct RouterSums {
    const u8 *weights; /* BF16 strips. */
    u64 *sums;
};

/* One block's part of a router with STRIPS strips and inputs of WIDTH. The block has STEPS times 16
 * of the columns, from step `first_step` on, and its WARPS warps take the strips in turn. */
template <int STRIPS, int WIDTH, int STEPS, int WARPS>
struct RouterPart {
    using Router = Strip<FORMAT_BF16, WIDTH / TILE_COLUMNS>;
    using Input = bf16[STEPS * STRIP_ROWS];
    static constexpr int ROUNDS = (STRIPS + WARPS - 1) / WARPS;

    const RouterSums &router;
    int first_step;
    Words operands[ROUNDS > 0 ? ROUNDS : 1][STEPS];

    /* Calls use(round, step, the lane's operand in global memory) for each of the warp's. */
    template <class Use>
    DEVICE void for_each_operand(Use use) const
    {
#pragma unroll
        for (int i = 0; i < ROUNDS * STEPS; i++) {
            int strip = i / STEPS * WARPS + warp_index();
            int step = first_step + i % STEPS;
            if (strip < STRIPS && step < WIDTH / STRIP_ROWS)
                use(i / STEPS, i % STEPS,
                    reinterpret_cast<const Words *>(Router::at(router.weights, strip)) +
                        step * WARP + lane_index());
        }
    }

    /* The main loop has no registers for the operands, so they wait in L2. So do the biases. */
    DEVICE void prefetch() const
    {
        for_each_operand([](int, int, const Words *operand) { prefetch_line(operand); });
        if (first_step == 0 && thread_index() < STRIPS)
            prefetch_line(&Router::terms(Router::at(router.weights, thread_index())));
    }

    DEVICE void load()
    {
        for_each_operand(
            [&](int round, int step, const Words *operand) { operands[round][step] = *operand; });
    }

    DEVICE void add_products(const Input *inputs, int live_tokens) const
    {
        float products[ROUNDS > 0 ? ROUNDS : 1][4] = {};
        const auto *pairs =
            reinterpret_cast<const bf16_pair *>(inputs[min(lane_index() / 4, live_tokens - 1)]) +
            lane_index() % 4;
        for_each_operand([&](int round, int step, const Words *) {
            multiply_add(products[round], operands[round][step], pairs[step * 8],
                         pairs[step * 8 + 4]);
        });
#pragma unroll
        for (int i = 0; i < 4 * ROUNDS; i++) {
            int strip = i / 4 * WARPS + warp_index();
            int token = lane_index() % 4 * 2 + i % 2;
            int row = i / 2 % 2 * STRIP_ROWS / 2 + lane_index() / 4;
            if (strip < STRIPS && token < live_tokens)
                atomic_add(router.sums +
                               ROUTER_SUM_PLACE((token * STRIPS + strip) * STRIP_ROWS + row),
                           to_fixed_point(products[i / 4][i % 4]));
        }
    }
};
