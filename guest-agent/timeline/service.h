/* What a collector needs to place this guest's exits: the methods of proto/timeline.proto. */
#pragma once

#include "server/service.h"

extern const struct service timeline_service;
