#include "tests/text/fixtures.h"

#include "compiler/tokenizer/tables.h"
#include "runtime/base/numbers.h"
#include "runtime/text/characters.h"

#define LEAD "[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?"
#define UPPER "[\\\\p{Lu}\\\\p{Lt}\\\\p{Lm}\\\\p{Lo}\\\\p{M}]"
#define LOWER "[\\\\p{Ll}\\\\p{Lm}\\\\p{Lo}\\\\p{M}]"
#define CONTRACTION "(?i:\\u0027(?:s|t|re|ve|m|ll|d))?"
#define WORD LEAD UPPER "*" LOWER "+" CONTRACTION "|" LEAD UPPER "+" LOWER "*" CONTRACTION

static const char *const PIPELINES[FIXTURE_KINDS] = {
    [BYTE_LEVEL] =
        "'normalizer':null,'pre_tokenizer':{'type':'Sequence','pretokenizers':["
        "{'type':'Split','behavior':'Isolated','pattern':{'Regex':'" WORD "|\\\\p{N}{1,3}|"
        " ?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n/]*|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+'}},"
        "{'type':'ByteLevel','add_prefix_space':false,'use_regex':false}]},"
        "'decoder':{'type':'ByteLevel'},",
    [BYTE_FALLBACK] =
        "'normalizer':{'type':'Sequence','normalizers':[{'type':'Prepend','prepend':'▁'},"
        "{'type':'Replace','pattern':{'String':' '},'content':'▁'}]},"
        "'decoder':{'type':'Sequence','decoders':["
        "{'type':'Replace','pattern':{'String':'▁'},'content':' '},{'type':'ByteFallback'},"
        "{'type':'Fuse'},{'type':'Strip','content':' ','start':1,'stop':0}]},",
};

static const char ADDED_TOKENS[] =
    "'added_tokens':[{'content':'<s>','special':true,'normalized':false},"
    "{'content':'<think>','special':false,'normalized':false},"
    "{'content':'</s>','special':true,'normalized':true}],"
    "'post_processor':{'type':'TemplateProcessing',"
    "'single':[{'SpecialToken':{'id':'<s>'}},{'Sequence':{'id':'A'}}],"
    "'special_tokens':{'<s>':{'ids':[263]}}},";

static void append_model(fixture_kind kind, moec_bytes *json)
{
    bytes_format(json, "'model':{'type':'BPE','ignore_merges':false,'byte_fallback':%s,'vocab':{",
                 kind == BYTE_FALLBACK ? "true" : "false");
    int next_substitute = 256;
    for (int byte = 0; byte < 256; byte++) {
        bool prints = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
        if (kind == BYTE_FALLBACK)
            bytes_format(json, "'<0x%02X>':%d,", byte, byte);
        else
            bytes_format(json, "'\\u%04x':%d,", prints ? byte : next_substitute++, byte);
    }
    bytes_append_text(json, "'aa':256,'ab':257,'aaaa':258,'ba':259,'▁':260,");
    bytes_append_text(json, kind == BYTE_FALLBACK ? "'a':261,'b':262" : "'xx':261,'yy':262");
    bytes_append_text(json, "},'merges':['a b','a a','aa aa']}");
}

moec_bytes fixture_json(fixture_kind kind, const char *old, const char *replacement)
{
    moec_bytes plain = {0};
    bytes_format(&plain, "{%s%s", PIPELINES[kind], ADDED_TOKENS);
    append_model(kind, &plain);
    bytes_append_text(&plain, "}");
    const char *text = bytes_text(&plain);
    const char *found = old ? strstr(text, old) : NULL;
    assert_true(found || !old);
    moec_bytes json = {0};
    if (found)
        bytes_format(&json, "%.*s%s%s", (int)(found - text), text, replacement,
                     found + strlen(old));
    else
        bytes_append_text(&json, text);
    bytes_free(&plain);
    for (size_t at = 0; at < json.size; at++) {
        if (json.data[at] == '\'')
            json.data[at] = '"';
    }
    return json;
}

fixture fixture_open(fixture_kind kind, const char *old, const char *replacement)
{
    fixture opened = {0};
    moec_bytes json = fixture_json(kind, old, replacement);
    moec_error err = {0};
    int32_t id_limit = 0;
    if (tokenizer_build_tables_from_json(json.data, json.size, &opened.tables, &id_limit, &err) !=
            MOEC_OK ||
        tokenizer_open(opened.tables.data, opened.tables.size, &opened.tokens, &err) != MOEC_OK)
        fail_msg("%s", err.message);
    assert_int_equal(id_limit, ID_LIMIT);
    bytes_free(&json);
    return opened;
}

void fixture_close(fixture *opened)
{
    tokenizer_close(opened->tokens);
    bytes_free(&opened->tables);
}

token_list fixture_encode(const fixture *opened, const char *text, size_t size,
                          const encode_options *options)
{
    token_list list = {0};
    moec_error err = {0};
    if (tokenizer_encode(opened->tokens, text, size, options, &list, &err) != MOEC_OK)
        fail_msg("%s", err.message);
    return list;
}

moec_bytes fixture_decode(const tokenizer *tokens, const int32_t *ids, size_t count, bool continues)
{
    moec_bytes text = {0};
    text_stream stream = text_stream_start(tokens, continues);
    for (size_t index = 0; index < count; index++) {
        size_t before = text.size;
        text_stream_push(&stream, ids[index], &text);
        text_span added = span_slice(span_of_bytes(&text), before, text.size);
        assert_int_equal(span_valid_size(added), added.size);
    }
    text_stream_finish(&stream, &text);
    return text;
}

uint32_t random_below(uint64_t *state, size_t limit)
{
    return (uint32_t)(mix_bits((*state)++) % limit);
}

void assert_message_has(const moec_error *err, const char *part)
{
    if (!strstr(err->message, part))
        fail_msg("\"%s\" is not in \"%s\"", part, err->message);
}
