/* The ways in which configs name modules. */
#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

#include "compiler/formats/methods.h"

bool name_contains(const char *pattern, const char *module)
{
    return strstr(module, pattern) != NULL;
}

bool name_ends_with(const char *pattern, const char *module)
{
    size_t length = strlen(module);
    return length >= strlen(pattern) && strcmp(module + length - strlen(pattern), pattern) == 0;
}

bool name_ends_with_parts(const char *pattern, const char *module)
{
    if (!name_ends_with(pattern, module))
        return false;
    size_t start = strlen(module) - strlen(pattern);
    return start == 0 || module[start - 1] == '.';
}

bool name_is_within(const char *pattern, const char *module)
{
    size_t length = strlen(pattern);
    return strncmp(pattern, module, length) == 0 && (!module[length] || module[length] == '.');
}

bool name_fits_wildcards(const char *pattern, const char *module)
{
    return fnmatch(pattern, module, 0) == 0;
}

static bool fits_expression(const char *pattern, uint32_t options, const char *module)
{
    int code = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool fits = compiled && match &&
                pcre2_match(compiled, (PCRE2_SPTR)module, strlen(module), 0, 0, match, NULL) >= 0;
    pcre2_match_data_free(match);
    pcre2_code_free(compiled);
    return fits;
}

bool name_starts_like(const char *pattern, const char *module)
{
    return fits_expression(pattern, PCRE2_ANCHORED, module);
}

bool name_has_match(const char *pattern, const char *module)
{
    return fits_expression(pattern, 0, module);
}

enum {
    MAX_NAMES = 12
};

/* The last ones point into `fused`, so it cannot be copied. */
typedef struct {
    const char *names[MAX_NAMES];
    size_t count;
    char fused[256];
} module_names;

static void add_with_fewer_parts(module_names *self, const char *name)
{
    while (self->count < MAX_NAMES) {
        self->names[self->count++] = name;
        if (name_is_within("layers", name) || !strchr(name, '.'))
            return;
        name = strchr(name, '.') + 1;
    }
}

static void list_names(const char *module, module_names *out_names)
{
    static const char *const FUSED[][2] = {
        {"q_proj", "qkv_proj"},        {"k_proj", "qkv_proj"},      {"v_proj", "qkv_proj"},
        {"gate_proj", "gate_up_proj"}, {"up_proj", "gate_up_proj"},
    };
    out_names->count = 0;
    out_names->fused[0] = '\0';
    add_with_fewer_parts(out_names, module);
    for (size_t row = 0; row < MOEC_COUNT(FUSED); row++) {
        if (!name_ends_with_parts(FUSED[row][0], module))
            continue;
        snprintf(out_names->fused, sizeof out_names->fused, "%.*s%s",
                 (int)(strlen(module) - strlen(FUSED[row][0])), module, FUSED[row][1]);
        add_with_fewer_parts(out_names, out_names->fused);
    }
}

const cJSON *module_find_entry(const cJSON *entries, const char *module)
{
    const cJSON *found = cJSON_GetObjectItemCaseSensitive(entries, module);
    if (found)
        return found;
    module_names known;
    list_names(module, &known);
    for (const cJSON *entry = entries->child; entry; entry = entry->next) {
        bool is_nearer = !found || strlen(entry->string) > strlen(found->string);
        for (size_t index = 0; is_nearer && index < known.count; index++) {
            if (name_is_within(entry->string, known.names[index]))
                found = entry;
        }
    }
    return found;
}

static bool item_fits(const cJSON *item, name_test *fits, const char *module)
{
    return cJSON_IsString(item) && fits(item->valuestring, module);
}

bool settings_list_fits(config_view settings, const char *key, name_test *fits, const char *module)
{
    const cJSON *list = config_value(settings, key);
    if (list && !cJSON_IsArray(list))
        config_refuse(settings, key, MOEC_BAD_INPUT, "it must be a list of modules");
    for (const cJSON *item = list ? list->child : NULL; item; item = item->next) {
        if (item_fits(item, fits, module))
            return true;
        for (const cJSON *inner = item->child; inner; inner = inner->next)
            if (item_fits(inner, fits, module))
                return true;
    }
    return false;
}

bool settings_list_names(config_view settings, const char *key, name_test *fits, const char *module)
{
    module_names known;
    list_names(module, &known);
    for (size_t index = 0; index < known.count; index++) {
        if (settings_list_fits(settings, key, fits, known.names[index]))
            return true;
    }
    return false;
}

bool modules_are_joined(const char *first, const char *second)
{
    module_names names[2];
    list_names(first, &names[0]);
    list_names(second, &names[1]);
    return names[0].fused[0] && strcmp(names[0].fused, names[1].fused) == 0;
}

bool module_is_head(const char *module)
{
    return name_ends_with("lm_head", module) || strcmp(module, "head") == 0;
}
