/* The response for each error of a form. */
#include <gyre/services.h>
#include <gyre/web_form.h>
#include <stdio.h>

typedef struct {
    int error, status;
    const char *reason; /* null for a failure of the server, whose details go to the log */
} rejection;

static const rejection REJECTIONS[] = {
    {GYRE_EMALFORMED, 400, "The form is malformed"},
    {GYRE_ETRUNCATED, 400, "The form ends before its closing delimiter"},
    {GYRE_EREADTIMEOUT, 408, "The form did not arrive in time"},
    {GYRE_EBODYTOOLARGE, 413, "The form is larger than max_size"},
    {-EMSGSIZE, 413, "The form's fields are larger than max_memory_size"},
    {-EFBIG, 413, "A file is larger than max_file_size"},
    {-E2BIG, 413, "The form has more fields than max_fields"},
    {GYRE_EHEADERSTOOLARGE, 413, "A part's header is larger than max_header_size"},
    {-EMEDIUMTYPE, 415,
     "Expected application/x-www-form-urlencoded or multipart/form-data, with no content coding or "
     "transfer encoding"},
    {-ENOMEM, 503, nullptr},
    {-EMFILE, 503, nullptr},
    {-ENFILE, 503, nullptr},
    {-ECANCELED, 503, nullptr},
    {-ETIMEDOUT, 503, nullptr},
    {GYRE_EQUEUEFULL, 503, nullptr},
    {GYRE_ESHUTDOWN, 503, nullptr},
    {GYRE_EMEMORYBUDGET, 503, nullptr},
    {-ENOSPC, 507, nullptr},
    {-EDQUOT, 507, nullptr},
};

static rejection find_rejection(int error) {
    for (size_t index = 0; index < sizeof REJECTIONS / sizeof *REJECTIONS; index++)
        if (REJECTIONS[index].error == error) return REJECTIONS[index];
    return (rejection){error, 500, nullptr};
}

int gyre_web_get_form_status(int error) {
    return find_rejection(error).status;
}

int gyre_web_reject_form(gyre_http_exchange *exchange, int error) {
    rejection found = find_rejection(error);
    char text[160];
    (void)snprintf(text, sizeof text, "%s\n",
                   found.reason ? found.reason : gyre_http_reason(found.status));
    int result = gyre_http_respond_text(exchange, found.status, text);
    if (!result && !found.reason)
        gyre_loop_log_limited(gyre_channel_loop(gyre_http_exchange_channel(exchange)),
                              GYRE_LOG_ERROR, "HTTP: a form could not be received or saved: %s",
                              gyre_strerror(error));
    return result;
}
