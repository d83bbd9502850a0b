#include "runtime/text/pattern.h"

#include "runtime/base/numbers.h"
#include "runtime/text/unicode.h"

/* The usual patterns back up through a run of letters or spaces a few times, so the work allowed
 * for a match grows with the text. A pattern that explodes still meets the limit. */
enum {
    BASE_MATCH_LIMIT = 10000000,
    MATCH_LIMIT_PER_BYTE = 16,
};

static moec_status fail_with_code(int code, moec_status status, moec_error *err)
{
    PCRE2_UCHAR reason[256] = {0};
    pcre2_get_error_message(code, reason, sizeof reason);
    return moec_fail(err, code == PCRE2_ERROR_NOMEMORY ? MOEC_NO_MEMORY : status,
                     "the pre-tokenizer's pattern failed: %s", (const char *)reason);
}

moec_status pattern_compile(text_span source, pcre2_code **out_pattern, moec_error *err)
{
    int code = 0;
    PCRE2_SIZE offset = 0;
    *out_pattern =
        pcre2_compile((PCRE2_SPTR)source.data, source.size,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &code, &offset, NULL);
    if (!*out_pattern)
        return fail_with_code(code, MOEC_UNSUPPORTED, err);
    uint32_t matches_empty = 0;
    pcre2_pattern_info(*out_pattern, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty) {
        pcre2_code_free(*out_pattern);
        *out_pattern = NULL;
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "a pattern that can match empty text is not supported");
    }
    /* Where the system forbids generated code, PCRE2 interprets the pattern instead. */
    pcre2_jit_compile(*out_pattern, PCRE2_JIT_COMPLETE);
    return MOEC_OK;
}

static moec_status put_stand_ins(pattern_search *search, text_span text, moec_error *err)
{
    search->subject = text;
    bytes_truncate(&search->altered, 0);
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        int32_t character = span_next_character(text, &at);
        int32_t stand_in = character < 0x80 ? character : unicode_pattern_stand_in(character);
        if (stand_in == character)
            continue;
        if (search->altered.size == 0) {
            bytes_append(&search->altered, text.data, text.size);
            MOEC_TRY(bytes_check(&search->altered, err));
            search->subject = span_of_bytes(&search->altered);
        }
        utf8proc_encode_char(stand_in, (uint8_t *)search->altered.data + start);
    }
    return MOEC_OK;
}

moec_status pattern_search_start(pattern_search *search, text_span text, moec_error *err)
{
    if (!search->match)
        search->match = pcre2_match_data_create(1, NULL);
    if (!search->limits)
        search->limits = pcre2_match_context_create(NULL);
    if (!search->match || !search->limits)
        return moec_out_of_memory(err);
    uint64_t limit = BASE_MATCH_LIMIT + (uint64_t)text.size * MATCH_LIMIT_PER_BYTE;
    pcre2_set_match_limit(search->limits, (uint32_t)MOEC_MIN(limit, UINT32_MAX));
    return put_stand_ins(search, text, err);
}

static int run_pattern(pattern_search *search, const pcre2_code *pattern, size_t from,
                       uint32_t options)
{
    /* The UTF check would read the rest of the text again for every match. */
    return pcre2_match(pattern, (PCRE2_SPTR)search->subject.data, search->subject.size, from,
                       options | PCRE2_NO_UTF_CHECK, search->match, search->limits);
}

moec_status pattern_search_next(pattern_search *search, const pcre2_code *pattern, size_t from,
                                text_range *out_match, moec_error *err)
{
    *out_match = (text_range){search->subject.size, search->subject.size};
    int code = run_pattern(search, pattern, from, 0);
    if (code == PCRE2_ERROR_JIT_STACKLIMIT) /* The interpreter backtracks on the heap. */
        code = run_pattern(search, pattern, from, PCRE2_NO_JIT);
    if (code == PCRE2_ERROR_NOMATCH)
        return MOEC_OK;
    if (code < 0)
        return fail_with_code(code, MOEC_UNSUPPORTED, err);
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(search->match);
    if (ends[0] < from || ends[1] <= ends[0])
        return moec_fail(err, MOEC_UNSUPPORTED, "the pre-tokenizer's pattern matched empty text");
    *out_match = (text_range){ends[0], ends[1]};
    return MOEC_OK;
}

void pattern_search_free(pattern_search *search)
{
    bytes_free(&search->altered);
    pcre2_match_data_free(search->match);
    pcre2_match_context_free(search->limits);
}
