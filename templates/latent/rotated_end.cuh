/* The elements that alone know their position: the last of a latent and of each query, and
 * some of an indexer's. */
#pragma once

#include "templates/common/kernel.cuh"

CONSTANT(ROTATED, 64);
CONSTANT(ADJACENT, 1); /* Otherwise an element's partner is half the end away. */

constexpr int ROTATED_PAIRS = ROTATED / 2;

DEVICE float as_float(float value)
{
    return value;
}

DEVICE float as_float(bf16 value)
{
    return bf16_to_float(value);
}

/* `angles` is [rows, ROTATED_PAIRS] of a cosine and a sine. */
template <class Element>
DEVICE void turn_pair(const Element *end, const TwoFloats *angles, int row, int pair, bf16 *out_end)
{
    int first = ADJACENT ? 2 * pair : pair;
    int second = first + (ADJACENT ? 1 : ROTATED_PAIRS);
    TwoFloats angle = angles[row * ROTATED_PAIRS + pair];
    TwoFloats x = {as_float(end[first]), as_float(end[second])};
    out_end[first] = round_to_bf16(x.first * angle.first - x.second * angle.second);
    out_end[second] = round_to_bf16(x.second * angle.first + x.first * angle.second);
}
