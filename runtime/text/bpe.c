/* A piece is a linked list of symbols, with a tournament tree over them. Leaf `count + i` holds
 * the rank of merging symbol i with the next, then i; a node holds the lesser of its children. So
 * the root, node 1, is the merge of lowest rank, leftmost on ties. Unlike a heap, the tree keeps no
 * stale entries, and a run of one character is worked through in memory order. */
#include "runtime/text/bpe.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"

#define NO_MERGE UINT64_MAX

enum {
    MAX_PIECE_BYTES = 1 << 30
};

typedef struct bpe_symbol {
    int32_t id;
    int32_t merged_id; /* What it and the next symbol would become. */
    uint32_t previous;
    uint32_t next; /* `count` after the last. The first symbol is never merged away. */
} bpe_symbol;

static int32_t find_token(const tables_view *view, text_span key)
{
    uint32_t slot_count = view_count(view, SECTION_SLOTS);
    uint32_t slot = tables_first_slot(key.data, key.size, slot_count);
    while (view->slots[slot] != NO_TOKEN &&
           !span_equals(view_string(view, view->tokens[view->slots[slot]].key), key))
        slot = (slot + 1) & (slot_count - 1);
    return view->slots[slot];
}

static const tables_merge *find_merge(const tables_view *view, int32_t left, int32_t right)
{
    const tables_merge *first = view->merges + view->tokens[left].first_merge;
    uint32_t count = view->tokens[left].merge_count;
    while (count > 1) {
        uint32_t half = count / 2;
        first += first[half].right <= right ? half : 0;
        count -= half;
    }
    return count == 1 && first->right == right ? first : NULL;
}

static moec_status reserve(bpe_scratch *scratch, size_t count, moec_error *err)
{
    if (count <= scratch->capacity)
        return MOEC_OK;
    if (count > MAX_PIECE_BYTES)
        return moec_fail(err, MOEC_TOO_LONG, "%zu bytes of text have no break; the limit is %d",
                         count, MAX_PIECE_BYTES);
    size_t capacity = MOEC_MAX(count, 2 * scratch->capacity);
    bpe_scratch_free(scratch);
    scratch->symbols = malloc(capacity * sizeof *scratch->symbols);
    scratch->tree = malloc(2 * capacity * sizeof *scratch->tree);
    if (!scratch->symbols || !scratch->tree)
        return moec_out_of_memory(err);
    scratch->capacity = capacity;
    return MOEC_OK;
}

static void add_symbol(bpe_scratch *scratch, int32_t id)
{
    if (id == NO_TOKEN)
        return;
    uint32_t index = scratch->count++;
    scratch->symbols[index] = (bpe_symbol){.id = id, .previous = index - 1, .next = index + 1};
}

static bool add_fallback_bytes(const tables_view *view, text_span character, bpe_scratch *scratch)
{
    for (size_t at = 0; at < character.size; at++) {
        if (view->byte_ids[(uint8_t)character.data[at]] == NO_TOKEN)
            return false;
    }
    for (size_t at = 0; at < character.size; at++)
        add_symbol(scratch, view->byte_ids[(uint8_t)character.data[at]]);
    return true;
}

/* As in the `tokenizers` library, an unknown symbol waits for the next known one, even past
 * fallback bytes; and without an unknown token, what the vocabulary lacks is dropped. */
static void add_first_symbols(const tables_view *view, text_span piece, bpe_scratch *scratch)
{
    bool byte_level = view->header->flags & TABLES_BYTE_LEVEL;
    int32_t waiting = NO_TOKEN;
    scratch->count = 0;
    for (size_t at = 0; at < piece.size;) {
        size_t start = at++;
        while (!byte_level && at < piece.size && is_continuation_byte(piece.data[at]))
            at++;
        text_span unit = span_slice(piece, start, at);
        int32_t id = byte_level ? view->byte_ids[(uint8_t)unit.data[0]] : find_token(view, unit);
        if (id != NO_TOKEN) {
            add_symbol(scratch, waiting);
            add_symbol(scratch, id);
            waiting = NO_TOKEN;
        } else if (!add_fallback_bytes(view, unit, scratch)) {
            if (!(view->header->flags & TABLES_FUSE_UNKNOWN))
                add_symbol(scratch, waiting);
            waiting = view->header->unknown_id;
        }
    }
    add_symbol(scratch, waiting);
}

/* Looks up the merge of a symbol with the next, and returns its leaf. */
static uint64_t plan_merge(const tables_view *view, bpe_scratch *scratch, uint32_t index)
{
    bpe_symbol *symbol = &scratch->symbols[index];
    if (symbol->next == scratch->count)
        return NO_MERGE;
    const tables_merge *merge = find_merge(view, symbol->id, scratch->symbols[symbol->next].id);
    if (!merge)
        return NO_MERGE;
    symbol->merged_id = merge->result;
    return (uint64_t)merge->rank << 32 | index;
}

static void set_leaf(bpe_scratch *scratch, uint32_t index, uint64_t value)
{
    uint64_t *tree = scratch->tree;
    for (size_t node = (size_t)scratch->count + index; tree[node] != value; node /= 2) {
        tree[node] = value;
        if (node == 1)
            break;
        value = MOEC_MIN(value, tree[node ^ 1]);
    }
}

static void merge_symbols(const tables_view *view, bpe_scratch *scratch)
{
    bpe_symbol *symbols = scratch->symbols;
    uint64_t *tree = scratch->tree;
    uint32_t count = scratch->count;
    for (uint32_t index = 0; index < count; index++)
        tree[count + index] = plan_merge(view, scratch, index);
    for (size_t node = count - 1; node > 0; node--)
        tree[node] = MOEC_MIN(tree[2 * node], tree[2 * node + 1]);

    while (tree[1] != NO_MERGE) {
        uint32_t left = (uint32_t)tree[1];
        uint32_t right = symbols[left].next;
        symbols[left].id = symbols[left].merged_id;
        symbols[left].next = symbols[right].next;
        if (symbols[left].next < count)
            symbols[symbols[left].next].previous = left;
        set_leaf(scratch, right, NO_MERGE);
        if (left > 0) {
            uint32_t previous = symbols[left].previous;
            set_leaf(scratch, previous, plan_merge(view, scratch, previous));
        }
        set_leaf(scratch, left, plan_merge(view, scratch, left));
    }
}

moec_status bpe_encode(const tables_view *view, text_span piece, bpe_scratch *scratch,
                       token_list *out_ids, moec_error *err)
{
    if (view->header->flags & TABLES_IGNORE_MERGES) {
        int32_t whole = find_token(view, piece);
        if (whole != NO_TOKEN)
            return token_list_append(out_ids, whole, err);
    }
    MOEC_TRY(reserve(scratch, piece.size, err));
    add_first_symbols(view, piece, scratch);
    if (scratch->count > 1)
        merge_symbols(view, scratch);
    for (uint32_t index = 0; index < scratch->count; index = scratch->symbols[index].next)
        MOEC_TRY(token_list_append(out_ids, scratch->symbols[index].id, err));
    return MOEC_OK;
}

void bpe_scratch_free(bpe_scratch *scratch)
{
    free(scratch->symbols);
    free(scratch->tree);
    *scratch = (bpe_scratch){0};
}
