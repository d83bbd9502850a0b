/* How a block of THREADS keeps a head's state in registers, with ROW_LANES lanes for each value's
 * row, and what a drafted token would do to it. */
#pragma once

#include "templates/recurrent/recurrence.cuh"

CONSTANT(WARPS, 8);

constexpr int THREADS = WARPS * WARP;
constexpr int ROW_LANES = 8;
constexpr int LANE_FOURS = KEY_SIZE / (4 * ROW_LANES);
constexpr int PASS_ROWS = THREADS / ROW_LANES;
constexpr int PASSES = VALUE_SIZE / PASS_ROWS;
static_assert(VALUE_SIZE % PASS_ROWS == 0 && VALUE_SIZE <= THREADS, "the threads cover a head");

/* Row v of the state becomes decays * itself + amounts[v] * key. */
struct alignas(16) HeadUpdate {
    float key[KEY_SIZE];
    float amounts[VALUE_SIZE];
    float decays[BY_CHANNEL ? KEY_SIZE : 1];
};

struct DraftUpdate {
    float inputs[COLUMNS];
    HeadUpdate heads[VALUE_HEADS];
};

DEVICE int value_of(int pass)
{
    return pass * PASS_ROWS + thread_index() / ROW_LANES;
}

/* Where the lane's row of this pass starts in a head's state. */
template <class Float>
DEVICE Float *row_of(Float *state, int pass)
{
    return state + value_of(0) * KEY_SIZE + pass * PASS_ROWS * KEY_SIZE;
}

/* A lane's elements of a query, a key or a row of the state. */
struct KeyPart {
    FourFloats fours[LANE_FOURS];

    /* The two terms stay apart, or each four's address would take registers of its own. */
    template <class Float>
    static DEVICE Float *four_of(Float *whole, int four)
    {
        return whole + thread_index() % ROW_LANES * 4 + four * ROW_LANES * 4;
    }

    DEVICE void load(const float *whole, bool exists = true)
    {
#pragma unroll
        for (int i = 0; i < LANE_FOURS; i++)
            fours[i] = exists ? four_at(four_of(whole, i)) : FourFloats{};
    }

    DEVICE void store(float *whole) const
    {
#pragma unroll
        for (int i = 0; i < LANE_FOURS; i++)
            *reinterpret_cast<FourFloats *>(four_of(whole, i)) = fours[i];
    }

    /* Of the whole vectors. All 32 lanes must call it. */
    DEVICE float dot(const KeyPart &other) const
    {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 4 * LANE_FOURS; i++)
            sum += fours[i / 4].value[i % 4] * other.fours[i / 4].value[i % 4];
        return sum_lanes<1, ROW_LANES>(sum);
    }

    DEVICE void multiply(const KeyPart &factors)
    {
#pragma unroll
        for (int i = 0; i < 4 * LANE_FOURS; i++)
            fours[i / 4].value[i % 4] *= factors.fours[i / 4].value[i % 4];
    }

    DEVICE void decay_and_add(float decay, const KeyPart &other, float amount)
    {
#pragma unroll
        for (int i = 0; i < 4 * LANE_FOURS; i++) {
            float &own = fours[i / 4].value[i % 4];
            own = decay * own + amount * other.fours[i / 4].value[i % 4];
        }
    }
};

/* Only if BY_CHANNEL. */
DEVICE void decay_channels(KeyPart (&state)[PASSES], const float *decays)
{
    KeyPart factors;
    factors.load(decays);
#pragma unroll
    for (KeyPart &row : state)
        row.multiply(factors);
}
