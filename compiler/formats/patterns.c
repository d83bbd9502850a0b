/* The ways in which configs name modules. */
#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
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

bool name_fits_wildcards(const char *pattern, const char *module)
{
    return fnmatch(pattern, module, 0) == 0;
}

bool name_starts_like(const char *pattern, const char *module)
{
    int code = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                         &code, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool fits = compiled && match &&
                pcre2_match(compiled, (PCRE2_SPTR)module, strlen(module), 0, 0, match, NULL) >= 0;
    pcre2_match_data_free(match);
    pcre2_code_free(compiled);
    return fits;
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

bool module_is_head(const char *module)
{
    return name_ends_with("lm_head", module);
}
