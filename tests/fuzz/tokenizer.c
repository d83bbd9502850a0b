/* The tokenizer's three inputs. The first byte says which the rest is: a tokenizer.json, the tables
 * in a plan, or text. */
#include <stdlib.h>

#include "compiler/tokenizer/tables.h"
#include "runtime/base/numbers.h"
#include "tests/fuzz/fuzz.h"

enum {
    INPUT_JSON,
    INPUT_TABLES,
    INPUT_TEXT,
    INPUT_KINDS,
};

static const char *const ADDED[] = {"<|end|>", "<think>", NULL};
static const char TEXT[] = "ab aab  <s>It's 1234 e\xCC\x81 <|end|>\xE4\xBD\xA0\xF0\x9F\x99\x82\r\n";

/* Every step that a tokenizer.json may have, but for the byte-level ones. */
static const char RICH_JSON[] =
    "{`normalizer`:{`type`:`Sequence`,`normalizers`:[{`type`:`NFC`},"
    "{`type`:`Prepend`,`prepend`:`_`},{`type`:`Replace`,`pattern`:{`String`:` `},`content`:`_`}]},"
    "`pre_tokenizer`:{`type`:`Sequence`,`pretokenizers`:[{`type`:`Split`,`behavior`:`Isolated`,"
    "`pattern`:{`Regex`:`_?\\\\p{L}+|\\\\p{N}{1,3}|\\\\s+(?!\\\\S)`}}]},"
    "`decoder`:{`type`:`Sequence`,`decoders`:["
    "{`type`:`Replace`,`pattern`:{`String`:`_`},`content`:` `},{`type`:`ByteFallback`},"
    "{`type`:`Fuse`},{`type`:`Strip`,`content`:` `,`start`:1,`stop`:0}]},"
    "`added_tokens`:[{`content`:`<s>`,`special`:true,`normalized`:false,`lstrip`:true}],"
    "`post_processor`:{`type`:`TemplateProcessing`,`special_tokens`:{`<s>`:{`ids`:[6]}},"
    "`single`:[{`SpecialToken`:{`id`:`<s>`}},{`Sequence`:{`id`:`A`}}]},"
    "`model`:{`type`:`BPE`,`unk_token`:`?`,`fuse_unk`:true,`merges`:[`a b`,`a ab`],"
    "`vocab`:{`?`:0,`_`:1,`a`:2,`b`:3,`ab`:4,`aab`:5}}}";

/* Whether the text could be encoded. */
static bool encode_and_decode(const tokenizer *tokens, const char *text, size_t size,
                              moec_bytes *out_text)
{
    token_list ids = {0};
    moec_error err = {{0}};
    text_range second_half = {size / 2, size};
    encode_options options = {true, &second_half, 1};
    bool accepted = fuzz_accepted(tokenizer_encode(tokens, text, size, &options, &ids, &err), &err);
    text_stream stream = text_stream_start(tokens, false);
    for (size_t i = 0; i < ids.count; i++)
        text_stream_push(&stream, ids.ids[i], out_text);
    text_stream_finish(&stream, out_text);
    FUZZ_EXPECT(fuzz_is_utf8(out_text->data, out_text->size));
    token_list_free(&ids);
    return accepted;
}

static bool use_tables(const void *data, size_t size)
{
    void *aligned = malloc(MOEC_MAX(size, 1));
    FUZZ_EXPECT(aligned);
    memcpy(aligned, data, size);
    tokenizer *tokens = NULL;
    moec_error err = {{0}};
    bool accepted = fuzz_accepted(tokenizer_open(aligned, size, &tokens, &err), &err);
    if (accepted) {
        moec_bytes text = {0};
        encode_and_decode(tokens, TEXT, strlen(TEXT), &text);
        tokenizer_is_special(tokens, tokenizer_find_added(tokens, "<s>"));
        bytes_free(&text);
        tokenizer_close(tokens);
    }
    free(aligned);
    return accepted;
}

static bool build_tables(const char *json, size_t size, moec_bytes *out_tables)
{
    int32_t id_limit = 0;
    moec_error err = {{0}};
    return fuzz_accepted(tokenizer_build_tables_from_json(json, size, out_tables, &id_limit, &err),
                         &err);
}

static bool use_json(const char *json, size_t size)
{
    moec_bytes tables = {0};
    bool accepted = build_tables(json, size, &tables) && use_tables(tables.data, tables.size);
    bytes_free(&tables);
    return accepted;
}

/* A byte-level tokenizer takes exactly the valid texts, and gives them back. */
static bool use_text(const char *text, size_t size)
{
    static moec_bytes tables;
    static tokenizer *tokens;
    if (!tokens)
        tokens = fuzz_byte_tokenizer(ADDED, &tables);
    moec_bytes decoded = {0};
    bool accepted = encode_and_decode(tokens, text, size, &decoded);
    FUZZ_EXPECT(accepted == fuzz_is_utf8(text, size));
    FUZZ_EXPECT(!accepted ||
                (decoded.size == size && memcmp(bytes_text(&decoded), text, size) == 0));
    bytes_free(&decoded);
    return accepted;
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    if (size == 0)
        return false;
    const char *rest = (const char *)data + 1;
    if (data[0] % INPUT_KINDS == INPUT_JSON)
        return use_json(rest, size - 1);
    if (data[0] % INPUT_KINDS == INPUT_TABLES)
        return use_tables(rest, size - 1);
    return use_text(rest, size - 1);
}

bool fuzz_seed(size_t index, moec_bytes *out_input)
{
    static const uint8_t kinds[] = {INPUT_JSON, INPUT_JSON, INPUT_TABLES, INPUT_TABLES, INPUT_TEXT};
    if (index >= MOEC_COUNT(kinds))
        return false;
    moec_bytes json = {0};
    moec_bytes tables = {0};
    if (index % 2 == 0)
        fuzz_append_json(&json, RICH_JSON);
    else
        fuzz_byte_tokenizer_json(ADDED, &json);
    FUZZ_EXPECT(build_tables(json.data, json.size, &tables));
    const moec_bytes *content = kinds[index] == INPUT_JSON ? &json : &tables;
    bytes_append(out_input, &kinds[index], 1);
    if (kinds[index] == INPUT_TEXT)
        bytes_append_text(out_input, TEXT);
    else
        bytes_append(out_input, content->data, content->size);
    bytes_free(&json);
    bytes_free(&tables);
    return true;
}
