/* tiktoken has no list of merges: it joins any two neighbours that make a token, the lowest rank
 * first. So every way of cutting a token into two others becomes a merge. */
#include "compiler/tokenizer/tiktoken.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/file.h"
#include "runtime/text/characters.h"

enum {
    MAX_BASE64_SIZE = 4096
};

/* The byte-level alphabet keeps visible bytes, and numbers the others from U+0100. */
static void spell_byte(uint8_t byte, moec_bytes *out_name)
{
    int character = byte <= ' '                  ? 0x100 + byte
                    : byte >= 127 && byte <= 160 ? 0x121 + (byte - 127)
                    : byte == 173                ? 0x143
                                                 : byte;
    if (character < 0x80)
        bytes_append(out_name, &(uint8_t){character}, 1);
    else
        bytes_append(out_name, (uint8_t[]){0xC0 | character >> 6, 0x80 | (character & 0x3F)}, 2);
}

/* False if the text is not base64. */
static bool spell_token(const char *base64, size_t size, moec_bytes *out_name)
{
    unsigned char bytes[MAX_BASE64_SIZE];
    if (size < 4 || size > MAX_BASE64_SIZE)
        return false;
    int count = EVP_DecodeBlock(bytes, (const unsigned char *)base64, (int)size);
    count -= (base64[size - 1] == '=') + (base64[size - 2] == '=');
    bytes_truncate(out_name, 0);
    for (int i = 0; i < count; i++)
        spell_byte(bytes[i], out_name);
    return count > 0;
}

static moec_status read_tokens(const char *text, cJSON *vocab, moec_bytes *name, moec_error *err)
{
    for (long rank = 0; *text; rank++, text += strspn(text, "\r\n")) {
        size_t size = strcspn(text, " \r\n");
        char *end = NULL;
        if (text[size] != ' ' || !spell_token(text, size, name) ||
            strtol(text + size, &end, 10) != rank || end == text + size)
            return moec_fail(err, MOEC_BAD_INPUT,
                             "line %ld must be a token in base64, and then the rank %ld", rank + 1,
                             rank);
        if (name->failed || !cJSON_AddNumberToObject(vocab, bytes_text(name), (double)rank))
            return moec_out_of_memory(err);
        text = end;
    }
    return MOEC_OK;
}

static int compare_names(const void *a, const void *b)
{
    const text_span *first = a;
    const text_span *second = b;
    if (first->size != second->size)
        return first->size < second->size ? -1 : 1;
    return memcmp(first->data, second->data, first->size);
}

static moec_status write_merges(const cJSON *vocab, moec_bytes *out_merges, moec_error *err)
{
    text_span *names = calloc((size_t)cJSON_GetArraySize(vocab) + 1, sizeof *names);
    if (!names)
        return moec_out_of_memory(err);
    size_t count = 0;
    for (const cJSON *token = vocab->child; token; token = token->next)
        names[count++] = (text_span){token->string, strlen(token->string)};
    qsort(names, count, sizeof *names, compare_names);
    for (const cJSON *token = vocab->child; token; token = token->next) {
        size_t size = strlen(token->string);
        for (size_t cut = 1; cut < size; cut++) {
            text_span left = {token->string, cut};
            text_span right = {token->string + cut, size - cut};
            if (bsearch(&left, names, count, sizeof *names, compare_names) &&
                bsearch(&right, names, count, sizeof *names, compare_names))
                bytes_format(out_merges, "%.*s %s\n", (int)cut, left.data, right.data);
        }
    }
    free(names);
    return bytes_check(out_merges, err);
}

moec_status tiktoken_read(const char *path, cJSON **out_vocab, moec_bytes *out_merges,
                          moec_error *err)
{
    moec_bytes text = {0};
    moec_bytes name = {0};
    *out_vocab = cJSON_CreateObject();
    moec_status status = *out_vocab ? file_read(path, &text, err) : moec_out_of_memory(err);
    if (status == MOEC_OK)
        status = read_tokens(bytes_text(&text), *out_vocab, &name, err);
    if (status == MOEC_OK)
        status = write_merges(*out_vocab, out_merges, err);
    bytes_free(&name);
    bytes_free(&text);
    return status;
}
