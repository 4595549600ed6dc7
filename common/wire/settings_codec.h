/* The method of proto/settings.proto. */
#pragma once

#include "model/settings.h"
#include "wire/wire.h"

#define METHOD_SETTINGS "settings"

void settings_encode(const struct guest_settings *settings, byte_vec *bytes);
int settings_decode(struct wire_bytes bytes, struct guest_settings *settings, struct error *error);
