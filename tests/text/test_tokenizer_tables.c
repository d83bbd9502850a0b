/* Building the tables from tokenizer.json, and opening them when they are damaged. */
#include "tests/text/fixtures.h"

#include <stdlib.h>

#include "compiler/tokenizer/tables.h"
#include "runtime/text/characters.h"
#include "runtime/text/format.h"

typedef struct {
    fixture_kind kind;
    const char *old;
    const char *replacement;
    const char *message;
} json_change;

static moec_status build(const char *json, size_t size, moec_bytes *out_tables, moec_error *err)
{
    int32_t id_limit = 0;
    return tokenizer_build_tables_from_json(json, size, out_tables, &id_limit, err);
}

static void assert_refused(json_change change, moec_status status)
{
    moec_bytes json = fixture_json(change.kind, change.old, change.replacement);
    moec_bytes tables = {0};
    moec_error err = {0};
    if (build(json.data, json.size, &tables, &err) != status)
        fail_msg("%s gave \"%s\"", change.replacement, err.message);
    assert_message_has(&err, change.message);
    assert_int_equal(tables.size, 0);
    bytes_free(&json);
}

static void what_would_change_the_ids_is_refused_by_name(void **state)
{
    (void)state;
    static const json_change CHANGES[] = {
        {BYTE_LEVEL, "'BPE'", "'Unigram'", "Unigram"},
        {BYTE_LEVEL, "'BPE'", "'BPE','dropout':0.1", "dropout"},
        {BYTE_LEVEL, "'BPE'", "'BPE','end_of_word_suffix':'</w>'", "end_of_word_suffix"},
        {BYTE_LEVEL, "'BPE'", "'BPE','continuing_subword_prefix':'##'", "subword_prefix"},
        {BYTE_LEVEL, "null", "{'type':'NFKC'}", "normalizer: NFKC"},
        {BYTE_LEVEL, "null", "{'type':'NFC'}", "\"</s>\": a special token that is normalized"},
        {BYTE_LEVEL, "'Split'", "'Whitespace'", "pre_tokenizer: Whitespace"},
        {BYTE_LEVEL, "'Isolated'", "'Removed'", "Removed"},
        {BYTE_LEVEL, "'Regex'", "'String'", "Regex"},
        {BYTE_LEVEL, "false}]", "false},{'type':'Digits'}]", "after ByteLevel"},
        {BYTE_LEVEL, "{'type':'ByteLevel'}", "{'type':'WordPiece'}", "decoder: WordPiece"},
        {BYTE_LEVEL, "'TemplateProcessing'", "'BertProcessing'", "BertProcessing"},
        {BYTE_LEVEL, "'<think>'", "'<think>','single_word':true", "single_word"},
        {BYTE_FALLBACK, "{'String':' '}", "{'Regex':' +'}", "Replace"},
        {BYTE_FALLBACK, "{'type':'Fuse'},", "", "Strip"},
        {BYTE_FALLBACK, "'stop':0", "'stop':1", "stripping"},
    };
    for (size_t index = 0; index < MOEC_COUNT(CHANGES); index++)
        assert_refused(CHANGES[index], MOEC_UNSUPPORTED);
}

static void patterns_that_the_two_engines_read_differently_are_refused(void **state)
{
    (void)state;
    static const char *const PATTERNS[] = {
        "^a",      "a$",    "\\\\w",  "\\\\h",  "\\\\p{Han}", "[a&&b]", "[a[b]]",
        "a{1,3}+", "a{,3}", "(?m:.)", "(*ANY)", "a*",         "(a",
    };
    for (size_t index = 0; index < MOEC_COUNT(PATTERNS); index++) {
        moec_bytes start = {0};
        bytes_format(&start, "'Regex':'%s|", PATTERNS[index]);
        assert_refused((json_change){BYTE_LEVEL, "'Regex':'", start.data, "pattern"},
                       MOEC_UNSUPPORTED);
        bytes_free(&start);
    }
}

