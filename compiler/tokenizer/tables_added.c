/* Tokens that do not come from merging: added tokens, and those that the post-processor puts
 * around a text. */
#include "compiler/tokenizer/tables_draft.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/text/normalize.h"

static tables_string add_normalized(tables_draft *draft, tables_string spelling)
{
    text_normalizer normalizer = {
        .nfc = draft->header.flags & TABLES_NFC,
        .prefix = draft_string(draft, draft->header.prefix),
        .space = draft_string(draft, draft->header.space),
    };
    bytes_truncate(&draft->scratch, 0);
    text_normalize(&normalizer, draft_string(draft, spelling), &draft->scratch);
    size_t offset = draft->sections[SECTION_STRINGS].size;
    bytes_append(&draft->sections[SECTION_STRINGS], draft->scratch.data, draft->scratch.size);
    return draft_string_since(draft, offset);
}

static moec_status add_token(tables_draft *draft, const cJSON *entry, int32_t id, moec_error *err)
{
    const char *name = draft_text(entry, "content");
    bool special = draft_flag(entry, "special", false);
    bool normalized = draft_flag(entry, "normalized", !special);
    if (draft_flag(entry, "single_word", false))
        return draft_refuse(err, "single_word");
    /* After NFC the runtime could no longer tell users' text from the template's. */
    if (special && normalized && (draft->header.flags & TABLES_NFC))
        return draft_refuse(err, "a special token that is normalized with NFC");
    tables_token *token = draft_token(draft, id);
    if (!token)
        return moec_out_of_memory(err);

    tables_added added = {.spelling = draft_add_string(draft, name), .id = id};
    added.pattern = normalized ? add_normalized(draft, added.spelling) : added.spelling;
    added.flags |= draft_flag(entry, "lstrip", false) ? ADDED_STRIP_LEFT : 0;
    added.flags |= draft_flag(entry, "rstrip", false) ? ADDED_STRIP_RIGHT : 0;
    bytes_append(&draft->sections[normalized ? SECTION_ADDED_NORMALIZED : SECTION_ADDED_RAW],
                 &added, sizeof added);
    if (special) {
        token->flags |= TOKEN_SPECIAL;
        token->text = added.spelling;
    } else {
        draft_spell_token(draft, name, false, token);
    }
    return MOEC_OK;
}

static int compare_added(const void *first_item, const void *second_item, void *draft)
{
    text_span first = draft_string(draft, ((const tables_added *)first_item)->pattern);
    text_span second = draft_string(draft, ((const tables_added *)second_item)->pattern);
    int order = memcmp(first.data, second.data, MOEC_MIN(first.size, second.size));
    return order != 0 ? order : (first.size > second.size) - (first.size < second.size);
}

static moec_status sort_added(tables_draft *draft, tables_section section, moec_error *err)
{
    tables_added *items = (tables_added *)draft->sections[section].data;
    size_t count = draft_count(draft, section);
    if (count > 1)
        qsort_r(items, count, sizeof *items, compare_added, draft);
    for (size_t index = 1; index < count; index++) {
        text_span spelling = draft_string(draft, items[index].spelling);
        if (compare_added(&items[index - 1], &items[index], draft) == 0 &&
            items[index - 1].id != items[index].id)
            return moec_fail(err, MOEC_BAD_INPUT, "\"%.*s\" is listed twice", (int)spelling.size,
                             spelling.data);
    }
    return MOEC_OK;
}

/* The `tokenizers` library does not read the ids that the file lists. A token of the vocab keeps
 * its id there, and the others are numbered in order, from the size of the vocab. */
static moec_status choose_id(const tables_draft *draft, const char *name, int32_t *next_id,
                             int32_t *out_id, moec_error *err)
{
    *out_id = draft_find_name(draft, name);
    if (*out_id != NO_TOKEN)
        return MOEC_OK;
    *out_id = (*next_id)++;
    if (*out_id >= TABLES_MAX_IDS)
        return moec_fail(err, MOEC_UNSUPPORTED, "there are more than %d ids", TABLES_MAX_IDS);
    if ((size_t)*out_id < draft_count(draft, SECTION_TOKENS) &&
        draft_tokens(draft)[*out_id].text.size > 0)
        return moec_fail(err, MOEC_BAD_INPUT, "it would take id %d, which the vocab uses", *out_id);
    return MOEC_OK;
}

moec_status draft_read_added(tables_draft *draft, const cJSON *added_tokens, moec_error *err)
{
    if (!added_tokens)
        return MOEC_OK;
    if (!cJSON_IsArray(added_tokens))
        return moec_fail(err, MOEC_BAD_INPUT, "not a list");
    int32_t next_id = draft->vocabulary_size;
    for (const cJSON *entry = added_tokens->child; entry; entry = entry->next) {
        if (!cJSON_IsString(json_member(entry, "content")))
            return moec_fail(err, MOEC_BAD_INPUT, "an entry has no content");
        const char *name = draft_text(entry, "content");
        if (name[0] == '\0')
            continue;
        int32_t id = NO_TOKEN;
        moec_status status = choose_id(draft, name, &next_id, &id, err);
        if (status == MOEC_OK)
            status = add_token(draft, entry, id, err);
        if (status != MOEC_OK) {
            moec_error_prefix(err, "\"%s\"", name);
            return status;
        }
    }
    MOEC_TRY(sort_added(draft, SECTION_ADDED_RAW, err));
    return sort_added(draft, SECTION_ADDED_NORMALIZED, err);
}

static moec_status add_framing(tables_draft *draft, const cJSON *processor, const char *name,
                               tables_section section, moec_error *err)
{
    const cJSON *definition = json_member(json_member(processor, "special_tokens"), name);
    const cJSON *ids = json_member(definition, "ids");
    if (!cJSON_IsArray(ids))
        return moec_fail(err, MOEC_BAD_INPUT, "\"%s\" is not among its special_tokens", name);
    for (const cJSON *item = ids->child; item; item = item->next) {
        int32_t id = draft_id(item);
        if (id == NO_TOKEN || (size_t)id >= draft_count(draft, SECTION_TOKENS))
            return moec_fail(err, MOEC_BAD_INPUT, "the id of \"%s\" is not that of a token", name);
        bytes_append(&draft->sections[section], &id, sizeof id);
    }
    return MOEC_OK;
}

static moec_status read_processor_part(tables_draft *draft, const cJSON *part, moec_error *err)
{
    if (draft_is_type(part, "ByteLevel")) /* It changes offsets only. */
        return MOEC_OK;
    if (!draft_is_type(part, "TemplateProcessing"))
        return draft_refuse(err, "this type");
    if (draft_count(draft, SECTION_FRAMING_BEFORE) + draft_count(draft, SECTION_FRAMING_AFTER) > 0)
        return draft_refuse(err, "a second one");
    const cJSON *single = json_member(part, "single");
    int texts = 0;
    for (const cJSON *item = single ? single->child : NULL; item; item = item->next) {
        if (json_member(item, "Sequence"))
            texts++;
        else
            MOEC_TRY(add_framing(draft, part, draft_text(json_member(item, "SpecialToken"), "id"),
                                 texts == 0 ? SECTION_FRAMING_BEFORE : SECTION_FRAMING_AFTER, err));
    }
    return texts == 1 ? MOEC_OK : draft_refuse(err, "a template without exactly one text");
}

moec_status draft_read_post_processor(tables_draft *draft, const cJSON *processor, moec_error *err)
{
    return draft_read_parts(draft, processor, "processors", read_processor_part, err);
}
