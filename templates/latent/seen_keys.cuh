/* Which keys a row sees, and how they are numbered: first those of its blocks (ir_blocks in
 * passes/ir/attributes.h), and then the recent tokens up to its own. Dense attention has no blocks,
 * so all of its tokens count as recent. */
#pragma once

#include "templates/common/kernel.cuh"

CONSTANT(BLOCK_TOKENS, 4); /* It is 0 without blocks. */
CONSTANT(LEAST_TAIL, 0);
CONSTANT(CHOSEN, 512);    /* Unless it is 0, a row sees only a list of at most so many blocks. */
CONSTANT(SKIPS_FIRST, 0); /* Whether only position 0 sees its key. */
/* Unless it is 0, so many tokens are recent, and a block is one pooled entry. Otherwise the tail is
 * recent, and a block is its tokens. */
CONSTANT(WINDOW, 0);

constexpr int BLOCK_KEYS = WINDOW > 0 ? 1 : BLOCK_TOKENS;

/* A row may see the blocks from this one up to before the next. */
DEVICE int first_block_of(int position)
{
    return min(position, SKIPS_FIRST);
}

DEVICE int end_block_of(int position)
{
    return BLOCK_TOKENS > 0 ? max(position + 1 - LEAST_TAIL, 0) / max(BLOCK_TOKENS, 1) : 0;
}

DEVICE bool keeps_all(int position)
{
    return CHOSEN == 0 || end_block_of(position) - first_block_of(position) <= CHOSEN;
}

DEVICE int keys_of_blocks(int position)
{
    int end = end_block_of(position);
    return BLOCK_KEYS * (CHOSEN > 0 ? min(end - first_block_of(position), CHOSEN) : end);
}

DEVICE int first_recent_token(int position)
{
    return WINDOW > 0 ? max(position + 1 - WINDOW, 0) : end_block_of(position) * BLOCK_TOKENS;
}

DEVICE int last_key_of(int position)
{
    return keys_of_blocks(position) + position - first_recent_token(position);
}