static void a_malformed_file_is_refused_with_the_cause(void **state)
{
    (void)state;
    static const json_change CHANGES[] = {
        {BYTE_LEVEL, "]}}", "]}", "invalid JSON"},
        {BYTE_LEVEL, "'xx'", "'\xFF'", "UTF-8"},
        {BYTE_LEVEL, "'model'", "'other'", "model: missing"},
        {BYTE_LEVEL, "'xx':261", "'xx':-1", "\"xx\""},
        {BYTE_LEVEL, "'xx':261", "'xx':1e30", "\"xx\""},
        {BYTE_LEVEL, "'xx':261", "'xx':260", "another token"},
        {BYTE_LEVEL, "'xx':261", "'aa':261", "twice"},
        {BYTE_LEVEL, "'xx':261", "'xx':263", "which the vocab uses"},
        {BYTE_LEVEL, "'a b'", "'a c'", "merge 0 needs \"ac\""},
        {BYTE_LEVEL, "'a a'", "['a']", "merge 1 is not a pair"},
        {BYTE_LEVEL, "'<think>'", "'<s>'", "listed twice"},
        {BYTE_LEVEL, "[263]", "[999]", "\"<s>\""},
    };
    for (size_t index = 0; index < MOEC_COUNT(CHANGES); index++)
        assert_refused(CHANGES[index], MOEC_BAD_INPUT);
}

static void a_folder_without_the_file_is_not_found(void **state)
{
    (void)state;
    moec_bytes tables = {0};
    int32_t id_limit = 0;
    moec_error err;
    assert_int_equal(tokenizer_build_tables(MOEC_SOURCE_DIR "/cmake", &tables, &id_limit, &err),
                     MOEC_NOT_FOUND);
    assert_message_has(&err, "tokenizer.json");
}

static void spelling_of_the_json_does_not_change_the_tables(void **state)
{
    (void)state;
    fixture plain = fixture_open(BYTE_LEVEL, NULL, NULL);
    fixture others[] = {
        fixture_open(BYTE_LEVEL, "{", "\xEF\xBB\xBF{\r\n"),
        fixture_open(BYTE_LEVEL, "'a b'", "['a','b']"),
        fixture_open(BYTE_LEVEL, "'BPE'", "'BPE','dropout':0,'end_of_word_suffix':''"),
    };
    for (size_t index = 0; index < MOEC_COUNT(others); index++) {
        assert_true(
            span_equals(span_of_bytes(&plain.tables), span_of_bytes(&others[index].tables)));
        fixture_close(&others[index]);
    }
    fixture_close(&plain);
}

/* Opens a copy of exactly `size` bytes, so that a sanitizer sees any read past them. If it opens,
 * it must give ids within its limit, and valid text. */
static moec_status open_and_use(const char *tables, size_t size, moec_error *err)
{
    static const char TEXT[] = "<s>aaaab ba<think> </s>It's 12 é€😀\n\n";
    char *copy = malloc(size > 0 ? size : 1);
    if (!copy)
        return moec_out_of_memory(err);
    memcpy(copy, tables, size);
    tokenizer *tokens = NULL;
    moec_status status = tokenizer_open(copy, size, &tokens, err);
    token_list list = {0};
    const encode_options options = {true, &(text_range){1, 20}, 1};
    if (tokens && tokenizer_encode(tokens, TEXT, sizeof TEXT, &options, &list, err) == MOEC_OK) {
        for (size_t index = 0; index < list.count; index++)
            assert_in_range(list.ids[index], 0, tokenizer_id_limit(tokens) - 1);
        moec_bytes text = fixture_decode(tokens, list.ids, list.count, false);
        bytes_free(&text);
    }
    token_list_free(&list);
    tokenizer_close(tokens);
    free(copy);
    return status;
}

static void tables_cut_at_any_length_are_refused(void **state)
{
    (void)state;
    fixture opened = fixture_open(BYTE_LEVEL, NULL, NULL);
    moec_error err;
    for (size_t size = 0; size < opened.tables.size; size++) {
        assert_int_equal(open_and_use(opened.tables.data, size, &err), MOEC_BAD_PLAN);
        assert_message_has(&err, "truncated");
    }
    fixture_close(&opened);
}

