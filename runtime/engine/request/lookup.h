/* Guesses a sequence's next tokens from what followed the longest earlier match of its last ones.
 */
#ifndef MOEC_REQUEST_LOOKUP_H
#define MOEC_REQUEST_LOOKUP_H

#include "runtime/text/tokenizer.h"

enum {
    LOOKUP_SHORTEST_MATCH = 2,
    LOOKUP_LONGEST_MATCH = 32,
};

/* An index of where each pair of tokens ends. Start from {0}. */
typedef struct {
    int32_t *latest;    /* By a pair's hash: the position after its last occurrence, or 0. */
    token_list earlier; /* For each position: that of the occurrence before, likewise. */
} lookup_index;

void lookup_free(lookup_index *self);

/* `tokens` must only grow from call to call. Gives the length of the match, and with one writes
 * `count` guesses. A lack of memory counts as no match. */
uint32_t lookup_guess(lookup_index *self, const token_list *tokens, int32_t *out_guesses,
                      uint32_t count);

#endif
