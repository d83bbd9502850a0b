#include <stdlib.h>

#include "runtime/text/tokenizer.h"

moec_status token_list_append(token_list *list, int32_t id, moec_error *err)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 64;
        int32_t *ids = reallocarray(list->ids, capacity, sizeof *ids);
        if (!ids)
            return moec_out_of_memory(err);
        list->ids = ids;
        list->capacity = capacity;
    }
    list->ids[list->count++] = id;
    return MOEC_OK;
}

void token_list_free(token_list *list)
{
    free(list->ids);
    *list = (token_list){0};
}
