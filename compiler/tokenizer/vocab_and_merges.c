#include "compiler/tokenizer/vocab_and_merges.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/checkpoint/config.h"
#include "compiler/tokenizer/tiktoken.h"
#include "runtime/base/file.h"

static const char END_OF_TEXT[] = "<|endoftext|>";

typedef struct {
    const char *name;
    const char *normalizer; /* JSON. */
    const char *pattern;    /* It splits before ByteLevel. NULL: that has its own pattern. */
    const char
        *usual_tokens[3]; /* The keys whose token is END_OF_TEXT unless they say otherwise. */
    /* If it is not 0, the model is in tiktoken.model, and so many special ids follow it. */
    int reserved_ids;
} tokenizer_class;

/* Kimi's pattern names the script Han, and takes it out of two classes of letters. PCRE2 reads the
 * first differently and lacks the second, so both are spelled out. */
#define HAN                                                                                        \
    "\\x{2E80}-\\x{2E99}\\x{2E9B}-\\x{2EF3}\\x{2F00}-\\x{2FD5}"                                    \
    "\\x{3005}\\x{3007}\\x{3021}-\\x{3029}"                                                        \
    "\\x{3038}-\\x{303B}\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}"                                    \
    "\\x{F900}-\\x{FA6D}\\x{FA70}-\\x{FAD9}\\x{16FE2}-\\x{16FE3}"                                  \
    "\\x{16FF0}-\\x{16FF1}\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2B739}"                              \
    "\\x{2B740}-\\x{2B81D}\\x{2B820}-\\x{2CEA1}\\x{2CEB0}-\\x{2EBE0}"                              \
    "\\x{2EBF0}-\\x{2EE5D}\\x{2F800}-\\x{2FA1D}\\x{30000}-\\x{3134A}"                              \
    "\\x{31350}-\\x{323AF}"
#define NO_LETTER_OR_MARK "\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}"
#define UPPER "[^\\p{Ll}" NO_LETTER_OR_MARK HAN "]"
#define LOWER "[^\\p{Lu}\\p{Lt}" NO_LETTER_OR_MARK HAN "]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define SIGNS_OR_SPACES " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const tokenizer_class CLASSES[] = {
    {.name = "Qwen2Tokenizer",
     .normalizer = "{\"type\":\"NFC\"}",
     .pattern = CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SIGNS_OR_SPACES,
     .usual_tokens = {"eos_token", "unk_token", "pad_token"}},
    {.name = "GPT2Tokenizer",
     .normalizer = "null",
     .usual_tokens = {"bos_token", "eos_token", "unk_token"}},
    {.name = "TikTokenTokenizer",
     .normalizer = "null",
     .pattern = "[" HAN "]+|" LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER
                "*" CONTRACTION "?|\\p{N}{1,3}|" SIGNS_OR_SPACES,
     .reserved_ids = 256},
};

/* The files, each NULL if it is absent. */
typedef struct {
    const tokenizer_class *class;
    cJSON *model_config;
    cJSON *settings;
    cJSON *special_tokens;
    cJSON *added_ids;
    cJSON *vocab;
    moec_bytes merges;
    cJSON *added; /* The list that is being made. */
} conversion;

static const tokenizer_class *find_class(const conversion *self)
{
    const char *name = cJSON_GetStringValue(json_member(self->settings, "tokenizer_class"));
    const char *type = cJSON_GetStringValue(json_member(self->model_config, "model_type"));
    if (!name && type && strncmp(type, "qwen", strlen("qwen")) == 0)
        name = "Qwen2Tokenizer";
    /* The name may end in Fast. */
    for (size_t row = 0; name && row < MOEC_COUNT(CLASSES); row++) {
        if (strncmp(name, CLASSES[row].name, strlen(CLASSES[row].name)) == 0)
            return &CLASSES[row];
    }
    return NULL;
}

static moec_status read_model(conversion *self, const char *folder, moec_error *err)
{
    bool is_tiktoken = self->class->reserved_ids > 0;
    if (!is_tiktoken)
        MOEC_TRY(config_read_optional(folder, "vocab.json", &self->vocab, err));
    if (!is_tiktoken && !self->vocab)
        return moec_fail(err, MOEC_NOT_FOUND, "%s has no tokenizer.json or vocab.json", folder);
    moec_bytes path = {0};
    bytes_format(&path, "%s/%s", folder, is_tiktoken ? "tiktoken.model" : "merges.txt");
    moec_status status = bytes_check(&path, err);
    if (status == MOEC_OK)
        status = is_tiktoken ? tiktoken_read(path.data, &self->vocab, &self->merges, err)
                             : file_read(path.data, &self->merges, err);
    if (status == MOEC_BAD_INPUT && is_tiktoken)
        moec_error_prefix(err, "%s", path.data);
    bytes_free(&path);
    return status;
}

