/** @file
 * Error codes. A function that can fail returns 0 or a negative code: a negated errno value, or one
 * of gyre's own, which lie below -4095. */
#ifndef GYRE_ERROR_H
#define GYRE_ERROR_H

#include <errno.h>
#include <gyre/api.h>

enum {
    GYRE_ESHUTDOWN = -4096,         /**< The loop or pool has shut down. */
    GYRE_EQUEUEFULL = -4097,        /**< The queue has reached its limit. */
    GYRE_EWRONGTHREAD = -4098,      /**< A loop-only function was called on another thread. */
    GYRE_EPENDING = -4099,          /**< The future has not completed yet. */
    GYRE_ECOMPLETED = -4100,        /**< The future had already completed. */
    GYRE_EUNCANCELLABLE = -4101,    /**< The future can no longer be cancelled. */
    GYRE_EBROKENPROMISE = -4102,    /**< The promise was released while pending. */
    GYRE_ETHREADEXIT = -4103,       /**< A callback ended the loop's thread. */
    GYRE_ECLOSED = -4104,           /**< The channel is closed, or its output has ended. */
    GYRE_EABORTED = -4105,          /**< The channel was aborted. */
    GYRE_EWRITELIMIT = -4106,       /**< The channel's queued output exceeded its limit. */
    GYRE_EWRITESTALLED = -4107,     /**< The channel's output made no progress in time. */
    GYRE_ELINGER = -4108,           /**< The peer did not close its side within `linger`. */
    GYRE_EDRAINTIMEOUT = -4109,     /**< A drain's deadline aborted the channel. */
    GYRE_EUNHANDLED = -4110,        /**< No handler encodes the message. */
    GYRE_ETRUNCATED = -4111,        /**< The input ended inside a frame or message. */
    GYRE_EMALFORMED = -4112,        /**< The data violates its format. */
    GYRE_EFRAMETOOLARGE = -4113,    /**< A frame is above its decoder's limit. */
    GYRE_EREADTIMEOUT = -4114,      /**< Nothing was read in time. */
    GYRE_EWRITETIMEOUT = -4115,     /**< A write did not complete in time. */
    GYRE_EFRAMETIMEOUT = -4116,     /**< A frame was not received completely in time. */
    GYRE_ESLOWREADER = -4117,       /**< The peer read a broadcast too slowly. */
    GYRE_EADDRESS = -4118,          /**< The text is not an address. */
    GYRE_ENORESOLVER = -4119,       /**< A name was given, but no resolver. */
    GYRE_EHOSTNOTFOUND = -4120,     /**< The name has no address. */
    GYRE_EDNS = -4121,              /**< The name servers failed or did not answer. */
    GYRE_ETLS = -4122,              /**< TLS failed, for a reason that has no code of its own. */
    GYRE_ECERTEXPIRED = -4123,      /**< The certificate has expired, or is not valid yet. */
    GYRE_ECERTNAME = -4124,         /**< The certificate is for another name. */
    GYRE_ECERTISSUER = -4125,       /**< The certificate's issuer is not trusted. */
    GYRE_ECERT = -4126,             /**< The certificate is missing or unacceptable otherwise. */
    GYRE_EKEYMISMATCH = -4127,      /**< The key does not belong to the certificate. */
    GYRE_EPLAINHTTP = -4128,        /**< The peer sent plain HTTP to a TLS port. */
    GYRE_EHANDSHAKETIMEOUT = -4129, /**< A handshake did not finish in time. */
    GYRE_ELINETOOLONG = -4130,      /**< An HTTP request or status line is above the limit. */
    GYRE_EHEADERSTOOLARGE = -4131,  /**< HTTP headers are above the limit of size or count. */
    GYRE_EBODYTOOLARGE = -4132,     /**< An HTTP body is above the limit. */
    GYRE_EUPGRADEREFUSED = -4133,   /**< A WebSocket handshake was refused. */
    GYRE_EMEMORYBUDGET = -4134,     /**< Buffered data for peers exceeded the memory budget. */
    GYRE_EFORKED = -4135,           /**< The object was created before a fork, by the parent. */
    GYRE_EPOOLTIMEOUT = -4136,      /**< No pooled connection became available in time. */
    GYRE_ETLSREQUIRED = -4137,      /**< The URL requires TLS, and the channel has none. */
    GYRE_EHTTPCODING = -4138,       /**< An HTTP message has an unsupported transfer coding. */
    GYRE_ECERTREVOKED = -4139,      /**< A revocation list names the certificate. */
    GYRE_EEOF = -4140,              /**< A stream's peer has ended its output. */
    GYRE_ESTREAMRESET = -4141,      /**< The peer reset an HTTP/2 stream. */
    GYRE_ESTREAMREFUSED = -4142,    /**< The peer did not process an HTTP/2 stream. */
    GYRE_EFLOOD = -4143,            /**< The peer sent too many resets or control frames. */
};

/** Returns a static description of `error`, such as "Connection refused". Any thread. */
GYRE_API const char *gyre_strerror(int error);

/** Returns the static name of `error`, such as "ECONNREFUSED" or "GYRE_ESHUTDOWN". Any thread. */
GYRE_API const char *gyre_errname(int error);

#endif
