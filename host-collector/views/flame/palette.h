/* The colours of frames, the same in every picture: the hue tells the kind, and the shade follows the name.
 */
#pragma once

#include "model/profile.h"

/* As 0xRRGGBB. Black text can be read on each. */
unsigned palette_colour(const struct frame_name *name);

struct palette_key {
    const char *label;
    unsigned colour;
};

/* What a legend says of a kind of frame. Several kinds may have the same label. */
struct palette_key palette_key_of(enum frame_kind kind);

/* The kinds that a legend lists; FRAME_FILE ends them. */
extern const enum frame_kind palette_legend[];
