#include "websocket/handshake/handshake.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <string.h>

static constexpr size_t NONCE_SIZE = 16;

/* Empties OpenSSL's error queue, which all TLS connections on this thread share. */
static int take_crypto_error() {
    ERR_clear_error();
    return -EIO;
}

int gyre__ws_get_random_bytes(uint8_t *bytes, int size) {
    return RAND_bytes(bytes, size) == 1 ? 0 : take_crypto_error();
}

int gyre__ws_generate_key(char key[GYRE__WS_KEY_SIZE + 1]) {
    unsigned char nonce[NONCE_SIZE];
    int error = gyre__ws_get_random_bytes(nonce, sizeof nonce);
    if (!error) EVP_EncodeBlock((unsigned char *)key, nonce, sizeof nonce);
    return error;
}

int gyre__ws_compute_accept_key(const char key[GYRE__WS_KEY_SIZE],
                                char accept_key[GYRE__WS_ACCEPT_KEY_SIZE + 1]) {
    static const char guid[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    unsigned char joined[GYRE__WS_KEY_SIZE + sizeof guid], digest[SHA_DIGEST_LENGTH];
    memcpy(joined, key, GYRE__WS_KEY_SIZE);
    memcpy(joined + GYRE__WS_KEY_SIZE, guid, sizeof guid);
    if (!SHA1(joined, sizeof joined - 1, digest)) return take_crypto_error();
    EVP_EncodeBlock((unsigned char *)accept_key, digest, sizeof digest);
    return 0;
}

bool gyre__ws_key_is_valid(gyre_http_text key) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char text[GYRE__WS_KEY_SIZE + 1] = "";
    if (key.size != GYRE__WS_KEY_SIZE) return false;
    memcpy(text, key.data, key.size);
    return !strcmp(text + strspn(text, digits), "==") && strlen(text) == key.size;
}

gyre_http_text gyre__ws_find_unique_field(gyre_http_fields fields, const char *name) {
    gyre_http_text value = {};
    for (size_t i = 0; i < fields.count; i++) {
        if (!gyre_http_is_caseless(fields.items[i].name, name)) continue;
        if (value.data) return (gyre_http_text){"", 0};
        value = fields.items[i].value;
    }
    return value;
}

bool gyre__ws_next_list_element(gyre__ws_list_iterator *self, gyre_http_text *element) {
    while (!self->remaining_text.size || !gyre_http_list_next(&self->remaining_text, element)) {
        if (!self->fields.count) return false;
        const gyre_http_field *field = self->fields.items++;
        self->fields.count--;
        self->remaining_text = field->value;
        if (!gyre_http_is_caseless(field->name, self->name)) self->remaining_text.size = 0;
    }
    return true;
}

gyre_buffer *gyre__ws_join_fields(gyre_buffer_pool *pool, gyre_http_fields handshake_fields,
                                  gyre_http_fields user_fields, gyre_http_fields *joined) {
    const size_t field_size = sizeof(gyre_http_field);
    gyre_buffer *storage =
        gyre_buffer_new(pool, (handshake_fields.count + user_fields.count) * field_size);
    if (!storage) return nullptr;
    for (size_t i = 0; i < handshake_fields.count; i++)
        if (handshake_fields.items[i].value.size)
            gyre_buffer_append(storage, &handshake_fields.items[i], field_size);
    gyre_buffer_append(storage, user_fields.items, user_fields.count * field_size);
    *joined = (gyre_http_fields){(const void *)gyre_buffer_data(storage),
                                 gyre_buffer_size(storage) / field_size};
    return storage;
}
