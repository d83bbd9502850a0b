/* Kernel constants given by hand, for tuning: "KERNEL.CONSTANT=VALUE,...". The last one wins. */
#ifndef MOEC_LOWER_OVERRIDES_H
#define MOEC_LOWER_OVERRIDES_H

#include <stdbool.h>
#include <stddef.h>

#include "runtime/base/error.h"

enum {
    MAX_OVERRIDES = 128,
    MAX_OVERRIDE_VALUE = 1 << 20,
};

typedef struct {
    const char *key; /* Within the text that was parsed. */
    size_t key_size;
    int value;
    bool used;
} override;

typedef struct {
    override items[MAX_OVERRIDES];
    size_t count;
} override_list;

/* `text` may be NULL. */
MOEC_MUST_USE moec_status overrides_parse(const char *text, override_list *out_list,
                                          moec_error *err);

/* Changes `value` if the list has "KERNEL.CONSTANT". */
void overrides_apply(override_list *list, const char *key, int *value);
bool overrides_have(const override_list *list, const char *key);

/* One that nothing asked for is a misspelling. */
MOEC_MUST_USE moec_status overrides_check_used(const override_list *list, moec_error *err);

#endif
