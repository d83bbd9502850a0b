#include "tests/chat/fixture.h"

#include "compiler/tokenizer/chat_settings.h"
#include "compiler/tokenizer/tables.h"
#include "runtime/chat/jinja/text.h"

moec_status fixture_open(const char *folder, chat_fixture *fixture, moec_error *err)
{
    int32_t id_limit = 0;
    MOEC_TRY(tokenizer_build_tables(folder, &fixture->tables, &id_limit, err));
    MOEC_TRY(tokenizer_open(fixture->tables.data, fixture->tables.size, &fixture->tokens, err));
    moec_bytes settings = {0};
    moec_status status = chat_settings_build(folder, NULL, &settings, err);
    if (status == MOEC_OK)
        status = chat_format_open(settings.data, settings.size, &fixture->options, fixture->tokens,
                                  &fixture->format, err);
    bytes_free(&settings);
    return status;
}

void fixture_close(chat_fixture *fixture)
{
    chat_format_close(fixture->format);
    tokenizer_close(fixture->tokens);
    bytes_free(&fixture->tables);
    *fixture = (chat_fixture){0};
}

typedef struct {
    moec_bytes *text;
    int last_part;
} transcript;

static void transcribe(void *context, reply_part part, const char *text, size_t size)
{
    static const char *const marks[] = {"[content]", "[reasoning]", "[tool]", "[arguments]"};
    transcript *written = context;
    bool lacks_call = part == REPLY_TOOL_ARGUMENTS && written->last_part < REPLY_TOOL_NAME;
    if (size == 0 || lacks_call ||
        jinja_find_invalid((jinja_text){.data = text, .size = size}) != JINJA_NOT_FOUND)
        bytes_append_text(written->text, "[BROKEN]");
    if ((int)part != written->last_part || part == REPLY_TOOL_NAME)
        bytes_append_text(written->text, marks[part]);
    written->last_part = (int)part;
    bytes_append(written->text, text, size);
}

moec_status fixture_parse_reply(const chat_fixture *fixture, const token_list *prompt,
                                const token_list *reply, moec_bytes *out_text, moec_error *err)
{
    reply_parser *parser = NULL;
    MOEC_TRY(reply_parser_open(fixture->format, fixture->tokens, &parser, err));
    if (prompt)
        reply_parser_follow(parser, prompt->ids, prompt->count);
    transcript written = {.text = out_text, .last_part = -1};
    moec_status status =
        fixture->expects_calls ? reply_parser_expect_calls(parser, fixture->tools, err) : MOEC_OK;
    for (size_t index = 0; index < reply->count && status == MOEC_OK; index++)
        status = reply_parser_push(parser, reply->ids[index], transcribe, &written, err);
    if (status == MOEC_OK)
        status = reply_parser_finish(parser, transcribe, &written, err);
    reply_parser_close(parser);
    return status;
}
