/* The methods of proto/profile.proto. */
#pragma once

#include "server/service.h"

extern const struct service profile_service;
