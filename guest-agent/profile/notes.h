/* What the user should be told about a profile. */
#pragma once

#include "base/text.h"
#include "model/profile.h"

/* Takes a printf format. The collector keeps no more than PROFILE_NOTES_MAX, so the rest are dropped. */
#define NOTES_ADD(notes, ...)                                                                                \
    ((notes)->count < PROFILE_NOTES_MAX                                                                      \
         ? (void)text_format(VEC_ADD(notes)->text, PROFILE_NOTE_SIZE, __VA_ARGS__)                           \
         : (void)0)
