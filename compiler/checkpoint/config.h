/* Typed reading of config.json and the files beside it.
 *
 * The first failure is kept and later ones are dropped. A value at fault reads as its fallback, so
 * a caller reads all that it needs and checks `status` once. A null value counts as absent. */
#ifndef MOEC_CHECKPOINT_CONFIG_H
#define MOEC_CHECKPOINT_CONFIG_H

#include "runtime/base/json.h"

/* Start from {.err = err}. */
typedef struct {
    moec_status status;
    moec_error *err;
    moec_bytes read_values; /* The address of each cJSON value that was asked for. */
} config_reader;

/* A JSON object. With a NULL `object`, every key is absent. */
typedef struct {
    config_reader *reader;
    const cJSON *object;
    const char *file;
    const char *section; /* The object's own key; NULL at the top. */
} config_view;

void config_reader_free(config_reader *reader);

/* `*out_root` is NULL when the file does not exist. */
MOEC_MUST_USE moec_status config_read_optional(const char *folder, const char *file,
                                               cJSON **out_root, moec_error *err);

const cJSON *config_value(config_view config, const char *key);
config_view config_section(config_view config, const char *key);
int config_integer(config_view config, const char *key, int fallback, int low, int high);
double config_number(config_view config, const char *key, double fallback, double low, double high);
bool config_flag(config_view config, const char *key, bool fallback);
const char *config_text(config_view config, const char *key, const char *fallback);

/* Refuses any other text under the key. */
void config_require(config_view config, const char *key, const char *text);

/* Whether the list of whole numbers under `key` holds `number`; `fallback` without the key. */
bool config_lists(config_view config, const char *key, int number, bool fallback);

/* Fails with "FILE: KEY is VALUE, but REASON". */
void config_refuse(config_view config, const char *key, moec_status status, const char *reason, ...)
    MOEC_PRINTF(4);

/* Whether anything has asked for this value. */
bool config_was_read(const config_reader *reader, const cJSON *value);

/* The next value after `previous` (NULL to start) that is not null and that nothing asked for. */
const cJSON *config_next_unread(config_view config, const cJSON *previous);

/* The functions above treat null as an absent key. For a few keys, transformers does not. */
bool config_is_null(config_view config, const char *key);

#endif
