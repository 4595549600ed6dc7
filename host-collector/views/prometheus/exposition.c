#include "views/prometheus/exposition.h"

#include "base/text.h"
#include "views/prometheus/families.h"

void exposition_deinit(struct exposition *exposition)
{
    series_deinit(&exposition->piece);
}

/* The piece may be empty. Returns false at the end. */
static bool make_piece(struct exposition *exposition)
{
    struct series *piece = &exposition->piece;
    piece->text.count = exposition->taken = 0;
    if (!exposition->started) {
        exposition->started = true;
        health_write(exposition->health, exposition->metrics, piece);
        return true;
    }
    const struct family *family = family_get(exposition->family);
    if (!family)
        return false;
    if (!exposition->declared)
        series_declare(piece, family->name, family->help);
    const struct vm_metrics *vm = metrics_vm_after(exposition->metrics, exposition->last_id);
    if (vm)
        family_write(family, vm, piece);
    else
        exposition->family++;
    exposition->declared = vm != NULL;
    TEXT_COPY(exposition->last_id, vm ? vm->vm.id : "");
    return true;
}

size_t exposition_read(struct exposition *exposition, char *buffer, size_t size)
{
    const byte_vec *text = &exposition->piece.text;
    size_t filled = 0;
    while (filled < size && (exposition->taken < text->count || make_piece(exposition))) {
        size_t length = MIN(size - filled, text->count - exposition->taken);
        if (length)
            memcpy(buffer + filled, text->items + exposition->taken, length);
        filled += length;
        exposition->taken += length;
    }
    return filled;
}
