/* The BPE model's settings and vocabulary. */
#include "compiler/tokenizer/tables_draft.h"

#include <stdio.h>
#include <stdlib.h>

static moec_status check_settings(const cJSON *model, moec_error *err)
{
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t index = 0; index < MOEC_COUNT(AFFIXES); index++) {
        if (draft_text(model, AFFIXES[index])[0] != '\0')
            return draft_refuse(err, AFFIXES[index]);
    }
    const cJSON *dropout = json_member(model, "dropout");
    if (dropout && cJSON_GetNumberValue(dropout) != 0)
        return draft_refuse(err, "dropout");
    return MOEC_OK;
}

static uint32_t find_name_slot(const tables_draft *draft, const char *name)
{
    uint32_t slot = tables_first_slot(name, strlen(name), draft->name_slot_count);
    while (draft->names[slot] && strcmp(draft->names[slot]->string, name) != 0)
        slot = (slot + 1) & (draft->name_slot_count - 1);
    return slot;
}

int32_t draft_find_name(const tables_draft *draft, const char *name)
{
    const cJSON *entry = draft->names[find_name_slot(draft, name)];
    return entry ? entry->valueint : NO_TOKEN;
}

static moec_status add_entry(tables_draft *draft, const cJSON *entry, moec_error *err)
{
    int32_t id = draft_id(entry);
    if (id == NO_TOKEN)
        return moec_fail(err, MOEC_BAD_INPUT, "the id of \"%s\" is not a whole number below %d",
                         entry->string, TABLES_MAX_IDS);
    uint32_t slot = find_name_slot(draft, entry->string);
    if (draft->names[slot])
        return moec_fail(err, MOEC_BAD_INPUT, "\"%s\" is in the vocab twice", entry->string);
    draft->names[slot] = entry;
    tables_token *token = draft_token(draft, id);
    if (!token)
        return moec_out_of_memory(err);
    if (token->text.size > 0)
        return moec_fail(err, MOEC_BAD_INPUT, "\"%s\" has the id of another token, %d",
                         entry->string, id);
    draft_spell_token(draft, entry->string, true, token);
    return MOEC_OK;
}

static moec_status read_vocabulary(tables_draft *draft, const cJSON *vocabulary, moec_error *err)
{
    if (!cJSON_IsObject(vocabulary) || !vocabulary->child)
        return moec_fail(err, MOEC_BAD_INPUT, "the vocab is missing, empty or not an object");
    draft->vocabulary_size = cJSON_GetArraySize(vocabulary);
    if (draft->vocabulary_size > TABLES_MAX_IDS)
        return moec_fail(err, MOEC_UNSUPPORTED, "the vocab has %d tokens; the limit is %d",
                         draft->vocabulary_size, TABLES_MAX_IDS);
    draft->name_slot_count = 2;
    while (draft->name_slot_count < 2U * draft->vocabulary_size)
        draft->name_slot_count *= 2;
    draft->names = calloc(draft->name_slot_count, sizeof(const cJSON *));
    if (!draft->names)
        return moec_out_of_memory(err);
    for (const cJSON *entry = vocabulary->child; entry; entry = entry->next)
        MOEC_TRY(add_entry(draft, entry, err));
    return MOEC_OK;
}

/* NULL when memory runs out. */
static int32_t *add_empty_ids(tables_draft *draft, tables_section section, uint32_t count)
{
    int32_t *ids = bytes_extend(&draft->sections[section], count * sizeof *ids);
    for (uint32_t index = 0; ids && index < count; index++)
        ids[index] = NO_TOKEN;
    return ids;
}

static moec_status index_keys(tables_draft *draft, moec_error *err)
{
    uint32_t slot_count = draft->name_slot_count;
    int32_t *slots = add_empty_ids(draft, SECTION_SLOTS, slot_count);
    if (!slots)
        return moec_out_of_memory(err);
    for (size_t id = 0; id < draft_count(draft, SECTION_TOKENS); id++) {
        text_span key = draft_string(draft, draft_tokens(draft)[id].key);
        if (key.size == 0)
            continue;
        uint32_t slot = tables_first_slot(key.data, key.size, slot_count);
        while (slots[slot] != NO_TOKEN)
            slot = (slot + 1) & (slot_count - 1);
        slots[slot] = (int32_t)id;
    }
    return MOEC_OK;
}

static moec_status index_bytes(tables_draft *draft, bool byte_fallback, moec_error *err)
{
    int32_t *byte_ids = add_empty_ids(draft, SECTION_BYTE_IDS, TABLES_BYTE_VALUES);
    if (!byte_ids)
        return moec_out_of_memory(err);
    bool byte_level = draft->header.flags & TABLES_BYTE_LEVEL;
    for (size_t id = 0; byte_level && id < draft_count(draft, SECTION_TOKENS); id++) {
        text_span key = draft_string(draft, draft_tokens(draft)[id].key);
        if (key.size == 1)
            byte_ids[(uint8_t)key.data[0]] = (int32_t)id;
    }
    for (int byte = 0; byte_fallback && byte < TABLES_BYTE_VALUES; byte++) {
        if (byte_level && byte_ids[byte] == NO_TOKEN)
            return draft_refuse(err, "byte_fallback in a ByteLevel vocab that lacks bytes");
        char name[sizeof "<0x00>"];
        snprintf(name, sizeof name, "<0x%02X>", (uint8_t)byte);
        if (!byte_level)
            byte_ids[byte] = draft_find_name(draft, name);
    }
    return MOEC_OK;
}

static moec_status read_unknown(tables_draft *draft, const char *name, moec_error *err)
{
    draft->header.unknown_id = name[0] != '\0' ? draft_find_name(draft, name) : NO_TOKEN;
    if (name[0] == '\0' || draft->header.unknown_id != NO_TOKEN)
        return MOEC_OK;
    /* A missing unknown token does no harm where every byte has a token. */
    const int32_t *byte_ids = (const int32_t *)draft->sections[SECTION_BYTE_IDS].data;
    for (int byte = 0; byte < TABLES_BYTE_VALUES; byte++) {
        if (byte_ids[byte] == NO_TOKEN)
            return moec_fail(err, MOEC_BAD_INPUT, "the unk_token \"%s\" is not in the vocab", name);
    }
    return MOEC_OK;
}

moec_status draft_read_model(tables_draft *draft, const cJSON *model, moec_error *err)
{
    MOEC_TRY(check_settings(model, err));
    if (draft_flag(model, "ignore_merges", false))
        draft->header.flags |= TABLES_IGNORE_MERGES;
    if (draft_flag(model, "fuse_unk", false))
        draft->header.flags |= TABLES_FUSE_UNKNOWN;
    MOEC_TRY(read_vocabulary(draft, json_member(model, "vocab"), err));
    MOEC_TRY(index_keys(draft, err));
    MOEC_TRY(index_bytes(draft, draft_flag(model, "byte_fallback", false), err));
    MOEC_TRY(read_unknown(draft, draft_text(model, "unk_token"), err));
    return draft_read_merges(draft, json_member(model, "merges"), err);
}
