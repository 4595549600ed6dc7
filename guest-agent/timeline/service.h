/* The methods of proto/timeline.proto, which a collector needs to attribute this guest's exits. */
#pragma once

#include "server/service.h"

extern const struct service timeline_service;
