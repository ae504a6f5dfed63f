#include "http2/session/setup.h"

#include "http2/session/allocator.h"
#include "http2/session/input.h"
#include "http2/session/output.h"
#include "http2/session/window.h"
#include "util/math.h"

static constexpr size_t MAX_SENT_FIELD_BYTES = 16 << 20;
static constexpr size_t SPARE_CONTINUATION_COUNT = 64;
static constexpr size_t MAX_FRAME_SIZE = 16 << 10;

static void set_options(const gyre__http2_session *session, nghttp2_option *options) {
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_http_messaging(options, 1);
    /* nghttp2 reports only those frames of unknown type that it is asked for. */
    for (unsigned type = NGHTTP2_CONTINUATION + 1; type <= UINT8_MAX; type++)
        nghttp2_option_set_user_recv_extension_type(options, (uint8_t)type);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, MAX_SENT_FIELD_BYTES);
    nghttp2_option_set_max_continuations(
        options, SPARE_CONTINUATION_COUNT + (size_t)session->max_field_bytes / MAX_FRAME_SIZE);
    /* limits.c replaces these two: it uses the loop's clock, and reports a named error. */
    nghttp2_option_set_max_outbound_ack(options, SIZE_MAX);
    nghttp2_option_set_stream_reset_rate_limit(options, INT64_MAX, 0);
}

static int queue_preface(gyre__http2_session *session) {
    /* The peer counts 32 bytes for each field. */
    int64_t list_size =
        session->max_field_bytes + session->max_pseudo_bytes + 32 * session->max_field_count;
    const nghttp2_settings_entry settings[] = {
        gyre__http2_session_is_server(session)
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
                                       (uint32_t)session->options.max_streams}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, (uint32_t)session->options.initial_window},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)GYRE__MIN(list_size, (int64_t)INT32_MAX)},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}};
    int result =
        nghttp2_submit_settings(session->nghttp2, 0, settings, sizeof settings / sizeof *settings);
    return result ? result
                  : nghttp2_session_set_local_window_size(session->nghttp2, 0, 0,
                                                          GYRE__HTTP2_CONNECTION_WINDOW);
}

int gyre__http2_create_nghttp2(gyre__http2_session *session) {
    nghttp2_mem allocator = gyre__http2_get_allocator(session);
    nghttp2_session_callbacks *callbacks = nullptr;
    nghttp2_option *options = nullptr;
    nghttp2_session *nghttp2 = nullptr;
    int result = nghttp2_session_callbacks_new(&callbacks);
    if (!result) result = nghttp2_option_new(&options);
    if (!result) {
        gyre__http2_set_input_callbacks(callbacks);
        gyre__http2_set_output_callbacks(callbacks);
        set_options(session, options);
        result = (gyre__http2_session_is_server(session) ? nghttp2_session_server_new3
                                                         : nghttp2_session_client_new3)(
            &nghttp2, callbacks, session, options, &allocator);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    session->nghttp2 = result ? nullptr : nghttp2;
    if (!result && !queue_preface(session)) return 0;
    gyre__http2_delete_nghttp2(session);
    return -ENOMEM;
}
