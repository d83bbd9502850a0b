#include "compiler/tokenizer/tables.h"

#include "compiler/tokenizer/tables_draft.h"
#include "compiler/tokenizer/vocab_and_merges.h"
#include "runtime/base/file.h"
#include "runtime/base/numbers.h"

enum {
    /* Real files have some tens of megabytes. This keeps every offset within 32 bits. */
    MAX_FILE_BYTES = 512 << 20
};

/* First, so that a tokenizer of another kind is refused as such. */
static moec_status check_model_type(tables_draft *draft, const cJSON *model, moec_error *err)
{
    (void)draft;
    if (!cJSON_IsObject(model))
        return moec_fail(err, MOEC_BAD_INPUT, "missing or not an object");
    const char *type = draft_text(model, "type");
    /* The oldest files name no type. */
    if (strcmp(type, "BPE") == 0 || (type[0] == '\0' && json_member(model, "merges")))
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED, "the type \"%s\" is not supported; only BPE is", type);
}

static const struct {
    const char *key;
    draft_part_reader *read;
} STAGES[] = {
    {"model", check_model_type},
    {"normalizer", draft_read_normalizer},
    {"pre_tokenizer", draft_read_pre_tokenizer},
    {"decoder", draft_read_decoder},
    {"model", draft_read_model},
    {"added_tokens", draft_read_added},
    {"post_processor", draft_read_post_processor},
};

static moec_status run_stages(tables_draft *draft, const cJSON *root, moec_error *err)
{
    for (size_t index = 0; index < MOEC_COUNT(STAGES); index++) {
        moec_status status = STAGES[index].read(draft, json_member(root, STAGES[index].key), err);
        if (status != MOEC_OK) {
            moec_error_prefix(err, "%s", STAGES[index].key);
            return status;
        }
    }
    return bytes_check(&draft->scratch, err);
}

static moec_status join_sections(tables_draft *draft, moec_bytes *out_tables, moec_error *err)
{
    tables_header *header = &draft->header;
    uint64_t size = sizeof *header;
    for (tables_section section = 0; section < SECTION_COUNT; section++) {
        MOEC_TRY(bytes_check(&draft->sections[section], err));
        header->sections[section].offset = (uint32_t)size;
        header->sections[section].count = (uint32_t)draft_count(draft, section);
        size = round_up(size + draft->sections[section].size, TABLES_ALIGNMENT);
    }
    if (size > UINT32_MAX)
        return moec_fail(err, MOEC_UNSUPPORTED, "the tables would be larger than 4 GiB");
    header->size = (uint32_t)size;
    char *tables = bytes_extend(out_tables, size);
    if (!tables)
        return moec_out_of_memory(err);
    memcpy(tables, header, sizeof *header);
    for (tables_section section = 0; section < SECTION_COUNT; section++)
        memcpy(tables + header->sections[section].offset, bytes_text(&draft->sections[section]),
               draft->sections[section].size);
    return MOEC_OK;
}

static moec_status check_text(text_span json, moec_error *err)
{
    if (json.size > MAX_FILE_BYTES)
        return moec_fail(err, MOEC_UNSUPPORTED, "%zu bytes; the limit is %d", json.size,
                         MAX_FILE_BYTES);
    size_t valid_size = span_valid_size(json);
    if (valid_size < json.size)
        return moec_fail(err, MOEC_BAD_INPUT, "not valid UTF-8 at offset %zu", valid_size);
    return MOEC_OK;
}

moec_status tokenizer_build_tables_from_json(const char *json, size_t size, moec_bytes *out_tables,
                                             int32_t *out_id_limit, moec_error *err)
{
    *out_id_limit = 0;
    MOEC_TRY(check_text((text_span){json, size}, err));
    cJSON *root = NULL;
    MOEC_TRY(json_parse(json, size, &root, err));
    tables_draft draft = {.header = {.magic = TABLES_MAGIC, .version = TABLES_VERSION}};
    moec_status status = run_stages(&draft, root, err);
    if (status == MOEC_OK)
        status = join_sections(&draft, out_tables, err);
    if (status == MOEC_OK)
        *out_id_limit = (int32_t)draft_count(&draft, SECTION_TOKENS);
    draft_free(&draft);
    cJSON_Delete(root);
    return status;
}

moec_status tokenizer_build_tables(const char *folder, moec_bytes *out_tables,
                                   int32_t *out_id_limit, moec_error *err)
{
    *out_id_limit = 0;
    moec_bytes path = {0};
    moec_bytes json = {0};
    bytes_format(&path, "%s/tokenizer.json", folder);
    moec_status status = bytes_check(&path, err);
    if (status == MOEC_OK)
        status = file_read(path.data, &json, err);
    if (status == MOEC_NOT_FOUND) {
        bytes_truncate(&path, 0);
        bytes_format(&path, "%s/vocab.json with merges.txt, or tiktoken.model", folder);
        status = vocab_and_merges_convert(folder, &json, err);
    }
    if (status != MOEC_OK)
        goto done;
    status = tokenizer_build_tables_from_json(bytes_text(&json), json.size, out_tables,
                                              out_id_limit, err);
    if (status != MOEC_OK)
        moec_error_prefix(err, "%s", path.data);
done:
    bytes_free(&json);
    bytes_free(&path);
    return status;
}
