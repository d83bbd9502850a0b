/* In decode, several blocks share a sequence's keys, and merge_latent.cu joins their results.
 *
 * For each query and split they leave the weighted sum of the values, and as its statistics the
 * highest score, in units of log2, and the sum of the weights. */
#pragma once

#include "templates/latent/seen_keys.cuh"

CONSTANT(HEADS, 20);
CONSTANT(VALUE_SIZE, 512);
CONSTANT(SPLITS, 132);
CONSTANT(SPLIT_STEPS, 2); /* A short sequence has only so many splits that each has these steps. */

/* Finite, so that a query which has seen no key yet subtracts it from itself without a NaN. */
constexpr float NO_SCORE = -1e30F;

/* A step takes LATENT_KEYS keys. */
DEVICE int steps_through(int position)
{
    return last_key_of(position) / LATENT_KEYS + 1;
}

DEVICE int splits_through(int position)
{
    return min(SPLITS, (steps_through(position) + SPLIT_STEPS - 1) / SPLIT_STEPS);
}
