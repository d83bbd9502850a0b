#include "compiler/tokenizer/chat_settings.h"

#include <string.h>

#include "compiler/tokenizer/own_templates.h"
#include "runtime/base/file.h"
#include "runtime/base/json.h"
#include "runtime/chat/jinja/jinja.h"

/* The special tokens that transformers hands to templates. */
static const char *const token_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};

typedef struct {
    const char *folder;
    const char *own_template; /* May be NULL. */
    moec_bytes path;          /* Of the file that was asked for last. */
    cJSON *settings;
} collector;

static moec_status name_file(collector *collect, const char *name, moec_error *err)
{
    bytes_truncate(&collect->path, 0);
    bytes_format(&collect->path, "%s/%s", collect->folder, name);
    return bytes_check(&collect->path, err);
}

/* A file that does not exist gives NULL. */
static moec_status read_optional_json(collector *collect, const char *name, cJSON **out_root,
                                      moec_error *err)
{
    *out_root = NULL;
    MOEC_TRY(name_file(collect, name, err));
    moec_status status = json_read_file(collect->path.data, out_root, err);
    return status == MOEC_NOT_FOUND ? MOEC_OK : status;
}

static moec_status add_text(cJSON *object, const char *key, const moec_bytes *text, moec_error *err)
{
    MOEC_TRY(bytes_check(text, err));
    cJSON *value = json_create_text(bytes_text(text), text->size);
    if (cJSON_AddItemToObject(object, key, value))
        return MOEC_OK;
    cJSON_Delete(value);
    return moec_out_of_memory(err);
}

/* Parses it now, so that a plan never holds a template that cannot be loaded. */
static moec_status add_template(collector *collect, const char *key, const moec_bytes *source,
                                moec_error *err)
{
    if (strspn(bytes_text(source), " \t\r\n") == source->size)
        return moec_fail(err, MOEC_UNSUPPORTED, "%s: the chat template is empty",
                         collect->path.data);
    jinja_template *parsed = NULL;
    moec_status status = jinja_parse(bytes_text(source), source->size, &parsed, err);
    jinja_template_free(parsed);
    if (status == MOEC_OK)
        return add_text(collect->settings, key, source, err);
    moec_error_prefix(err, "%s: the chat template", collect->path.data);
    return status == MOEC_NO_MEMORY ? status : MOEC_UNSUPPORTED;
}

static moec_status add_stored_template(collector *collect, const char *key, const cJSON *stored,
                                       moec_error *err)
{
    if (!cJSON_IsString(stored))
        return moec_fail(err, MOEC_BAD_INPUT,
                         "%s: chat_template is neither a string nor a list with a default",
                         collect->path.data);
    moec_bytes source = {0};
    json_text(stored->valuestring, &source);
    moec_status status = add_template(collect, key, &source, err);
    bytes_free(&source);
    return status;
}

static const cJSON *find_named(const cJSON *templates, const char *wanted)
{
    for (const cJSON *entry = templates->child; entry; entry = entry->next) {
        const char *name = cJSON_GetStringValue(json_member(entry, "name"));
        if (name && strcmp(name, wanted) == 0)
            return json_member(entry, "template");
    }
    return NULL;
}

static moec_status add_templates_of(collector *collect, const cJSON *root, moec_error *err)
{
    const cJSON *stored = json_member(root, "chat_template");
    if (!stored)
        return MOEC_NOT_FOUND;
    if (!cJSON_IsArray(stored))
        return add_stored_template(collect, "template", stored, err);
    MOEC_TRY(add_stored_template(collect, "template", find_named(stored, "default"), err));
    const cJSON *for_tools = find_named(stored, "tool_use");
    return for_tools ? add_stored_template(collect, "tool_template", for_tools, err) : MOEC_OK;
}

static moec_status add_template_file(collector *collect, const char *key, const char *name,
                                     moec_error *err)
{
    MOEC_TRY(name_file(collect, name, err));
    moec_bytes source = {0};
    moec_status status = file_read(collect->path.data, &source, err);
    if (status == MOEC_OK)
        status = add_template(collect, key, &source, err);
    bytes_free(&source);
    return status;
}

/* transformers saves a list of named templates as one file for each. */
static moec_status add_template_files(collector *collect, moec_error *err)
{
    MOEC_TRY(add_template_file(collect, "template", "chat_template.jinja", err));
    moec_status status = add_template_file(collect, "tool_template",
                                           "additional_chat_templates/tool_use.jinja", err);
    return status == MOEC_NOT_FOUND ? MOEC_OK : status;
}

static moec_status add_templates(collector *collect, moec_error *err)
{
    static const char *const holders[] = {"tokenizer_config.json", "chat_template.json"};
    moec_status status = add_template_files(collect, err);
    for (size_t row = 0; row < MOEC_COUNT(holders) && status == MOEC_NOT_FOUND; row++) {
        cJSON *root = NULL;
        MOEC_TRY(read_optional_json(collect, holders[row], &root, err));
        status = add_templates_of(collect, root, err);
        cJSON_Delete(root);
    }
    if (status != MOEC_NOT_FOUND)
        return status;
    if (!collect->own_template)
        return moec_fail(err, status, "%s has no chat template", collect->folder);
    return cJSON_AddStringToObject(collect->settings, "template", collect->own_template)
               ? MOEC_OK
               : moec_out_of_memory(err);
}

/* Adds the tokens that the file names and `variables` still lacks. */
static moec_status add_tokens(collector *collect, const char *file, cJSON *variables,
                              moec_error *err)
{
    cJSON *root = NULL;
    moec_status status = read_optional_json(collect, file, &root, err);
    for (size_t row = 0; row < MOEC_COUNT(token_names) && status == MOEC_OK; row++) {
        const cJSON *token = json_member(root, token_names[row]);
        if (cJSON_IsObject(token))
            token = json_member(token, "content");
        if (cJSON_IsString(token) && !json_member(variables, token_names[row]) &&
            !cJSON_AddStringToObject(variables, token_names[row], token->valuestring))
            status = moec_out_of_memory(err);
    }
    cJSON_Delete(root);
    return status;
}

static moec_status collect_all(collector *collect, moec_bytes *out_settings, moec_error *err)
{
    cJSON *variables = cJSON_AddObjectToObject(collect->settings, "variables");
    if (!variables)
        return moec_out_of_memory(err);
    MOEC_TRY(add_templates(collect, err));
    MOEC_TRY(add_tokens(collect, "tokenizer_config.json", variables, err));
    MOEC_TRY(add_tokens(collect, "special_tokens_map.json", variables, err));
    json_print(collect->settings, out_settings);
    return bytes_check(out_settings, err);
}

moec_status chat_settings_build(const char *folder, const char *family, moec_bytes *out_settings,
                                moec_error *err)
{
    collector collect = {
        .folder = folder, .own_template = own_template(family), .settings = cJSON_CreateObject()};
    moec_status status =
        collect.settings ? collect_all(&collect, out_settings, err) : moec_out_of_memory(err);
    cJSON_Delete(collect.settings);
    bytes_free(&collect.path);
    return status;
}
