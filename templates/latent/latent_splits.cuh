/* In decode, several blocks share a sequence's latents, and merge_latent.cu joins their results.
 *
 * For each query and split they leave the weighted sum of the latents, and as its statistics the
 * highest score, in units of log2, and the sum of the weights. */
#pragma once

#include "templates/common/kernel.cuh"

CONSTANT(HEADS, 20);
CONSTANT(LATENT_SIZE, 512);
CONSTANT(CHOSEN, 2048);   /* Unless it is 0, a row sees only a list of at most so many keys. */
CONSTANT(SKIPS_FIRST, 0); /* Whether only position 0 sees its latent. */
CONSTANT(SPLITS, 132);
CONSTANT(SPLIT_STEPS, 2); /* A short sequence has only so many splits that each has these steps. */

/* Finite, so that a query which has seen no key yet subtracts it from itself without a NaN. */
constexpr float NO_SCORE = -1e30F;

/* Keys are numbered by their position, or by their place in the list. */
DEVICE int last_key_of(int position)
{
    return CHOSEN > 0 ? min(position - min(position, SKIPS_FIRST), CHOSEN - 1) : position;
}

/* A step takes LATENT_KEYS latents. */
DEVICE int steps_through(int position)
{
    return last_key_of(position) / LATENT_KEYS + 1;
}

DEVICE int splits_through(int position)
{
    return min(SPLITS, (steps_through(position) + SPLIT_STEPS - 1) / SPLIT_STEPS);
}
