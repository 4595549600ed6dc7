#include "privsep/requests.h"

static const struct {
    unsigned flags;
    uint64_t capabilities;
} requests[REQUEST_KIND_COUNT] = {
#define REQUEST_ROW(name, handler, flags, capabilities) {flags, capabilities},
    BROKER_REQUESTS(REQUEST_ROW)};

unsigned request_flags(enum request_kind kind)
{
    return requests[kind].flags;
}

uint64_t request_capabilities(enum request_kind kind)
{
    return requests[kind].capabilities;
}
