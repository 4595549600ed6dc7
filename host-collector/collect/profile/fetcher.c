#include "collect/profile/fetcher.h"

#include "base/text.h"
#include "wire/profile_codec.h"

enum {
    /* Twice what the fullest profile takes. */
    PAGES_IN_A_ROW_MAX = 256
};

void fetcher_abandon(struct fetcher *fetcher, const char *why)
{
    if (fetcher->stage == FETCHER_DONE)
        return;
    if (fetcher->link)
        link_forget(fetcher->link, fetcher);
    TEXT_COPY(fetcher->gathered.failure, why);
    fetcher->stage = FETCHER_DONE;
}

void fetcher_deinit(struct fetcher *fetcher)
{
    calltree_copy_deinit(&fetcher->gathered.copy);
    VEC_FREE(&fetcher->gathered.notes);
}

static void reject(struct fetcher *fetcher, struct error *error)
{
    error_prepend(error, "the agent's profile is malformed");
    fetcher_abandon(fetcher, error->text);
    link_fail(fetcher->link, AGENT_INCOMPATIBLE, error->text);
}

static void call(struct fetcher *fetcher, const char *method, byte_vec *request, link_reply_fn *reply)
{
    fetcher->waiting = link_call(fetcher->link, method, request, reply, fetcher) == 0;
    VEC_FREE(request);
    if (!fetcher->waiting)
        fetcher_abandon(fetcher, "the agent was lost");
}

static void note_page(struct guest_profile *gathered, const struct profile_page *page)
{
    gathered->flaws = page->flaws;
    gathered->sleeps = page->sleeps;
    VEC_EACH(selector, &page->matched)
        gathered->matched[*selector] = true;
    VEC_EACH(selector, &page->denied)
        gathered->denied[*selector] = true;
    VEC_EACH(note, &page->notes)
        if (gathered->notes.count < PROFILE_NOTES_MAX)
            VEC_PUSH(&gathered->notes, *note);
}

static int take_page(struct guest_profile *gathered, struct wire_bytes body, bool *more, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    struct profile_page page = {0};
    int result = profile_decode_page(&arena, body, &page, error);
    if (result == 0)
        result = calltree_apply_page(&gathered->copy, &page, gathered->setup.period_ns, error);
    if (result == 0)
        note_page(gathered, &page);
    *more = page.more;
    profile_page_deinit(&page);
    gathered->samples = gathered->weight = 0;
    VEC_EACH(node, &gathered->copy.tree.nodes) {
        gathered->samples = quantity_add(gathered->samples, node->samples);
        gathered->weight = quantity_add(gathered->weight, node->weight);
    }
    return result;
}

static void follow_page(struct fetcher *fetcher, struct wire_bytes body)
{
    struct error error;
    bool more;
    if (take_page(&fetcher->gathered, body, &more, &error) < 0) {
        reject(fetcher, &error);
        return;
    }
    fetcher->pages_in_a_row = more ? fetcher->pages_in_a_row + 1 : 0;
    if (fetcher->pages_in_a_row > PAGES_IN_A_ROW_MAX) {
        error_format(&error, 0, "its pages have no end");
        reject(fetcher, &error);
    } else if (!more && fetcher->stop_sent) {
        fetcher->stage = FETCHER_DONE;
    } else if (more || fetcher->stage == FETCHER_STOPPING) {
        fetcher_poll(fetcher);
    }
}

static void on_page(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct fetcher *fetcher = context;
    fetcher->waiting = false;
    if (body)
        follow_page(fetcher, *body);
    else
        fetcher_abandon(fetcher, failure->code ? "the agent was lost" : failure->text);
    fetcher->changed(fetcher->context);
}

void fetcher_poll(struct fetcher *fetcher)
{
    if (fetcher->waiting || fetcher->stage == FETCHER_DONE)
        return;
    fetcher->stop_sent = fetcher->stage == FETCHER_STOPPING;
    byte_vec request = {0};
    profile_encode_fetch(fetcher->stop_sent, &request);
    call(fetcher, METHOD_PROFILE_FETCH, &request, on_page);
}

void fetcher_stop(struct fetcher *fetcher)
{
    if (fetcher->stage != FETCHER_SAMPLING)
        return;
    fetcher->stage = FETCHER_STOPPING;
    fetcher_poll(fetcher);
}

static void on_started(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct fetcher *fetcher = context;
    fetcher->waiting = false;
    struct profile_setup setup;
    struct error error;
    if (!body) {
        fetcher_abandon(fetcher, failure->code ? "the agent was lost" : failure->text);
    } else if (profile_decode_started(*body, &setup, &error) < 0) {
        reject(fetcher, &error);
    } else if (setup.off_cpu != fetcher->off_cpu) {
        error_format(&error, 0, "it is not of the kind that was asked for");
        reject(fetcher, &error);
    } else {
        fetcher->gathered.setup = setup;
        fetcher->stage = FETCHER_SAMPLING;
    }
    fetcher->changed(fetcher->context);
}

void fetcher_start(struct fetcher *fetcher, struct link *link, const struct watch *watch,
                   const struct profile_options *options)
{
    fetcher->off_cpu = options->off_cpu;
    calltree_init(&fetcher->gathered.copy.tree, watch->selectors.count);
    fetcher->link = link;
    if (!link || link_status(link) != AGENT_CONNECTED) {
        char why[PROFILE_NOTE_SIZE] = "a profile needs the guest's agent";
        if (fetcher->gathered.vm.pid)
            TEXT_APPEND(why, ". Without one, \"perf kvm --guest record -p %u\" samples the guest's kernel",
                        fetcher->gathered.vm.pid);
        else if (!fetcher->gathered.is_local)
            TEXT_APPEND(why,
                        ". Without one, \"perf kvm --guest record\" on its host samples the guest's kernel");
        fetcher_abandon(fetcher, why);
    } else if (!link_offers(link, METHOD_PROFILE_FETCH)) {
        fetcher_abandon(fetcher, "the agent does not profile: it was started with --no-profile");
    } else if (!link_offers(link, METHOD_PROFILE_START_2)) {
        fetcher_abandon(fetcher, "the agent is too old to profile; upgrade the agent");
    } else {
        byte_vec request = {0};
        profile_encode_start(watch, options, &request);
        call(fetcher, METHOD_PROFILE_START_2, &request, on_started);
        VEC_FREE(&request);
    }
}
