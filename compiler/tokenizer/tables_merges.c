/* The BPE model's merges, grouped by their left token. */
#include "compiler/tokenizer/tables_draft.h"

#include <stdlib.h>

typedef struct {
    int32_t left;
    tables_merge merge;
} listed_merge;

/* Leaves the two names side by side in the scratch buffer. A merge is "a b" or ["a", "b"]. */
static bool join_names(tables_draft *draft, const cJSON *entry, size_t *out_left_size)
{
    const char *left = cJSON_GetStringValue(entry);
    const char *right = NULL;
    if (left) {
        const char *space = strchr(left, ' ');
        if (!space || strchr(space + 1, ' '))
            return false;
        *out_left_size = (size_t)(space - left);
        right = space + 1;
    } else if (cJSON_IsArray(entry) && cJSON_GetArraySize(entry) == 2) {
        left = cJSON_GetStringValue(entry->child);
        right = cJSON_GetStringValue(entry->child->next);
        if (!left || !right)
            return false;
        *out_left_size = strlen(left);
    } else {
        return false;
    }
    bytes_truncate(&draft->scratch, 0);
    bytes_append(&draft->scratch, left, *out_left_size);
    bytes_append_text(&draft->scratch, right);
    return true;
}

static moec_status find_id(const tables_draft *draft, const char *name, uint32_t rank,
                           int32_t *out_id, moec_error *err)
{
    *out_id = draft_find_name(draft, name);
    if (*out_id == NO_TOKEN)
        return moec_fail(err, MOEC_BAD_INPUT, "merge %u needs \"%s\", which is not in the vocab",
                         rank, name);
    return MOEC_OK;
}

static moec_status read_merge(tables_draft *draft, const cJSON *entry, uint32_t rank,
                              listed_merge *out_merge, moec_error *err)
{
    size_t left_size = 0;
    if (!join_names(draft, entry, &left_size))
        return moec_fail(err, MOEC_BAD_INPUT, "merge %u is not a pair of tokens", rank);
    MOEC_TRY(bytes_check(&draft->scratch, err));
    const char *names = draft->scratch.data;
    out_merge->merge.rank = rank;
    MOEC_TRY(find_id(draft, names + left_size, rank, &out_merge->merge.right, err));
    MOEC_TRY(find_id(draft, names, rank, &out_merge->merge.result, err));
    bytes_truncate(&draft->scratch, left_size);
    return find_id(draft, names, rank, &out_merge->left, err);
}

static int compare_merges(const void *first_item, const void *second_item)
{
    const listed_merge *first = first_item;
    const listed_merge *second = second_item;
    if (first->left != second->left)
        return first->left - second->left;
    if (first->merge.right != second->merge.right)
        return first->merge.right - second->merge.right;
    return first->merge.rank < second->merge.rank ? -1 : 1;
}

static void store_merges(tables_draft *draft, listed_merge *list, size_t count)
{
    qsort(list, count, sizeof *list, compare_merges);
    for (size_t index = 0; index < count; index++) {
        const listed_merge *item = &list[index];
        /* A pair that is listed twice takes its last rank, as in the `tokenizers` library. */
        if (index + 1 < count && item[1].left == item->left &&
            item[1].merge.right == item->merge.right)
            continue;
        tables_token *left = &draft_tokens(draft)[item->left];
        if (left->merge_count++ == 0)
            left->first_merge = (uint32_t)draft_count(draft, SECTION_MERGES);
        bytes_append(&draft->sections[SECTION_MERGES], &item->merge, sizeof item->merge);
    }
}

static bool is_version_line(const cJSON *entry)
{
    return cJSON_IsString(entry) && strncmp(entry->valuestring, "#version", 8) == 0;
}

moec_status draft_read_merges(tables_draft *draft, const cJSON *merges, moec_error *err)
{
    if (!cJSON_IsArray(merges))
        return moec_fail(err, MOEC_BAD_INPUT, "the merges are missing or not a list");
    listed_merge *list = calloc((size_t)cJSON_GetArraySize(merges) + 1, sizeof *list);
    if (!list)
        return moec_out_of_memory(err);
    moec_status status = MOEC_OK;
    uint32_t count = 0;
    for (const cJSON *entry = merges->child; entry && status == MOEC_OK; entry = entry->next) {
        if (is_version_line(entry))
            continue;
        status = read_merge(draft, entry, count, &list[count], err);
        count++;
    }
    if (status == MOEC_OK)
        store_merges(draft, list, count);
    free(list);
    return status;
}
