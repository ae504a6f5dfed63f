#include <gyre/error.h>
#include <string.h>

typedef struct {
    const char *name, *text;
} error_description;

#define DESCRIBE(code, text) [GYRE_ESHUTDOWN - (code)] = {#code, text}

static const error_description gyre_errors[] = {
    DESCRIBE(GYRE_ESHUTDOWN, "Already shut down"),
    DESCRIBE(GYRE_EQUEUEFULL, "Queue limit reached"),
    DESCRIBE(GYRE_EWRONGTHREAD, "Called off the loop's thread"),
    DESCRIBE(GYRE_EPENDING, "Future has not completed"),
    DESCRIBE(GYRE_ECOMPLETED, "Future has already completed"),
    DESCRIBE(GYRE_EUNCANCELLABLE, "Future cannot be cancelled"),
    DESCRIBE(GYRE_EBROKENPROMISE, "Promise was released unfinished"),
    DESCRIBE(GYRE_ETHREADEXIT, "A callback ended the loop's thread"),
    DESCRIBE(GYRE_ECLOSED, "Channel is closed"),
    DESCRIBE(GYRE_EABORTED, "Channel was aborted"),
    DESCRIBE(GYRE_EWRITELIMIT, "Queued output passed write_limit"),
    DESCRIBE(GYRE_EWRITESTALLED, "Output made no progress within stall_timeout"),
    DESCRIBE(GYRE_ELINGER, "Peer did not close within linger"),
    DESCRIBE(GYRE_EDRAINTIMEOUT, "Cut off by the drain's deadline"),
    DESCRIBE(GYRE_EUNHANDLED, "No handler encodes this type of message"),
    DESCRIBE(GYRE_ETRUNCATED, "Data ended too early"),
    DESCRIBE(GYRE_EMALFORMED, "Malformed data"),
    DESCRIBE(GYRE_EFRAMETOOLARGE, "Frame is above the size limit"),
    DESCRIBE(GYRE_EREADTIMEOUT, "Read timed out"),
    DESCRIBE(GYRE_EWRITETIMEOUT, "Write timed out"),
    DESCRIBE(GYRE_EFRAMETIMEOUT, "Frame did not arrive whole in time"),
    DESCRIBE(GYRE_ESLOWREADER, "Peer reads too slowly for the broadcast"),
    DESCRIBE(GYRE_EADDRESS, "Not a valid address"),
    DESCRIBE(GYRE_ENORESOLVER, "Host name given without a resolver"),
    DESCRIBE(GYRE_EHOSTNOTFOUND, "Host not found"),
    DESCRIBE(GYRE_EDNS, "Name lookup failed"),
    DESCRIBE(GYRE_ETLS, "TLS failed"),
    DESCRIBE(GYRE_ECERTEXPIRED, "Certificate has expired or is not valid yet"),
    DESCRIBE(GYRE_ECERTNAME, "Certificate is for another name"),
    DESCRIBE(GYRE_ECERTISSUER, "Certificate has an unknown issuer"),
    DESCRIBE(GYRE_ECERT, "Certificate is missing or unacceptable"),
    DESCRIBE(GYRE_EKEYMISMATCH, "Key does not match the certificate"),
    DESCRIBE(GYRE_EPLAINHTTP, "Plain HTTP sent to a TLS port"),
    DESCRIBE(GYRE_EHANDSHAKETIMEOUT, "Handshake timed out"),
    DESCRIBE(GYRE_ELINETOOLONG, "HTTP start line is above the size limit"),
    DESCRIBE(GYRE_EHEADERSTOOLARGE, "HTTP headers are above the limit"),
    DESCRIBE(GYRE_EBODYTOOLARGE, "HTTP body is above the size limit"),
    DESCRIBE(GYRE_EUPGRADEREFUSED, "WebSocket handshake was refused"),
    DESCRIBE(GYRE_EMEMORYBUDGET, "Buffered data passed the memory budget"),
    DESCRIBE(GYRE_EFORKED, "Object was created by the parent process, before fork"),
    DESCRIBE(GYRE_EPOOLTIMEOUT, "Timed out waiting for a pooled connection"),
    DESCRIBE(GYRE_ETLSREQUIRED, "URL requires TLS, but the channel has none"),
    DESCRIBE(GYRE_EHTTPCODING, "Unsupported HTTP transfer coding"),
    DESCRIBE(GYRE_ECERTREVOKED, "Certificate has been revoked"),
    DESCRIBE(GYRE_EEOF, "End of input"),
    DESCRIBE(GYRE_ESTREAMRESET, "Stream reset by the peer"),
    DESCRIBE(GYRE_ESTREAMREFUSED, "Stream refused by the peer"),
    DESCRIBE(GYRE_EFLOOD, "Too many resets or control frames"),
};

static error_description describe_error(int error) {
    const int count = (int)(sizeof gyre_errors / sizeof *gyre_errors);
    if (error == 0) return (error_description){"OK", "Success"};
    if (error <= GYRE_ESHUTDOWN && error > GYRE_ESHUTDOWN - count)
        return gyre_errors[GYRE_ESHUTDOWN - error];
    if (error < 0 && error > GYRE_ESHUTDOWN && strerrorname_np(-error))
        return (error_description){strerrorname_np(-error), strerrordesc_np(-error)};
    return (error_description){"UNKNOWN", "Unknown error"};
}

const char *gyre_strerror(int error) {
    return describe_error(error).text;
}

const char *gyre_errname(int error) {
    return describe_error(error).name;
}
