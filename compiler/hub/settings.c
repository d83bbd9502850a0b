#include "compiler/hub/settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/base/numbers.h"

enum {
    METADATA_TIMEOUT_SECONDS = 10,
    STALL_TIMEOUT_SECONDS = 30,
    MAX_TIMEOUT_SECONDS = 24 * 3600, /* libcurl refuses timeouts of weeks. */
};

/* An empty variable counts as unset. */
static const char *variable_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool flag_is_set(const char *name)
{
    static const char *const true_words[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < MOEC_COUNT(true_words); i++)
        if (strcasecmp(variable_or(name, ""), true_words[i]) == 0)
            return true;
    return false;
}

static long timeout_or(const char *name, long fallback)
{
    long seconds = strtol(variable_or(name, ""), NULL, 10);
    return seconds > 0 ? MOEC_MIN(seconds, (long)MAX_TIMEOUT_SECONDS) : fallback;
}

/* A Dockerfile or a service file passes "~" on unexpanded. */
static moec_status expand_home(moec_arena *arena, const char *path, const char **out_path,
                               moec_error *err)
{
    *out_path = path;
    if (path && path[0] == '~' && (path[1] == '/' || path[1] == '\0')) {
        const struct passwd *user = getpwuid(getuid());
        const char *home = variable_or("HOME", user ? user->pw_dir : NULL);
        if (!home)
            return moec_fail(err, MOEC_NOT_FOUND, "%s: there is no home folder: set HF_HOME", path);
        *out_path = arena_format(arena, "%s%s", home, path + 1);
    }
    return *out_path ? MOEC_OK : moec_out_of_memory(err);
}

/* The first word: a line break in a token would end the HTTP header. */
static const char *trimmed_token(moec_arena *arena, const char *text)
{
    static const char spaces[] = " \t\r\n";
    text += strspn(text, spaces);
    return *text ? arena_copy(arena, text, strcspn(text, spaces)) : NULL;
}

static const char *read_token(moec_arena *arena, const char *hub_home)
{
    if (flag_is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return NULL;
    const char *token = variable_or("HF_TOKEN", variable_or("HUGGING_FACE_HUB_TOKEN", NULL));
    if (token)
        return trimmed_token(arena, token);
    const char *path = variable_or("HF_TOKEN_PATH", arena_format(arena, "%s/token", hub_home));
    moec_bytes content = {0};
    moec_error no_token;
    if (expand_home(arena, path, &path, &no_token) == MOEC_OK &&
        file_read(path, &content, &no_token) == MOEC_OK)
        token = trimmed_token(arena, bytes_text(&content));
    bytes_free(&content);
    return token;
}

moec_status hub_settings_read(moec_arena *arena, hub_settings *out_settings, moec_error *err)
{
    const char *hub_home =
        variable_or("HF_HOME", arena_format(arena, "%s/huggingface",
                                            variable_or("XDG_CACHE_HOME", "~/.cache")));
    const char *endpoint = variable_or("HF_ENDPOINT", "https://huggingface.co");
    size_t endpoint_length = strlen(endpoint);
    while (endpoint_length > 0 && endpoint[endpoint_length - 1] == '/')
        endpoint_length--;
    endpoint = arena_copy(arena, endpoint, endpoint_length);
    if (!hub_home || !endpoint)
        return moec_out_of_memory(err);

    const char *other_bundle =
        variable_or("CURL_CA_BUNDLE", variable_or("REQUESTS_CA_BUNDLE", NULL));
    *out_settings = (hub_settings){
        .endpoint = endpoint,
        .token = read_token(arena, hub_home),
        .certificate_file = variable_or("SSL_CERT_FILE", other_bundle),
        .certificate_folder = variable_or("SSL_CERT_DIR", NULL),
        .metadata_timeout_seconds = timeout_or("HF_HUB_ETAG_TIMEOUT", METADATA_TIMEOUT_SECONDS),
        .stall_timeout_seconds = timeout_or("HF_HUB_DOWNLOAD_TIMEOUT", STALL_TIMEOUT_SECONDS),
        .offline = flag_is_set("HF_HUB_OFFLINE") || flag_is_set("TRANSFORMERS_OFFLINE"),
        .hide_progress = flag_is_set("HF_HUB_DISABLE_PROGRESS_BARS"),
    };
    const char *root =
        variable_or("HUGGINGFACE_HUB_CACHE", arena_format(arena, "%s/hub", hub_home));
    return expand_home(arena, variable_or("HF_HUB_CACHE", root), &out_settings->cache_root, err);
}
