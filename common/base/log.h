/* Messages for people, on stderr. */
#pragma once

#include "base/macros.h"

/* Writes "PROGRAM: ", the text and a newline at once. Text from a guest must have been through text_clean. */
void log_message(const char *format, ...) PRINTF_LIKE(1);
