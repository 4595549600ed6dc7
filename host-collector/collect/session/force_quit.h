/*
 * A way out while the loop is stuck, as in a write that nobody reads: SIGINT or SIGTERM then ends the process
 * if one that came over a second before has not reached the loop.
 */
#pragma once

/* Call it once the loop has its own handlers for both. It lasts as long as they do. */
void force_quit_arm(void);
/* The loop has seen a signal. */
void force_quit_note_delivery(void);
