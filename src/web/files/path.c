#include "web/files/path.h"

#include <gyre/error.h>
#include <gyre/url.h>
#include <string.h>

int gyre__web_check_file_path(const char *path, bool allows_dotfiles) {
    int error = 0;
    for (const char *start = path; *start;) {
        const char *end = strchrnul(start, '/');
        gyre_http_text name = {start, (size_t)(end - start)};
        if (!name.size) return GYRE_EMALFORMED;
        if (*start == '.') {
            if (gyre_http_is(name, ".") || gyre_http_is(name, "..")) return GYRE_EMALFORMED;
            /* RFC 8615 reserves this directory for public files, such as ACME's challenges. */
            if (!allows_dotfiles && (start != path || !gyre_http_is(name, ".well-known")))
                error = -ENOENT;
        }
        start = *end ? end + 1 : end;
    }
    return error;
}

static bool has_encoded_slash(gyre_http_text text) {
    return memmem(text.data, text.size, "%2f", 3) || memmem(text.data, text.size, "%2F", 3);
}

int gyre__web_decode_file_path(gyre_http_text encoded, bool allows_dotfiles, char *path,
                               size_t capacity) {
    if (!encoded.size || *encoded.data != '/') return GYRE_EMALFORMED;
    gyre_http_text relative = {encoded.data + 1, encoded.size - 1};
    int length = gyre_url_decode(relative, path, capacity);
    if (length < 0) return length == -ERANGE ? -ENAMETOOLONG : length;
    if ((size_t)length != relative.size && has_encoded_slash(relative)) return GYRE_EMALFORMED;
    int error = gyre__web_check_file_path(path, allows_dotfiles);
    return error ? error : length;
}
