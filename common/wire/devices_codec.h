/* The method of proto/devices.proto. The encoder appends; the decoder fills an empty list. */
#pragma once

#include "model/devices.h"
#include "wire/wire.h"

#define METHOD_DEVICES "devices"

void devices_encode(const device_range_vec *ranges, byte_vec *bytes);
int devices_decode(struct wire_bytes bytes, device_range_vec *ranges, struct error *error);
