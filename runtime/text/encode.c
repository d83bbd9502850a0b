/* Text to ids: cut out added tokens, normalize, cut out the normalized added tokens, run the
 * pre-tokenizer's steps, and merge each piece. Each stage hands its pieces straight to the next,
 * so this file reads from the bottom up. */
#include "runtime/text/bpe.h"
#include "runtime/text/internal.h"

typedef struct {
    const tokenizer *tokens;
    text_span source;
    const encode_options *options;
    token_list *ids;
    moec_error *err;

    moec_bytes normalized;
    moec_bytes rewritten[TABLES_MAX_STEPS];
    pattern_search searches[TABLES_MAX_STEPS];
    bpe_scratch merging;
} text_encoder;

/* `is_first` says that the piece starts the whole text. */
static moec_status run_step(text_encoder *encoder, uint32_t step, text_span piece, bool is_first);

static moec_status split_piece(text_encoder *encoder, uint32_t step, text_span piece, bool is_first)
{
    pattern_search *search = &encoder->searches[step];
    bool keeps_gaps = encoder->tokens->view.steps[step].kind == STEP_SPLIT;
    MOEC_TRY(pattern_search_start(search, piece, encoder->err));
    for (size_t at = 0; at < piece.size;) {
        text_range match;
        MOEC_TRY(
            pattern_search_next(search, encoder->tokens->patterns[step], at, &match, encoder->err));
        if (keeps_gaps && match.begin > at)
            MOEC_TRY(run_step(encoder, step + 1, span_slice(piece, at, match.begin),
                              is_first && at == 0));
        MOEC_TRY(run_step(encoder, step + 1, span_slice(piece, match.begin, match.end),
                          is_first && match.begin == 0));
        at = match.end;
    }
    return MOEC_OK;
}

static moec_status rewrite_piece(text_encoder *encoder, uint32_t step, text_span piece,
                                 bool is_first)
{
    const tables_view *view = &encoder->tokens->view;
    uint32_t kind = view->steps[step].kind;
    text_span mark = view_string(view, view->steps[step].argument);
    moec_bytes *rewritten = &encoder->rewritten[step];
    bytes_truncate(rewritten, 0);
    if (kind == STEP_MARK_SPACES) {
        text_replace(piece, (text_span){" ", 1}, mark, rewritten);
    } else {
        if ((kind == STEP_PREPEND || is_first) && !span_starts_with(piece, mark))
            bytes_append(rewritten, mark.data, mark.size);
        bytes_append(rewritten, piece.data, piece.size);
    }
    MOEC_TRY(bytes_check(rewritten, encoder->err));
    return run_step(encoder, step + 1, span_of_bytes(rewritten), is_first);
}

static moec_status run_step(text_encoder *encoder, uint32_t step, text_span piece, bool is_first)
{
    const tables_view *view = &encoder->tokens->view;
    if (piece.size == 0)
        return MOEC_OK;
    if (step == view_count(view, SECTION_STEPS))
        return bpe_encode(view, piece, &encoder->merging, encoder->ids, encoder->err);
    if (encoder->tokens->patterns[step])
        return split_piece(encoder, step, piece, is_first);
    return rewrite_piece(encoder, step, piece, is_first);
}

/* A run of the source that holds no raw added token. */
static moec_status encode_run(text_encoder *encoder, text_range run)
{
    if (run.begin == run.end)
        return MOEC_OK;
    const text_normalizer *normalizer = &encoder->tokens->normalizer;
    bytes_truncate(&encoder->normalized, 0);
    text_normalize(normalizer, span_slice(encoder->source, run.begin, run.end),
                   &encoder->normalized);
    MOEC_TRY(bytes_check(&encoder->normalized, encoder->err));
    added_scan scan = {
        .set = &encoder->tokens->added_normalized,
        .text = span_of_bytes(&encoder->normalized),
        .options = encoder->options,
        .source = encoder->source,
        .space_size = normalizer->space.size,
        .place = {.scanned = normalizer->prefix.size, .source = run.begin},
    };
    for (;;) {
        text_range before;
        int32_t id = added_scan_next(&scan, &before);
        MOEC_TRY(run_step(encoder, 0, span_slice(scan.text, before.begin, before.end),
                          run.begin == 0 && before.begin == 0));
        if (id == NO_TOKEN)
            return MOEC_OK;
        MOEC_TRY(token_list_append(encoder->ids, id, encoder->err));
    }
}

static moec_status encode_source(text_encoder *encoder)
{
    added_scan scan = {
        .set = &encoder->tokens->added_raw,
        .text = encoder->source,
        .options = encoder->options,
        .source = encoder->source,
        .space_size = 1,
    };
    for (;;) {
        text_range before;
        int32_t id = added_scan_next(&scan, &before);
        MOEC_TRY(encode_run(encoder, before));
        if (id == NO_TOKEN)
            return MOEC_OK;
        MOEC_TRY(token_list_append(encoder->ids, id, encoder->err));
    }
}

static moec_status add_framing(text_encoder *encoder, tables_section section)
{
    if (!encoder->options->add_framing)
        return MOEC_OK;
    const tables_view *view = &encoder->tokens->view;
    const int32_t *ids = view_items(view, section);
    for (uint32_t index = 0; index < view_count(view, section); index++)
        MOEC_TRY(token_list_append(encoder->ids, ids[index], encoder->err));
    return MOEC_OK;
}

static moec_status encode_framed(text_encoder *encoder)
{
    size_t valid_size = span_valid_size(encoder->source);
    if (valid_size < encoder->source.size)
        return moec_fail(encoder->err, MOEC_BAD_ARGUMENT,
                         "the text is not valid UTF-8: byte 0x%02X at offset %zu",
                         (uint8_t)encoder->source.data[valid_size], valid_size);
    MOEC_TRY(add_framing(encoder, SECTION_FRAMING_BEFORE));
    MOEC_TRY(encode_source(encoder));
    return add_framing(encoder, SECTION_FRAMING_AFTER);
}

moec_status tokenizer_encode(const tokenizer *tokens, const char *text, size_t size,
                             const encode_options *options, token_list *out_ids, moec_error *err)
{
    static const encode_options DEFAULTS = {0};
    text_encoder encoder = {
        .tokens = tokens,
        .source = {size > 0 ? text : "", size},
        .options = options ? options : &DEFAULTS,
        .ids = out_ids,
        .err = err,
    };
    size_t count_before = out_ids->count;
    moec_status status = encode_framed(&encoder);
    if (status != MOEC_OK)
        out_ids->count = count_before;
    bytes_free(&encoder.normalized);
    for (size_t step = 0; step < TABLES_MAX_STEPS; step++) {
        bytes_free(&encoder.rewritten[step]);
        pattern_search_free(&encoder.searches[step]);
    }
    bpe_scratch_free(&encoder.merging);
    return status;
}
