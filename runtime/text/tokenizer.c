#include "runtime/text/tokenizer.h"

#include <stdlib.h>

#include "runtime/text/internal.h"

static moec_status prepare(tokenizer *tokens, const void *tables, size_t size, moec_error *err)
{
    tables_view *view = &tokens->view;
    MOEC_TRY(tables_view_open(tables, size, view, err));
    tokens->normalizer = (text_normalizer){
        .nfc = view->header->flags & TABLES_NFC,
        .prefix = view_string(view, view->header->prefix),
        .space = view_string(view, view->header->space),
    };
    added_set_open(view, SECTION_ADDED_RAW, &tokens->added_raw);
    added_set_open(view, SECTION_ADDED_NORMALIZED, &tokens->added_normalized);
    for (uint32_t index = 0; index < view_count(view, SECTION_STEPS); index++) {
        const tables_step *step = &view->steps[index];
        if (step->kind != STEP_SPLIT && step->kind != STEP_KEEP_MATCHES)
            continue;
        if (pattern_compile(view_string(view, step->argument), &tokens->patterns[index], err) !=
            MOEC_OK)
            return MOEC_BAD_PLAN;
    }
    return MOEC_OK;
}

moec_status tokenizer_open(const void *tables, size_t size, tokenizer **out_tokenizer,
                           moec_error *err)
{
    *out_tokenizer = NULL;
    tokenizer *tokens = calloc(1, sizeof *tokens);
    if (!tokens)
        return moec_out_of_memory(err);
    moec_status status = prepare(tokens, tables, size, err);
    if (status != MOEC_OK) {
        moec_error_prefix(err, "the tokenizer's tables");
        tokenizer_close(tokens);
        return status;
    }
    *out_tokenizer = tokens;
    return MOEC_OK;
}

void tokenizer_close(tokenizer *tokens)
{
    if (!tokens)
        return;
    for (size_t index = 0; index < TABLES_MAX_STEPS; index++)
        pcre2_code_free(tokens->patterns[index]);
    free(tokens);
}

int32_t tokenizer_id_limit(const tokenizer *tokens)
{
    return (int32_t)view_count(&tokens->view, SECTION_TOKENS);
}

static int32_t find_spelling(const added_set *set, text_span spelling)
{
    for (uint32_t index = 0; index < set->count; index++) {
        if (span_equals(view_string(set->view, set->items[index].spelling), spelling))
            return set->items[index].id;
    }
    return NO_TOKEN;
}

int32_t tokenizer_find_added(const tokenizer *tokens, const char *spelling)
{
    text_span wanted = {spelling, strlen(spelling)};
    int32_t id = find_spelling(&tokens->added_raw, wanted);
    return id != NO_TOKEN ? id : find_spelling(&tokens->added_normalized, wanted);
}

bool tokenizer_is_special(const tokenizer *tokens, int32_t id)
{
    return id >= 0 && id < tokenizer_id_limit(tokens) &&
           (tokens->view.tokens[id].flags & TOKEN_SPECIAL);
}

const char *tokenizer_token_bytes(const tokenizer *tokens, int32_t id, size_t *out_size)
{
    *out_size = 0;
    if (id < 0 || id >= tokenizer_id_limit(tokens))
        return "";
    text_span text = view_string(&tokens->view, tokens->view.tokens[id].text);
    *out_size = text.size;
    return text.data;
}
