#include "runtime/engine/request/lookup.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"

enum {
    HASHES = 1 << 14,
    /* A common pair occurs thousands of times, and a step cannot wait for them all. */
    MOST_CANDIDATES = 64,
};

void lookup_free(lookup_index *self)
{
    free(self->latest);
    token_list_free(&self->earlier);
}

static size_t hash_before(const int32_t *tokens, size_t position)
{
    return mix_bits((uint64_t)tokens[position - 2] << 32 | (uint32_t)tokens[position - 1]) % HASHES;
}

/* Indexes each position that has a token, since only those can lead to a guess. */
static bool catch_up(lookup_index *self, const token_list *tokens)
{
    if (!self->latest)
        self->latest = calloc(HASHES, sizeof *self->latest);
    moec_error unused;
    for (size_t next = self->earlier.count; self->latest && next < tokens->count; next++) {
        int32_t *latest =
            next >= LOOKUP_SHORTEST_MATCH ? &self->latest[hash_before(tokens->ids, next)] : NULL;
        if (token_list_append(&self->earlier, latest ? *latest : 0, &unused) != MOEC_OK)
            return false;
        if (latest)
            *latest = (int32_t)next;
    }
    return self->latest != NULL;
}

static uint32_t match_before(const token_list *tokens, size_t position)
{
    uint32_t length = 0;
    while (length < MOEC_MIN(position, (size_t)LOOKUP_LONGEST_MATCH) &&
           tokens->ids[position - 1 - length] == tokens->ids[tokens->count - 1 - length])
        length++;
    return length;
}

uint32_t lookup_guess(lookup_index *self, const token_list *tokens, int32_t *out_guesses,
                      uint32_t count)
{
    if (tokens->count <= LOOKUP_SHORTEST_MATCH || !catch_up(self, tokens))
        return 0;
    uint32_t longest = 0;
    size_t source = 0;
    int32_t candidate = self->latest[hash_before(tokens->ids, tokens->count)];
    for (int tried = 0; candidate > 0 && tried < MOST_CANDIDATES; tried++) {
        uint32_t length = match_before(tokens, (size_t)candidate);
        if (length > longest) {
            longest = length;
            source = (size_t)candidate;
        }
        candidate = self->earlier.ids[candidate];
    }
    if (longest < LOOKUP_SHORTEST_MATCH)
        return 0;
    /* A match near the end means that the text repeats with that period. */
    for (uint32_t index = 0; index < count; index++)
        out_guesses[index] = tokens->ids[source + index % (tokens->count - source)];
    return longest;
}
