/* Reads the guest's settings from /proc and /sys. */
#pragma once

#include "model/settings.h"

void guest_settings_read(struct guest_settings *settings);
