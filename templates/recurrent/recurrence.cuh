/* What the kernels of an ir_recurrence (passes/ir/attributes.h) share.
 *
 * A state is f32 [TAPS, COLUMNS] of recent inputs, with that of position p in row p % TAPS, and
 * then f32 [VALUE_HEADS, VALUE_SIZE, KEY_SIZE]. So a step that appends one input leaves alone the
 * rows that it reads. Rows from before position 0 are never read. */
#pragma once

#include "runtime/plan/state_places.h"
#include "templates/common/activation.cuh"
#include "templates/common/normed.cuh"

CONSTANT(CORRECTS, 1);   /* 1 for the delta rule, and 0 for Mamba-2. */
CONSTANT(BY_CHANNEL, 0); /* Whether each element of a key has a decay of its own. */
CONSTANT(KEY_HEADS, 16);
CONSTANT(VALUE_HEADS, 32);
CONSTANT(KEY_SIZE, 128);
CONSTANT(VALUE_SIZE, 128);
CONSTANT(TAPS, 4);
CONSTANT(GROUPED, 0);
CONSTANT(INPUT_PITCH, 8192);
CONSTANT(DECAY_PITCH, 64);
CONSTANT(STRENGTH_PITCH, 64);

constexpr int GROUP = VALUE_HEADS / KEY_HEADS;
constexpr int KEY_WIDTH = KEY_HEADS * KEY_SIZE;
constexpr int WIDTH = VALUE_HEADS * VALUE_SIZE;
constexpr int COLUMNS = 2 * KEY_WIDTH + WIDTH;
constexpr int HEAD_FLOATS = VALUE_SIZE * KEY_SIZE;
constexpr int STATE_FLOATS = TAPS * COLUMNS + VALUE_HEADS * HEAD_FLOATS;

struct RecurrenceData {
    const step_header *step;
    const state_places *places;
    const float *input;
    const float *decay_logits;
    const float *strength_logits;
    const float *convolution;
    const float *head_terms;
    float *states;
    float decay_floor;
};

/* Where a key head's query, key and first value start within a row. */
struct HeadColumns {
    int query;
    int key;
    int values;

    static DEVICE HeadColumns of(int key_head)
    {
        if constexpr (GROUPED) {
            int first = key_head * (2 * KEY_SIZE + GROUP * VALUE_SIZE);
            return {first, first + KEY_SIZE, first + 2 * KEY_SIZE};
        }
        int key = key_head * KEY_SIZE;
        int values = key_head * GROUP * VALUE_SIZE;
        if constexpr (CORRECTS)
            return {key, KEY_WIDTH + key, 2 * KEY_WIDTH + values};
        return {WIDTH + KEY_WIDTH + key, WIDTH + key, values};
    }
};

DEVICE float *recent_input(const RecurrenceData &data, int place, int position)
{
    return data.states + static_cast<u64>(place) * STATE_FLOATS + position % TAPS * COLUMNS;
}

DEVICE float *head_state(const RecurrenceData &data, int place, int head)
{
    return data.states + static_cast<u64>(place) * STATE_FLOATS + TAPS * COLUMNS +
           head * HEAD_FLOATS;
}

/* What a query or a key is multiplied by, given the sum of its squares. */
DEVICE float length_scale(float squares, bool is_query)
{
    constexpr float LENGTH_EPSILON = 1e-6F;
    return CORRECTS ? rsqrtf((squares + LENGTH_EPSILON) * (is_query ? KEY_SIZE : 1)) : 1;
}

/* How much of a head's state a token lets go, and how strongly it writes. */
struct TokenGates {
    float log2_decay;
    float strength;
};

struct HeadTerms {
    float rate;
    float bias;
    float skip;

    static DEVICE HeadTerms of(const RecurrenceData &data, int head)
    {
        const float *own = data.head_terms + head;
        return {own[0], own[VALUE_HEADS], own[2 * VALUE_HEADS]};
    }

    DEVICE TokenGates gates(const RecurrenceData &data, u64 row, int head) const
    {
        float decay_logit = data.decay_logits[row * DECAY_PITCH + head];
        float strength_logit = CORRECTS ? data.strength_logits[row * STRENGTH_PITCH + head] : 0;
        float interval = softplus(decay_logit + bias);
        return {BY_CHANNEL ? 0 : -LOG2_E * rate * interval,
                CORRECTS ? sigmoid(strength_logit) : interval};
    }

    DEVICE float channel_decay(const RecurrenceData &data, u64 row, int head, int channel) const
    {
        float logit = data.decay_logits[row * DECAY_PITCH + head * KEY_SIZE + channel];
        return fast_exp2(LOG2_E * data.decay_floor * sigmoid(rate * logit));
    }
};
