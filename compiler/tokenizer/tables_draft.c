#include "compiler/tokenizer/tables_draft.h"

#include <stdlib.h>

void draft_free(tables_draft *draft)
{
    for (tables_section section = 0; section < SECTION_COUNT; section++)
        bytes_free(&draft->sections[section]);
    bytes_free(&draft->scratch);
    free(draft->names);
}

tables_token *draft_token(tables_draft *draft, int32_t id)
{
    size_t count = draft_count(draft, SECTION_TOKENS);
    if ((size_t)id >= count &&
        !bytes_extend(&draft->sections[SECTION_TOKENS], (id + 1 - count) * sizeof(tables_token)))
        return NULL;
    return &draft_tokens(draft)[id];
}

tables_string draft_string_since(const tables_draft *draft, size_t offset)
{
    size_t size = draft->sections[SECTION_STRINGS].size - offset;
    return (tables_string){(uint32_t)offset, (uint32_t)size};
}

tables_string draft_add_string(tables_draft *draft, const char *stored)
{
    size_t offset = draft->sections[SECTION_STRINGS].size;
    json_text(stored, &draft->sections[SECTION_STRINGS]);
    return draft_string_since(draft, offset);
}

text_span draft_string(const tables_draft *draft, tables_string string)
{
    return (text_span){bytes_text(&draft->sections[SECTION_STRINGS]) + string.offset, string.size};
}

const char *draft_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(json_member(object, key));
    return text ? text : "";
}

bool draft_flag(const cJSON *object, const char *key, bool otherwise)
{
    const cJSON *flag = json_member(object, key);
    return cJSON_IsBool(flag) ? cJSON_IsTrue(flag) : otherwise;
}

bool draft_is_type(const cJSON *object, const char *type)
{
    return strcmp(draft_text(object, "type"), type) == 0;
}

int32_t draft_id(const cJSON *value)
{
    if (!value || !cJSON_IsNumber(value) || value->valueint < 0 ||
        value->valueint >= TABLES_MAX_IDS || value->valuedouble != value->valueint)
        return NO_TOKEN;
    return value->valueint;
}

moec_status draft_read_parts(tables_draft *draft, const cJSON *part, const char *list_key,
                             draft_part_reader *read, moec_error *err)
{
    if (!part)
        return MOEC_OK;
    if (draft_text(part, "type")[0] == '\0')
        return moec_fail(err, MOEC_BAD_INPUT, "the type is missing");
    if (!draft_is_type(part, "Sequence")) {
        moec_status status = read(draft, part, err);
        if (status != MOEC_OK)
            moec_error_prefix(err, "%s", draft_text(part, "type"));
        return status;
    }
    const cJSON *list = json_member(part, list_key);
    if (!cJSON_IsArray(list))
        return moec_fail(err, MOEC_BAD_INPUT, "a Sequence has no list of %s", list_key);
    for (const cJSON *member = list->child; member; member = member->next)
        MOEC_TRY(draft_read_parts(draft, member, list_key, read, err));
    return MOEC_OK;
}
