#include "compiler/hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"

enum {
    SHA1_DIGITS = 40,   /* A small file's ETag: git's hash of "blob SIZE\0" and the content. */
    SHA256_DIGITS = 64, /* A large file's ETag: the hash of the content alone. */
    REREAD_BYTES = 64 * 1024,
};

static const char PARTIAL_SUFFIX[] = ".incomplete";

bool blob_has_hash(const remote_file *file)
{
    return is_hex_digits(file->etag, SHA1_DIGITS) || is_hex_digits(file->etag, SHA256_DIGITS);
}

bool blob_is_whole(const model_cache *cache, const remote_file *file)
{
    struct stat facts;
    return stat(cache_blob_path(cache, file->etag, "").text, &facts) == 0 &&
           (uint64_t)facts.st_size == file->size;
}

uint64_t blob_bytes_present(const model_cache *cache, const remote_file *file)
{
    if (blob_is_whole(cache, file))
        return file->size;
    struct stat facts;
    if (stat(cache_blob_path(cache, file->etag, PARTIAL_SUFFIX).text, &facts) != 0)
        return 0;
    return (uint64_t)facts.st_size <= file->size ? (uint64_t)facts.st_size : 0;
}

static moec_status fail_on_disk(const partial_blob *blob, moec_error *err)
{
    return moec_fail(err, MOEC_IO, "%s: %s", blob->path.text, strerror(errno));
}

static moec_status start_hash(partial_blob *blob, moec_error *err)
{
    bool in_git = is_hex_digits(blob->file->etag, SHA1_DIGITS);
    if (!blob->hash || !EVP_DigestInit_ex(blob->hash, in_git ? EVP_sha1() : EVP_sha256(), NULL))
        return moec_fail(err, MOEC_INTERNAL, "libcrypto cannot start a hash");
    if (in_git) {
        char prefix[32];
        snprintf(prefix, sizeof prefix, "blob %llu", (unsigned long long)blob->file->size);
        EVP_DigestUpdate(blob->hash, prefix, strlen(prefix) + 1);
    }
    blob->size = 0;
    return MOEC_OK;
}

moec_status blob_start_over(partial_blob *blob, moec_error *err)
{
    MOEC_TRY(start_hash(blob, err));
    return ftruncate(blob->descriptor, 0) == 0 ? MOEC_OK : fail_on_disk(blob, err);
}

moec_status blob_open(const model_cache *cache, const remote_file *file, const stop_signal *stop,
                      partial_blob *out_blob, moec_error *err)
{
    *out_blob = (partial_blob){.file = file,
                               .path = cache_blob_path(cache, file->etag, PARTIAL_SUFFIX),
                               .hash = EVP_MD_CTX_new()};
    out_blob->descriptor = open(out_blob->path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    struct stat facts;
    if (out_blob->descriptor < 0 || fstat(out_blob->descriptor, &facts) != 0)
        return fail_on_disk(out_blob, err);
    uint64_t present = (uint64_t)facts.st_size;
    if (present > file->size)
        return blob_start_over(out_blob, err);
    MOEC_TRY(start_hash(out_blob, err));
    while (out_blob->size < present) {
        char piece[REREAD_BYTES];
        size_t size = MOEC_MIN(present - out_blob->size, sizeof piece);
        MOEC_TRY(stop_check(stop, err));
        MOEC_TRY(file_read_at(out_blob->descriptor, out_blob->path.text, out_blob->size, size,
                              piece, err));
        EVP_DigestUpdate(out_blob->hash, piece, size);
        out_blob->size += size;
    }
    return MOEC_OK;
}

moec_status blob_append(partial_blob *blob, const void *data, size_t size, moec_error *err)
{
    if (size > blob->file->size - blob->size)
        return moec_fail(err, MOEC_BAD_INPUT, "the server sent more than the file's %llu bytes",
                         (unsigned long long)blob->file->size);
    MOEC_TRY(file_write_at(blob->descriptor, blob->path.text, blob->size, data, size, err));
    EVP_DigestUpdate(blob->hash, data, size);
    blob->size += size;
    return MOEC_OK;
}

moec_status blob_publish(const model_cache *cache, partial_blob *blob, moec_error *err)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_DigestFinal_ex(blob->hash, digest, &length);
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    if (blob_has_hash(blob->file) && strcmp(digits, blob->file->etag) != 0)
        return moec_fail(err, MOEC_BAD_INPUT, "it arrived damaged: its hash is %s, not %s", digits,
                         blob->file->etag);
    /* A blob is never hashed again, so it must be on the disk before it has its name. */
    if (fdatasync(blob->descriptor) != 0 && errno != EINVAL)
        return fail_on_disk(blob, err);
    if (rename(blob->path.text, cache_blob_path(cache, blob->file->etag, "").text) != 0)
        return fail_on_disk(blob, err);
    return MOEC_OK;
}

void blob_close(partial_blob *blob)
{
    if (blob->descriptor >= 0) {
        if (lseek(blob->descriptor, 0, SEEK_END) == 0)
            unlink(blob->path.text);
        close(blob->descriptor);
    }
    EVP_MD_CTX_free(blob->hash);
}
