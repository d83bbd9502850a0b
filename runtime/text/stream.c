/* Ids to text. Each longest start of a character that goes no further becomes one U+FFFD, as the
 * Unicode standard recommends. */
#include "runtime/text/internal.h"

static const char REPLACEMENT_CHARACTER[] = "\xEF\xBF\xBD";

/* 0 when no character starts with this byte. */
static int character_size(uint8_t lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    if (lead < 0xE0)
        return 2;
    return lead < 0xF0 ? 3 : 4;
}

static bool continues_held(const text_stream *stream, uint8_t byte)
{
    if (!is_continuation_byte((char)byte))
        return false;
    if (stream->held_count > 1)
        return true;
    /* The second byte tells overlong forms, surrogates and values past U+10FFFF. */
    switch (stream->held[0]) {
    case 0xE0:
        return byte >= 0xA0;
    case 0xED:
        return byte < 0xA0;
    case 0xF0:
        return byte >= 0x90;
    case 0xF4:
        return byte < 0x90;
    default:
        return true;
    }
}

static void push_byte(text_stream *stream, uint8_t byte, moec_bytes *out_text)
{
    if (stream->held_count > 0 && !continues_held(stream, byte))
        text_stream_finish(stream, out_text);
    stream->held[stream->held_count++] = byte;
    int size = character_size(stream->held[0]);
    if (size == 0) {
        text_stream_finish(stream, out_text);
    } else if (size == stream->held_count) {
        bytes_append(out_text, stream->held, stream->held_count);
        stream->held_count = 0;
    }
}

text_stream text_stream_start(const tokenizer *tokens, bool continues)
{
    return (text_stream){.tokens = tokens, .at_start = !continues};
}

void text_stream_push(text_stream *stream, int32_t id, moec_bytes *out_text)
{
    size_t size = 0;
    const char *bytes = tokenizer_token_bytes(stream->tokens, id, &size);
    if (size == 0)
        return;
    uint32_t strip = stream->at_start ? stream->tokens->view.header->strip : STRIP_NOTHING;
    stream->at_start = false;
    for (size_t at = 0; at < size; at++) {
        bool strips = strip == STRIP_FIRST_TOKEN_SPACES || (strip == STRIP_ONE_SPACE && at == 0);
        if (!strips || bytes[at] != ' ')
            push_byte(stream, (uint8_t)bytes[at], out_text);
    }
}

void text_stream_finish(text_stream *stream, moec_bytes *out_text)
{
    if (stream->held_count > 0)
        bytes_append_text(out_text, REPLACEMENT_CHARACTER);
    stream->held_count = 0;
}
