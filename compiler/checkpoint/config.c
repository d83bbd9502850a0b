#include "compiler/checkpoint/config.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    SHOWN_VALUE_BYTES = 80
};

void config_reader_free(config_reader *reader)
{
    bytes_free(&reader->read_values);
}

moec_status config_read_optional(const char *folder, const char *file, cJSON **out_root,
                                 moec_error *err)
{
    *out_root = NULL;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, file) >= (int)sizeof path)
        return moec_fail(err, MOEC_IO, "the path of %s is too long: %s", file, folder);
    moec_status status = json_read_file(path, out_root, err);
    if (status == MOEC_NOT_FOUND)
        return MOEC_OK;
    if (status != MOEC_OK || cJSON_IsObject(*out_root))
        return status;
    cJSON_Delete(*out_root);
    *out_root = NULL;
    return moec_fail(err, MOEC_BAD_INPUT, "%s: must hold a JSON object", path);
}

/* Of a repeated key, Python's JSON reader keeps the last value, and so must we. */
static const cJSON *last_entry(const cJSON *object, const char *key)
{
    const cJSON *found = NULL;
    for (const cJSON *item = object ? object->child : NULL; item; item = item->next)
        if (item->string && strcmp(item->string, key) == 0)
            found = item;
    return found;
}

static const cJSON *last_member(const cJSON *object, const char *key)
{
    const cJSON *found = last_entry(object, key);
    return cJSON_IsNull(found) ? NULL : found;
}

bool config_is_null(config_view config, const char *key)
{
    return cJSON_IsNull(last_entry(config.object, key));
}

static void show_value(const cJSON *value, moec_bytes *out_text)
{
    if (!value)
        bytes_append_text(out_text, "missing");
    else if (cJSON_IsNumber(value))
        bytes_format(out_text, "%.15g", value->valuedouble);
    else
        json_print(value, out_text);
    if (out_text->size <= SHOWN_VALUE_BYTES)
        return;
    size_t end = SHOWN_VALUE_BYTES;
    while (end > 0 && (out_text->data[end] & 0xc0) == 0x80)
        end--;
    bytes_truncate(out_text, end);
    bytes_append_text(out_text, "...");
}

void config_refuse(config_view config, const char *key, moec_status status, const char *reason, ...)
{
    if (config.reader->status != MOEC_OK)
        return;
    char explanation[512];
    va_list arguments;
    va_start(arguments, reason);
    vsnprintf(explanation, sizeof explanation, reason, arguments);
    va_end(arguments);
    moec_bytes shown = {0};
    show_value(last_member(config.object, key), &shown);
    config.reader->status =
        moec_fail(config.reader->err, status, "%s: %s%s%s is %s, but %s", config.file,
                  config.section ? config.section : "", config.section ? "." : "", key,
                  bytes_text(&shown), explanation);
    bytes_free(&shown);
}

bool config_was_read(const config_reader *reader, const cJSON *value)
{
    const uintptr_t *addresses = (const void *)reader->read_values.data;
    for (size_t i = 0; i < reader->read_values.size / sizeof *addresses; i++)
        if (addresses[i] == (uintptr_t)value)
            return true;
    return false;
}

const cJSON *config_value(config_view config, const char *key)
{
    config_reader *reader = config.reader;
    const cJSON *value = last_member(config.object, key);
    uintptr_t address = (uintptr_t)value;
    if (value && !config_was_read(reader, value))
        bytes_append(&reader->read_values, &address, sizeof address);
    if (reader->status == MOEC_OK)
        reader->status = bytes_check(&reader->read_values, reader->err);
    return value;
}

const cJSON *config_next_unread(config_view config, const cJSON *previous)
{
    const cJSON *first = config.object ? config.object->child : NULL;
    for (const cJSON *item = previous ? previous->next : first; item; item = item->next)
        if (!config_was_read(config.reader, item) &&
            last_member(config.object, item->string) == item)
            return item;
    return NULL;
}

config_view config_section(config_view config, const char *key)
{
    const cJSON *value = config_value(config, key);
    if (value && !cJSON_IsObject(value)) {
        config_refuse(config, key, MOEC_BAD_INPUT, "it must be an object");
        value = NULL;
    }
    return (config_view){config.reader, value, config.file, key};
}

static bool is_number_within(const cJSON *value, double low, double high)
{
    return cJSON_IsNumber(value) && value->valuedouble >= low && value->valuedouble <= high;
}

int config_integer(config_view config, const char *key, int fallback, int low, int high)
{
    const cJSON *value = config_value(config, key);
    if (!value)
        return fallback;
    if (is_number_within(value, low, high) && value->valuedouble == floor(value->valuedouble))
        return (int)value->valuedouble;
    config_refuse(config, key, MOEC_BAD_INPUT, "it must be a whole number from %d to %d", low,
                  high);
    return fallback;
}

double config_number(config_view config, const char *key, double fallback, double low, double high)
{
    const cJSON *value = config_value(config, key);
    if (!value)
        return fallback;
    if (is_number_within(value, low, high))
        return value->valuedouble;
    config_refuse(config, key, MOEC_BAD_INPUT, "it must be a number from %g to %g", low, high);
    return fallback;
}

bool config_flag(config_view config, const char *key, bool fallback)
{
    const cJSON *value = config_value(config, key);
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value);
    if (value)
        config_refuse(config, key, MOEC_BAD_INPUT, "it must be true or false");
    return fallback;
}

const char *config_text(config_view config, const char *key, const char *fallback)
{
    const cJSON *value = config_value(config, key);
    if (value && cJSON_IsString(value))
        return value->valuestring;
    if (value)
        config_refuse(config, key, MOEC_BAD_INPUT, "it must be a string");
    return fallback;
}

bool config_lists(config_view config, const char *key, int number, bool fallback)
{
    const cJSON *list = config_value(config, key);
    if (!list)
        return fallback;
    bool valid = cJSON_IsArray(list);
    bool found = false;
    for (const cJSON *item = list->child; item; item = item->next) {
        valid = valid && cJSON_IsNumber(item) && item->valuedouble == floor(item->valuedouble);
        found = found || item->valuedouble == number;
    }
    if (!valid)
        config_refuse(config, key, MOEC_BAD_INPUT, "it must be a list of whole numbers");
    return found;
}

void config_require(config_view config, const char *key, const char *text)
{
    if (strcmp(config_text(config, key, text), text) != 0)
        config_refuse(config, key, MOEC_UNSUPPORTED, "only %s is supported", text);
}
