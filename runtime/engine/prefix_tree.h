/* Names each prefix of whole pages that the cache knows.
 *
 * A block is one page of tokens after a certain parent block, so it stands for every token from
 * position 0 on. Hashes only pick the chain to search: a block is found by its parent and its
 * tokens, which makes a false hit impossible. */
#ifndef MOEC_ENGINE_PREFIX_TREE_H
#define MOEC_ENGINE_PREFIX_TREE_H

#include <stdint.h>
#include <sys/queue.h>

#include "runtime/base/error.h"
#include "runtime/plan/step.h"

enum {
    NO_PAGE = -1
};

typedef struct prefix_block {
    struct prefix_block *parent; /* NULL at position 0. */
    uint32_t depth;              /* Blocks from position 0, this one included. */
    uint32_t references;         /* From children, pages and sequences. */
    uint64_t hash;
    LIST_ENTRY(prefix_block) chain_link;
    int32_t pages[STEP_MAX_CACHE_KINDS]; /* Where its keys and values are, or NO_PAGE. */
    int32_t tokens[PAGE_TOKENS];
} prefix_block;

typedef LIST_HEAD(prefix_chain, prefix_block) prefix_chain;

typedef struct {
    prefix_chain *chains;
    uint32_t chain_count;
} prefix_tree;

MOEC_MUST_USE moec_status prefix_tree_open(prefix_tree *tree, uint32_t chain_count,
                                           moec_error *err);
/* Once every block has been released. */
void prefix_tree_close(prefix_tree *tree);

/* The block after `parent` on the way of a sequence with these `tokens`, or NULL. The tokens start
 * at position 0 and reach the block's end. */
prefix_block *prefix_tree_find(const prefix_tree *tree, const prefix_block *parent,
                               const int32_t *tokens);
/* Makes that block if there is none. Hold it at once. NULL when memory ran out. */
prefix_block *prefix_tree_add(prefix_tree *tree, prefix_block *parent, const int32_t *tokens);

/* These three accept NULL, the empty prefix. A block is freed with its last reference. */
uint32_t prefix_block_depth(const prefix_block *block);
void prefix_block_hold(prefix_block *block);
void prefix_block_release(prefix_block *block);

#endif