static moec_status read_files(conversion *self, const char *folder, moec_error *err)
{
    MOEC_TRY(config_read_optional(folder, "config.json", &self->model_config, err));
    MOEC_TRY(config_read_optional(folder, "tokenizer_config.json", &self->settings, err));
    self->class = find_class(self);
    if (!self->class)
        return moec_fail(err, MOEC_NOT_FOUND, "%s: this tokenizer_class needs tokenizer.json",
                         folder);
    MOEC_TRY(read_model(self, folder, err));
    /* Settings that list the added tokens have taken the place of these two files. */
    if (json_member(self->settings, "added_tokens_decoder"))
        return MOEC_OK;
    MOEC_TRY(config_read_optional(folder, "special_tokens_map.json", &self->special_tokens, err));
    return config_read_optional(folder, "added_tokens.json", &self->added_ids, err);
}

/* A token is given as its text, or as an object with `content`. NULL for anything else. */
static const char *content_of(const cJSON *token)
{
    return cJSON_GetStringValue(cJSON_IsObject(token) ? json_member(token, "content") : token);
}

/* False when memory ran out. */
static bool add_token(conversion *self, const cJSON *given, const char *content, double id)
{
    cJSON *token = cJSON_IsObject(given) ? cJSON_Duplicate(given, true) : cJSON_CreateObject();
    cJSON_DeleteItemFromObjectCaseSensitive(token, "id");
    if (!cJSON_AddItemToArray(self->added, token))
        return false;
    return (json_member(token, "content") || cJSON_AddStringToObject(token, "content", content)) &&
           cJSON_AddNumberToObject(token, "id", id);
}

static double id_of(const cJSON *token)
{
    return cJSON_GetNumberValue(json_member(token, "id"));
}

/* They are numbered in the order of the list. cJSON_InsertItemInArray is of no use here, since in
 * Debian 12 it drops the item. */
static void sort_by_id(cJSON *tokens)
{
    for (int unsorted = cJSON_GetArraySize(tokens); unsorted > 0; unsorted--) {
        cJSON *lowest = tokens->child;
        cJSON *token = lowest;
        for (int place = 1; place < unsorted; place++) {
            token = token->next;
            lowest = id_of(token) < id_of(lowest) ? token : lowest;
        }
        cJSON_AddItemToArray(tokens, cJSON_DetachItemViaPointer(tokens, lowest));
    }
}

/* The ids that the settings do not name still take their places. False when memory ran out. */
static bool add_reserved_tokens(conversion *self)
{
    int first = cJSON_GetArraySize(self->vocab);
    for (int id = first; id < first + self->class->reserved_ids; id++) {
        char text[48];
        snprintf(text, sizeof text, "%d", id);
        if (json_member(json_member(self->settings, "added_tokens_decoder"), text))
            continue;
        snprintf(text, sizeof text, "<|reserved_token_%d|>", id);
        if (!add_token(self, NULL, text, id) ||
            !cJSON_AddTrueToObject(self->added->child->prev, "special"))
            return false;
    }
    return true;
}

static bool add_numbered_tokens(conversion *self)
{
    bool is_whole = add_reserved_tokens(self);
    const cJSON *entry = NULL;
    const cJSON *by_id = json_member(self->settings, "added_tokens_decoder");
    cJSON_ArrayForEach(entry, by_id)
    {
        if (entry->string && content_of(entry))
            is_whole &=
                add_token(self, entry, content_of(entry), (double)strtol(entry->string, NULL, 10));
    }
    cJSON_ArrayForEach(entry, self->added_ids)
    {
        is_whole &= add_token(self, NULL, entry->string, entry->valueint);
    }
    if (is_whole)
        sort_by_id(self->added);
    return is_whole;
}

/* Makes a token special, and adds it if it is not listed yet. False when memory ran out. */
static bool make_special(conversion *self, const cJSON *given, const char *content)
{
    if (!content)
        return true;
    cJSON *token = self->added->child;
    while (token && strcmp(content_of(token) ? content_of(token) : "", content) != 0)
        token = token->next;
    if (!token && !add_token(self, given, content, 0))
        return false;
    token = token ? token : self->added->child->prev;
    cJSON_DeleteItemFromObjectCaseSensitive(token, "special");
    return cJSON_AddTrueToObject(token, "special");
}

/* Even a null counts as given. */
static const cJSON *setting(const conversion *self, const char *key)
{
    const cJSON *given = cJSON_GetObjectItemCaseSensitive(self->special_tokens, key);
    return given ? given : cJSON_GetObjectItemCaseSensitive(self->settings, key);
}

static const char *named_token(const conversion *self, const char *key)
{
    for (size_t row = 0; row < MOEC_COUNT(self->class->usual_tokens); row++) {
        const char *usual = self->class->usual_tokens[row];
        if (usual && !setting(self, key) && strcmp(key, usual) == 0)
            return END_OF_TEXT;
    }
    return content_of(setting(self, key));
}

