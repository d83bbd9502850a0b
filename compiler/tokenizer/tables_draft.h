/* The tables while they are being built, and the stages that fill them. */
#ifndef MOEC_TOKENIZER_TABLES_DRAFT_H
#define MOEC_TOKENIZER_TABLES_DRAFT_H

#include "runtime/base/json.h"
#include "runtime/text/characters.h"
#include "runtime/text/format.h"

/* Appends note a lack of memory in the buffer; all are checked when the tables are joined. */
typedef struct {
    tables_header header;
    moec_bytes sections[SECTION_COUNT];

    /* How the decoder turns a token's name into bytes. The strings belong to the JSON tree. */
    bool decodes_byte_level;
    bool decodes_byte_tokens;
    const char *decoded_space; /* What is turned back into a space, or NULL. */

    /* model.vocab by name, since cJSON looks keys up linearly. */
    const cJSON **names;
    uint32_t name_slot_count;
    int32_t vocabulary_size;

    moec_bytes scratch;
} tables_draft;

void draft_free(tables_draft *draft);

/* In the order that they run. */
MOEC_MUST_USE moec_status draft_read_normalizer(tables_draft *draft, const cJSON *normalizer,
                                                moec_error *err);
MOEC_MUST_USE moec_status draft_read_pre_tokenizer(tables_draft *draft, const cJSON *pre_tokenizer,
                                                   moec_error *err);
MOEC_MUST_USE moec_status draft_read_decoder(tables_draft *draft, const cJSON *decoder,
                                             moec_error *err);
MOEC_MUST_USE moec_status draft_read_model(tables_draft *draft, const cJSON *model,
                                           moec_error *err);
MOEC_MUST_USE moec_status draft_read_merges(tables_draft *draft, const cJSON *merges,
                                            moec_error *err);
MOEC_MUST_USE moec_status draft_read_added(tables_draft *draft, const cJSON *added_tokens,
                                           moec_error *err);
MOEC_MUST_USE moec_status draft_read_post_processor(tables_draft *draft, const cJSON *processor,
                                                    moec_error *err);

/* Refuses a pattern that PCRE2 would not read as Oniguruma, the library's engine, does. */
MOEC_MUST_USE moec_status draft_check_pattern(text_span pattern, moec_error *err);

/* A "name" is a token as tokenizer.json spells it, in the stored form of runtime/base/json.h. */

/* The id of a name in model.vocab, or NO_TOKEN. */
int32_t draft_find_name(const tables_draft *draft, const char *name);

/* Makes room for the token with this id. NULL when memory runs out. */
tables_token *draft_token(tables_draft *draft, int32_t id);

/* Gives a token the text that `name` decodes to and, if it is one of the model's, its key. */
void draft_spell_token(tables_draft *draft, const char *name, bool has_key, tables_token *token);

/* Adds a string of the JSON tree to the tables. */
tables_string draft_add_string(tables_draft *draft, const char *stored);

/* The string made of what was appended to SECTION_STRINGS since it had `offset` bytes. */
tables_string draft_string_since(const tables_draft *draft, size_t offset);

/* Good until the next string is added. */
text_span draft_string(const tables_draft *draft, tables_string string);

static inline size_t draft_count(const tables_draft *draft, tables_section section)
{
    return draft->sections[section].size / tables_item_size(section);
}

static inline tables_token *draft_tokens(const tables_draft *draft)
{
    return (tables_token *)draft->sections[SECTION_TOKENS].data;
}

/* Members of a JSON object; one that is absent or of another type gives "" or `otherwise`. */
const char *draft_text(const cJSON *object, const char *key);
bool draft_flag(const cJSON *object, const char *key, bool otherwise);
bool draft_is_type(const cJSON *object, const char *type);

/* NO_TOKEN unless `value` is a whole number below TABLES_MAX_IDS. */
int32_t draft_id(const cJSON *value);

/* Calls `read` on a part of the pipeline, or on each member of a Sequence, which keeps them under
 * `list_key`. An error gains the member's type. */
typedef moec_status draft_part_reader(tables_draft *draft, const cJSON *part, moec_error *err);
MOEC_MUST_USE moec_status draft_read_parts(tables_draft *draft, const cJSON *part,
                                           const char *list_key, draft_part_reader *read,
                                           moec_error *err);

#define draft_refuse(err, what) moec_fail((err), MOEC_UNSUPPORTED, "%s is not supported", (what))

#endif
