#include "passes/lower/overrides.h"

#include <stdlib.h>
#include <string.h>

moec_status overrides_parse(const char *text, override_list *out_list, moec_error *err)
{
    out_list->count = 0;
    while (text && *text) {
        size_t size = strcspn(text, ",");
        size_t key_size = strcspn(text, "=,");
        char *end = NULL;
        long value = key_size + 1 < size ? strtol(text + key_size + 1, &end, 10) : -1;
        if (value < 0 || value > MAX_OVERRIDE_VALUE || end != text + size)
            return moec_fail(err, MOEC_BAD_ARGUMENT,
                             "tuning '%.*s': expected KERNEL.CONSTANT=VALUE, from 0 to %d",
                             (int)size, text, MAX_OVERRIDE_VALUE);
        if (out_list->count == MAX_OVERRIDES)
            return moec_fail(err, MOEC_BAD_ARGUMENT, "more than %d tunings", MAX_OVERRIDES);
        out_list->items[out_list->count++] = (override){text, key_size, (int)value};
        text += size + (text[size] == ',');
    }
    return MOEC_OK;
}

static bool has_key(const override *item, const char *key)
{
    return item->key_size == strlen(key) && memcmp(item->key, key, item->key_size) == 0;
}

void overrides_apply(override_list *list, const char *key, int *value)
{
    for (size_t i = 0; i < list->count; i++) {
        override *item = &list->items[i];
        if (has_key(item, key)) {
            *value = item->value;
            item->used = true;
        }
    }
}

bool overrides_have(const override_list *list, const char *key)
{
    for (size_t i = 0; i < list->count; i++)
        if (has_key(&list->items[i], key))
            return true;
    return false;
}

moec_status overrides_check_used(const override_list *list, moec_error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        const override *item = &list->items[i];
        if (!item->used)
            return moec_fail(err, MOEC_BAD_ARGUMENT,
                             "tuning '%.*s=%d': this plan has no such kernel and constant",
                             (int)item->key_size, item->key, item->value);
    }
    return MOEC_OK;
}
