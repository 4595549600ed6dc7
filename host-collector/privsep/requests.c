#include "privsep/requests.h"

static const struct {
    unsigned lane;
    uint64_t capabilities;
} requests[REQUEST_KIND_COUNT] = {
#define REQUEST_ROW(name, handler, lane, capabilities) {lane, capabilities},
    BROKER_REQUESTS(REQUEST_ROW)};

enum broker_lane request_lane(enum request_kind kind)
{
    return requests[kind].lane & ~NAMES_VMM;
}

bool request_names_vmm(enum request_kind kind)
{
    return requests[kind].lane & NAMES_VMM;
}

uint64_t request_capabilities(enum request_kind kind)
{
    return requests[kind].capabilities;
}