static void tables_of_a_newer_version_are_refused(void **state)
{
    (void)state;
    fixture opened = fixture_open(BYTE_LEVEL, NULL, NULL);
    tables_header *header = (tables_header *)opened.tables.data;
    moec_error err;
    header->flags |= TABLES_KNOWN_FLAGS + 1;
    assert_int_equal(open_and_use(opened.tables.data, opened.tables.size, &err), MOEC_BAD_PLAN);
    assert_message_has(&err, "newer");
    header->version = 99;
    assert_int_equal(open_and_use(opened.tables.data, opened.tables.size, &err), MOEC_BAD_PLAN);
    assert_message_has(&err, "version 99");
    fixture_close(&opened);
}

static void a_hash_table_without_an_empty_slot_is_refused(void **state)
{
    (void)state;
    fixture opened = fixture_open(BYTE_FALLBACK, NULL, NULL);
    const tables_header *header = (const tables_header *)opened.tables.data;
    memset(opened.tables.data + header->sections[SECTION_SLOTS].offset, 0,
           header->sections[SECTION_SLOTS].count * sizeof(int32_t));
    moec_error err;
    assert_int_equal(open_and_use(opened.tables.data, opened.tables.size, &err), MOEC_BAD_PLAN);
    fixture_close(&opened);
}

static void tables_with_any_word_changed_are_refused_or_harmless(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (fixture_kind kind = 0; kind < FIXTURE_KINDS; kind++) {
        fixture opened = fixture_open(kind, NULL, NULL);
        size_t refused = 0;
        for (size_t at = 0; at < opened.tables.size; at += sizeof(uint32_t)) {
            uint32_t *word = (uint32_t *)(opened.tables.data + at);
            uint32_t kept = *word;
            *word ^= 1U << random_below(&seed, 32);
            moec_error err;
            moec_status status = open_and_use(opened.tables.data, opened.tables.size, &err);
            assert_true(status == MOEC_OK || status == MOEC_BAD_PLAN);
            refused += status != MOEC_OK;
            *word = kept;
        }
        assert_true(refused > 0);
        fixture_close(&opened);
    }
}

static void a_changed_file_is_refused_or_gives_tables_that_open(void **state)
{
    (void)state;
    static const char BYTES[] = "\"{}[],:019- a\\(";
    enum {
        SETTINGS_BYTES = 900 /* The rest is mostly vocabulary. */
    };
    uint64_t seed = 4;
    size_t built = 0;
    for (int round = 0; round < 1500; round++) {
        moec_bytes json = fixture_json(round % FIXTURE_KINDS, NULL, NULL);
        size_t at = random_below(&seed, round % 3 ? SETTINGS_BYTES : json.size);
        json.data[at] = BYTES[random_below(&seed, strlen(BYTES))];
        moec_bytes tables = {0};
        moec_error err = {0};
        if (build(json.data, json.size, &tables, &err) == MOEC_OK) {
            assert_int_equal(open_and_use(tables.data, tables.size, &err), MOEC_OK);
            built++;
        } else {
            assert_true(err.message[0] != '\0');
        }
        bytes_free(&tables);
        bytes_free(&json);
    }
    assert_true(built > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_would_change_the_ids_is_refused_by_name),
        cmocka_unit_test(patterns_that_the_two_engines_read_differently_are_refused),
        cmocka_unit_test(a_malformed_file_is_refused_with_the_cause),
        cmocka_unit_test(a_folder_without_the_file_is_not_found),
        cmocka_unit_test(spelling_of_the_json_does_not_change_the_tables),
        cmocka_unit_test(tables_cut_at_any_length_are_refused),
        cmocka_unit_test(tables_of_a_newer_version_are_refused),
        cmocka_unit_test(a_hash_table_without_an_empty_slot_is_refused),
        cmocka_unit_test(tables_with_any_word_changed_are_refused_or_harmless),
        cmocka_unit_test(a_changed_file_is_refused_or_gives_tables_that_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
