#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utf8proc.h>

#include "compiler/tokenizer/tables.h"
#include "runtime/base/file.h"

void fuzz_fail(const char *claim, const char *file, int line)
{
    fprintf(stderr, "%s:%d: this is false: %s\n", file, line, claim);
    abort();
}

bool fuzz_accepted(moec_status status, const moec_error *err)
{
    FUZZ_EXPECT(status != MOEC_INTERNAL);
    FUZZ_EXPECT(status == MOEC_OK || err->message[0] != '\0');
    return status == MOEC_OK;
}

bool fuzz_is_utf8(const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        utf8proc_int32_t character = 0;
        utf8proc_ssize_t length =
            utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(size - at), &character);
        if (length <= 0)
            return false;
        at += (size_t)length;
    }
    return true;
}

void fuzz_append_json(moec_bytes *out_json, const char *text)
{
    for (; *text; text++)
        bytes_append(out_json, *text == '`' ? "\"" : text, 1);
}

void fuzz_byte_tokenizer_json(const char *const *added, moec_bytes *out_json)
{
    fuzz_append_json(out_json, "{`decoder`:{`type`:`ByteLevel`},`pre_tokenizer`:{`type`:"
                               "`ByteLevel`,`add_prefix_space`:false},`added_tokens`:[");
    for (int index = 0; added[index]; index++)
        bytes_format(out_json, "%s{\"id\":%d,\"content\":\"%s\",\"special\":%s}", index ? "," : "",
                     256 + index, added[index], added[index][1] == '|' ? "true" : "false");
    fuzz_append_json(out_json, "],`model`:{`type`:`BPE`,`merges`:[],`vocab`:{");
    int next_substitute = 256;
    for (int byte = 0; byte < 256; byte++) {
        bool is_visible = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
        int letter = is_visible ? byte : next_substitute++;
        bytes_format(out_json, "%s\"\\u%04x\":%d", byte ? "," : "", letter, byte);
    }
    bytes_append_text(out_json, "}}}");
}

tokenizer *fuzz_byte_tokenizer(const char *const *added, moec_bytes *out_tables)
{
    moec_bytes json = {0};
    fuzz_byte_tokenizer_json(added, &json);
    moec_error err;
    int32_t id_limit = 0;
    tokenizer *tokens = NULL;
    FUZZ_EXPECT(tokenizer_build_tables_from_json(json.data, json.size, out_tables, &id_limit,
                                                 &err) == MOEC_OK);
    FUZZ_EXPECT(tokenizer_open(out_tables->data, out_tables->size, &tokens, &err) == MOEC_OK);
    bytes_free(&json);
    return tokens;
}

int fuzz_file(const void *data, size_t size)
{
    static int descriptor = -1;
    if (descriptor < 0)
        descriptor = memfd_create("input", MFD_CLOEXEC);
    moec_error err;
    FUZZ_EXPECT(ftruncate(descriptor, (off_t)size) == 0);
    FUZZ_EXPECT(file_write_at(descriptor, "input", 0, data, size, &err) == MOEC_OK);
    return descriptor;
}