static bool add_special_tokens(conversion *self)
{
    static const char *const NAMED[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    static const char *const LISTS[] = {"additional_special_tokens", "extra_special_tokens"};
    bool is_whole = true;
    for (size_t row = 0; row < MOEC_COUNT(NAMED); row++)
        is_whole &= make_special(self, setting(self, NAMED[row]), named_token(self, NAMED[row]));
    for (size_t row = 0; row < MOEC_COUNT(LISTS); row++) {
        const cJSON *list = setting(self, LISTS[row]);
        for (const cJSON *token = list ? list->child : NULL; token; token = token->next)
            is_whole &= make_special(self, token, content_of(token));
    }
    return is_whole;
}

static void write_merges(const moec_bytes *merges, moec_bytes *out_json)
{
    for (const char *line = bytes_text(merges); *line; line += strspn(line, "\r\n")) {
        size_t size = strcspn(line, "\r\n");
        if (size > 0) {
            json_write_comma(out_json);
            json_write_text(line, size, out_json);
        }
        line += size;
    }
}

/* The token's id in the vocabulary, or else among the added tokens. */
static int find_id(const conversion *self, const char *content)
{
    const cJSON *known = json_member(self->vocab, content);
    int id = known ? known->valueint : cJSON_GetArraySize(self->vocab);
    for (const cJSON *token = self->added->child; !known && token; token = token->next) {
        if (strcmp(content_of(token), content) == 0)
            break;
        id += !json_member(self->vocab, content_of(token));
    }
    return id;
}

static void write_framing(const conversion *self, moec_bytes *out_json)
{
    const char *bos = named_token(self, "bos_token");
    const char *eos = named_token(self, "eos_token");
    bool adds_bos = bos && cJSON_IsTrue(json_member(self->settings, "add_bos_token"));
    bool adds_eos = eos && cJSON_IsTrue(json_member(self->settings, "add_eos_token"));
    bytes_format(out_json,
                 "{\"type\":\"TemplateProcessing\",\"single\":[%s{\"Sequence\":{}}%s],"
                 "\"special_tokens\":{\"bos\":{\"ids\":[%d]},\"eos\":{\"ids\":[%d]}}}",
                 adds_bos ? "{\"SpecialToken\":{\"id\":\"bos\"}}," : "",
                 adds_eos ? ",{\"SpecialToken\":{\"id\":\"eos\"}}" : "",
                 adds_bos ? find_id(self, bos) : 0, adds_eos ? find_id(self, eos) : 0);
}

static void write_tokenizer(const conversion *self, moec_bytes *out_json)
{
    const tokenizer_class *class = self->class;
    bool adds_space = cJSON_IsTrue(json_member(self->settings, "add_prefix_space"));
    bytes_format(out_json,
                 "{\"normalizer\":%s,\"decoder\":{\"type\":\"ByteLevel\"},"
                 "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[",
                 class->normalizer);
    if (class->pattern) {
        bytes_append_text(out_json,
                          "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":");
        json_write_text(class->pattern, strlen(class->pattern), out_json);
        bytes_append_text(out_json, "}},");
    }
    bytes_format(out_json, "{\"type\":\"ByteLevel\",\"add_prefix_space\":%s,\"use_regex\":%s}]},",
                 adds_space ? "true" : "false", class->pattern ? "false" : "true");
    bytes_append_text(out_json, "\"post_processor\":");
    write_framing(self, out_json);
    bytes_append_text(out_json, ",\"added_tokens\":");
    json_print(self->added, out_json);
    bytes_format(out_json, ",\"model\":{\"type\":\"BPE\",\"ignore_merges\":%s,\"vocab\":",
                 class->reserved_ids > 0 ? "true" : "false");
    json_print(self->vocab, out_json);
    bytes_append_text(out_json, ",\"merges\":[");
    write_merges(&self->merges, out_json);
    bytes_append_text(out_json, "]}}");
}

moec_status vocab_and_merges_convert(const char *folder, moec_bytes *out_json, moec_error *err)
{
    conversion self = {.added = cJSON_CreateArray()};
    moec_status status = read_files(&self, folder, err);
    if (status == MOEC_OK &&
        !(self.added && add_numbered_tokens(&self) && add_special_tokens(&self)))
        status = moec_out_of_memory(err);
    if (status == MOEC_OK) {
        write_tokenizer(&self, out_json);
        status = bytes_check(out_json, err);
    }
    cJSON *trees[] = {self.model_config, self.settings, self.special_tokens,
                      self.added_ids,    self.vocab,    self.added};
    for (size_t index = 0; index < MOEC_COUNT(trees); index++)
        cJSON_Delete(trees[index]);
    bytes_free(&self.merges);
    return status;
}
