/* The decoder of tokenizer.json. It is applied here, once, to every token's name, so that the
 * runtime only joins bytes. */
#include "compiler/tokenizer/tables_draft.h"

#include <ctype.h>
#include <stdlib.h>

#include "runtime/text/normalize.h"

static moec_status read_strip(tables_draft *draft, const cJSON *part, moec_error *err)
{
    int32_t start = draft_id(json_member(part, "start"));
    if (strcmp(draft_text(part, "content"), " ") != 0 || start < 0 || start > 1 ||
        draft_id(json_member(part, "stop")) != 0)
        return draft_refuse(err, "stripping anything but one leading space");
    draft->header.strip = start == 1 ? STRIP_ONE_SPACE : STRIP_NOTHING;
    return MOEC_OK;
}

static moec_status set_decoded_space(tables_draft *draft, const char *mark, moec_error *err)
{
    if (mark[0] == '\0')
        return draft_refuse(err, "a pattern other than a String");
    draft->decoded_space = mark;
    return MOEC_OK;
}

/* Reads the chain Replace, ByteFallback, Fuse, Strip, in which any link may be missing. Strip
 * needs Fuse, without which it would act on every token. */
static moec_status read_chain(tables_draft *draft, const cJSON *part, moec_error *err)
{
    if (draft_is_type(part, "Replace") && strcmp(draft_text(part, "content"), " ") == 0) {
        MOEC_TRY(set_decoded_space(draft, draft_text(json_member(part, "pattern"), "String"), err));
        part = part->next;
    }
    if (draft_is_type(part, "ByteFallback")) {
        draft->decodes_byte_tokens = true;
        part = part->next;
    }
    if (draft_is_type(part, "Fuse")) {
        part = part->next;
        if (draft_is_type(part, "Strip")) {
            MOEC_TRY(read_strip(draft, part, err));
            part = part->next;
        }
    }
    if (part)
        return moec_fail(err, MOEC_UNSUPPORTED, "%s is not supported at this place in a Sequence",
                         draft_text(part, "type"));
    return MOEC_OK;
}

moec_status draft_read_decoder(tables_draft *draft, const cJSON *decoder, moec_error *err)
{
    if (!decoder)
        return draft_refuse(err, "a tokenizer without one");
    if (draft_is_type(decoder, "Sequence")) {
        const cJSON *list = json_member(decoder, "decoders");
        if (!cJSON_IsArray(list) || !list->child)
            return moec_fail(err, MOEC_BAD_INPUT, "a Sequence has no list of decoders");
        if (list->child->next)
            return read_chain(draft, list->child, err);
        return draft_read_decoder(draft, list->child, err);
    }
    if (draft_is_type(decoder, "ByteLevel")) {
        draft->decodes_byte_level = true;
        return MOEC_OK;
    }
    if (!draft_is_type(decoder, "Metaspace"))
        return moec_fail(err, MOEC_UNSUPPORTED, "%s: this type is not supported",
                         draft_text(decoder, "type"));
    if (strcmp(draft_text(decoder, "prepend_scheme"), "never") != 0 &&
        draft_flag(decoder, "add_prefix_space", true))
        draft->header.strip = STRIP_FIRST_TOKEN_SPACES;
    return set_decoded_space(draft, draft_text(decoder, "replacement"), err);
}

/* Bytes that print stand for themselves. The other 68 follow from U+0100, in order: 0 to 32, then
 * 127 to 160, then 173. */
static int byte_level_byte(int32_t character)
{
    if (character < 256) {
        bool prints = (character > 32 && character < 127) || (character > 160 && character != 173);
        return prints ? character : -1;
    }
    int rank = character - 256;
    if (rank <= 32)
        return rank;
    if (rank <= 66)
        return 127 + (rank - 33);
    return rank == 67 ? 173 : -1;
}

/* Empty when the name is not all in the byte-level alphabet. */
static tables_string add_byte_level_bytes(tables_draft *draft, const char *name)
{
    moec_bytes *strings = &draft->sections[SECTION_STRINGS];
    size_t offset = strings->size;
    text_span text = {name, strlen(name)};
    for (size_t at = 0; at < text.size;) {
        int byte = byte_level_byte(span_next_character(text, &at));
        if (byte < 0) {
            bytes_truncate(strings, offset);
            break;
        }
        bytes_append(strings, &(uint8_t){byte}, 1);
    }
    return draft_string_since(draft, offset);
}

static bool is_byte_token(const char *name)
{
    return strlen(name) == strlen("<0x00>") && strncmp(name, "<0x", 3) == 0 &&
           isxdigit((uint8_t)name[3]) && isxdigit((uint8_t)name[4]) && name[5] == '>';
}

static tables_string add_text(tables_draft *draft, const char *name)
{
    moec_bytes *strings = &draft->sections[SECTION_STRINGS];
    size_t offset = strings->size;
    if (draft->decodes_byte_level) {
        tables_string bytes = add_byte_level_bytes(draft, name);
        return bytes.size > 0 ? bytes : draft_add_string(draft, name);
    }
    if (draft->decodes_byte_tokens && is_byte_token(name)) {
        bytes_append(strings, &(uint8_t){strtoul(name + 3, NULL, 16)}, 1);
        return draft_string_since(draft, offset);
    }
    if (!draft->decoded_space)
        return draft_add_string(draft, name);
    bytes_truncate(&draft->scratch, 0);
    text_replace((text_span){name, strlen(name)},
                 (text_span){draft->decoded_space, strlen(draft->decoded_space)},
                 (text_span){" ", 1}, &draft->scratch);
    return draft_add_string(draft, bytes_text(&draft->scratch));
}

void draft_spell_token(tables_draft *draft, const char *name, bool has_key, tables_token *token)
{
    token->text = add_text(draft, name);
    if (!has_key)
        return;
    bool byte_level = draft->header.flags & TABLES_BYTE_LEVEL;
    token->key = byte_level ? add_byte_level_bytes(draft, name) : draft_add_string(draft, name);
    if (span_equals(draft_string(draft, token->key), draft_string(draft, token->text))) {
        bytes_truncate(&draft->sections[SECTION_STRINGS], token->key.offset);
        token->key = token->text;
    }
}
