/* What score_keys.cu leaves for choose_keys.cu: for each row of a batch, the score of each position
 * as ordered bits. A row that keeps all that it sees has none. */
#pragma once

#include "templates/common/kernel.cuh"

CONSTANT(CHOSEN, 2048);
CONSTANT(SKIPS_FIRST, 0); /* Whether only position 0 sees its key. */
CONSTANT(SCORE_PITCH, 163840);

DEVICE int first_visible_key(int position)
{
    return min(position, SKIPS_FIRST);
}

DEVICE bool keeps_all(int position)
{
    return position - first_visible_key(position) < CHOSEN;
}
