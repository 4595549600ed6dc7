#include "views/flame/palette.h"

#include "base/map.h"

struct shades {
    const char *label;
    unsigned from, to;
};

const enum frame_kind palette_legend[] = {FRAME_USER,    FRAME_KERNEL,  FRAME_JIT,
                                          FRAME_UNNAMED, FRAME_PROCESS, FRAME_FILE};

static struct shades shades_of(enum frame_kind kind)
{
    switch (kind) {
    case FRAME_USER:
        return (struct shades){"user", 0xf58f62, 0xfcd06f};
    case FRAME_KERNEL:
        return (struct shades){"kernel", 0x7fb0ea, 0xa9d8f2};
    case FRAME_JIT:
        return (struct shades){"JIT", 0x7cc98f, 0xbfe38d};
    case FRAME_UNNAMED:
        return (struct shades){"no symbol", 0xdcbfa6, 0xead9c2};
    default:
        return (struct shades){"process", 0xc3c8d2, 0xd9dde4};
    }
}

/* `share` is out of 255. */
static unsigned blend(struct shades shades, unsigned share)
{
    unsigned colour = 0;
    for (unsigned shift = 0; shift < 24; shift += 8) {
        unsigned from = shades.from >> shift & 0xff, to = shades.to >> shift & 0xff;
        colour |= (from * (255 - share) + to * share) / 255 << shift;
    }
    return colour;
}

unsigned palette_colour(const struct frame_name *name)
{
    uint64_t hash = map_hash(MAP_HASH_START, name->text, strlen(name->text));
    return blend(shades_of(name->kind), (unsigned)(hash ^ hash >> 32) & 0xff);
}

struct palette_key palette_key_of(enum frame_kind kind)
{
    struct shades shades = shades_of(kind);
    return (struct palette_key){shades.label, blend(shades, 128)};
}
