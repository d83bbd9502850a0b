/* What score_keys.cu and score_blocks.cu leave for choose_keys.cu: for each row of a batch and each
 * of its lists, the score of each block as ordered bits. Blocks that the row cannot choose have 0,
 * up to a multiple of four. A row that keeps all that it sees has no scores. */
#pragma once

#include "templates/latent/seen_keys.cuh"

CONSTANT(LISTS, 1);
CONSTANT(SCORE_PITCH, 163840);

/* For a grid whose x is the row of the batch. */
template <class Score>
DEVICE Score *scores_of_list(Score *scores, int list)
{
    return scores + (static_cast<u64>(blockIdx.x) * LISTS + list) * SCORE_PITCH;
}
